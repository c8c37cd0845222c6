# InferenceX's 8k1k: chat requests that share no prefix, sent back to back in each lane.
isl: 8192
osl: 1024
duration-s: 600
grace-s: 120
start-range: [0, 0]
warmup-requests: 2
