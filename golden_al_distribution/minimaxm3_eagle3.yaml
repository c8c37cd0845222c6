# Acceptance length by draft tokens, for EAGLE3.
# Figures: SemiAnalysis InferenceX (Apache-2.0).
source_run: https://github.com/SemiAnalysisAI/InferenceX/actions/runs/28061204145
minimax-m3:
  thinking_on: {1: 1.78, 2: 2.38, 3: 2.83, 4: 3.11, 5: 3.35, 6: 3.45, 7: 3.53, 8: 3.74}
  thinking_off: {1: 1.84, 2: 2.52, 3: 2.93, 4: 3.41, 5: 3.59, 6: 3.57, 7: 3.85, 8: 4.06}
collection:
  modes:
    thinking_on:
      chat_template_kwargs: {thinking_mode: enabled}
      sampling: {temperature: 1.0, top_p: 0.95, top_k: 40, repetition_penalty: 1.0}
    thinking_off:
      chat_template_kwargs: {thinking_mode: disabled}
      sampling: {temperature: 1.0, top_p: 0.95, top_k: 40, repetition_penalty: 1.0}
