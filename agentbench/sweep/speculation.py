"""From what the user asks of speculation, and the golden curves, to a point's `Speculation`."""

from dataclasses import replace

from msgspec import structs

from agentbench.core.errors import InputError, Refusal
from agentbench.core.point import VERIFIERS, Speculation, same_length
from agentbench.core.records import ServerInfo
from agentbench.sweep.golden import Drafting, find_curve, golden_length, load_curves, near_misses

# Whose curve the simulator follows when it is told of no model.
_SIMULATOR_PREFIX = "dsv4"
_NEED_DRAFT_MODEL = ("eagle", "eagle3", "draft_model")


class OffCurve(Refusal):
    """A stated acceptance length that is not the golden one."""

    def __init__(self, message: str, speculation: Speculation) -> None:
        super().__init__(message, "speculative", "acceptance-length")
        self.speculation = speculation


def for_launch(
    asked: Drafting, model: str, *, verified: bool = False, prefix: str | None = None
) -> Speculation | None:
    """`verified`: with real verification, as InferenceX requires outside agentic runs."""
    if verified and asked.acceptance_length:
        raise InputError("Fixed-length runs verify their drafts, and take no acceptance-length.")
    asked = replace(asked, model_prefix=asked.model_prefix or prefix)
    speculation: Speculation | None
    if verified and asked.draft_tokens:
        curve = find_curve(asked, model)
        speculation = unpinned(asked, asked.method or (curve and curve.method) or "mtp")
    else:
        speculation = _pinned(asked, model)
    if speculation and speculation.method in _NEED_DRAFT_MODEL and not speculation.draft_model:
        raise InputError(
            f"The method {speculation.method} needs a draft model. Give --draft-model, or speculative.model."
        )
    golden, stated = speculation.golden_length if speculation else None, asked.acceptance_length
    if speculation and golden and stated and not same_length(stated, golden):
        # Before its curve was shipped, a model could only be run so.
        if (earlier := _pinned(replace(asked, edition=1), model)) and not earlier.golden_length:
            return earlier
        raise OffCurve(
            f"acceptance-length is {stated:g}, but the golden value for "
            f"{asked.draft_tokens} draft tokens is {golden:.2f} "
            f"({speculation.golden_curve}). Leave it out, or give your own curves with --golden.",
            speculation,
        )
    return speculation


def for_simulator(asked: Drafting, model: str | None) -> Speculation | None:
    if not (model or asked.model_prefix or asked.acceptance_length or asked.golden):
        asked = replace(asked, model_prefix=_SIMULATOR_PREFIX)
    return _pinned(asked, model or "")


def for_attached(claimed: Drafting, info: ServerInfo, *, verified: bool) -> Speculation | None:
    """What is claimed stands, for the server to confirm. The server fills in the rest."""
    merged = replace(
        claimed,
        draft_tokens=info.draft_tokens if claimed.draft_tokens is None else claimed.draft_tokens,
        method=claimed.method or info.spec_method,
        draft_model=claimed.draft_model or info.draft_model,
        draft_sample_method=claimed.draft_sample_method or info.draft_sample_method,
    )
    if not merged.draft_tokens:
        _refuse_stray_flags(claimed)
        return None
    if verified:
        length = claimed.acceptance_length or info.acceptance_length
        return structs.replace(unpinned(merged, merged.method), acceptance_length=length)
    is_claim = bool(claimed.draft_tokens or claimed.model_prefix)
    # It may serve the weights under an alias.
    weights = info.weights_name
    model = weights if weights and find_curve(merged, weights) else info.model
    merged = _with_verifier(merged, model, claimed.acceptance_length or info.acceptance_length)
    speculation = _looked_up(merged, model, needs_cell=is_claim)
    if speculation.acceptance_length is None or not (is_claim or claimed.acceptance_length):
        return structs.replace(speculation, acceptance_length=info.acceptance_length)
    return speculation


def _pinned(asked: Drafting, model: str) -> Speculation | None:
    """For a server that we start, which always runs with synthetic acceptance."""
    if not asked.draft_tokens:
        _refuse_stray_flags(asked)
        return None
    speculation = _looked_up(_with_verifier(asked, model, asked.acceptance_length), model, needs_cell=True)
    if speculation.acceptance_length is None:
        raise InputError(_no_curve(asked, model))
    return structs.replace(speculation, method=speculation.method or "mtp")


def _with_verifier(asked: Drafting, model: str, length: float | None) -> Drafting:
    """Where none is given, a length that is golden only for one verifier names it."""
    if asked.verifier or not length:
        return asked
    for verifier in (None, *VERIFIERS):
        curve = find_curve(one := replace(asked, verifier=verifier), model)
        cells = curve.cells(thinking=asked.thinking is not False) if curve else {}
        if same_length(cells.get(asked.draft_tokens or 0) or 0, length):
            return one
    return asked


def _looked_up(asked: Drafting, model: str, *, needs_cell: bool) -> Speculation:
    draft_tokens = asked.draft_tokens or 0
    if asked.acceptance_length is not None and not 1 <= asked.acceptance_length <= draft_tokens + 1:
        raise InputError(
            f"--acceptance-length must be from 1 to {draft_tokens + 1}, the draft tokens plus 1."
        )
    curve = find_curve(asked, model)
    if not curve and asked.model_prefix and not asked.acceptance_length:
        raise InputError(_no_curve(asked, model))
    golden = None
    try:
        golden = golden_length(curve, draft_tokens, thinking=asked.thinking is not False) if curve else None
    except InputError:
        if needs_cell:
            raise
    return structs.replace(
        unpinned(asked, asked.method or (curve.method if curve else None)),
        acceptance_length=asked.acceptance_length or golden,
        golden_length=golden,
        golden_curve=curve.path.name if curve and golden else None,
    )


def unpinned(asked: Drafting, method: str | None) -> Speculation:
    return Speculation(
        method=method,
        draft_tokens=asked.draft_tokens or 0,
        acceptance_length=None,
        draft_model=asked.draft_model,
        draft_sample_method=asked.draft_sample_method,
        verifier=asked.verifier,
        thinking=asked.thinking is not False,
        extras=asked.extras,
    )


def _no_curve(asked: Drafting, model: str) -> str:
    known = sorted(
        {f"{curve.prefix} ({curve.method or 'any method'})" for curve in load_curves(asked.golden)}
    )
    wanted = " with ".join(filter(None, (asked.model_prefix or model or "the model", asked.method)))
    choose = f" Choose one with --model-prefix and --spec-method: {', '.join(known)}."
    return (
        f"No golden curve fits {wanted}.{near_misses(asked, model) or choose} "
        "Or state --acceptance-length, which marks the point as not golden."
    )


def _refuse_stray_flags(asked: Drafting) -> None:
    """Else a run that was meant to speculate would quietly not."""
    for flag in asked.flags:
        raise InputError(f"{flag} needs --draft-tokens, above 0.")
