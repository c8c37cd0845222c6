# Kimi-K3 on eight MI355X: which backend serves agents best under DCP 8?
# It passes `check --dry`, and has never run on a GPU.
kimik3-fp4-mi355x-vllm:
  model: moonshotai/Kimi-K3
  model-prefix: kimik3
  precision: fp4
  framework: vllm
  image: vllm/vllm-openai-rocm:v0.33.0    # a label: run inside it, or set server.command-prefix
  runner: cluster:mi355x-amds
  multinode: false
  server:
    env: {VLLM_ROCM_USE_AITER: "1"}
    load-estimate: 1800
    args:
      trust-remote-code: true
      language-model-only: true
      reasoning-parser: kimi_k3
      kv-cache-dtype: fp8
      max-model-len: 1048576
      # Subagents put more requests in flight than there are lanes.
      max-num-seqs: "{{ [conc + conc // 4, 80] | min }}"
  speculative:    # the acceptance length comes from the golden curve
    method: dspark
    model: Inferact/Kimi-K3-DSpark
    # Long drafts pay while the GPUs are idle, and cost once batches are large.
    draft-tokens: "{{ 8 if conc == 1 else 2 }}"
    draft-sample-method: probabilistic
    # vLLM chooses the draft's attention backend. TRITON_MLA cannot serve it under DCP.
  scenarios:
    agentic-coding:
    - traces: hf://semianalysisai/cc-traces-weka-062126
      dram-utilization: 0.80    # 2,399 GB, which /dev/shm must hold for vllm-native
      search-space:
      # One user's context stays on the GPUs.
      - {tp: 8, kv-offloading: none, spec-decoding: mtp, conc-list: [1]}
      - {tp: 8, dcp-size: 8, spec-decoding: mtp, conc-list: [32, 72],
         kv-offloading: dram, kv-offload-backend: {name: vllm-simple}}
      - {tp: 8, dcp-size: 8, spec-decoding: mtp, conc-list: [32, 72],
         kv-offloading: dram, kv-offload-backend: {name: lmcache}}
      # Without DCP: under it, this connector restores only every eighth recurrent state, and fails its proof.
      - {tp: 8, spec-decoding: mtp, conc-list: [32, 72],
         kv-offloading: dram, kv-offload-backend: {name: vllm-native}}
      - {tp: 8, dcp-size: 8, spec-decoding: mtp, conc-list: [32, 72],
         kv-offloading: dram, kv-offload-backend: {name: mooncake}}
