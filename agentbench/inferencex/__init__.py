"""InferenceX's checkouts, recipes and results."""
