# Real traces cut down for a small model on a CPU: prompts of a few hundred tokens, short replies.
shrink-tokens: 64
shrink-pauses: 64
max-turns: 4
max-context-tokens: 900
output-tokens: 8
duration-s: 90
grace-s: 600
start-range: [0, 0]
warmup-requests: 0
system-idle-cap-s: 1
tree-idle-cap-s: 1
