"""Rules for how the measurement went: its requests, its workload, the client and the counters."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from agentbench.core.findings import Finding, Level, finding
from agentbench.core.records import ClientEvent, Request, TraceSet, WindowEvent
from agentbench.results.figures import token_bounds, window_s
from agentbench.results.folder import Run
from agentbench.results.summary import Figures
from agentbench.validity.damage import MOST_DAMAGE, level_of

_FEWEST_REQUESTS = {"p75": 4, "p90": 10, "p95": 20, "p99": 100}
_SHORTEST_AGENTIC_S = 900  # InferenceX's rule
_STALL_S = 0.1
_LEAST_COUNTED_SHARE = 0.98
_ALONE_SHARE = 0.9  # of our prompts. A server that counts fewer may be one of several replicas
_ROLES_REMEDY = "If the workers are disaggregated, write prefill=URL and decode=URL."
# Lag is material when it is above both: the scenario's limit, and this share of the latency.
_LAG_SHARE = 0.1


def check_failures(run: Run, figures: Figures) -> Iterator[Finding]:
    scenario, ended = run.manifest.scenario, len(run.measured) - figures.requests["cut"]
    for code, status, verb, limit in (
        ("requests-failed", "failed", "failed", scenario.max_failed_share),
        ("requests-overflowed", "overflow", "overflowed the context", scenario.max_overflow_share),
    ):
        if lost := [request for request in run.measured if request.status == status]:
            share = len(lost) / ended
            level: Level = "error" if share > limit else "warning"
            seen = f"{len(lost)} of {ended} requests {verb} ({share:.1%}, limit {limit:.1%})"
            yield finding(code, level, f"{seen}, most often with: {_commonest_error(lost)}.")
    early = [r for r in run.requests if r.phase != "measure" and r.status in ("failed", "overflow")]
    opened = bool(run.events_of(WindowEvent))
    if early and opened:
        seen = f"{len(early)} requests before the window failed, so their agents started with colder caches"
        yield finding("requests-failed", "warning", f"{seen}; most often with: {_commonest_error(early)}.")


def check_cuts(run: Run, figures: Figures) -> Iterator[Finding]:
    if count := figures.requests["cut"]:
        cut = run.measured_columns.where(run.measured_columns.having("cut"))
        seen = f"{count} of {len(run.measured)} requests were still running at the end."
        if uncounted := (~np.isnan(cut.ttft_s) & ~cut.has_usage).sum():
            seen += f" Throughput lacks the tokens of {uncounted}, for which the server had sent no count."
        yield finding("requests-cut", level_of(_uncounted_share(run, figures)), seen)


def _uncounted_share(run: Run, figures: Figures) -> float:
    """Of the output: what cut replies without a count had sent by the window's end, at the usual pace."""
    window, pace_s = window_s(run), figures.tpot_s.p50
    if not (window and pace_s and (counted := figures.tokens.output)):
        return 0.0
    cut = run.measured_columns.where(run.measured_columns.having("cut") & ~run.measured_columns.has_usage)
    streamed_s = np.maximum(np.minimum(cut.start_s + cut.e2e_s, window[1]) - cut.first_s, 0)
    tokens = float(np.nansum(np.minimum(streamed_s / pace_s, cut.planned_output_tokens)))
    return tokens / (tokens + counted)


def check_sample_size(run: Run, _: Figures) -> Iterator[Finding]:
    if not run.completed:
        if run.events_of(WindowEvent):
            yield finding("no-requests", "error", "No measured request was completed.")
        return
    if thin := [percentile for percentile, fewest in _FEWEST_REQUESTS.items() if len(run.completed) < fewest]:
        yield finding("few-samples", "warning", f"{len(run.completed)} requests are too few for a {thin[0]}.")
    # A scenario that shrinks its pauses goes through its conversations that much sooner.
    scenario = run.manifest.scenario
    if not scenario.isl and scenario.duration_s * scenario.shrink_pauses < _SHORTEST_AGENTIC_S:
        seen = f"A window of {scenario.duration_s:g} s is too short for the caches to settle."
        yield finding("short-window", "warning", seen)


def _commonest_error(requests: list[Request]) -> str:
    return Counter(request.error or "no message" for request in requests).most_common(1)[0][0].rstrip(".")


