# Real vLLM and LMCache on a CPU, in some minutes. `make test-engine` builds their environment and runs
# this. Its counts are real, and its times say nothing of a GPU.
smollm2-cpu:
  model: HuggingFaceTB/SmolLM2-135M-Instruct
  server:
    load-estimate: 90
    warmup-estimate: 10
    expect-log: ['KV cache size: 1,120 tokens']
    env:
      VLLM_TARGET_DEVICE: cpu
      VLLM_CPU_OMP_THREADS_BIND: nobind
      VLLM_ENABLE_V1_MULTIPROCESSING: 0
      OMP_NUM_THREADS: 1
      CUDA_VISIBLE_DEVICES: ""
      TRITON_INTERPRET: 1    # speculation samples with Triton kernels
    args:
      dtype: float32
      enforce-eager: true
      distributed-executor-backend: uni
      max-model-len: 1024
      max-num-seqs: 1
      block-size: 32
      # So small that a few conversations push each other out of it.
      kv-cache-memory-bytes: 51609600
  speculative:
    method: ngram_gpu
    draft-tokens: 3
    acceptance-length: 3    # this model has no golden curve
    prompt_lookup_min: 1
    prompt_lookup_max: 3
  scenarios:
    fixed-seq-len:
    - {isl: 256, osl: 8, duration: 10, search-space: [{tp: 1, conc-list: [1]}]}
    agentic-coding:
    - scenario: cpu
      dram-gb: 1
      search-space:
      - {tp: 1, conc-list: [6]}
      - {tp: 1, conc-list: [6], spec-decoding: mtp,
         kv-offloading: dram, kv-offload-backend: {name: lmcache, version: 0.5.7.post1, chunk-size: 64}}
