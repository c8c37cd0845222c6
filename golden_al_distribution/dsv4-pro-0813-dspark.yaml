# Acceptance length by draft tokens, for DSpark with probabilistic drafting.
# Figures: SemiAnalysis InferenceX (Apache-2.0).
source_run: https://github.com/SemiAnalysisAI/InferenceX/actions/runs/31742838308
deepseek-v4-pro-0813:
  thinking_on: {1: 1.84, 2: 2.51, 3: 3.01, 4: 3.36, 5: 3.61, 6: 3.77, 7: 3.73, 8: 3.47}
collection:
  renderer: deepseek_v4
  modes:
    thinking_on:
      chat_template_kwargs: {thinking: true, reasoning_effort: high}
      sampling: {temperature: 1.0, repetition_penalty: 1.0}
