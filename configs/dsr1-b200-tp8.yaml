# DeepSeek-R1 on eight B200, with the same DRAM as dsr1-b200-tp4. Every rank then stores its own copy of the
# same KV, and the host tier falls below the GPU cache: `plan` warns of it. We never ran it on a GPU.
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
      dram-gb: 644.245    # 75 GiB for each rank
      search-space:
      - {tp: 8, ep: 8, conc-list: [16, 32, 48, 64], kv-offloading: none}
      - {tp: 8, ep: 8, conc-list: [16, 32, 48, 64],
         kv-offloading: dram, kv-offload-backend: {name: vllm-simple}}
