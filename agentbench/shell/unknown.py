"""Marks that stand, within a shell's text, for what only running it could tell.

A mark is one private-use character, so it passes through quoting, joining and printf like any other,
and still tells the line that it came from.
"""

import re
from enum import IntEnum
from functools import cache

Place = tuple[str, int]  # file and line

_FIRST, _MOST_PLACES = 0xF0000, 30_000
_MARK = re.compile("[\U000f0000-\U0010fffd]")
_PLACES: dict[Place | None, int] = {None: 0}


class Kind(IntEnum):
    VALUE = 0
    WORDS = 1  # any number of arguments
    HARMLESS = 2  # one of some texts, of which none sets anything that we check
    NUMBER = 3  # harmless too, and never empty


@cache
def mark(place: Place | None, kind: Kind = Kind.VALUE) -> str:
    number = _PLACES.setdefault(place, len(_PLACES)) if len(_PLACES) < _MOST_PLACES else _PLACES.get(place, 0)
    return chr(_FIRST + 4 * number + kind)


UNKNOWN, UNKNOWN_WORDS = mark(None), mark(None, Kind.WORDS)


def first_mark(text: str) -> str | None:
    return None if text.isascii() or not (found := _MARK.search(text)) else found[0]


def marks(text: str) -> list[str]:
    return [] if text.isascii() else _MARK.findall(text)


def without_marks(text: str, instead: str = "?") -> str:
    return text if text.isascii() else _MARK.sub(instead, text)


def kind_of(one: str) -> Kind:
    return Kind((ord(one) - _FIRST) % 4)


def is_harmless(one: str) -> bool:
    return (ord(one) - _FIRST) % 4 >= Kind.HARMLESS


def is_several(word: str) -> bool:
    return len(word) == 1 and bool(first_mark(word)) and kind_of(word) == Kind.WORDS


def is_surely_filled(text: str) -> bool:
    return bool(without_marks(text, "")) or any(kind_of(one) == Kind.NUMBER for one in text)


def as_kind(one: str, kind: Kind) -> str:
    return chr(ord(one) - kind_of(one) + kind)


def derived(*texts: str) -> str | None:
    """The mark for something worked out from these, if any of them has one."""
    found = [one for text in texts for one in marks(text)]
    return next((one for one in found if not is_harmless(one)), found[0]) if found else None


def place_of(one: str) -> Place | None:
    return list(_PLACES)[(ord(one) - _FIRST) // 4]
