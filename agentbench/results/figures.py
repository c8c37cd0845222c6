"""Figures from the client's records. What was not observed is None, never 0."""

from typing import get_args

import numpy as np
from msgspec import UNSET
from msgspec.structs import asdict

from agentbench.core import records
from agentbench.core.groups import grouped
from agentbench.core.point import Point
from agentbench.results import summary
from agentbench.results.columns import Columns, Floats, floats
from agentbench.results.cost import cost_of
from agentbench.results.counters import UNKNOWN, Growth, window_growth
from agentbench.results.energy import energy
from agentbench.results.folder import Run
from agentbench.results.metrics import DURATIONS, INTERACTIVITY
from agentbench.results.pool import AT_DECODE
from agentbench.results.slo import is_as_strict, judge_requests
from agentbench.results.summary import Figures, Spread, Throughput

_PERCENTILES = (50, 75, 90, 95, 99)
_FOREIGN_SHARE = 0.02
# How much larger than planned a prompt that the server never counted for us may have been.
_UNCOUNTED_MARGIN = 1.5


def figures(run: Run) -> Figures:
    point, whole, growth = run.manifest.point, window_growth(run.pooled), own_growth(run)
    sent, done, window = run.measured_columns, run.completed_columns, window_s(run)
    planned_tokens = float(done.planned_input_tokens.sum())
    ideal_share = float(done.ideal_tokens.sum()) / planned_tokens if planned_tokens else None
    throughput = rates(run, *arrivals(run, window[1])[1:], window[1] - window[0]) if window else Throughput()
    token_s = spread(INTERACTIVITY.seconds(done))
    agents, is_whole = None if run.manifest.open_loop else point.conc, not run.left_early
    with_cut = sent.where(sent.having(*records.COMPLETED, "cut"))
    return Figures(
        requests={status: int(sent.having(status).sum()) for status in get_args(records.Status)},
        **{one.name: spread(one.seconds(with_cut if one.with_cut else done)) for one in DURATIONS},
        interactivity_tps=summary.Interactivity(*(1 / s if s else None for s in (token_s.p50, token_s.p90))),
        throughput=throughput,
        cache=summary.CacheShares(**asdict(growth.cache_shares()), ideal_share=ideal_share),
        acceptance=summary.AcceptanceLengths(
            golden=point.speculation.golden_length if point.speculation else None,
            configured=configured_length(point, run.server),
            measured=growth.acceptance_length(),
        ),
        client=_client(run),
        window_s=round(window[1] - window[0], 6) if window else None,
        tokens=summary.TokenTotals(
            input=_total(sent.input_tokens),
            output=_total(sent.output_tokens),
            server_input=_total(floats([whole.of(records.PROMPT_TOKENS)])),
            server_output=_total(floats([whole.of(records.GENERATED_TOKENS)])),
            input_drift=_drift(done),
        ),
        energy=energy(run, window, throughput),
        transfer=transfer_of(growth) if point.disaggregated else UNSET,
        preemptions=UNSET,
        slo=_slo(run, window),
        cost=cost_of(run.manifest.terms, point, run.dram_gb, throughput, agents=agents) if is_whole else None,
    )


def _slo(run: Run, window: tuple[float, float] | None) -> summary.Slo | None:
    """A point that was left early says only that it missed its target, and so any stricter one."""
    if not (typed := run.manifest.terms.slo):
        return None
    if not (left := run.left_early):
        return judge_requests(typed, run.measured_columns, window and window[1] - window[0])
    ended = run.measured_columns.where(~run.measured_columns.having("cut"))  # we cut the others
    conditions = judge_requests(typed, ended, None).conditions
    return summary.Slo(False if left.slo and is_as_strict(typed, left.slo) else None, conditions, None, None)


def transfer_of(growth: Growth) -> summary.DecodeTokens:
    """Where decode's prompt tokens came from."""
    return summary.DecodeTokens(
        *(_total(floats([growth.of(AT_DECODE, source)])) for source in records.SOURCES)
    )


def own_growth(run: Run) -> Growth:
    """The window's counters, unless they describe other people's requests too."""
    growth, names = (
        window_growth(run.pooled),
        {"input": records.PROMPT_TOKENS, "output": records.GENERATED_TOKENS},
    )
    most = {names[kind]: high for kind, (_, high) in token_bounds(run).items()}
    shared = any((growth.of(name) or 0) > (1 + _FOREIGN_SHARE) * high for name, high in most.items())
    return UNKNOWN if shared else growth


def configured_length(point: Point, info: records.ServerInfo | None) -> float | None:
    """The server's word where it gives one."""
    if info and (info.synthetic is not None or info.draft_tokens == 0):
        return info.acceptance_length
    return point.speculation.acceptance_length if point.speculation else None


