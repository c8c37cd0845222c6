"""A module for each offload backend."""
