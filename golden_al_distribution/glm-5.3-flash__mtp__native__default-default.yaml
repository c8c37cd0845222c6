# Acceptance length by draft tokens, for MTP.
# Figures: SemiAnalysis InferenceX at 5263461966 (Apache-2.0).
source_run: https://github.com/SemiAnalysisAI/InferenceX/actions/runs/41288481245
glm-5.3-flash:
  thinking_on: {1: 1.86, 2: 2.52, 3: 3.00, 4: 3.35, 5: 3.60, 6: 3.79, 7: 3.93, 8: 3.99}
collection:
  modes:
    thinking_on:
      chat_template_kwargs: {reasoning_effort: max}
      sampling: {temperature: 1.0, top_p: 0.95, repetition_penalty: 1.0}
