# DeepSeek-R1 in FP4 on B200, with an fp8 cache. From InferenceX's development runs (Apache-2.0): the
# sizes from the caches that vLLM reported, and the costs fitted to those runs' TTFT, TPOT and throughput.
tp: 4
dram-gb: 644.245
gpu-kv-gb: 66.825             # 1,901,888 tokens
weights-gb: 396               # which gives the 3.31M tokens seen at TP 8
kv-bytes-per-token: 35136     # 61 layers of 576 bytes
kv-element-bytes: 1
kv-heads: 1
block-tokens: 32
max-model-len: 163840
max-num-seqs: 1024
max-batched-tokens: 8192
step-s: 0.0079
prefill-token-s: 0.0001
decode-token-s: 0.00052
context-token-s: 0.000000012
intake-token-s: 0.0000069
host-link-gb-s: 50            # PCIe 5.0, not fitted
