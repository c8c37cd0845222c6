"""Figures from the client's records. What was not observed is None, never 0."""

from collections import Counter
from collections.abc import Iterable
from typing import Any, get_args

import numpy as np

from agentbench.core.point import Point
from agentbench.core.records import Account, ClientEvent, Request, Status, WindowEvent
from agentbench.results.counters import GENERATED_TOKENS, PROMPT_TOKENS, UNKNOWN, Growth, window_growth
from agentbench.results.folder import Run

Figures = dict[str, Any]

_PERCENTILES = (50, 75, 90, 95, 99)
_FOREIGN_SHARE = 0.02
# How much larger than planned a prompt that the server never counted for us may have been.
_UNCOUNTED_MARGIN = 1.5


def figures(run: Run) -> Figures:
    """summary.json, but for its verdict."""
    point, completed, growth = run.manifest.point, run.completed, window_growth(run.samples)
    tokens = {
        "input": _total(request.input_tokens for request in run.measured),
        "output": _total(request.output_tokens for request in run.measured),
        "server_input": _total([growth.of(PROMPT_TOKENS)]),
        "server_output": _total([growth.of(GENERATED_TOKENS)]),
        "input_drift": _drift(completed),
    }
    growth = own_growth(run)
    statuses = Counter(request.status for request in run.measured)
    planned_tokens = sum(request.planned_input_tokens for request in completed)
    ideal_share = sum(request.ideal_tokens for request in completed) / planned_tokens if completed else None
    window = _window_s(run)
    return {
        "requests": {status: statuses[status] for status in get_args(Status)},
        "ttft_s": _spread(request.ttft_s for request in completed),
        "tpot_s": _spread(map(tpot_s, completed)),
        "e2e_s": _spread(request.e2e_s for request in completed),
        "interactivity_tps": _interactivity(completed),
        "throughput": _throughput(run, window),
        "cache": {**growth.cache_shares(), "ideal_share": ideal_share},
        "acceptance": {
            "golden": point.speculation.golden_length if point.speculation else None,
            "configured": configured_length(point, run.account),
            "measured": growth.acceptance_length(),
        },
        "client": _client(run.events_of(ClientEvent)),
        "window_s": round(window[1] - window[0], 6) if window else None,
        "tokens": tokens,
    }


def own_growth(run: Run) -> Growth:
    """The window's counters, unless they describe other people's requests too."""
    growth, names = window_growth(run.samples), {"input": PROMPT_TOKENS, "output": GENERATED_TOKENS}
    shared = any(
        (growth.of(names[kind]) or 0) > (1 + _FOREIGN_SHARE) * high
        for kind, (_, high) in token_bounds(run).items()
    )
    return UNKNOWN if shared else growth


def configured_length(point: Point, account: Account | None) -> float | None:
    """The server's word where it gives one."""
    if account and (account.synthetic is not None or account.draft_tokens == 0):
        return account.acceptance_length
    return point.speculation.acceptance_length if point.speculation else None


def token_bounds(run: Run) -> dict[str, tuple[float, float]]:
    """The least and the most that the server can have counted for the measured requests."""
    # It may have worked on a failed or cut request beyond what it told us.
    unsure = [r for r in run.measured if r.status in ("failed", "cut") or not has_usage(r)]
    unsure = [request for request in unsure if request.status != "overflow"]
    more_input = _UNCOUNTED_MARGIN * sum(r.planned_input_tokens for r in unsure if r.input_tokens is None)
    more_output = sum(max(0, r.planned_output_tokens - (r.output_tokens or 0)) for r in unsure)
    input_tokens = sum(request.input_tokens or 0 for request in run.measured)
    output_tokens = sum(request.output_tokens or 0 for request in run.measured)
    return {
        "input": (input_tokens, input_tokens + more_input),
        "output": (output_tokens, output_tokens + more_output),
    }


