"""Golden against configured against measured acceptance."""

import math
from collections.abc import Iterator

from agentbench.core.findings import Finding, finding
from agentbench.core.point import LENGTH_TOLERANCE, Point
from agentbench.core.records import Account
from agentbench.results.counters import DRAFTS, window_growth
from agentbench.results.folder import Run
from agentbench.results.metrics import Figures, configured_length

_SMALLEST_TOLERANCE = 0.02
# A step yields the floor or the ceiling of the length, so its deviation is at most a half.
_STEP_DEVIATION, _DEVIATIONS = 0.5, 4


def check_golden(point: Point, account: Account) -> Iterator[Finding]:
    """Needs no request, so it can be asked before the window."""
    speculation, configured = point.speculation, configured_length(point, account)
    if not speculation or account.draft_tokens == 0:
        return
    if point.isl:  # the curves are for agentic runs
        if account.synthetic and not account.simulated:
            yield finding("acceptance-no-curve", "warning", "A fixed-length run has synthetic acceptance.")
        return
    golden, drafting = speculation.golden_length, f"{speculation.draft_tokens} draft tokens"
    if golden is None:
        yield finding("acceptance-no-curve", "warning", f"No golden value fits this model with {drafting}.")
        return
    thinking = "on" if speculation.thinking else "off"
    curve = (
        f"the golden value for {drafting} is {golden:.2f} ({speculation.golden_curve}, thinking {thinking})."
    )
    if account.synthetic is False:
        yield finding("acceptance-not-golden", "warning", f"The server verifies its drafts; {curve}")
    elif configured is not None and abs(configured - golden) > LENGTH_TOLERANCE:
        yield finding("acceptance-not-golden", "error", f"The acceptance length is {configured:g}; {curve}")


def check_acceptance(run: Run, figures: Figures) -> Iterator[Finding]:
    point, account = run.manifest.point, run.account
    if not (point.speculation and account) or account.draft_tokens == 0:
        return
    yield from check_golden(point, account)
    golden, configured, measured = (
        figures["acceptance"][key] for key in ("golden", "configured", "measured")
    )
    if not run.completed:
        return
    drafts = window_growth(run.samples).of(DRAFTS)
    if measured is None or not drafts:
        seen = "The server counted no draft in the window." if drafts == 0 else "Acceptance was not measured."
        yield finding("acceptance-unknown", "unknown", seen)
    elif expected := configured or (golden if account.synthetic is None else None):
        tolerance = max(_SMALLEST_TOLERANCE * expected, _DEVIATIONS * _STEP_DEVIATION / math.sqrt(drafts))
        if abs(measured - expected) > tolerance:
            seen = f"The counters give an acceptance length of {measured:.2f} over {drafts:,.0f} drafts"
            if configured:
                yield finding("acceptance-mismatch", "error", f"{seen}, where {configured:g} is configured.")
            else:
                yield finding(
                    "acceptance-not-golden", "warning", f"{seen}; the golden value is {golden:.2f}."
                )
