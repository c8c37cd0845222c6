"""InferenceX's rule for acceptance: golden in agentic runs, and real everywhere else."""

from dataclasses import dataclass, field
from itertools import product

from agentbench.core.findings import Finding, Level, finding
from agentbench.core.point import same_length
from agentbench.core.records import DRAFTS, ServerInfo
from agentbench.engines.engine import Reading, Unworkable
from agentbench.results.counters import UNKNOWN, Growth
from agentbench.sweep.golden import Curve, Drafting, load_curves, open_curves, why_undecided
from agentbench.validity.acceptance import is_near
from agentbench.validity.labels import RUST_REMEDY

# The kinds of run that must verify their drafts, as a finding names them.
ACCURACY_RUN, FIXED_RUN = "An accuracy run", "A fixed-length run"
_LOSSY = ("fly", "relaxed")


@dataclass(frozen=True, slots=True)
class Verdict:
    findings: tuple[Finding, ...] = ()
    passed: str | None = None  # what was found to be in order


@dataclass(frozen=True, slots=True)
class Checked:
    verdict: Verdict
    path: str
    line: int | None = None
    key: str | None = None
    conc: int | None = None
    simulated: bool = False
    dry: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class Rules:
    asked: Drafting = field(default_factory=Drafting)
    verified: str | None = None  # the kind of run, if it must verify its drafts
    without_curve: Level = "unknown"
    kind_is_known: bool = False  # whether the kind of run is certain, and not a default that flags change


def golden_values(
    info: ServerInfo, asked: Drafting, *, any_verifier: bool = True
) -> list[tuple[Curve, float]]:
    cells = (
        (curve, curve.cells(thinking=asked.thinking is not False).get(info.draft_tokens or 0))
        for curve in open_curves(info, asked, any_verifier=any_verifier)
    )
    return [(curve, length) for curve, length in cells if length is not None]


def judge(reading: Reading, rules: Rules, counters: Growth = UNKNOWN) -> Verdict:
    verdict = _judge(reading, rules, counters)
    caution = [finding("acceptance-caution", "warning", reading.caution, "")] if reading.caution else []
    return Verdict((*verdict.findings, *caution), verdict.passed)


def _judge(reading: Reading, rules: Rules, counters: Growth) -> Verdict:
    info = reading.info
    if info.draft_tokens == 0:
        return Verdict(passed="No speculation.")
    if rules.verified and (info.synthetic or info.verification in _LOSSY):
        kind = "synthetic acceptance" if info.synthetic else f"{info.verification} verification"
        return only("acceptance-not-real", "error", f"{rules.verified} has {kind}, which changes the text.")
    if info.synthetic is None:
        measured, drafts = counters.acceptance_length(), counters.of(DRAFTS) or 0
        values = [] if rules.verified else [value for _, value in golden_values(info, rules.asked)]
        # Real or synthetic, it is then not the golden length.
        if measured and values and not any(is_near(measured, value, drafts) for value in values):
            seen = f"The counters give an acceptance length of {measured:.2f} over {drafts:,.0f} drafts"
            return only("acceptance-not-golden", "error", f"{seen}; the golden value is {values[0]:.2f}.")
        what = "whether it speculates" if info.draft_tokens is None else "how it accepts drafts"
        remedy = "Start it with VLLM_SERVER_DEV_MODE=1, or check its launch command."
        remedy = RUST_REMEDY if info.rust_frontend else remedy
        return only("acceptance-unknown", "unknown", f"The server does not report {what}.", remedy)
    if rules.verified:
        return Verdict(passed="Acceptance is not synthetic.")
    if info.draft_tokens is None and not (info.spec_method and not info.synthetic):
        return only(
            "acceptance-unknown", "unknown", "The draft length is not reported.", "Give --draft-tokens."
        )
    return _against_curves(reading, rules)


def unworkable(why: Unworkable) -> Verdict:
    return only("acceptance-invalid", "error", f"These settings cannot work: {why}.")


def only(code: str, level: Level, seen: str, remedy: str | None = None) -> Verdict:
    return Verdict((finding(code, level, seen, remedy),))