def tpot_s(request: Request) -> float | None:
    """None for a reply that came all at once, which tells nothing of the pace."""
    if request.ttft_s is None or request.e2e_s is None or request.e2e_s <= request.ttft_s:
        return None
    tokens = request.output_tokens or 0
    return (request.e2e_s - request.ttft_s) / (tokens - 1) if tokens > 1 else None


def has_usage(request: Request) -> bool:
    return request.input_tokens is not None and request.output_tokens is not None


def _total(counts: Iterable[float | None]) -> int | None:
    known = [count for count in counts if count is not None]
    return round(sum(known)) if known else None


def _spread(values: Iterable[float | None]) -> dict[str, float | None]:
    names = ("mean", *(f"p{percent}" for percent in _PERCENTILES), "std")
    known = np.array([value for value in values if value is not None])
    if not known.size:
        return dict.fromkeys(names)
    found = (known.mean(), *np.percentile(known, _PERCENTILES), known.std())
    return {name: float(value) for name, value in zip(names, found, strict=True)}


def _interactivity(completed: list[Request]) -> dict[str, float | None]:
    token_s = _spread(r.e2e_s / r.output_tokens for r in completed if r.e2e_s and r.output_tokens)
    return {name: 1 / value if (value := token_s[name]) else None for name in ("p50", "p90")}


def _window_s(run: Run) -> tuple[float, float] | None:
    """Where a point stopped early, its window ends with the last thing recorded."""
    for window in run.events_of(WindowEvent):
        times_s = [*(e.t_s for e in run.events_of(ClientEvent)), *(r.end_s for r in run.measured)]
        end_s = min(window.end_s, max(times_s, default=window.t_s))
        if end_s > window.t_s:
            return window.t_s, end_s
    return None


def _throughput(run: Run, window_s: tuple[float, float] | None) -> dict[str, float | None]:
    names = ("input_tps", "output_tps", "total_tps", "total_tps_per_gpu")
    # A sum that lacks some requests would look like a slower server.
    if not (window_s and run.completed and all(map(has_usage, run.completed))):
        return dict.fromkeys(names)
    open_s, end_s = window_s
    input_tokens = output_tokens = 0.0
    for request in run.measured:
        # Tokens without text (special ones, or held back by a parser) are known by the end at the latest.
        first_s = request.end_s if request.ttft_s is None else request.start_s + request.ttft_s
        last_s = request.end_s if request.e2e_s is None else request.start_s + request.e2e_s
        if request.status not in ("failed", "overflow") and first_s <= end_s:
            share = 1.0 if last_s <= end_s else (end_s - first_s) / (last_s - first_s)
            input_tokens += request.input_tokens or 0
            output_tokens += share * (request.output_tokens or 0)
    input_tps, output_tps = input_tokens / (end_s - open_s), output_tokens / (end_s - open_s)
    total_tps, gpus = input_tps + output_tps, run.manifest.point.gpus
    return dict(zip(names, (input_tps, output_tps, total_tps, gpus and total_tps / gpus), strict=True))


def _drift(completed: list[Request]) -> float | None:
    pairs = [(r.input_tokens, r.planned_input_tokens) for r in completed if r.input_tokens is not None]
    return sum(counted for counted, _ in pairs) / sum(planned for _, planned in pairs) - 1 if pairs else None


def _client(events: list[ClientEvent]) -> dict[str, float | None]:
    elapsed_s = sum(event.elapsed_s for event in events)
    ticks = np.array(sorted((lag_us / 1e6, event.tick_s) for event in events for lag_us in event.lags_us))
    lag_p99_s = None
    if ticks.size:
        # By time, not by tick: a stall is one tick however long it lasts, and delays all that arrives.
        covered_s = ticks.sum(axis=1).cumsum()
        lag_p99_s = float(ticks[np.searchsorted(covered_s, 0.99 * covered_s[-1]), 0])
    return {
        "cpu_share": sum(event.cpu_s for event in events) / elapsed_s if elapsed_s else None,
        "loop_lag_p99_s": lag_p99_s,
    }
