"""Where an arm's capacity lies, by the concurrencies that met or missed a target, and where to look next."""

import math
from dataclasses import dataclass

from agentbench.core.point import MAX_CONC
from agentbench.results.summary import Summary

PRECISION = 1.1
# From here, steps of four and then halvings settle any capacity up to 512 in seven points.
_BLIND_START, _BLIND_STEP = 32, 4
# The errors that load alone causes. A point with any other says nothing of the target.
_OF_LOAD = {"left-early", "no-requests", "requests-cut", "requests-failed"}

Verdicts = dict[int, bool]  # by concurrency


@dataclass(frozen=True, slots=True)
class Bracket:
    met: int | None  # the highest that met the target
    missed: int | None  # the lowest above it that did not
    dips: tuple[int, ...]  # those below it that did not

    @property
    def is_tight(self) -> bool:
        met = self.met or 0
        return self.missed is not None and self.missed <= _just_above(met)


@dataclass(frozen=True, slots=True)
class Guess:
    conc: float
    is_close: bool  # else it may well be out by half


def meets_target(summary: Summary) -> bool | None:
    errors = {found.code for found in summary.findings if found.level == "error"}
    met = summary.figures.slo.met if summary.figures.slo else None
    return met if summary.valid or (met is False and errors <= _OF_LOAD) else None


def bracket(verdicts: Verdicts) -> Bracket:
    met = max((conc for conc, meets in verdicts.items() if meets), default=0)
    misses = sorted(conc for conc, meets in verdicts.items() if not meets)
    return Bracket(
        met or None, next((c for c in misses if c > met), None), tuple(c for c in misses if c < met)
    )


def next_conc(verdicts: Verdicts, guess: Guess | None, most: int = MAX_CONC) -> int | None:
    """None once the bracket is tight, or `most` has met the target."""
    found = bracket(verdicts)
    low, high = found.met or 0, found.missed or most + 1
    if found.is_tight or low >= most:
        return None
    # A guess is followed only near what is known: a point far past the knee spends hours warming up.
    near_low = low * _BLIND_STEP if low and not found.missed else math.inf
    near_high = high / _BLIND_STEP if found.missed and not low else 0
    rungs = _rungs(guess) if guess else []
    if inside := [conc for conc in rungs if low < conc < high and near_high <= conc <= near_low]:
        return inside[0]
    if low and found.missed:
        return min(max(round(math.sqrt(low * high)), low + 1), high - 1)
    return min(most, low * _BLIND_STEP or (max(1, high // _BLIND_STEP) if found.missed else _BLIND_START))


def _rungs(guess: Guess) -> list[int]:
    """The guess, and then ever further from it. A true one is settled by the first two."""
    first = max(1, round(guess.conc))
    if not guess.is_close:
        return [first, 2 * first, first // 2]
    above, below = _just_above(first), min(first - 1, math.ceil(first / PRECISION))
    return [first, above, below, int(above * PRECISION**2), math.ceil(below / PRECISION**2)]


def _just_above(conc: int) -> int:
    return max(conc + 1, int(conc * PRECISION + 1e-9))
