"""What reading a source inferred or skipped, for its description. None of it reaches a converted trace."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from difflib import get_close_matches

_MOST_KEYS, _MOST_KEPT_KEYS = 20, 1000
_UNIT = re.compile(r"_(s|ms|us|ns|secs?|seconds|tokens)$")


def _ignore(_: int) -> None:
    """Not a lambda, which could not be sent to another process."""


@dataclass(slots=True)
class Tally:
    # Each by a plural phrase, to stand after its count.
    inferred: Counter[str] = field(default_factory=Counter)
    skipped: Counter[str] = field(default_factory=Counter)
    unknown_keys: set[str] = field(default_factory=set)
    # Of the calls for which the provider told its cached tokens.
    provider_input_tokens: int = 0
    provider_cached_tokens: int = 0
    on_bytes: Callable[[int], None] = _ignore  # read from the disk

    def provider_cached(self, input_tokens: int, cached_tokens: int) -> None:
        self.provider_input_tokens += input_tokens
        self.provider_cached_tokens += cached_tokens

    def add(self, part: "Tally") -> None:
        self.inferred.update(part.inferred)
        self.skipped.update(part.skipped)
        self.unknown_keys.update(
            sorted(part.unknown_keys - self.unknown_keys)[: _MOST_KEPT_KEYS - len(self.unknown_keys)]
        )
        self.provider_cached(part.provider_input_tokens, part.provider_cached_tokens)

    def see_keys(self, keys: Iterable[str], known: Collection[str]) -> None:
        """Raises ValueError for a near miss: a misspelt hash_ids would otherwise replay with no reuse."""
        for key in (key for key in keys if key not in known and key not in self.unknown_keys):
            plain = re.sub(r"[- ]", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", key[:100].strip())).lower()
            near = [name for name in known if name == _UNIT.sub("", plain)]
            if near := near or get_close_matches(plain, known, n=1, cutoff=0.8):
                raise ValueError(
                    f"unknown field `{key[:100]}`, which is too like `{near[0]}` to be passed over"
                )
            if len(self.unknown_keys) < _MOST_KEPT_KEYS:
                self.unknown_keys.add(key)

    def notes(self) -> list[str]:
        keys = sorted(key[:60] for key in self.unknown_keys)
        more = f", and {len(keys) - _MOST_KEYS} more" * (len(keys) > _MOST_KEYS)
        return [
            *(f"Inferred: {count:,} {what}." for what, count in self.inferred.items() if count),
            *(f"Skipped: {count:,} {what}." for what, count in self.skipped.items() if count),
            *[f"Unknown keys were passed over: {', '.join(keys[:_MOST_KEYS])}{more}."] * bool(keys),
        ]
