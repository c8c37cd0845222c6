# Acceptance length by draft tokens, for the model's own DSpark head, with probabilistic drafting and block
# verification.
# Figures: SemiAnalysis InferenceX at 21f9a81091 (Apache-2.0).
source_run: https://github.com/SemiAnalysisAI/InferenceX/actions/runs/34493175056
deepseek-v4.1-flash:
  thinking_on: {1: 1.81, 2: 2.43, 3: 2.90, 4: 3.26, 5: 3.51}
  thinking_off: {1: 1.88, 2: 2.62, 3: 3.27, 4: 3.73, 5: 4.07}
