"""Rules for whether the point, and its server, lasted to the end."""

from collections.abc import Iterator

from agentbench.core.findings import Finding, finding
from agentbench.core.records import ENGINE, REFUSED, AbortEvent, EndEvent, ExitEvent, WindowEvent
from agentbench.results.counters import restarted
from agentbench.results.folder import Run
from agentbench.results.metrics import Figures

# A silence is a stall if it is above all three: a floor, a share of the window, and the slowest prefills.
_STALL_FLOOR_S, _STALL_SHARE, _STALL_TTFTS = 1.0, 0.05, 2


def check_course(run: Run, _: Figures) -> Iterator[Finding]:
    abort = next(iter(run.events_of(AbortEvent)), None)
    if abort and abort.reason == "launch":
        yield finding("launch-failed", "error", abort.message.partition(" The end of ")[0])
        return
    for event in run.events_of(ExitEvent):
        if not event.expected:
            yield finding("process-died", "error", f"The {event.process} process exited with {event.status}.")
    if abort and abort.reason == "warmup":
        yield finding("warmup-failed", "error", abort.message)
    elif abort and abort.reason == "label":
        yield finding("stopped-early", "error", abort.message)
    elif abort or not run.events_of(EndEvent):
        why = abort.message if abort else "Its records have no end marker."
        yield finding("unfinished", "error", f"The point did not run to its end. {why}")


def check_survival(run: Run, _: Figures) -> Iterator[Finding]:
    """Of a server whose process we cannot see."""
    errors = [sample.error for sample in run.samples if sample.source == ENGINE]
    failures = any(request.status == "failed" for request in run.measured)
    # With no failure, counters that go back are more likely those of replicas behind one address.
    if restarted(run.samples) and failures:
        yield finding("process-died", "error", "The server's counters began again, and requests failed.")
    elif restarted(run.samples):
        yield finding("counters-differ", "warning", "The server's counters began again within the window.")
    elif None in errors and errors[-1] == REFUSED and not run.events_of(ExitEvent):
        yield finding("process-died", "error", "By the end, the server refused connections.")


def check_progress(run: Run, _: Figures) -> Iterator[Finding]:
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
        yield finding("server-stalled", "error", seen)
