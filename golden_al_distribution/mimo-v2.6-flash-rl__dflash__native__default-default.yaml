# Acceptance length by draft tokens, for the model's own DFlash head.
# Figures: SemiAnalysis InferenceX at 43e1b67a8c (Apache-2.0).
source_run: https://github.com/SemiAnalysisAI/InferenceX/actions/runs/41346734342
mimo-v2.6-flash-rl:
  thinking_on: {1: 1.84, 2: 2.51, 3: 2.97, 4: 3.35, 5: 3.76, 6: 3.86, 7: 4.08}
  thinking_off: {1: 1.83, 2: 2.52, 3: 2.95, 4: 3.30, 5: 3.74, 6: 3.89, 7: 4.00}
collection:
  modes:
    thinking_on:
      chat_template_kwargs: {enable_thinking: true}
      sampling: {temperature: 1.0, top_p: 0.95, repetition_penalty: 1.0}
    thinking_off:
      chat_template_kwargs: {enable_thinking: false}
      sampling: {temperature: 1.0, top_p: 0.95, repetition_penalty: 1.0}