def check_workload(run: Run, _: Figures) -> Iterator[Finding]:
    traces = run.manifest.traces
    if traces and (traces.left_out or traces.stopped):
        things = "requests" if run.manifest.open_loop else "traces"
        seen = (
            f"For the limit of {traces.max_context_tokens:,} tokens, {traces.left_out} of "
            f"{traces.used + traces.left_out} {things} were left out"
        )
        stopped = f" and {traces.stopped} stopped early" if traces.stopped else ""
        yield finding("traces-left-out", "warning", f"{seen}{stopped}.")
    if run.manifest.text_measured is False:
        yield finding("text-unmeasured", "warning", "Prompts were sized by an estimate of the tokenizer.")
    yield from check_hashes(traces) if traces else ()


def check_hashes(traces: TraceSet) -> Iterator[Finding]:
    if (share := traces.unhashed_share or 0) > MOST_DAMAGE:
        seen = f"{share:.0%} of the prompt tokens have no hash id, so they are replayed as never seen before."
        yield finding("traces-unhashed", "warning", seen)


def check_client(run: Run, figures: Figures) -> Iterator[Finding]:
    lag_s, ttft_s, e2e_s = figures.client.loop_lag_p99_s, figures.ttft_s.p50, figures.e2e_s.p50
    if lag_s is None or ttft_s is None or e2e_s is None:
        return
    latency_s = min(ttft_s, e2e_s - ttft_s) or ttft_s
    longest_s = max(max(event.lags_us, default=0) for event in run.events_of(ClientEvent)) / 1e6
    # An open loop times a request from when it was due. A backlog of them need not delay the event loop.
    send_lag_s = figures.client.send_lag_p99_s or 0.0
    late_s = max(lag_s, send_lag_s) if run.manifest.open_loop else lag_s
    material = late_s > max(run.manifest.scenario.max_loop_lag_s, _LAG_SHARE * latency_s)
    if material or longest_s >= _STALL_S:
        seen = (
            f"The client ran up to {longest_s * 1e3:.0f} ms late ({lag_s * 1e3:.0f} ms at p99), and sent "
            f"requests {send_lag_s * 1e3:.0f} ms late at p99. That can inflate the latencies (median TTFT "
            f"{ttft_s * 1e3:.0f} ms)."
        )
        yield finding("client-bound", "error" if material else "warning", seen)


def check_counters(run: Run, figures: Figures) -> Iterator[Finding]:
    if not run.completed:
        return
    if figures.cache.gpu_share is None:
        yield finding("cache-unknown", "unknown", "Where the prompt tokens came from was not observed.")
    for source in dict.fromkeys(sample.source for sample in run.samples):
        errors = [sample.error for sample in run.samples if sample.source == source]
        if None in errors and (missed := list(filter(None, errors))):
            seen = f"{len(missed)} of {len(errors)} readings of the {source} metrics failed ({missed[0]})."
            yield finding("scrapes-missed", "warning", seen)
    yield from _miscounts(run, figures)


def _miscounts(run: Run, figures: Figures) -> Iterator[Finding]:
    counted = {"input": figures.tokens.server_input, "output": figures.tokens.server_output}
    is_listed = run.manifest.metrics_urls and not run.manifest.commands  # by a user, who may have slipped
    prompts_share = 0.0
    for kind, (low, high) in token_bounds(run).items():
        if (theirs := counted[kind]) is None:
            continue
        seen = f"The server counted {theirs:,} {kind} tokens in the window, and our requests {low:,}."
        # Of whole requests, since some engines count no other.
        share = theirs / max(1, np.nansum(getattr(run.completed_columns, f"{kind}_tokens")))
        if theirs > high:
            roleless = is_listed and not run.manifest.point.disaggregated
            remedy = _ROLES_REMEDY if roleless else None
            yield finding("other-traffic", level_of(theirs / max(1, high) - 1), seen, remedy)
        elif theirs < low:
            yield _too_few(seen, share, prompts_share, is_listed=bool(is_listed))
        prompts_share = share


def _too_few(seen: str, share: float, prompts_share: float, *, is_listed: bool) -> Finding:
    if is_listed and share < _LEAST_COUNTED_SHARE:
        remedy = "Give every worker with --metrics-url: the GPUs of one that is missing are not counted."
        return finding("counters-differ", "error", seen, remedy)
    if prompts_share > _ALONE_SHARE and share < (1 - MOST_DAMAGE) * min(1, prompts_share):
        return finding("counters-differ", "error", seen, "Its replies claim tokens that it did not make.")
    return finding("counters-differ", "warning", seen)
