# Simulated workers behind the real vllm-router (the extra `router`), on one machine or with --slurm.
# It tries a cluster's settings without GPUs. Its figures rank nothing.
sim-disagg:
  model: simulated
  model-prefix: dsv4
  framework: simulator
  multinode: true
  server: {args: {profile: demo}, load-estimate: 10, warmup-estimate: 10}
  speculative: {draft-tokens: 3}
  scenarios:
    agentic-coding:
    - scenario: demo
      dram-gb: 300
      search-space:
      - &row
        spec-decoding: mtp
        kv-offloading: dram
        kv-offload-backend: {name: vllm-simple}
        conc-list: [32]
        prefill: {num-worker: 1, tp: 8}
        decode: {num-worker: 1, tp: 8}
      - {<<: *row, decode: {num-worker: 2, tp: 8}}
      - {<<: *row, prefill: {num-worker: 2, tp: 8}}
