"""Whether the server had the load of the point's label: how much of the lanes' time was lost."""

from collections.abc import Iterator

import numpy as np

from agentbench.core.findings import Finding, finding
from agentbench.core.records import COMPLETED, RUNNING, WAITING, EndEvent, WindowEvent
from agentbench.results.columns import Columns, Floats, Mask
from agentbench.results.counters import Growth, window_samples
from agentbench.results.folder import Run
from agentbench.results.summary import Figures
from agentbench.validity.damage import MOST_DAMAGE, level_of

# A request has hung once it is later than both: a floor, and so many times the slowest that were answered.
# One that waits in a long queue is load like any other.
_HUNG_FLOOR_S, _HUNG_TIMES = 1.0, 2
_FEWEST_LAST_FAILURES = 2
# A queue is first come, first served, so no request is overtaken by so many with this share of its work.
_FEWEST_OVERTAKERS, _ALIKE_SHARE = 10, 0.8
# A stream that closes late is like a longer pause: the figures are true, of a lighter load.
_LATE_FLOOR_S, _MOST_LATE_SHARE = 0.05, 0.5


def check_lanes(run: Run, _: Figures) -> Iterator[Finding]:
    """A lane that hangs costs one request, and leaves the others a quieter server and better latencies."""
    if not run.completed or not run.events_of(EndEvent):
        return
    (window,) = run.events_of(WindowEvent)
    yield from _hangs(run, window)
    yield from _last_failures(run, window)
    done = run.completed_columns
    is_late = (done.untimed_s == 0) & (done.end_s - done.start_s - done.e2e_s > _LATE_FLOOR_S)
    late = done.where(is_late & (not run.manifest.open_loop))
    if (share := _lane_share(run, window, late.lane, late.start_s + late.e2e_s, late.end_s)) > MOST_DAMAGE:
        seen = f"{len(late.lane)} streams stayed open past their last token: {share:.0%} of the agents' time."
        yield finding("stream-late", "error" if share > _MOST_LATE_SHARE else "warning", seen)


def _hangs(run: Run, window: WindowEvent) -> Iterator[Finding]:
    sent = run.measured_columns
    # Of several engines, one may have a long queue while the others have none.
    passed = _passed_over(sent) & (run.engines == 1 and not run.manifest.point.workers)
    from_s = np.where(sent.having("cut", "failed"), _hung_since_s(sent, sent.where(~passed)), np.inf)
    to_s = np.where(passed & np.isinf(from_s), sent.first_s, sent.end_s)
    from_s = np.where(passed, sent.start_s, from_s)
    if (hung := from_s < window.end_s).any():
        from_s, to_s = from_s[hung], np.minimum(to_s[hung], window.end_s)
        if run.manifest.open_loop:  # which has no lanes
            share, of = float(hung.mean()), "the requests"
        else:
            share, of = _lane_share(run, window, sent.lane[hung], from_s, to_s), "the agents' time"
        seen = f"{hung.sum()} requests hung, for up to {(to_s - from_s).max():.0f} s: {share:.1%} of {of}."
        yield finding("server-stalled", "error" if _is_deferring(run) else level_of(share), seen)


def _last_failures(run: Run, window: WindowEvent) -> Iterator[Finding]:
    sent = run.measured_columns
    last = sent.where(sent.having("failed") & (sent.start_s > run.completed_columns.start_s.max()))
    if len(last.lane) >= _FEWEST_LAST_FAILURES:
        silent_s = window.end_s - max(last.start_s.min(), np.fmax.reduce(sent.start_s + sent.e2e_s))
        if silent_s > max(_HUNG_FLOOR_S, MOST_DAMAGE * (window.end_s - window.t_s)):
            seen = f"The last {len(last.lane)} requests failed, from {silent_s:.0f} s before the end."
            yield finding("server-stalled", "error", seen)


def _passed_over(sent: Columns) -> Mask:
    """Those that got their first token only after many later ones, with as much to compute, had ended."""
    work = sent.planned_input_tokens - np.nan_to_num(sent.cached_tokens)
    answered = np.flatnonzero(sent.having(*COMPLETED) & (sent.ttft_s > 0))
    answered = answered[np.argsort(sent.start_s[answered])]
    start_s, end_s, their_work = sent.start_s[answered], sent.end_s[answered], work[answered]
    usual_s = np.median(sent.ttft_s[answered]) if answered.size else np.inf
    passed = np.zeros(len(work), bool)
    for one in np.flatnonzero(sent.ttft_s > max(_HUNG_FLOOR_S, _HUNG_TIMES * usual_s)):
        sent_s, first_s = sent.start_s[one], sent.start_s[one] + sent.ttft_s[one]
        later = slice(*np.searchsorted(start_s, (sent_s, first_s), "right"))
        overtook = (end_s[later] < first_s) & (their_work[later] >= _ALIKE_SHARE * work[one])
        passed[one] = np.count_nonzero(overtook) >= _FEWEST_OVERTAKERS
    return passed


def _hung_since_s(lost: Columns, usual: Columns) -> Floats:
    """Each one's last token, if it then fell silent, or when it should have got as far as it did."""
    ttft_s = np.fmax.reduce(usual.ttft_s, initial=0.0)
    tpot_s = np.fmax.reduce(usual.where(usual.having(*COMPLETED)).tpot_s, initial=np.nan)
    heard_s = lost.start_s + np.nan_to_num(lost.e2e_s)
    is_silent = lost.end_s - heard_s > max(_HUNG_FLOOR_S, _HUNG_TIMES * ttft_s)
    due_s = ttft_s + tpot_s * np.where(lost.has_usage, lost.output_tokens, lost.planned_output_tokens)
    is_slow = lost.end_s - lost.start_s > np.maximum(_HUNG_FLOOR_S, _HUNG_TIMES * due_s)
    return np.minimum(np.where(is_silent, heard_s, np.inf), np.where(is_slow, lost.start_s + due_s, np.inf))


def _lane_share(run: Run, window: WindowEvent, lanes: Floats, from_s: Floats, to_s: Floats) -> float:
    """A lane's subagents may hang together."""
    total_s, reached_s, to_s = 0.0, dict[float, float](), np.minimum(to_s, window.end_s)
    for begin_s, end_s, lane in sorted(zip(from_s.tolist(), to_s.tolist(), lanes.tolist(), strict=True)):
        total_s += max(0.0, end_s - max(begin_s, reached_s.get(lane, begin_s)))
        reached_s[lane] = max(end_s, reached_s.get(lane, end_s))
    return total_s / (run.manifest.point.conc * (window.end_s - window.t_s))


def _is_deferring(run: Run) -> bool:
    """vLLM defers a request for good if LMCache dies in its lookup. It then waits in an idle server."""
    last = Growth({}, next((sample.values for sample in reversed(window_samples(run.pooled)[:-1])), {}))
    return bool(last.of(WAITING)) and last.of(RUNNING) == 0
