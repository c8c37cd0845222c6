"""The run folder, and the figures that follow from it."""
