"""Trace formats, the generator and prompt text."""
