"""Acceptance where InferenceX injects it: none may be written, and the engine must take what is injected."""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from agentbench.core.errors import InputError
from agentbench.core.findings import Level
from agentbench.core.point import same_length
from agentbench.core.scenario import AGENTIC
from agentbench.engines import READERS
from agentbench.inferencex.acceptance import THINKING_OFF, check_label, check_speculation, check_thinking
from agentbench.inferencex.found import ACCEPTANCE, SPECULATION, Found, Subject, found_at, guarded, undecided
from agentbench.inferencex.outcome import Outcome, Started
from agentbench.inferencex.recipe import worker
from agentbench.shell.command import EngineCommand
from agentbench.sweep.golden import AmbiguousCurve, NoCurve, UndecidedCurve
from agentbench.sweep.srt import injection
from agentbench.sweep.srt.injection import ForeignCurve, Pin
from agentbench.sweep.srt.recipe import Recipe

# A name that sets a length or a rate, in any engine's spelling, and then a value.
_WRITTEN = re.compile(
    r"""(?i)(synthetic.acceptance.(?:length|rates)|\w+_SIMULATE_ACC_LEN|\w+_FORCE_NUM_ACCEPTED_TOKENS"""
    r"""|spec.decode.acceptance.(?:length|rate))[\\"']*[:,=] *(?![ "']*(?:None|null|False))"""
)
_INJECTOR_S_VARIABLES = (
    "THINKING_MODE",
    "MODEL_PREFIX",
    "FRAMEWORK",
    "SPEC_DECODING",
    "IS_AGENTIC",
    "EVAL_ONLY",
    "AL_GATE",
)
_DRAFT_LENGTH = r"num.speculative.tokens|speculative.num.steps|dspark.block.size|max_draft_len|num.mtp"
_NO_SUBMISSION: dict[type[InputError], tuple[str, Level, str]] = {
    NoCurve: ("acceptance-no-curve", "error", "InferenceX would not submit it. See `agentbench golden`."),
    AmbiguousCurve: ("acceptance-curve-ambiguous", "error", "InferenceX would not submit it."),
    ForeignCurve: ("acceptance-not-golden", "error", "Correct the model-prefix."),
    UndecidedCurve: ("acceptance-unknown", "unknown", ""),
}


def pin_of(subject: Subject, outcome: Outcome) -> Pin | None:
    """What a throughput run would get, if anything."""
    checkout, row = subject.checkout, subject.row
    with contextlib.suppress(*_NO_SUBMISSION):
        if outcome.to_inject and (drafting := injection.wanted(checkout, row, outcome.to_inject)):
            return injection.pin_for(checkout, row, drafting, subject.asked)
    return None


def check_injected(subject: Subject, recipe: Recipe) -> Iterator[Found]:
    for found in (*_written(subject, recipe), *_steered(subject, recipe), *_submitted(subject, recipe)):
        yield replace(found, topic=ACCEPTANCE)


def _written(subject: Subject, recipe: Recipe) -> Iterator[Found]:
    tell = partial(found_at, code="acceptance-written", level="error")
    for role in recipe.roles:
        for name in dict.fromkeys(_WRITTEN.findall(repr((role.args, role.extra_args, role.env)))):
            yield tell(recipe.locate(re.escape(name), role.name), seen=f"The recipe sets {name}.")
    for name in _WRITTEN.findall(repr(subject.row.settings)):
        yield tell(subject.at(None), seen=f"The row's additional-settings set {name}.")


def _steered(subject: Subject, recipe: Recipe) -> Iterator[Found]:
    """Settings around the engine that may choose another curve, or none."""
    if not _needs_length(subject):
        return
    for name in (name for name in subject.row.settings if name in _INJECTOR_S_VARIABLES):
        why = f"additional-settings set {name}, which the injector reads"
        yield undecided(subject, ACCEPTANCE, why, None, subject.at(None))
    if subject.asked.thinking is None and THINKING_OFF.search(str(recipe.labels)):
        why = "its client may turn thinking off, and the length is for thinking on"
        yield undecided(subject, ACCEPTANCE, why, None, recipe.locate(THINKING_OFF.pattern))


