# How InferenceX's development runs of DeepSeek-R1 replayed the WEKA traces.
max-context-tokens: 131000    # prompts were cut at 128,000, and the output comes on top
over-long: stop
output-tokens: 3000           # the model chose its own lengths, with this mean
duration-s: 1800
start-range: [0, 0.7]
primers: false
warmup-requests: 0
pause-cap-s: 60
system-idle-cap-s: null
tree-idle-cap-s: null
