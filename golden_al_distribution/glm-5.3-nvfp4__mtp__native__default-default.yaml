# Acceptance length by draft tokens, for MTP, measured in SGLang.
# Figures: SemiAnalysis InferenceX at bed6630267 (Apache-2.0).
source_run: https://github.com/SemiAnalysisAI/InferenceX/actions/runs/41127067850
glm-5.3-nvfp4:
  thinking_on: {1: 1.84, 2: 2.49, 3: 2.94, 4: 3.28, 5: 3.48, 6: 3.70, 7: 3.74, 8: 3.87}
