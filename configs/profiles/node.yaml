# The default of `agentbench sim`: an imagined node of eight GPUs serving a large MLA model.
# The figures are round and plausible, not measured. docs/reference/method.md#simulator explains each key.
tp: 8
dram-gb: 2400
gpu-kv-gb: 110
kv-bytes-per-token: 35136     # 61 layers of 576 bytes
kv-heads: 1
block-tokens: 64
max-model-len: 1048576
max-num-seqs: 256
max-batched-tokens: 8192
step-s: 0.008
prefill-token-s: 0.00002
decode-token-s: 0.00005
context-token-s: 0.000000007
host-link-gb-s: 50
