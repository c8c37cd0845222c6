"""Rules for whether the point, and its server, lasted to the end."""

import math
from collections.abc import Iterator
from itertools import groupby

from agentbench.core.errors import BEFORE_LOG
from agentbench.core.findings import Finding, finding
from agentbench.core.records import REFUSED, RUNNING, WAITING, AbortEvent, EndEvent, ExitEvent, WindowEvent
from agentbench.engines import monitor_of
from agentbench.results.counters import Growth, setbacks, window_samples
from agentbench.results.folder import REQUESTS, Run
from agentbench.results.summary import Figures
from agentbench.validity.damage import MOST_DAMAGE

_ABORT_CODES = {
    "warmup": "warmup-failed",
    "label": "stopped-early",
    "proof": "stopped-early",
    "stalled": "server-stalled",
    "target": "left-early",
}
# Counters are read each second, and one step of a long prefill can outlast several readings.
_STANDSTILL_FLOOR_S = 10.0


def check_completion(run: Run, _: Figures) -> Iterator[Finding]:
    abort = next(iter(run.events_of(AbortEvent)), None)
    if abort and abort.reason == "launch":
        yield finding("launch-failed", "error", abort.message.partition(BEFORE_LOG)[0])
        return
    for event in run.events_of(ExitEvent):
        if not event.expected:
            yield finding("process-died", "error", f"The {event.process} process exited with {event.status}.")
    if abort and abort.reason in _ABORT_CODES:
        yield finding(_ABORT_CODES[abort.reason], "error", abort.message)
    elif abort or not run.events_of(EndEvent):
        why = abort.message if abort else "Its records have no end marker."
        yield finding("unfinished", "error", f"The point did not run to its end. {why}")


def check_records(run: Run, _: Figures) -> Iterator[Finding]:
    """A copy may have lost lines, which would pass for a slower server."""
    scenario = run.manifest.scenario
    cap_s = min(filter(None, (scenario.system_idle_cap_s, scenario.tree_idle_cap_s)), default=math.inf)
    for end, window in zip(run.events_of(EndEvent), run.events_of(WindowEvent), strict=False):
        idle_s = window.end_s - run.measured_columns.end_s.max(initial=window.t_s)
        if end.requests not in (None, len(run.requests)):
            seen = f"{REQUESTS} has {len(run.requests):,} lines, and the run wrote {end.requests:,}."
            yield finding("records-lost", "error", seen)
        elif end.requests is None and idle_s > cap_s + MOST_DAMAGE * (window.end_s - window.t_s):
            seen = f"{REQUESTS} ends {idle_s:,.0f} s early, and no pause is above {cap_s:g} s."
            yield finding("records-lost", "error", seen)


def check_survival(run: Run, _: Figures) -> Iterator[Finding]:
    """Of a server whose process we cannot see."""
    failures = any(request.status == "failed" for request in run.measured)
    times = setbacks(run.pooled)
    # Counters that go back again and again, with no failure, are those of replicas behind one address.
    if times == 1 or (times and failures):
        yield finding("process-died", "error", "The server's counters began again: it was restarted.")
    elif times:
        yield finding("counters-differ", "warning", f"The server's counters went back {times} times.")
    if any(not event.expected for event in run.events_of(ExitEvent)):
        return
    for source in dict.fromkeys(sample.source for sample in run.samples):
        errors = [sample.error for sample in run.samples if sample.source == source]
        # Any other error, such as a 404, is from a process that listened.
        if errors[-1] == REFUSED and set(errors) != {REFUSED}:
            yield finding("process-died", "error", f"By the end, the {source} process refused connections.")


def check_progress(run: Run, _: Figures) -> Iterator[Finding]:
    """Work moves a counter or the KV use, even in the middle of one long prompt."""

    def work(values: dict[str, float]) -> list[float]:
        return [n for key, n in values.items() if "_tokens_total" in key or "kv_cache_usage" in key]

    def busy(values: dict[str, float]) -> bool:
        return any(Growth({}, values).of(gauge) for gauge in (RUNNING, WAITING))

    if run.server and monitor_of(run.server).counts_when_ended:
        return
    longest_s = 0.0
    readings = window_samples(run.pooled)
    for (counts, is_busy), same in groupby(readings, lambda s: (work(s.values), busy(s.values))):
        times_s = [sample.t_s for sample in same]
        longest_s = max(longest_s, times_s[-1] - times_s[0] if counts and is_busy else 0.0)
    if longest_s > _STANDSTILL_FLOOR_S:
        seen = f"The server's counters did not move for {longest_s:.0f} s while it held requests."
        yield finding("server-stalled", "warning", seen)
