# Acceptance length by draft tokens, for EAGLE3 (Inferact/MiniMax-M3-EAGLE3-GQA) with block verification.
# Figures: SemiAnalysis InferenceX at 6481779aae (Apache-2.0).
source_run: https://github.com/SemiAnalysisAI/InferenceX/actions/runs/41121037354
minimax-m3:
  thinking_on: {1: 1.79, 2: 2.37, 3: 2.76, 4: 3.01, 5: 3.20, 6: 3.36, 7: 3.52, 8: 3.51}
  thinking_off: {1: 1.83, 2: 2.44, 3: 2.93, 4: 3.25, 5: 3.55, 6: 3.66, 7: 3.78, 8: 3.89}
collection:
  modes:
    thinking_on:
      chat_template_kwargs: {thinking_mode: enabled}
      sampling: {temperature: 1.0, top_p: 0.95, top_k: 40, repetition_penalty: 1.0}
    thinking_off:
      chat_template_kwargs: {thinking_mode: disabled}
      sampling: {temperature: 1.0, top_p: 0.95, top_k: 40, repetition_penalty: 1.0}
