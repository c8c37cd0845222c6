"""What the logs of Claude Code and Codex have in common: lines, dates and counts of tokens."""

import re
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from agentbench.workload.documents import decoded
from agentbench.workload.tally import Tally

_YEARS = range(2020, 2200)
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F][0-9a-fA-F]{2}")
T = TypeVar("T")


def lines(file: Path, decode: Callable[[str], T | None], what: str, tally: Tally) -> Iterator[T]:
    def leniently(text: str) -> T | None:
        try:
            return decode(text)
        except msgspec.DecodeError:
            # JavaScript cuts a tool's long output within an emoji, and writes the half that is left.
            return decode(_SURROGATE.sub(r"\\ufffd", text))

    return (line for _, line in decoded(file, leniently, what, tally, live=True) if line)


def time_s(stamp: str | float | None) -> float:
    if not isinstance(stamp, str):
        found = "missing" if stamp is None else f"the number {stamp}, whose unit is unknown"
        raise ValueError(f"its timestamp is {found}. It must be a date, as 2026-01-31T09:00:00.000Z")
    return date_s(stamp, "its timestamp")


def date_s(stamp: str, name: str) -> float:
    try:
        date = datetime.fromisoformat(stamp)
    except ValueError:
        if not (long_year := re.match(r"\+?(\d{5,6})-", stamp)):
            raise ValueError(f"{name} is not a date, as 2026-01-31T09:00:00.000Z") from None
        raise _wrong_unit(name, int(long_year[1])) from None
    if date.year not in _YEARS:
        raise _wrong_unit(name, date.year)
    return round((date if date.tzinfo else date.replace(tzinfo=UTC)).timestamp(), 3)


def _wrong_unit(name: str, year: int) -> ValueError:
    cause = (
        "seconds were taken for milliseconds" if year < _YEARS[0] else "milliseconds were taken for seconds"
    )
    return ValueError(f"{name} is in the year {year}, as when {cause}")


def counts(
    usage: dict[str, Any], wanted: tuple[str, ...], others: frozenset[str], tally: Tally
) -> list[int | None]:
    """A new key is a near miss only of a count that is absent, since providers add many like them."""
    if unknown := usage.keys() - others - set(wanted):
        tally.see_keys(sorted(unknown), [name for name in wanted if name not in usage])
    found = [usage.get(name) for name in wanted]
    for name, count in zip(wanted, found, strict=True):
        if count is not None and (type(count) is not int or count < 0):
            raise ValueError(f"`{name}` is not a count of tokens")
    return found
