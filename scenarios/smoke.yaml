# A quick look at whether a server works: every lane starts at its first turn, with no warm-up.
duration-s: 60
grace-s: 30
start-range: [0, 0]
warmup-requests: 0
system-idle-cap-s: 10
tree-idle-cap-s: 300