def token_bounds(run: Run) -> dict[str, tuple[float, float]]:
    """The least and the most that the server can have counted for the measured requests."""
    sent = run.measured_columns
    # It may have worked on a failed or cut request beyond what it told us.
    unsure = sent.where((sent.having("failed", "cut") | ~sent.has_usage) & ~sent.having("overflow"))
    more_input = _UNCOUNTED_MARGIN * unsure.planned_input_tokens[np.isnan(unsure.input_tokens)].sum()
    more_output = np.maximum(0, unsure.planned_output_tokens - np.nan_to_num(unsure.output_tokens)).sum()
    input_tokens, output_tokens = _total(sent.input_tokens) or 0, _total(sent.output_tokens) or 0
    return {
        "input": (input_tokens, input_tokens + more_input),
        "output": (output_tokens, output_tokens + more_output),
    }


def _total(counts: Floats) -> int | None:
    return None if np.isnan(counts).all() else round(np.nansum(counts))


def spread(values: Floats) -> Spread:
    if not (known := values[~np.isnan(values)]).size:
        return Spread()
    return Spread(*map(float, (known.mean(), *np.percentile(known, _PERCENTILES), known.std())))


def window_s(run: Run) -> tuple[float, float] | None:
    """Where a point stopped early, its window ends with the last thing recorded."""
    for window in run.events_of(records.WindowEvent):
        last_request_s = float(run.measured_columns.end_s.max(initial=window.t_s))
        end_s = min(
            window.end_s, max([last_request_s, *(event.t_s for event in run.events_of(records.ClientEvent))])
        )
        if end_s > window.t_s:
            return window.t_s, end_s
    return None


def arrivals(run: Run, end_s: float) -> tuple[Columns, Floats, Floats]:
    """What throughput counts: the requests, and the input and output tokens of each by `end_s`."""
    sent = run.measured_columns
    counted = sent.where(~sent.having("failed", "overflow") & (sent.first_s <= end_s))
    first_s = counted.first_s
    last_s = np.where(np.isnan(counted.e2e_s), counted.end_s, counted.start_s + counted.e2e_s)
    share = np.divide(end_s - first_s, last_s - first_s, out=np.ones_like(first_s), where=last_s > end_s)
    return counted, np.nan_to_num(counted.input_tokens), share * np.nan_to_num(counted.output_tokens)


def rates(run: Run, input_tokens: Floats, output_tokens: Floats, span_s: float) -> Throughput:
    # A sum that lacks some requests would look like a slower server.
    if not (span_s > 0 and run.completed and run.completed_columns.has_usage.all()):
        return Throughput()
    input_tps, output_tps = float(input_tokens.sum()) / span_s, float(output_tokens.sum()) / span_s
    total_tps, gpus = input_tps + output_tps, run.manifest.point.gpus
    return Throughput(input_tps, output_tps, total_tps, gpus and total_tps / gpus)


def _drift(done: Columns) -> float | None:
    planned_tokens = done.planned_input_tokens[~np.isnan(done.input_tokens)].sum()
    return float(np.nansum(done.input_tokens) / planned_tokens - 1) if planned_tokens else None


def _client(run: Run) -> summary.ClientLoad:
    """The worst process counts: in a mean, the others would hide one that stamps its lanes' tokens late."""
    watched = [event for event in run.events_of(records.ClientEvent) if event.elapsed_s]
    if not (processes := grouped(watched, lambda event: event.process)):
        return summary.ClientLoad()
    late = spread(late_s := run.measured_columns.send_lag_s)
    ticked = (own for own in processes.values() if any(event.lags_us for event in own))
    return summary.ClientLoad(
        cpu_share=max(
            sum(e.cpu_s for e in own) / sum(e.elapsed_s for e in own) for own in processes.values()
        ),
        loop_lag_p99_s=max(map(_lag_p99_s, ticked), default=None),
        processes=max(1, *processes),
        send_lag_p50_s=late.p50,
        send_lag_p99_s=late.p99,
        send_lag_max_s=float(late_s.max()) if late_s.size else None,
    )


def _lag_p99_s(events: list[records.ClientEvent]) -> float:
    lags_s = floats(lag_us for event in events for lag_us in event.lags_us) / 1e6
    order = np.argsort(lags_s)
    ticks_s = np.repeat([event.tick_s for event in events], [len(event.lags_us) for event in events])
    # By time, not by tick: a stall is one tick however long it lasts, and delays all that arrives.
    covered_s = (lags_s + ticks_s)[order].cumsum()
    return float(lags_s[order[np.searchsorted(covered_s, 0.99 * covered_s[-1])]])


def span_throughput(run: Run) -> Throughput:
    """Over the time from the first start to the last end, which includes the drain."""
    done = run.completed_columns
    return rates(run, done.input_tokens, done.output_tokens, span_s(done))


def span_s(done: Columns) -> float:
    return float(done.end_s.max() - done.start_s.min()) if done.end_s.size else 0.0
