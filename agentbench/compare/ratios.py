"""One arm against another at one concurrency: each metric's ratio, interval and verdict."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce
from statistics import geometric_mean
from typing import Literal

import numpy as np

from agentbench.compare.arms import Side
from agentbench.compare.noise import Noise, Standard, margin
from agentbench.compare.resample import (
    STRETCHES,
    Estimate,
    Series,
    estimate,
    lone_variance,
    percentiles,
    total,
)
from agentbench.inputs.result import Records, Result
from agentbench.results.columns import Ids
from agentbench.results.metrics import COMPARED, INTERACTIVITY, LATENCIES, PER_GPU, PERCENTS, RATES, Metric

Verdict = Literal["better", "worse", "undecided"]

# The whole interval must lie further from 1 than this: a smaller difference is no reason to choose.
SMALLEST_WIN = 0.02
TELLING_COUNT = len(COMPARED) - 1  # the most metrics that a pair is judged by
_FEWEST_CALLS = {50: 10, 90: 20}  # for each percentile
_FEWEST_TRACES = 8


@dataclass(frozen=True, slots=True)
class Ratio:
    metric: Metric
    baseline_value: float
    arm_value: float
    margin: float | None  # None: there is no interval
    unpaired: float  # the ratio over all the calls of each
    noise: Noise | None = None  # behind the margin

    @property
    def ratio(self) -> float:
        return self.arm_value / self.baseline_value

    @property
    def interval(self) -> tuple[float, float] | None:
        return None if self.margin is None else (self.ratio / self.margin, self.ratio * self.margin)

    @property
    def loss(self) -> float:
        """How much worse the arm is, as a share of the baseline."""
        return self.ratio - 1 if self.metric.better == "lower" else 1 - self.ratio

    @property
    def verdict(self) -> Verdict:
        if self.interval and (self.interval[0] > 1 + SMALLEST_WIN or self.interval[1] < 1 - SMALLEST_WIN):
            return "worse" if self.loss > 0 else "better"
        return "undecided"


@dataclass(frozen=True, slots=True)
class Pair:
    conc: int
    baseline: Side
    arm: Side
    shared_share: float | None  # of the calls that any run completed, those that all did
    paired: bool
    conversations: int | None
    ratios: list[Ratio]

    @property
    def results(self) -> list[Result]:
        return self.baseline.results + self.arm.results

    @property
    def lacking(self) -> tuple[str, ...]:
        """The metrics that some of the runs have and others have not."""
        uneven = (m for m in COMPARED if len({not m.of(result.figures) for result in self.results}) > 1)
        return tuple(metric.name for metric in uneven if metric != PER_GPU)

    @property
    def measured(self) -> bool:
        return self.baseline.measured and self.arm.measured

    @property
    def has_intervals(self) -> bool:
        return any(ratio.interval for ratio in self.ratios)

    def turned(self) -> "Pair":
        """With the arm as the baseline."""
        ratios = [
            replace(r, baseline_value=r.arm_value, arm_value=r.baseline_value, unpaired=1 / r.unpaired)
            for r in self.ratios
        ]
        return replace(self, baseline=self.arm, arm=self.baseline, ratios=ratios)

    @property
    def telling(self) -> list[Ratio]:
        """Throughput once: as it is or, where the arms differ in size, only for each GPU."""
        sizes = {result.point.gpus for result in self.results}
        if len(sizes) == 1 or None in sizes:
            return [ratio for ratio in self.ratios if ratio.metric != PER_GPU]
        return [r for r in self.ratios if r.metric == PER_GPU or r.metric not in RATES]

    def decided(self, verdict: Verdict) -> tuple[Metric, ...]:
        return tuple(ratio.metric for ratio in self.telling if ratio.verdict == verdict)


def compare_sides(baseline: Side, arm: Side, standard: Standard) -> Pair:
    results, split = baseline.results + arm.results, len(baseline.results)
    records = [result.records for result in results if result.records]
    published = len(records) < len(results)
    estimates: dict[Metric, Estimate] = {}
    share, paired, conversations = None, False, None
    if not published:
        share, rows = _shared_calls(records)
        paired = len(rows[0]) >= _FEWEST_CALLS[50] and not workload_differences(results)
        rows = rows if paired else [np.arange(len(one.calls.call)) for one in records]
        ids = _conversations(records, rows)
        conversations = min(int(np.count_nonzero(np.bincount(one))) for one in ids)
        estimates = dict(_latencies(records, rows, ids, split, paired))
        # A lone conversation's luck is in its throughput as it is in its pace.
        lone = estimates.get(INTERACTIVITY.at(50)) if conversations == 1 and len(results) == 2 else None
        for metric, rate in _throughputs(results, split):
            estimates[metric] = rate.at_least(lone.noise.within) if lone else rate
    ratios = []
    for metric in COMPARED:
        values = [metric.of(result.figures_beside(published)) or 0.0 for result in results]
        if min(values) > 0:
            before, after = geometric_mean(values[:split]), geometric_mean(values[split:])
            found = estimates.get(metric)
            if found and np.isfinite(found.noise.within.value):
                width = margin(found.noise, standard)
                ratios.append(Ratio(metric, found.baseline, found.arm, width, after / before, found.noise))
            else:
                ratios.append(Ratio(metric, before, after, None, after / before))
    return Pair(results[0].point.conc, baseline, arm, share, paired, conversations, ratios)


def workload_differences(results: list[Result]) -> list[str]:
    """The settings that differ among the results that state them."""
    values: dict[str, set[str]] = {}
    for result in results:
        for name, value in result.settings["workload"].items():
            values.setdefault(name, set()).add(value)
    return [name for name, found in values.items() if len(found) > 1]


def _shared_calls(records: list[Records]) -> tuple[float | None, list[Ids]]:
    """Their share, and where they lie in each run, in one order."""
    calls = [one.calls.call for one in records]
    orders = [np.argsort(one) for one in calls]
    ascending = [one[order] for one, order in zip(calls, orders, strict=True)]
    everything = np.sort(np.concatenate(ascending), kind="stable")
    shared = reduce(lambda a, b: a[np.isin(a, b, kind="sort")], ascending)
    reached = int(np.count_nonzero(np.diff(everything))) + 1
    rows = [order[np.searchsorted(one, shared)] for one, order in zip(ascending, orders, strict=True)]
    return len(shared) / reached if len(everything) else None, rows


def _conversations(records: list[Records], rows: list[Ids]) -> list[Ids]:
    """Two plays of one trace are alike too, so they count as one wherever that leaves enough."""
    for column in ("trace", "play"):
        ids = [getattr(one.calls, column)[row] for one, row in zip(records, rows, strict=True)]
        if len(known := np.unique(np.concatenate(ids))) >= _FEWEST_TRACES:
            break
    return [np.searchsorted(known, one) for one in ids]


def _latencies(
    records: list[Records], rows: list[Ids], conversations: list[Ids], split: int, paired: bool
) -> Iterator[tuple[Metric, Estimate]]:
    for latency in (latency for latency in LATENCIES if latency.compared):
        values = [one.calls.seconds[latency.name][row] for one, row in zip(records, rows, strict=True)]
        known = [one > 0 for one in values]
        known = [np.logical_and.reduce(known)] * len(known) if paired else known
        percents = [p for p in PERCENTS if min(one.sum() for one in known) >= _FEWEST_CALLS[p]]
        if not percents:
            continue
        series = [
            Series(value[kept], conversation[kept], _stretches(row[kept]))
            for value, conversation, row, kept in zip(values, conversations, rows, known, strict=True)
        ]
        found = estimate(series[:split], series[split:], partial(percentiles, percents))
        least = lone_variance(series, paired)
        for percent, one in zip(percents, found, strict=True):
            both = (one.baseline, one.arm) if latency.unit == "ms" else (1 / one.baseline, 1 / one.arm)
            yield latency.at(percent), Estimate(*both, one.noise).at_least(least)


def _stretches(places: Ids) -> Ids:
    """Equal parts of these calls in the order sent, since a quicker arm gets through them sooner."""
    earlier = np.bincount(places).cumsum() - 1
    return np.asarray(earlier[places] * STRETCHES // len(places))


def _throughputs(results: list[Result], split: int) -> Iterator[tuple[Metric, Estimate]]:
    """Over the whole window, since getting further is the gain. A lane's calls take each other's time."""
    arrivals = [result.records.arrivals for result in results if result.records]
    if min(len(one.lane) for one in arrivals) < _FEWEST_CALLS[50]:
        return
    lanes = np.unique(np.concatenate([one.lane for one in arrivals]))
    for rate in RATES:
        if not all(rate.of(result.figures) for result in results):
            continue
        series = [
            Series(
                one.output_tps + one.input_tps * (rate.tokens == "total"),
                np.searchsorted(lanes, one.lane),
                np.minimum(one.moment * STRETCHES, STRETCHES - 1).astype(np.int64),
            )
            for one in arrivals
        ]
        (found,) = estimate(series[:split], series[split:], total)
        before, after = ((rate.per_gpu and results[side].point.gpus) or 1 for side in (0, -1))
        yield rate, Estimate(found.baseline / before, found.arm / after, found.noise)
