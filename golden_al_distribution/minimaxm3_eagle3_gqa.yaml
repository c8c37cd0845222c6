# Acceptance length by draft tokens, for EAGLE3 with the GQA draft model.
# Figures: SemiAnalysis InferenceX (Apache-2.0).
source_run: https://github.com/SemiAnalysisAI/InferenceX/actions/runs/29784780049
minimax-m3:
  thinking_on: {1: 1.79, 2: 2.39, 3: 2.78, 4: 3.02, 5: 3.21, 6: 3.30, 7: 3.52, 8: 3.51}
  thinking_off: {1: 1.83, 2: 2.46, 3: 2.97, 4: 3.29, 5: 3.72, 6: 3.76, 7: 3.75, 8: 3.93}
collection:
  modes:
    thinking_on:
      chat_template_kwargs: {thinking_mode: enabled}
      sampling: {temperature: 1.0, top_p: 0.95, top_k: 40, repetition_penalty: 1.0}
    thinking_off:
      chat_template_kwargs: {thinking_mode: disabled}
      sampling: {temperature: 1.0, top_p: 0.95, top_k: 40, repetition_penalty: 1.0}
