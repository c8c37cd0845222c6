# Acceptance length by draft tokens, for DSpark (Inferact/Kimi-K3-DSpark) with default sampling.
# Figures: SemiAnalysis InferenceX (Apache-2.0).
source_run: https://github.com/SemiAnalysisAI/InferenceX/actions/runs/30304797750
kimi-k3:
  thinking_on: {1: 1.84, 2: 2.45, 3: 2.87, 4: 3.22, 5: 3.44, 6: 3.54, 7: 3.78, 8: 3.88}
collection:
  modes:
    thinking_on:
      chat_template_kwargs: {thinking: true}
      sampling: {temperature: 1.0, top_p: 0.95, repetition_penalty: 1.0}
