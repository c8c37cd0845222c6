"""What to measure: points, scenarios and golden curves."""
