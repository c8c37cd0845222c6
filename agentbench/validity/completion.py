"""Rules for whether the point, and its server, lasted to the end."""

from collections.abc import Iterator
from itertools import groupby

from agentbench.core.errors import BEFORE_LOG
from agentbench.core.findings import Finding, finding
from agentbench.core.records import REFUSED, RUNNING, WAITING, AbortEvent, EndEvent, ExitEvent, WindowEvent
from agentbench.engines import monitor_of
from agentbench.results.counters import Growth, setbacks, window_samples
from agentbench.results.folder import Run
from agentbench.results.summary import Figures

# A silence is a stall if it is above all three: a floor, a share of the window, and the slowest prefills.
_STALL_FLOOR_S, _STALL_SHARE, _STALL_TTFTS = 1.0, 0.05, 2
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
    if abort and abort.reason == "warmup":
        yield finding("warmup-failed", "error", abort.message)
    elif abort and abort.reason in ("label", "proof"):
        yield finding("stopped-early", "error", abort.message)
    elif abort or not run.events_of(EndEvent):
        why = abort.message if abort else "Its records have no end marker."
        yield finding("unfinished", "error", f"The point did not run to its end. {why}")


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
        if None in errors and errors[-1] == REFUSED:
            yield finding("process-died", "error", f"By the end, the {source} process refused connections.")


def check_progress(run: Run, _: Figures) -> Iterator[Finding]:
    yield from list(_hung(run)) or _stood_still(run)


def _stood_still(run: Run) -> Iterator[Finding]:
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
        seen = f"The server's counters stood still for {longest_s:.0f} s while it held requests."
        yield finding("server-stalled", "warning", seen)


def _hung(run: Run) -> Iterator[Finding]:
    """A hung engine cuts only a request for each lane, and leaves every latency looking normal."""
    cut = [request for request in run.measured if request.status == "cut"]
    finished = bool(run.events_of(EndEvent))
    if not (cut and run.completed and finished):
        return
    (window,) = run.events_of(WindowEvent)
    heard_s = [request.start_s + (request.e2e_s or 0) for request in run.measured if request.e2e_s]
    silent_s = window.end_s - max(min(request.start_s for request in cut), *heard_s, window.t_s)
    slowest_s = max(request.ttft_s or 0 for request in run.measured)
    if silent_s > max(_STALL_FLOOR_S, _STALL_SHARE * (window.end_s - window.t_s), _STALL_TTFTS * slowest_s):
        seen = (
            f"{len(cut)} requests waited, and no token came, from {silent_s:.0f} s before the window's end."
        )
        # A server that answers nobody ever again is dead. One lost stream does not show that,
        # unless it waits in an idle server: vLLM defers a request for good if LMCache dies in its lookup.
        last = Growth({}, next((s.values for s in reversed(window_samples(run.pooled)[:-1])), {}))
        is_deferring = last.of(WAITING) and last.of(RUNNING) == 0
        yield finding("server-stalled", "error" if len(cut) > 1 or is_deferring else "warning", seen)
