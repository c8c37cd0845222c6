# agentic-coding for a model with a context of 32,000 tokens: a sixteenth of the tokens and pauses.
shrink-tokens: 16
shrink-pauses: 16
max-context-tokens: 31000    # leaves room for the chat template
duration-s: 300
system-idle-cap-s: 1
tree-idle-cap-s: 20
