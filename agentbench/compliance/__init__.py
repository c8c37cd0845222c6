"""InferenceX's rule for acceptance, and the verdict that a check gives."""
