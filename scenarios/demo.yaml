# The default on the simulator: a sixteenth of the tokens and of the pauses, in a short window.
shrink-tokens: 16
shrink-pauses: 16
duration-s: 12
grace-s: 5
start-range: [0.25, 0.75]
warmup-requests: 2
warmup-stall-s: 30
system-idle-cap-s: 0.05
tree-idle-cap-s: 2
