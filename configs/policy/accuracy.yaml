# The least score that `agentbench eval` passes. Figures: SemiAnalysis InferenceX at 843c6254f (Apache-2.0).
otherwise: 0.85
tasks: {gsm8k: 0.90, gpqa_diamond_cot_n_shot: 0.30}
models:    # by model-prefix
  dsr1: {gsm8k: 0.91}
  dsv4: {gsm8k: 0.91}
  gptoss: {gsm8k: 0.91}
  minimaxm2.5: {gsm8k: 0.92}
  glm5.1: {gsm8k: 0.93}
  glm5: {gsm8k: 0.94}
  qwen3.5: {gsm8k: 0.94}
