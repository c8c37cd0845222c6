"""Reviews a checkout of InferenceX as it is."""
