# DeepSeek-R1 on four B200, as in InferenceX's development runs of SimpleCPUOffloadConnector on vLLM 0.19.1.
# It is for `agentbench predict`, which docs/reference/figures.md#prediction compares with those runs.
# We never ran it on a GPU.
dsr1-fp4-b200-vllm:
  model: nvidia/DeepSeek-R1-0528-FP4
  model-prefix: dsr1
  precision: fp4
  framework: vllm
  runner: cluster:b200-dgxc
  server:
    profile: dsr1-b200
    args:
      kv-cache-dtype: fp8
      block-size: 32
  scenarios:
    agentic-coding:
    - scenario: dsr1-development
      dram-gb: 644.245    # 150 GiB for each rank
      search-space:
      - {tp: 4, ep: 4, conc-list: [1, 4, 16, 24, 64], kv-offloading: none}
      - {tp: 4, ep: 4, conc-list: [1, 4, 16, 24, 64],
         kv-offloading: dram, kv-offload-backend: {name: vllm-simple}}
