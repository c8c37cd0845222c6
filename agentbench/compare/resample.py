"""The noise in the ratio of a figure between two arms, whose calls are not independent.

Whole conversations are resampled, then whole stretches of time, with the same draws in every run so
that what the runs share cancels. Each of the two variances holds the calls' own noise, so that of
resampling their intersections is taken off once (Cameron, Gelbach and Miller's two-way clustering).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from agentbench.compare.noise import Noise, Variance
from agentbench.results.columns import Floats, Ids

# Few and long, since a queue or a cache that has gone bad stays so for minutes.
STRETCHES = 7
_DRAWS = 1000
# More clusters are merged at random, which keeps them independent and bounds the cost.
_MAX_CLUSTERS = 128
_RANK_BINS = 160


@dataclass(frozen=True, slots=True)
class Series:
    """One run's values. An id means the same in every run."""

    values: Floats
    conversation: Ids
    stretch: Ids


@dataclass(frozen=True, slots=True)
class Estimate:
    baseline: float
    arm: float
    noise: Noise

    def at_least(self, within: Variance) -> "Estimate":
        return replace(self, noise=replace(self.noise, within=max(self.noise.within, within)))


# Given how often each draw takes each cluster, and each value's cluster: a row of figures for each draw.
Redraw = Callable[[NDArray[np.float32], Ids], Floats]
Statistic = Callable[[Floats], tuple[Floats, Redraw]]


def total(values: Floats) -> tuple[Floats, Redraw]:
    def redraw(taken: NDArray[np.float32], cluster: Ids) -> Floats:
        return taken @ np.bincount(cluster, values, taken.shape[1]).astype(np.float64)[:, None]

    return np.array([values.sum()]), redraw


def percentiles(percents: Sequence[int], values: Floats) -> tuple[Floats, Redraw]:
    """A draw only changes how often each value counts, so its percentile is found from counts by rank."""
    order, size = np.argsort(values), len(values)
    ascending, bins = values[order], min(size, _RANK_BINS)
    rank_bin = np.arange(size) * bins // size
    edges = np.searchsorted(rank_bin, np.arange(bins + 1))

    def redraw(taken: NDArray[np.float32], cluster: Ids) -> Floats:
        cells = cluster[order] * (bins + 1) + rank_bin + 1
        counts = np.bincount(cells, minlength=taken.shape[1] * (bins + 1))
        below = taken @ counts.reshape(-1, bins + 1).cumsum(axis=1, dtype=np.float32)
        draws, ranks = np.arange(len(taken)), []
        for percent in percents:
            wanted = below[:, -1] * (percent / 100)
            last = np.maximum((below < wanted[:, None]).sum(axis=1), 1)
            before, after = below[draws, last - 1], below[draws, last]
            ranks.append(edges[last - 1] + (wanted - before) / (after - before) * np.diff(edges)[last - 1])
        return np.asarray(np.interp(np.stack(ranks, axis=1) - 0.5, np.arange(size), ascending))

    return np.percentile(ascending, percents), redraw


def estimate(baseline: list[Series], arm: list[Series], statistic: Statistic) -> list[Estimate]:
    """One for each figure of the statistic. An arm's figure is the geometric mean over its repeats."""
    runs, split = baseline + arm, len(baseline)
    figures, redraws = zip(*(statistic(run.values) for run in runs), strict=True)
    logs = np.log(figures)

    def spread(ids: list[Ids]) -> tuple[Floats, float]:
        """The variance of the ratio's logarithm, and its degrees of freedom."""
        clusters, sizes = _clusters(ids)
        freedom = _effective_count(sizes) - 1
        if not freedom:
            return np.zeros(logs.shape[1]), 1.0
        with np.errstate(divide="ignore", invalid="ignore"):  # a draw may miss all the calls of a run
            drawn = np.log(
                [redraw(_taken(len(sizes)), c) for redraw, c in zip(redraws, clusters, strict=True)]
            )
            ratios = np.ma.masked_invalid(drawn[split:].mean(axis=0) - drawn[:split].mean(axis=0))
        freedom = max(freedom, 1.0)
        return ratios.var(axis=0).filled(np.inf) * (freedom + 1) / freedom, freedom

    by_conversation, conversations = spread([run.conversation for run in runs])
    by_time, stretches = spread([run.stretch for run in runs])
    by_both, _ = spread([run.conversation * STRETCHES + run.stretch for run in runs])
    larger = np.maximum(by_conversation, by_time)
    variance = np.maximum(larger, by_conversation + by_time - by_both)
    # Satterthwaite's degrees of freedom, from those of the two that have a part in the variance.
    doubt = sum(
        np.where(part >= np.minimum(by_both, larger), part**2 / freedom, 0)
        for part, freedom in ((by_conversation, conversations), (by_time, stretches))
    )
    freedom = np.minimum(variance**2 / np.maximum(doubt, 1e-300), max(conversations, stretches))
    factor, between = 1 / split + 1 / len(arm), len(runs) - 2
    squares = logs[:split].var(axis=0) * split + logs[split:].var(axis=0) * len(arm)
    columns = np.array([*np.exp([logs[:split].mean(axis=0), logs[split:].mean(axis=0)]), variance, freedom])
    found = []
    for (before, after, within, degrees), square in zip(columns.T.tolist(), squares.tolist(), strict=True):
        repeats = Variance(square / between * factor, between) if between else None
        found.append(Estimate(before, after, Noise(Variance(within, max(degrees, 1)), repeats, factor)))
    return found


def lone_variance(runs: list[Series], paired: bool) -> Variance:
    """One conversation cannot show how conversations vary, so it is trusted no more than one call."""
    if len(runs) > 2 or min(_effective_count(np.bincount(run.conversation)) for run in runs) >= 2:
        return Variance(0)
    logs = np.log(runs[1].values / runs[0].values if paired else runs[0].values)
    low, high = np.percentile(logs, (16, 84))  # two standard deviations apart
    return Variance(float((high - low) / 2) ** 2)


def _effective_count(sizes: Ids) -> float:
    """Of clusters with these sizes: one long conversation among short ones is nearly the only evidence."""
    return float(sizes.sum() ** 2 / (sizes**2).sum())


def _clusters(ids: list[Ids]) -> tuple[list[Ids], Ids]:
    """Each run's ids as numbers from 0, and each cluster's size."""
    present = np.flatnonzero(np.bincount(np.concatenate(ids)))
    numbers = np.zeros(present[-1] + 1, np.int64)
    numbers[present] = np.random.default_rng(0).permutation(len(present)) % _MAX_CLUSTERS
    clusters = [numbers[run] for run in ids]
    return clusters, np.bincount(np.concatenate(clusters))


@lru_cache(maxsize=_MAX_CLUSTERS)
def _taken(clusters: int) -> NDArray[np.float32]:
    """Seeded, so that the same folders always give the same verdicts."""
    chances = np.full(clusters, 1 / clusters)
    return np.random.default_rng(0).multinomial(clusters, chances, _DRAWS).astype(np.float32)
