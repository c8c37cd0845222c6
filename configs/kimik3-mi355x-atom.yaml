# Kimi-K3 under ATOM, a node for each worker: does a second decode worker pay? Run it with --slurm.
# It has never been started, and ATOM's recipes show this model only on one node.
kimik3-fp4-mi355x-atom-disagg:
  model: moonshotai/Kimi-K3
  model-prefix: kimik3
  precision: fp4
  framework: atom
  runner: cluster:mi355x-amds
  multinode: true
  disagg: true
  router: {name: atomesh}
  kv-p2p-transfer: mooncake
  server:
    load-estimate: 1800
    env: {AITER_LOG_LEVEL: WARNING}
    args:
      trust-remote-code: true
      kv-cache-dtype: fp8
      block-size: 128
      max-num-seqs: 32
      max-num-batched-tokens: 8192
      gpu-memory-utilization: 0.88
  speculative:
    method: dspark
    model: Inferact/Kimi-K3-DSpark
    draft-tokens: 2
    draft-sample-method: probabilistic    # ATOM has no such flag. It picks the curve that InferenceX uses
  scenarios:
    agentic-coding:
    - traces: hf://semianalysisai/cc-traces-weka-062126
      search-space:
      - spec-decoding: mtp
        conc-list: [8, 16]
        prefill: &prefill {num-worker: 1, tp: 8, server: {args: {scheduler-delay-factor: 1}}}
        decode: {num-worker: 1, tp: 8}
      - spec-decoding: mtp
        conc-list: [16, 32]
        prefill: *prefill
        decode: {num-worker: 2, tp: 8}
