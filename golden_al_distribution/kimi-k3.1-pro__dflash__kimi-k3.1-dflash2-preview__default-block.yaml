# Acceptance length by draft tokens, for DFlash (RadixArk/Kimi-K3.1-Dflash2-Preview) with block verification,
# measured in SGLang.
# Figures: SemiAnalysis InferenceX at e4904851a1 (Apache-2.0).
source_run: https://github.com/SemiAnalysisAI/InferenceX/actions/runs/41913266143
kimi-k3.1-pro:
  thinking_on: {1: 1.83, 2: 2.45, 3: 2.90, 4: 3.25, 5: 3.43, 6: 3.57, 7: 3.68, 8: 3.81}
collection:
  modes:
    thinking_on:
      chat_template_kwargs: {thinking: true}
      sampling: {temperature: 1.0, top_p: 0.95, repetition_penalty: 1.0}
