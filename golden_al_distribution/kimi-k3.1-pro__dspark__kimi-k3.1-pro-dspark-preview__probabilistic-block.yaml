# Acceptance length by draft tokens, for DSpark (Inferact/Kimi-K3.1-Pro-DSpark-preview) with probabilistic
# drafting and block verification.
# Figures: SemiAnalysis InferenceX at 5178cd3635 (Apache-2.0).
source_run: https://github.com/SemiAnalysisAI/InferenceX/actions/runs/41871192206
kimi-k3.1-pro:
  thinking_on: {1: 1.79, 2: 2.33, 3: 2.70, 4: 2.92, 5: 3.08, 6: 3.14, 7: 3.21, 8: 3.33}
collection:
  modes:
    thinking_on:
      chat_template_kwargs: {thinking: true}
      sampling: {temperature: 1.0, top_p: 0.95, repetition_penalty: 1.0}
