"""InferenceX's checkouts, and the recipes that it hands to srt-slurm."""
