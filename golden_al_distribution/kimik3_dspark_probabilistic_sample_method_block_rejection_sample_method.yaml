# Acceptance length by draft tokens, for DSpark (Inferact/Kimi-K3-DSpark) with probabilistic drafting and block verification.
# Figures: SemiAnalysis InferenceX (Apache-2.0).
source_run: https://github.com/SemiAnalysisAI/InferenceX/actions/runs/30316471205
kimi-k3:
  thinking_on: {1: 1.85, 2: 2.51, 3: 3.00, 4: 3.36, 5: 3.62, 6: 3.75, 7: 3.84, 8: 4.00}
collection:
  modes:
    thinking_on:
      chat_template_kwargs: {thinking: true}
      sampling: {temperature: 1.0, top_p: 0.95, repetition_penalty: 1.0}
