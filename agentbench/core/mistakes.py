"""Going on after an InputError, so that all that is wrong is told at once.

What is raised is still the first error, of its own class. The rest are its `others`.
"""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager

from agentbench.core.errors import InputError
from agentbench.core.groups import grouped

MOST_MISTAKES, MOST_SEARCH_S = 30, 5.0
_MOST_PLACES = 4  # beside the first, of one message
_PLACE = re.compile(r"(.+?):(\d+): (.*)", re.DOTALL)


class Mistakes:
    def __init__(self) -> None:
        self._found: dict[object, InputError] = {}
        self._deadline_s = float("inf")
        self._is_cut = False

    def __bool__(self) -> bool:
        return bool(self._found)

    def add(self, error: InputError | None) -> None:
        """Raises once the search has reached a limit. None only looks at the clock."""
        if error:
            self._deadline_s = min(self._deadline_s, time.monotonic() + MOST_SEARCH_S)
            self._is_cut |= error.is_cut
            for one in (error, *error.others):
                self._found.setdefault(_identity(one), one)
        if self._found and (len(self._found) > MOST_MISTAKES or time.monotonic() > self._deadline_s):
            self._is_cut = True
            self.raise_any()

    @contextmanager
    def noted(self) -> Iterator[None]:
        """An error ends only this step."""
        try:
            yield
        except InputError as error:
            self.add(error)
        else:
            self.add(None)

    def raise_any(self) -> None:
        if self._found:
            first, *others = list(self._found.values())[:MOST_MISTAKES]
            first.others, first.is_cut = tuple(others), self._is_cut
            raise first from None


@contextmanager
def together(outer: Mistakes | None = None) -> Iterator[Mistakes]:
    """Raises at its end what was noted, unless that is left to `outer`.

    An error that is not noted ends the block. After another it is not told: it may follow from that one.
    """
    if outer is not None:
        yield outer
        return
    mistakes = Mistakes()
    try:
        yield mistakes
    except InputError:
        if not mistakes:
            raise
    mistakes.raise_any()


def all_told(error: InputError) -> str:
    """A line for each message, in the order of the file."""
    found = sorted(map(_parts, (error, *error.others)), key=lambda parts: parts[:2])
    lines = []
    for text, same in grouped(found, lambda parts: parts[2]).items():
        first, *rest = dict.fromkeys(f"{path}:{line}" if path else "" for path, line, _ in same)
        more = f" and {len(rest) - _MOST_PLACES} more" * (len(rest) > _MOST_PLACES)
        also = f" Also at {', '.join(rest[:_MOST_PLACES])}{more}." * bool(rest)
        lines.append(f"{first}{': ' * bool(first)}{text}{also}")
    heading = [f"{len(lines)} things are wrong."] * (len(lines) > 1)
    return "\n  ".join([*heading, *lines, *["The search ended early, so there may be more."] * error.is_cut])


def _parts(error: InputError) -> tuple[str, int, str]:
    found = _PLACE.fullmatch(str(error))
    return (found[1], int(found[2]), found[3]) if found else ("", 0, str(error))


def _identity(error: InputError) -> object:
    """The points of one line differ in their numbers, as in "no draft tokens at conc 8"."""
    path, line, text = _parts(error)
    return (path, line, re.sub(r"\b\d[\d,.]*", "", text)) if path else (text, getattr(error, "keys", ()))
