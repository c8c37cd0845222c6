# Acceptance length by draft tokens, for MTP.
# Figures: SemiAnalysis InferenceX at a6a0c18952 (Apache-2.0).
source_run: https://github.com/SemiAnalysisAI/InferenceX/actions/runs/33034290269
qwen3.8-flash-next-fp8:
  thinking_on: {1: 1.65, 2: 2.06, 3: 2.32, 4: 2.47, 5: 2.59, 6: 2.66}
collection:
  modes:
    thinking_on:
      chat_template_kwargs: {enable_thinking: true}
      sampling: {temperature: 1.0, top_p: 0.95, top_k: 20, presence_penalty: 0.0, repetition_penalty: 1.0}