def _against_curves(reading: Reading, rules: Rules) -> Verdict:
    info, thinking = reading.info, rules.asked.thinking is not False
    values, length, tokens = golden_values(info, rules.asked), info.acceptance_length, info.draft_tokens
    # No synthetic launch tells its verifier. Another's value passes too, with a warning, but is not advised.
    usual = golden_values(info, rules.asked, any_verifier=False) or values
    drafts = f"{tokens} draft token{'s run' if tokens != 1 else ' runs'}" if tokens else "Drafts run"
    golden = " or ".join(f"{value:.2f} ({curve.title(thinking=thinking)})" for curve, value in usual)
    settings = " or ".join(reading.setting(value, tokens or 1) for _, value in usual)
    if not info.synthetic:
        return _not_pinned(drafts, golden, settings, rules)
    if not values:
        if length is not None and not 1 <= length <= (tokens or 0) + 1:
            seen = f"{drafts} with acceptance length {length:g}, which no step can yield."
            return only("acceptance-invalid", "error", seen)
        return only("acceptance-no-curve", rules.without_curve, *_why_no_value(info, rules))
    if info.varying_drafts:
        seen = "The draft length varies at run time, and a golden value holds for one."
        return only("acceptance-unknown", "unknown", seen, "Draft a fixed number of tokens.")
    if length is None:
        return only("acceptance-unknown", "unknown", "The acceptance length is not reported.", "State it.")

    seen = f"{drafts} with acceptance length {_length(length)}"
    matching = [curve for curve, value in values if same_length(value, length)]
    if not matching:
        owner, other_tokens = _owner(length, info, [curve for curve, _ in usual], rules.asked)
        remedy = f"Set {settings}{f', or draft {other_tokens} tokens' if other_tokens else ''}."
        return only("acceptance-not-golden", "error", f"{seen}; the golden value is {golden}.{owner}", remedy)
    if why := why_undecided([curve for curve, _ in values]):
        return only("acceptance-unknown", "unknown", why, "Upgrade agentbench.")
    title = matching[0].title(thinking=thinking)
    which = f"The settings leave {len(values)} curves open, and {_length(length)} is the value of {title}."
    is_open = any(curve not in matching for curve, _ in usual)
    findings = (finding("acceptance-curve-open", "warning", which),) * is_open
    return Verdict(findings, f"{seen}, the golden value ({title}).")


def _not_pinned(drafts: str, golden: str, settings: str, rules: Rules) -> Verdict:
    seen = f"{drafts} with real verification, where an agentic run takes the golden acceptance length"
    hint = " For an accuracy run give --eval, and for 8k1k --scenario fixed-seq-len."
    pin = f"Make acceptance synthetic{settings and f' and set {settings}'}."
    remedy = pin if rules.kind_is_known else pin + hint
    return only("acceptance-not-golden", "error", f"{seen}{golden and f', {golden}'}.", remedy)


def _length(length: float) -> str:
    return f"{length:.2f}" if round(length, 2) == length else f"{length:g}"


def _why_no_value(info: ServerInfo, rules: Rules) -> tuple[str, str | None]:
    mode = f"thinking {'off' if rules.asked.thinking is False else 'on'}"
    if curves := open_curves(info, rules.asked):
        seen = f"{curves[0].path.name} has no value for {info.draft_tokens} draft tokens with {mode}."
        return seen, "None is interpolated: see `agentbench golden`."
    model = " with ".join(filter(None, (info.model or "a model that is not named", info.spec_method)))
    remedy = "Give --model-prefix, from `agentbench golden`, or curves of your own with --golden."
    return f"No golden curve fits {model}.", remedy if rules.without_curve == "unknown" else None


def _owner(length: float, info: ServerInfo, fitting: list[Curve], asked: Drafting) -> tuple[str, int | None]:
    """Whose value a wrong length is, nearest first, and the draft length that would make it right."""
    thinking, tokens = asked.thinking is not False, info.draft_tokens or 0
    others = [c for c in load_curves(asked.golden) if c.prefix == fitting[0].prefix and c not in fitting]
    for curve, mode in product((*fitting, *others), (thinking, not thinking)):
        cells = curve.cells(thinking=mode)
        for other in sorted(cells, key=lambda n: abs(n - tokens)):
            if same_length(cells[other], length):
                own = curve is fitting[0] and len(fitting) == 1 and mode == thinking
                where = "" if own else f" ({curve.title(thinking=mode)})"
                mends = curve in fitting and mode == thinking
                return f" {_length(length)} belongs to {other} draft tokens{where}.", other if mends else None
    return "", None
