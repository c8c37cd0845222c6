# Acceptance length by draft tokens, for DSpark (Inferact/Kimi-K3-DSpark) with default sampling.
# Figures: SemiAnalysis InferenceX (Apache-2.0).
source_run: https://github.com/SemiAnalysisAI/InferenceX/actions/runs/30304797750
kimi-k3:
  thinking_on: {1: 1.84, 2: 2.45, 3: 2.87, 4: 3.22, 5: 3.44, 6: 3.54, 7: 3.78, 8: 3.88}
