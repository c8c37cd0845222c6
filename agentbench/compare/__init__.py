"""Comparing arms: which they are, how they differ, and how sure a difference is."""
