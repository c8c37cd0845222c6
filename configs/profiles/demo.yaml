# The `node` profile with far less memory, to go with the demo scenario, whose prompts are
# a sixteenth of their real size, and a quicker prefill, to keep the demo short.
# The figures are round and plausible, not measured.
tp: 8
dram-gb: 300
gpu-kv-gb: 5
kv-bytes-per-token: 35136
kv-heads: 1
block-tokens: 16
max-model-len: 65536
max-num-seqs: 256
max-batched-tokens: 8192
step-s: 0.008
prefill-token-s: 0.00001
decode-token-s: 0.00005
context-token-s: 0.000000007
host-link-gb-s: 50
