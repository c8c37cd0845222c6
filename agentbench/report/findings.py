"""A finding that several points share, said once, also where their messages differ in their figures."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from msgspec.structs import replace

from agentbench.core.findings import WORST_FIRST, Finding
from agentbench.core.groups import grouped
from agentbench.core.text import listed

P = TypeVar("P")

# Not the digits that end a name, such as p90 or dcp8.
_FIGURE = re.compile(r"(?<![\w.])([-+]?\d+(?:[.,:]\d+)*%?)")
_MOST_LISTED = 3


@dataclass(frozen=True, slots=True)
class Shared(Generic[P]):
    finding: Finding
    each: list[tuple[P, Finding]]  # in the order of the figures in its message

    @property
    def points(self) -> list[P]:
        return [point for point, _ in self.each]

    @property
    def varies(self) -> bool:
        return any(found != self.finding for _, found in self.each)

    def is_of_all(self, count: int) -> bool:
        """Whether `all points` will do for its label. Figures that are listed in order need their names."""
        return len(self.each) == count > (_MOST_LISTED if self.varies else 1)


def shared(points: Iterable[tuple[P, Sequence[Finding]]]) -> list[Shared[P]]:
    """The gravest first."""
    found: dict[object, list[tuple[P, Finding]]] = {}
    for point, findings in points:
        for words, same in grouped(dict.fromkeys(findings), _words).items():
            # Two of one point, as of two workers, stay two.
            for turn, one in enumerate(same):
                found.setdefault((words, turn), []).append((point, one))
    merged = (Shared(_merged([one for _, one in each]), each) for each in found.values())
    return sorted(merged, key=lambda one: WORST_FIRST.index(one.finding.level))


def _words(found: Finding) -> tuple[str, ...]:
    return found.level, found.code, *_FIGURE.split(found.message)[::2]


def _merged(findings: list[Finding]) -> Finding:
    parts = zip(*(_FIGURE.split(found.message) for found in findings), strict=True)
    return replace(findings[0], message="".join(map(_together, parts)))


def _together(figures: Sequence[str]) -> str:
    if len(distinct := list(dict.fromkeys(figures))) == 1:
        return distinct[0]
    if len(figures) <= _MOST_LISTED:
        return f"[{' / '.join(figures)}]"
    try:
        distinct.sort(key=lambda figure: float(figure.replace(",", "").rstrip("%")))
        span = f"{distinct[0]} to {distinct[-1]}"
    except ValueError:  # an address, a version or a time of day
        span = f"{distinct[0]} and {len(distinct) - 1} others"
    # Nothing lies between two statuses.
    return f"[{listed(distinct, 'or') if len(distinct) <= _MOST_LISTED else span}]"