def _submitted(subject: Subject, recipe: Recipe) -> Iterator[Found]:
    checkout, row, role = subject.checkout, subject.row, recipe.generating
    engine = injection.frameworks(checkout).get(row.entry.framework, "")
    if not role or (engine and not injection.is_followed(engine)):
        why = f"what is injected into {engine[:40]} is not known" if role else "it has no decode or agg role"
        yield undecided(subject, ACCEPTANCE, why, None, recipe.locate())
        return
    locate, pin = partial(recipe.locate, role=role.name), None
    if not subject.accuracy and (drafting := injection.wanted(checkout, row, recipe)):
        try:
            pin = injection.pin_for(checkout, row, drafting, subject.asked)
        except tuple(_NO_SUBMISSION) as why_not:
            code, level, remedy = _NO_SUBMISSION[type(why_not)]
            is_prefix = isinstance(why_not, ForeignCurve)
            place = checkout.place(row, "model-prefix") if is_prefix else locate(_DRAFT_LENGTH)
            yield found_at(place, code, level, str(why_not), remedy)
            return
    sent = injection.submitted(role, engine, pin.length if pin else None)
    # A variant without drafts may keep its row's label, by saying so.
    keeps_label = recipe.labels.get("SPEC_DECODING", "none") != "none"
    if role.engine in READERS:
        yield from guarded(
            subject, worker(recipe, sent), ACCEPTANCE, partial(_as_read, pin, engine, keeps_label)
        )
    elif engine:
        yield from check_label(subject, keeps_label or bool(injection.drafting_of(role, engine)), locate)
    elif _needs_length(subject):
        yield _not_injected(subject, locate(SPECULATION), engine)
    elif row.spec_decoding != "none":
        yield undecided(
            subject, ACCEPTANCE, f"the settings of {role.engine[:40]} are not known", None, locate("")
        )


def _needs_length(subject: Subject) -> bool:
    return subject.row.kind == AGENTIC and subject.row.spec_decoding != "none" and not subject.accuracy


def _as_read(
    pin: Pin | None, engine: str, keeps_label: bool, subject: Subject, started: Started, launch: EngineCommand
) -> Iterator[Found]:
    """By the engine, which takes more spellings than the injector does."""
    reading = READERS[started.engine].speculation(launch, None)
    info, place = reading.info, started.locate(SPECULATION)
    if info.draft_tokens == 0 and keeps_label:
        return
    if info.draft_tokens == 0 or not _needs_length(subject):
        yield from check_speculation(subject, started, launch)
    elif info.varying_drafts and engine:
        seen = "The draft length varies at run time, so a golden value, which holds for one, does not apply."
        yield found_at(place, "acceptance-unknown", "unknown", seen, "Compare it only with runs that verify.")
    elif not (pin and info.synthetic):
        yield _not_injected(subject, place, engine)
    elif info.draft_tokens != pin.drafting.draft_tokens or not same_length(
        info.acceptance_length or 0, pin.length
    ):
        seen = f"InferenceX injects {pin.length:.2f} for {pin.drafting.draft_tokens} draft tokens, but the "
        seen += f"engine runs {info.draft_tokens} with acceptance length {info.acceptance_length}."
        yield found_at(place, "acceptance-not-golden", "error", seen, "Give each setting once.")
    elif pin.drafting.thinking:
        yield from check_thinking(subject, started, launch)


def _not_injected(subject: Subject, place: tuple[str, int], engine: str) -> Found:
    if engine:
        seen = (
            "The engine speculates, but InferenceX's injector does not see its drafts, and gives no length."
        )
        return found_at(place, "acceptance-not-injected", "error", seen)
    seen = f"InferenceX injects no length for the framework {subject.row.entry.framework}."
    remedy = f"Use one of {', '.join(injection.frameworks(subject.checkout))}, or add it to the injector."
    return found_at(
        subject.checkout.place(subject.row, "framework"), "acceptance-not-injected", "error", seen, remedy
    )
