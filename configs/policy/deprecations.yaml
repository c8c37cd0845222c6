# What InferenceX no longer accepts, by its MODELS.md of 2026-08-22. `check --deprecations FILE` replaces this.
# An item holds for a row that has all that it names. A scenario is agentic-coding, or lengths such as 8k1k.
- {scenario: 1k8k, since: 2026-03-27}
- {scenario: 1k1k, since: 2026-07-17}
- {model-prefix: minimaxm3, scenario: 8k1k, since: 2026-08-04}
- {model-prefix: qwen3.5, precision: bf16, since: 2026-08-04}
- {model-prefix: llama70b, since: 2025-10-29}
- {model-prefix: minimaxm2.5, since: 2026-06-20}
- {model-prefix: gptoss, since: 2026-07-06}
- {model-prefix: glm5, since: 2026-07-18}
- {model-prefix: glm5.1, since: 2026-07-18}
- {model-prefix: kimik2.5, since: 2026-08-07}
