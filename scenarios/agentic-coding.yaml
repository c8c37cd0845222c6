# InferenceX's settings for its agentic benchmark, and the default against a real server.
# Its published runs use --traces hf://semianalysisai/cc-traces-weka-062126.
duration-s: 3600
grace-s: 30
start-range: [0.25, 0.75]
warmup-requests: 10
warmup-stall-s: 1800
system-idle-cap-s: 10
tree-idle-cap-s: 300
max-failed-share: 0.10
max-overflow-share: 0.01
