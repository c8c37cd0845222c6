"""Whether the server had the load of the point's label: how much of the lanes' time was lost."""

from collections.abc import Iterator

import numpy as np

from agentbench.core.findings import Finding, finding
from agentbench.core.records import RUNNING, WAITING, EndEvent, WindowEvent
from agentbench.results.columns import Columns, Floats
from agentbench.results.counters import Growth, window_samples
from agentbench.results.folder import Run
from agentbench.results.summary import Figures
from agentbench.validity.damage import MOST_DAMAGE, level_of

# A request has hung once it is later than both: a floor, and so many times the slowest that were answered.
# One that waits in a long queue is load like any other.
_HUNG_FLOOR_S, _HUNG_TIMES = 1.0, 2
_FEWEST_LAST_FAILURES = 2


def check_lanes(run: Run, _: Figures) -> Iterator[Finding]:
    """A lane that hangs costs one request, and leaves the others a quieter server and better latencies."""
    if not run.completed or not run.events_of(EndEvent):
        return
    (window,) = run.events_of(WindowEvent)
    sent = run.measured_columns
    lost = sent.where(sent.having("cut", "failed"))
    from_s, to_s = _hung_since_s(lost, sent), np.minimum(lost.end_s, window.end_s)
    if (hung := from_s < to_s).any():
        if run.manifest.open_loop:  # which has no lanes
            share, of = float(hung.sum() / len(sent.lane)), "the requests"
        else:
            lane_s = run.manifest.point.conc * (window.end_s - window.t_s)
            share, of = _covered_s(lost.lane[hung], from_s[hung], to_s[hung]) / lane_s, "the lanes' time"
        longest_s = (to_s - from_s)[hung].max()
        seen = f"{hung.sum()} requests hung, for up to {longest_s:.0f} s: {share:.1%} of {of}."
        yield finding("server-stalled", "error" if _is_deferring(run) else level_of(share), seen)
    answered_s = run.completed_columns.start_s.max()
    last = sent.where(sent.having("failed") & (sent.start_s > answered_s))
    if len(last.lane) >= _FEWEST_LAST_FAILURES:
        silent_s = window.end_s - max(last.start_s.min(), np.fmax.reduce(sent.start_s + sent.e2e_s))
        if silent_s > max(_HUNG_FLOOR_S, MOST_DAMAGE * (window.end_s - window.t_s)):
            seen = f"The last {len(last.lane)} requests failed, from {silent_s:.0f} s before the end."
            yield finding("server-stalled", "error", seen)


def _hung_since_s(lost: Columns, sent: Columns) -> Floats:
    """Each one's last token, if it then fell silent, or when it should have got as far as it did."""
    ttft_s = np.fmax.reduce(sent.ttft_s, initial=0.0)
    tpot_s = np.fmax.reduce(sent.where(sent.having("ok", "short")).tpot_s, initial=np.nan)
    heard_s = lost.start_s + np.nan_to_num(lost.e2e_s)
    is_silent = lost.end_s - heard_s > max(_HUNG_FLOOR_S, _HUNG_TIMES * ttft_s)
    due_s = ttft_s + tpot_s * np.where(lost.has_usage, lost.output_tokens, lost.planned_output_tokens)
    is_slow = lost.end_s - lost.start_s > np.maximum(_HUNG_FLOOR_S, _HUNG_TIMES * due_s)
    return np.minimum(np.where(is_silent, heard_s, np.inf), np.where(is_slow, lost.start_s + due_s, np.inf))


def _covered_s(lanes: Floats, from_s: Floats, to_s: Floats) -> float:
    """A lane's subagents may hang together."""
    total_s, reached_s = 0.0, dict[float, float]()
    for begin_s, end_s, lane in sorted(zip(from_s.tolist(), to_s.tolist(), lanes.tolist(), strict=True)):
        total_s += max(0.0, end_s - max(begin_s, reached_s.get(lane, begin_s)))
        reached_s[lane] = max(end_s, reached_s.get(lane, end_s))
    return total_s


def _is_deferring(run: Run) -> bool:
    """vLLM defers a request for good if LMCache dies in its lookup. It then waits in an idle server."""
    last = Growth({}, next((sample.values for sample in reversed(window_samples(run.pooled)[:-1])), {}))
    return bool(last.of(WAITING)) and last.of(RUNNING) == 0
