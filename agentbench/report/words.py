"""Changes the flags of a recorded command. What follows `--` is the engine's, and stays."""

from collections.abc import Sequence

_SWITCHES = ("--dry", "--lazy-offload", "--no-search")  # of the flags that are ever dropped


def typed_flags(words: Sequence[str]) -> dict[str, str]:
    pairs = zip(words[: _end(words)], [*words[1:], ""], strict=False)
    parts = ((word.partition("="), after) for word, after in pairs)
    return {flag: value if joined else after for (flag, joined, value), after in parts}


def without_flags(words: Sequence[str], flags: Sequence[str]) -> list[str]:
    kept = (
        word
        for before, word in zip(["", *words], words[: _end(words)], strict=False)
        if word.partition("=")[0] not in flags and (before not in flags or before in _SWITCHES)
    )
    return [*kept, *words[_end(words) :]]


def with_flags(words: Sequence[str], flags: dict[str, str]) -> list[str]:
    """A switch has the value ""."""
    added = (word for pair in flags.items() for word in pair if word)
    return [*words[: _end(words)], *added, *words[_end(words) :]]


def _end(words: Sequence[str]) -> int:
    return words.index("--") if "--" in words else len(words)
