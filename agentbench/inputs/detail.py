"""What a report draws of one point, at a size that does not grow with its requests."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

from agentbench.core import records
from agentbench.results.columns import Columns, Floats, Ids, floats
from agentbench.results.counters import Growth, levels, window_samples
from agentbench.results.figures import own_growth, window_s
from agentbench.results.folder import Run

LANE_STATES = IDLE, STREAMING, PENDING, LOST = range(4)  # where a lane has several, the last one shows
REUSED_SHARE = 0.5
FULL_SHARE = 0.9  # a long prompt waits for room well before the last block is taken
_MOST_STEPS, _MOST_LANES, _INSTANTS, _SLOWEST = 180, 96, 400, 3


@dataclass(frozen=True, slots=True)
class PromptBin:
    count: int
    ttft_s: tuple[float, float, float]  # p10, p50, p90
    median_tokens: float


@dataclass(frozen=True, slots=True, kw_only=True)
class Pressure:
    """By the server's readings within the window. None is not observed."""

    full_share: float | None  # of the readings, in which an engine's GPU cache was full
    running: float | None  # requests, on average
    queued: float | None
    preemptions: float | None


@dataclass(frozen=True, slots=True, kw_only=True)
class Detail:
    window_s: float
    time_s: Floats  # since the window opened
    series: dict[str, Floats]  # kv_share, running, waiting and host_tps, each at those times
    lanes: list[int]
    lane_states: NDArray[np.uint8]  # a row for each of those lanes, over the window
    prompts: dict[str, PromptBin]  # reused and recomputed, where the server told which
    slowest: list[records.Request]
    pressure: Pressure


def read_detail(run: Run) -> Detail | None:
    if not (window := window_s(run)):
        return None
    conc = run.manifest.point.conc
    lanes = np.linspace(0, conc - 1, min(conc, _MOST_LANES)).round().astype(int).tolist()
    time_s, series = _timeline(window_samples(run.pooled), window)
    return Detail(
        window_s=window[1] - window[0],
        time_s=time_s,
        series=series,
        lanes=lanes,
        lane_states=_lane_states(run.measured_columns, lanes, window),
        prompts=_prompts(run.completed_columns),
        slowest=[run.completed[row] for row in np.argsort(-run.completed_columns.ttft_s)[:_SLOWEST]],
        pressure=_pressure(run, window[1]),
    )


def _pressure(run: Run, end_s: float) -> Pressure:
    samples = [sample for sample in window_samples(run.pooled) if sample.t_s <= end_s]

    def mean(name: str, over_engines: Callable[[list[float]], float]) -> float | None:
        known = [over_engines(found) for sample in samples if (found := levels(sample, name))]
        return fmean(known) if known else None

    return Pressure(
        full_share=mean(records.KV_USAGE, lambda shares: max(shares) >= FULL_SHARE),
        running=mean(records.RUNNING, sum),
        queued=mean(records.WAITING, sum),
        preemptions=own_growth(run).of(records.PREEMPTIONS),
    )


def _timeline(samples: list[records.Sample], window: tuple[float, float]) -> tuple[Floats, dict[str, Floats]]:
    samples = [sample for sample in samples if sample.t_s <= window[1]]
    # A rate over the moment between the opening mark and the next reading would be a spike.
    samples = samples[len(samples) > 1 and samples[1].t_s - samples[0].t_s < 0.5 :]
    if len(samples) < 2:
        return floats(()), {}
    time_s = floats(sample.t_s - window[0] for sample in samples)
    host_tokens = floats(
        Growth({}, sample.values).of(records.BY_SOURCE, records.HOST_HIT) for sample in samples
    )
    edges = np.unique(np.linspace(0, len(samples) - 1, _MOST_STEPS + 1).round().astype(int))

    def gauge(name: str, *, summed: bool) -> Floats:
        each = (levels(sample, name) for sample in samples[1:])
        values = floats(sum(found) / (1 if summed else len(found)) if found else None for found in each)
        return np.asarray(np.add.reduceat(values, edges[:-1]) / np.diff(edges))

    served = np.diff(host_tokens[edges])
    return time_s[edges[1:]], {
        "kv_share": gauge(records.KV_USAGE, summed=False),
        "running": gauge(records.RUNNING, summed=True),
        "waiting": gauge(records.WAITING, summed=True),
        "host_tps": np.where(served < 0, np.nan, served) / np.maximum(np.diff(time_s[edges]), 1e-3),
    }


def _lane_states(sent: Columns, lanes: list[int], window: tuple[float, float]) -> NDArray[np.uint8]:
    """Each lane's state at evenly spaced instants, so that the areas are true however short the requests."""
    shown = sent.where(np.isin(sent.lane, lanes))
    row, lost = np.searchsorted(lanes, shown.lane), ~shown.having(*records.COMPLETED)

    def instant(times_s: Floats) -> Ids:
        places = (times_s - window[0]) / (window[1] - window[0]) * _INSTANTS
        return np.asarray(np.clip(places.round(), 0, _INSTANTS), np.int64)

    start, first, end = map(instant, (shown.start_s, shown.first_s, shown.end_s))
    # A failure shows however quick it was.
    begun = np.minimum(start, _INSTANTS - 1)
    spans = {STREAMING: (first, end, ~lost), PENDING: (start, first, ~lost)}
    spans[LOST] = begun, np.maximum(end, begun + 1), lost
    states = np.full((len(lanes), _INSTANTS), IDLE, np.uint8)
    for state, (begins, ends, chosen) in spans.items():
        changes = np.zeros((len(lanes), _INSTANTS + 1), int)
        np.add.at(changes, (row[chosen], begins[chosen]), 1)
        np.add.at(changes, (row[chosen], ends[chosen]), -1)
        states[changes.cumsum(axis=1)[:, :-1] > 0] = state
    return states


def _prompts(done: Columns) -> dict[str, PromptBin]:
    told = done.where((done.cached_tokens >= 0) & (done.input_tokens > 0) & (done.ttft_s > 0))
    ttft_s, tokens = told.ttft_s, told.input_tokens
    reused = told.cached_tokens >= REUSED_SHARE * tokens
    found = {}
    for name, chosen in (("reused", reused), ("recomputed", ~reused)):
        if count := int(chosen.sum()):
            low, middle, high = np.percentile(ttft_s[chosen], (10, 50, 90)).tolist()
            found[name] = PromptBin(count, (low, middle, high), float(np.median(tokens[chosen])))
    return found
