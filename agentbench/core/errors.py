"""Failures that reach the user as one message, without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Something that the user gave is unusable. The message names the place and the remedy."""


class LaunchError(Exception):
    """A server that we started did not come up."""


def choices_hint(given: str, choices: Iterable[str]) -> str:
    """The remedy for an unknown name: the nearest known one, or else all of them."""
    known = sorted(choices)
    nearest = get_close_matches(given, known, n=1)
    return f"Did you mean {nearest[0]}?" if nearest else f"Choose from: {', '.join(known)}."
