# Acceptance length by draft tokens, for MTP.
# Figures: SemiAnalysis InferenceX (Apache-2.0).
source_run: https://github.com/SemiAnalysisAI/InferenceX/actions/runs/28058352479
glm-5.2-fp8:
  thinking_on: {1: 1.84, 2: 2.50, 3: 2.99, 4: 3.33, 5: 3.61, 6: 3.78, 7: 3.91, 8: 4.06}
collection:
  modes:
    thinking_on:
      chat_template_kwargs: {enable_thinking: true}
      sampling: {temperature: 1.0, top_p: 0.95, repetition_penalty: 1.0}
