"""Launches as Slurm jobs. Slurm schedules them; we submit, watch and cancel."""
