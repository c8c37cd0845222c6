"""`--conc auto`: the highest concurrency at which each arm meets its target."""
