# Acceptance length by draft tokens, for DSpark (Inferact/Kimi-K3-DSpark) with probabilistic drafting and
# standard verification.
# Figures: SemiAnalysis InferenceX at 6481779aae (Apache-2.0).
source_run: https://github.com/SemiAnalysisAI/InferenceX/actions/runs/41121033716
kimi-k3:
  thinking_on: {1: 1.86, 2: 2.48, 3: 2.96, 4: 3.24, 5: 3.53, 6: 3.69, 7: 3.84, 8: 3.98}
  thinking_off: {1: 1.89, 2: 2.62, 3: 3.10, 4: 3.41, 5: 3.92, 6: 4.07, 7: 4.22, 8: 4.62}
collection:
  modes:
    thinking_on:
      chat_template_kwargs: {thinking: true}
      sampling: {temperature: 1.0, top_p: 0.95, repetition_penalty: 1.0}
    thinking_off:
      chat_template_kwargs: {thinking: false}
      sampling: {temperature: 0.6, top_p: 0.95, repetition_penalty: 1.0}
