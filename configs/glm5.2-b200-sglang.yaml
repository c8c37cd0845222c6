# GLM-5.2 on eight B200 under SGLang 1.0: does HiCache pay? It has never been started.
glm5.2-fp4-b200-sglang:
  model: nvidia/GLM-5.2-NVFP4
  model-prefix: glm5.2
  precision: fp4
  framework: sglang
  runner: cluster:b200-dgxc
  server:
    args:
      trust-remote-code: true
      quantization: modelopt_fp4
      kv-cache-dtype: fp8_e4m3
      reasoning-parser: glm45
      chunked-prefill-size: 8192
      max-running-requests: 64
  speculative: {method: mtp, draft-tokens: 3}
  scenarios:
    agentic-coding:
    - traces: hf://semianalysisai/cc-traces-weka-062126
      # Below the node's 2,399 GB: this model's indexer and draft layers may get pools beside the sized one.
      dram-gb: 1600
      search-space:
      - {tp: 8, spec-decoding: mtp, conc-list: [4, 16]}
      - {tp: 8, spec-decoding: mtp, conc-list: [16, 32], kv-offloading: dram, kv-offload-backend: {name: hicache},
         server: {args: {hicache-write-policy: write_back}}}
