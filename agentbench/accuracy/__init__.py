"""Accuracy with real verification: lm-eval, its threshold, and the check of restored KV."""
