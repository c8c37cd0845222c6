"""The verdict of --fail-on-regression."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from agentbench.compare.comparison import Comparison
from agentbench.compare.noise import measured_margin
from agentbench.compare.ratios import Pair, Ratio
from agentbench.core.errors import InputError, choices_hint
from agentbench.core.groups import grouped
from agentbench.core.text import listed
from agentbench.results.metrics import COMPARED, Metric

# So far past the limit, an undecided metric is too much to wave through as noise.
_FAR_PAST_SHARE = 0.25
_FLAG = "--fail-on-regression"

Limits = dict[Metric, float]  # how much worse each may be, as a share


@dataclass(frozen=True, slots=True)
class Gate:
    status: int  # to exit with: 0 passed, 1 failed, 3 undecided
    past: list[tuple[Pair, Ratio]]  # the limit. If it failed, only those that fail it
    unjudged: list[str]


def read_limits(typed: str) -> Limits:
    """Such as `5,ttft=10,ttft.p90=20`, in which the most exact name of a metric gives its limit."""
    given: dict[str, float] = {}
    for part in filter(None, "".join(typed.lower().split()).split(",")):
        name, _, amount = part.rpartition("=")
        if not re.fullmatch(r"([0-9]{1,6}(\.[0-9]*)?|\.[0-9]+)%?", amount):
            raise InputError(
                f"{_FLAG} takes a percentage, such as 5 or ttft.p90=10,tpot=5; {part} is not one."
            )
        if (name := _plain(name)) in given:
            raise InputError(f"{_FLAG} has two limits for {name or 'all metrics'}. Write 2.5, and not 2,5.")
        if name not in (known := {name for metric in COMPARED for name in _names(metric)}):
            raise InputError(f"{_FLAG} knows no metric {name}. {choices_hint(name, known - {''})}")
        given[name] = float(amount.rstrip("%")) / 100
    if not given:
        raise InputError(f"{_FLAG} is empty.")
    return {metric: next((given[n] for n in _names(metric) if n in given), math.inf) for metric in COMPARED}


def _plain(name: str) -> str:
    return re.sub(r"_(s|tps)(?=$|[._])", "", name)


def _names(metric: Metric) -> tuple[str, ...]:
    """Throughput a GPU takes the place of the total between arms of unequal size, and so its limit too."""
    name = _plain(metric.name)
    return name, name.removesuffix("_per_gpu"), name.partition(".")[0], ""


def gate(comparison: Comparison, limits: Limits) -> Gate:
    """What could not be judged is no pass."""
    past = [
        (pair, ratio)
        for pair in comparison.pairs
        for ratio in pair.telling
        if ratio.loss > limits[ratio.metric]
    ]
    if worse := [(pair, ratio) for pair, ratio in past if ratio.verdict == "worse"]:
        return Gate(1, worse, [])
    unjudged = list(_gaps(comparison, limits))
    return Gate(3, [], unjudged) if unjudged else Gate(0, past, [])


def _gaps(comparison: Comparison, limits: Limits) -> Iterator[str]:
    if comparison.plan.left_out:
        yield "not every point is valid"
    if any(result.left_early for arm in comparison.plan.arms for result in arm.results):
        yield "a point was left early, and has no figures to compare"
    compared = {result.source for pair in comparison.pairs for result in pair.results}
    given = dict.fromkeys(r.source for contest in comparison.plan.contests for r in contest.results)
    yield from (f"nothing of {source} was compared" for source in given if source not in compared)
    for pair in comparison.pairs:
        if why := _unjudged(pair, limits):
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


def _unjudged(pair: Pair, limits: Limits) -> str | None:
    if not all(result.valid for result in pair.results):
        return "a point is invalid"
    gated = {metric.name for metric, limit_share in limits.items() if limit_share < math.inf}
    if lacking := [name for name in pair.lacking if name in gated]:
        return f"only one side observed {listed(lacking)}"
    if not any(ratio.metric.name in gated for ratio in pair.telling):
        return "no metric that has a limit was compared"
    if not pair.has_intervals:
        return "there is no interval"
    for ratio in pair.telling:
        limit_share = limits[ratio.metric]
        seen = f"{ratio.metric.name} is {ratio.loss:.0%} worse"
        if ratio.loss > limit_share + (_FAR_PAST_SHARE if ratio.interval else 0):
            return f"{seen}, on too little evidence"
        # Else the caution that keeps noise from winning would let a steady regression pass.
        alone = ratio.noise and replace(ratio, margin=measured_margin(ratio.noise))
        if ratio.loss > limit_share and alone and alone.verdict == "worse":
            return f"{seen}, and more runs are needed to rule out chance"
    return None
