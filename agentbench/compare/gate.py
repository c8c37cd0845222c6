"""The verdict of --fail-on-regression."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from agentbench.compare.comparison import Comparison
from agentbench.compare.noise import measured_margin
from agentbench.compare.ratios import Pair, Ratio
from agentbench.core.groups import grouped
from agentbench.core.text import listed

# So far past the limit, an undecided metric is too much to wave through as noise.
_FAR_PAST_SHARE = 0.25


@dataclass(frozen=True, slots=True)
class Gate:
    status: int  # to exit with: 0 passed, 1 failed, 3 undecided
    past: list[tuple[Pair, Ratio]]  # the limit. If it failed, only those that fail it
    unjudged: list[str]


def gate(comparison: Comparison, limit_share: float) -> Gate:
    """What could not be judged is no pass."""
    past = [(pair, ratio) for pair in comparison.pairs for ratio in pair.telling if ratio.loss > limit_share]
    if worse := [(pair, ratio) for pair, ratio in past if ratio.verdict == "worse"]:
        return Gate(1, worse, [])
    unjudged = list(_gaps(comparison, limit_share))
    return Gate(3, [], unjudged) if unjudged else Gate(0, past, [])


def _gaps(comparison: Comparison, limit_share: float) -> Iterator[str]:
    if comparison.plan.left_out:
        yield "not every point is valid"
    compared = {result.source for pair in comparison.pairs for result in pair.results}
    given = dict.fromkeys(r.source for contest in comparison.plan.contests for r in contest.results)
    yield from (f"nothing of {source} was compared" for source in given if source not in compared)
    for pair in comparison.pairs:
        if why := _unjudged(pair, limit_share):
            yield f"{pair.arm.arm.name} at concurrency {pair.conc}: {why}"
    baselines = {pair.baseline.arm for pair in comparison.pairs}
    yield from (
        f"only {side.arm.name} has concurrency {contest.conc}"
        for contest in comparison.plan.unmatched
        for side in contest.baselines
        if comparison.plan.twins or side.arm in baselines
    )
    # A third arm keeps a concurrency matched, though one of the others has no point there.
    for baseline, pairs in grouped(comparison.pairs, lambda pair: pair.baseline.arm).items():
        yield from (
            f"{arm.name} lacks concurrency {conc}, which {baseline.name} has"
            for arm in dict.fromkeys(pair.arm.arm for pair in pairs)
            for conc in sorted({pair.conc for pair in pairs} - {one.point.conc for one in arm.results})
        )


def _unjudged(pair: Pair, limit_share: float) -> str | None:
    if not all(result.valid for result in pair.results):
        return "a point is invalid"
    if pair.lacking:
        return f"only one side observed {listed(pair.lacking)}"
    if not pair.has_intervals:
        return "there is no interval"
    for ratio in pair.telling:
        seen = f"{ratio.metric.name} is {ratio.loss:.0%} worse"
        if ratio.loss > limit_share + (_FAR_PAST_SHARE if ratio.interval else 0):
            return f"{seen}, on too little evidence"
        # Else the caution that keeps noise from winning would let a steady regression pass.
        alone = ratio.noise and replace(ratio, margin=measured_margin(ratio.noise))
        if ratio.loss > limit_share and alone and alone.verdict == "worse":
            return f"{seen}, which more runs must tell from chance"
    return None
