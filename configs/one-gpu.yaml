# A small open model on one GPU of 16 GB or more, with 32 GB of host memory to spare.
# It passes `check --dry --gpu h100`, and has never run on a GPU.
qwen3-1.7b:
  model: Qwen/Qwen3-1.7B
  server:
    load-estimate: 120
    warmup-estimate: 60
    args:
      max-model-len: 32768
      # Some 70,000 tokens on any GPU, so that a few conversations already need the host tier.
      kv-cache-memory-bytes: 8000000000
  scenarios:
    agentic-coding:
    - scenario: small-model    # generated traces at a sixteenth of their size; or give --traces
      dram-gb: 32
      search-space:
      - {tp: 1, conc-list: [4, 16, 32]}
      - {tp: 1, conc-list: [4, 16, 32], kv-offloading: dram, kv-offload-backend: {name: vllm-simple}}
      - {tp: 1, conc-list: [4, 16, 32], kv-offloading: dram, kv-offload-backend: {name: lmcache}}
    fixed-seq-len:
    - isl: 8192
      osl: 1024
      duration: 120
      search-space:
      # Each variant is an arm. The fusion passes act on quantised layers, hence fp8.
      - tp: 1
        conc-list: [1, 4]
        server: {args: {quantization: fp8}}
        variants:
          fusion-on: {args: {compilation-config: {pass_config: {fuse_norm_quant: true, fuse_act_quant: true}}}}
          fusion-off: {args: {compilation-config: {pass_config: {fuse_norm_quant: false, fuse_act_quant: false}}}}
