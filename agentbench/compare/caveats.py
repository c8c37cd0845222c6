"""The points' warnings that bear on a ratio, as a sentence of the answer."""

from collections.abc import Iterator

from agentbench.compare.arms import Arm
from agentbench.compare.capacity import capacities
from agentbench.compare.ratios import Pair
from agentbench.core.groups import grouped
from agentbench.core.text import listed
from agentbench.inputs.result import Result

# Any warning that is in neither set is named, so that a new one cannot be dropped by oversight.
# These leave the figures true, or are in the intervals and the cache shares already.
_HARMLESS = {"few-samples", "short-window", "scrapes-missed", "offload-not-needed", "offload-too-small"}
# These cancel in a ratio if all its runs have them.
_HARMLESS_IF_SHARED = {"token-drift", "text-unmeasured", "traces-left-out", "acceptance-no-curve"}
_HARMLESS_TO_CAPACITY = _HARMLESS - {"few-samples", "short-window"}
_ALIKE_DRIFT = 1.05


def warnings_sentence(pairs: list[Pair], sized: list[Arm]) -> str | None:
    """`sized` are the arms whose capacity is given. Nothing cancels in that."""
    ends = [
        (one, conc) for one in capacities(sized) for conc in (one.bracket.met, one.bracket.missed) if conc
    ]
    each = (
        (code, one.arm.name, conc)
        for one, conc in ends
        for r in one.sides[conc].results
        for code in _codes(r)
    )
    of_capacity = [one for one in each if one[0] not in _HARMLESS_TO_CAPACITY]
    found = list(dict.fromkeys((*(one for pair in pairs for one in _bearing(pair)), *of_capacity)))
    points = {(s.arm.name, pair.conc) for pair in pairs for s in (pair.baseline, pair.arm) if s.measured}
    points |= {(one.arm.name, conc) for one, conc in ends}
    parts = []
    for code, same in grouped(found, lambda one: one[0]).items():
        arms = grouped(same, lambda one: one[1])
        where = "; ".join(f"{arm} at {listed(conc for *_, conc in ones)}" for arm, ones in arms.items())
        parts.append(f"{code} ({'all points' if len(same) == len(points) > 1 else where})")
    if not parts:
        return None
    return f"Warnings affect these figures: {listed(parts)}. `agentbench check FOLDER` has the details."


def _bearing(pair: Pair) -> Iterator[tuple[str, str, int]]:
    """Each warning's code, arm and concurrency."""
    shared = {code for code in _HARMLESS_IF_SHARED if all(code in _codes(one) for one in pair.results)}
    drifts = [1 + (result.figures.tokens.input_drift or 0) for result in pair.results]
    if max(drifts) > _ALIKE_DRIFT * min(drifts):
        shared.discard("token-drift")
    for side in (pair.baseline, pair.arm):
        codes = (code for result in side.results for code in _codes(result))
        yield from ((code, side.arm.name, pair.conc) for code in codes if code not in _HARMLESS | shared)


def _codes(result: Result) -> list[str]:
    return [found.code for found in result.findings if found.level == "warning" and not result.predicted]
