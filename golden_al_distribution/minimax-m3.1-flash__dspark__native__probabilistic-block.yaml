# Acceptance length by draft tokens, for the model's own DSpark head, with probabilistic drafting and block
# verification.
# Figures: SemiAnalysis InferenceX at 5178cd3635 (Apache-2.0).
source_run: https://github.com/SemiAnalysisAI/InferenceX/actions/runs/39895397914
minimax-m3.1-flash:
  thinking_on: {1: 1.82, 2: 2.44, 3: 2.88, 4: 3.19, 5: 3.46, 6: 3.81, 7: 4.04}
collection:
  modes:
    thinking_on:
      chat_template_kwargs: null
      sampling: {temperature: 1.0, top_p: 0.95, repetition_penalty: 1.0}
