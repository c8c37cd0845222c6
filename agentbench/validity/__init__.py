"""Rules that turn a run's records into findings."""
