"""`check`: holds commands, configs, servers and runs against their labels and the golden curves."""
