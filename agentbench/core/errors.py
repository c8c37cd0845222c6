"""Failures that reach the user as one message, without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches

Keys = tuple[str | int, ...]


class InputError(ValueError):
    """Something that the user gave is unusable. The message names the place and the remedy."""

    others: tuple["InputError", ...] = ()  # found along with it: see mistakes.py
    is_cut = False  # the search for them ended early


class Refusal(InputError):
    """About one setting. `keys` leads to it in a config, so that the caller can add its file and line."""

    def __init__(self, message: str, *keys: str | int) -> None:
        super().__init__(message)
        self.keys: Keys = keys


class Incomplete(Refusal):
    """What an InferenceX entry leaves to its script. `plan` still lists such a point."""


class Placed(InputError):
    """With the place in a config that caused it."""

    def __init__(self, place: str, cause: InputError) -> None:
        super().__init__(f"{place}{cause}")
        self.place, self.cause = place, cause


class NewerFormat(InputError):
    """Written by a later release."""


class LaunchError(Exception):
    """A server that we started did not come up."""


OUT_OF_MEMORY = "Memory ran out, so there is no verdict. Give fewer runs or traces, or more memory."
BEFORE_LOG = " The end of "  # in its message. A finding keeps only what comes before


def choices_hint(given: str, choices: Iterable[str]) -> str:
    """The remedy for an unknown name: the nearest known one, or else all of them."""
    known = sorted(choices)
    nearest = get_close_matches(given, known, n=1)
    return f"Did you mean {nearest[0]}?" if nearest else f"Choose from: {', '.join(known)}."


def choice(typed: str, choices: Iterable[str], *keys: str) -> str:
    """One of the choices, typed in any case. `keys` is the flag, or the way to the setting in a config."""
    known = {option.replace("_", "-"): option for option in choices}
    value = typed.strip().lower().replace("_", "-")
    if value not in known:
        raise Refusal(f"{'.'.join(keys)} has no value {typed}. {choices_hint(value, known.values())}", *keys)
    return known[value]
