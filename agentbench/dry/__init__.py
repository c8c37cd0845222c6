"""Dry runs: the installed vLLM on a machine with no GPU."""
