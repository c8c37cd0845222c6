# DeepSeek-V4-Pro on eight B200: tensor, expert or data parallelism?
# It passes `check --dry`, and has never run on a GPU.
dsv4-fp4-b200-vllm:
  model: deepseek-ai/DeepSeek-V4-Pro
  model-prefix: dsv4
  precision: fp4
  framework: vllm
  image: vllm/vllm-openai:v0.33.0    # a label: run inside it, or set server.command-prefix
  runner: cluster:b200-dgxc
  multinode: false
  server:
    args:    # none depends on conc, so one launch serves a whole row
      trust-remote-code: true
      tokenizer-mode: deepseek_v4
      reasoning-parser: deepseek_v4
      kv-cache-dtype: fp8
      block-size: 256
      max-model-len: 1048576
      max-num-seqs: "{{ 32 if dp_attn else 128 }}"    # for each engine
  speculative: {method: mtp, draft-tokens: 3}
  scenarios:
    agentic-coding:
    - traces: hf://semianalysisai/cc-traces-weka-062126
      dram-utilization: 0.80
      search-space:
      # TP8, at 1, 2, 4, 8 and 16 users.
      - {tp: 8, spec-decoding: mtp, conc-start: 1, conc-end: 16, kv-offloading: none}
      # TEP8: each GPU holds whole experts.
      - {tp: 8, ep: 8, spec-decoding: mtp, conc-list: [16, 32, 64],
         kv-offloading: dram, kv-offload-backend: {name: vllm-simple}}
      # DEP8: eight engines with a cache each, and every conversation pinned to one.
      # Not lazy: this model's prefill evicts blocks faster than a lazy tier stores them, and it fails its proof.
      - {tp: 8, ep: 8, dp-attn: true, spec-decoding: mtp, conc-list: [64, 128],
         kv-offloading: dram, kv-offload-backend: {name: vllm-simple}}
