# Acceptance length by draft tokens, for MTP.
# Figures: SemiAnalysis InferenceX (Apache-2.0).
source_run: https://github.com/SemiAnalysisAI/InferenceX/actions/runs/27180633016
deepseek-v4-pro:
  thinking_on: {1: 1.79, 2: 2.27, 3: 2.49, 4: 2.54, 5: 2.55, 6: 2.55, 7: 2.54, 8: 2.58}
  thinking_off: {1: 1.92, 2: 2.61, 3: 2.97, 4: 3.00, 5: 3.10, 6: 3.16, 7: 3.00, 8: 3.11}
collection:
  renderer: deepseek_v4
  modes:
    thinking_on:
      chat_template_kwargs: {thinking: true, reasoning_effort: high}
      sampling: {temperature: 1.0, repetition_penalty: 1.0}
    thinking_off:
      chat_template_kwargs: null
      sampling: {temperature: 1.0, repetition_penalty: 1.0}
