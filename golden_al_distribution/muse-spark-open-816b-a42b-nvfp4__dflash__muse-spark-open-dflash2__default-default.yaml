# Acceptance length by draft tokens, for DFlash (RadixArk/Muse-Spark-Open-DFlash2), measured in SGLang.
# Figures: SemiAnalysis InferenceX at 21f9a81091 (Apache-2.0).
source_run: https://github.com/SemiAnalysisAI/InferenceX/actions/runs/38808046215
muse-spark-open-816b-a42b-nvfp4:
  thinking_on: {1: 1.85, 2: 2.54, 3: 3.06, 4: 3.44, 5: 3.70, 6: 3.93, 7: 4.05}
