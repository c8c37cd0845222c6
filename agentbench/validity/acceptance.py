"""Golden against configured against measured acceptance."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise

from msgspec.structs import replace

from agentbench.core.findings import Finding, finding
from agentbench.core.point import Point, same_length
from agentbench.core.records import DRAFTS, GENERATED_TOKENS, ServerInfo
from agentbench.results.counters import Growth
from agentbench.results.figures import configured_length, own_growth
from agentbench.results.folder import Run
from agentbench.results.summary import Figures

_SMALLEST_TOLERANCE = 0.02
# A step yields the floor or the ceiling of the length, so its deviation is at most a half.
_STEP_DEVIATION, _DEVIATIONS = 0.5, 4
_FEWEST_DRAFTS = 16  # with fewer, the tolerance is above half a token
_FEWEST_FOR_SHAPE, _STRAY_TOKENS = 100, 10
_ALWAYS_SHARE, _OFTEN_NOT_SHARE = 0.995, 0.9


def is_near(measured: float, expected: float, drafts: float) -> bool:
    by_chance = _DEVIATIONS * _STEP_DEVIATION / math.sqrt(drafts)
    return abs(measured - expected) <= max(_SMALLEST_TOLERANCE * expected, by_chance)


def looks_synthetic(growth: Growth) -> bool | None:
    """Synthetic acceptance takes positions always, then one sometimes, then none. Real acceptance decays."""
    drafts, counts = growth.of(DRAFTS) or 0, growth.accepted_by_position()
    if any(count < _OFTEN_NOT_SHARE * drafts and after >= _STRAY_TOKENS for count, after in pairwise(counts)):
        return False
    rest = [count for count in counts if count < _ALWAYS_SHARE * drafts]
    # Real drafts are all taken where the text repeats, and a single position has no shape.
    has_steps = 0 < len(rest) < len(counts) and rest[-1] < _OFTEN_NOT_SHARE * drafts and not any(rest[1:])
    return True if has_steps and drafts >= _FEWEST_FOR_SHAPE else None


def is_stepped(rates: Sequence[float] | None) -> bool:
    """Rates given one by one may decay like real ones."""
    return sum(0 < rate < 1 for rate in rates or ()) <= 1


def observed_info(run: Run) -> ServerInfo | None:
    """What the server says. Its counters stand in where it does not tell how it accepts drafts."""
    info, speculation = run.server, run.manifest.point.speculation
    if not (info and speculation) or info.synthetic is not None:
        return info
    expected = speculation.acceptance_length or speculation.golden_length
    return with_counters(info, own_growth(run), [expected] if expected else [])


def with_counters(info: ServerInfo, growth: Growth, likely_lengths: Sequence[float]) -> ServerInfo:
    """A measured length is taken for the nearest likely one, if that is within its tolerance."""
    synthetic, measured = looks_synthetic(growth), growth.acceptance_length()
    if info.synthetic is not None or synthetic is None or measured is None:
        return info
    near = [n for n in likely_lengths if is_near(measured, n, growth.of(DRAFTS) or 1)]
    length = min(near, key=lambda n: abs(measured - n), default=round(measured, 2))
    return replace(info, synthetic=synthetic, acceptance_length=length if synthetic else None)


def check_golden(point: Point, info: ServerInfo) -> Iterator[Finding]:
    """Needs no request, so it can be asked before the window."""
    speculation, configured = point.speculation, configured_length(point, info)
    if not speculation or info.draft_tokens == 0:
        return
    if point.isl:  # the curves are for agentic runs
        if info.synthetic and not info.simulated:
            yield finding("acceptance-not-real", "warning", "A fixed-length run has synthetic acceptance.")
        return
    golden, drafting = speculation.golden_length, f"{speculation.draft_tokens} draft tokens"
    if golden is None:
        yield finding("acceptance-no-curve", "warning", f"No golden value fits this model with {drafting}.")
        return
    thinking = "on" if speculation.thinking else "off"
    curve = (
        f"the golden value for {drafting} is {golden:.2f} ({speculation.golden_curve}, thinking {thinking})."
    )
    if info.synthetic is False:
        yield finding("acceptance-not-golden", "warning", f"The server verifies its drafts; {curve}")
    elif configured is not None and not same_length(configured, golden):
        yield finding("acceptance-not-golden", "error", f"The acceptance length is {configured:g}; {curve}")


def check_measured(info: ServerInfo, configured: float, growth: Growth) -> Iterator[Finding]:
    measured, drafts = growth.acceptance_length(), growth.of(DRAFTS)
    if measured is None or not drafts:
        return
    seen = f"The counters give an acceptance length of {measured:.2f} over {drafts:,.0f} drafts"
    if not is_near(measured, configured, drafts):
        yield finding("acceptance-mismatch", "error", f"{seen}, where {configured:g} is configured.")
    elif info.synthetic and is_stepped(info.acceptance_rates) and looks_synthetic(growth) is False:
        shares = ", ".join(f"{count / drafts:.2f}" for count in growth.accepted_by_position())
        seen += f", but decay by position like real ones: {shares}."
        yield finding("acceptance-mismatch", "error", seen)


def check_acceptance(run: Run, figures: Figures) -> Iterator[Finding]:
    point, info = run.manifest.point, observed_info(run)
    if not (point.speculation and info) or info.draft_tokens == 0:
        return
    yield from check_golden(point, info)
    if not run.completed:
        return
    growth, lengths = own_growth(run), figures.acceptance
    golden, configured, measured = lengths.golden, lengths.configured, lengths.measured
    drafts = growth.of(DRAFTS)
    # Each reply's first token comes from its prefill.
    decoded = (growth.of(GENERATED_TOKENS) or 0) - len(run.measured)
    if drafts == 0 and configured and decoded >= _FEWEST_FOR_SHAPE:
        seen = (
            f"The server decoded {decoded:,.0f} tokens without one draft, where {configured:g} is configured."
        )
        yield finding("acceptance-mismatch", "error", seen)
    elif measured is None or not drafts:
        seen = "The server counted no draft in the window." if drafts == 0 else "Acceptance was not measured."
        yield finding("acceptance-unknown", "unknown", seen)
    elif wrong := list(check_measured(info, configured, growth) if configured else ()):
        yield from wrong
    elif drafts < _FEWEST_DRAFTS:
        seen = f"{drafts:.0f} drafts are too few to measure acceptance."
        yield finding("acceptance-unknown", "unknown", seen, "Raise --duration.")
    elif info.synthetic is None and not configured and golden and not is_near(measured, golden, drafts):
        seen = f"The counters give an acceptance length of {measured:.2f}; the golden value is {golden:.2f}."
        yield finding("acceptance-not-golden", "warning", seen)
