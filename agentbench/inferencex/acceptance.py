"""Holds the acceptance of what a script starts against its row and the golden curves."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace

from msgspec import structs

from agentbench.compliance.acceptance import ACCURACY_RUN, FIXED_RUN, Rules, judge
from agentbench.core.scenario import AGENTIC
from agentbench.engines import READERS
from agentbench.inferencex.found import (
    ACCEPTANCE,
    SPECULATION,
    Found,
    Subject,
    contradiction,
    found_at,
    guarded,
)
from agentbench.inferencex.outcome import Outcome, Started
from agentbench.shell.command import EngineCommand
from agentbench.shell.unknown import Place, first_mark, is_harmless, marks

_PIN = r"(?i)synthetic_acceptance|SIMULATE_ACC_LEN|FORCE_NUM_ACCEPTED|spec.decode.acceptance"
_THINKING = r"""(?i)thinking(?:.mode)?["':= ]+"""
THINKING_OFF = re.compile(rf"{_THINKING}(?:disabled|false|off|0)\b")


def check_written(subject: Subject, outcome: Outcome) -> Iterator[Found]:
    """Where the submitter writes the length."""
    for one in outcome.started if outcome.evaluates and not subject.accuracy else ():
        found = guarded(replace(subject, accuracy=True), one, ACCEPTANCE, check_speculation)
        not_real = (f for f in found if f.finding.code == "acceptance-not-real")
        yield from (replace(f, place=subject.at(outcome.evaluates)) for f in not_real)
    for one in [one for one in outcome.started if one.role != "prefill"] or outcome.started:
        yield from guarded(subject, one, ACCEPTANCE, check_speculation)


def check_label(subject: Subject, speculates: bool, locate: Callable[[str], Place]) -> Iterator[Found]:
    if speculates == ((label := subject.row.spec_decoding) == "none"):
        fact = "speculates" if speculates else "does not speculate"
        yield contradiction(
            subject, f"spec-decoding {label}", fact, locate(SPECULATION if speculates else "")
        )


def check_speculation(subject: Subject, started: Started, launch: EngineCommand) -> Iterator[Found]:
    row = subject.row
    reading = READERS[started.engine].speculation(launch, None)
    yield from check_label(subject, reading.info.draft_tokens != 0, started.locate)
    info = structs.replace(reading.info, model=row.entry.model, weights_name=None)
    verified = ACCURACY_RUN if subject.accuracy else None if row.kind == AGENTIC else FIXED_RUN
    if info.synthetic and not verified:
        yield from check_thinking(subject, started, launch)
    asked = replace(subject.asked, model_prefix=row.entry.model_prefix)
    rules = Rules(asked=asked, verified=verified, kind_is_known=True)
    for found in judge(replace(reading, info=info), rules).findings:
        length = None if found.code == "acceptance-not-real" else info.acceptance_length
        yield Found(found, _length_place(subject, started, length))


def check_thinking(subject: Subject, started: Started, launch: EngineCommand) -> Iterator[Found]:
    variables = [f"{name}={value}" for name, value in started.env.items()]
    settings = (*variables, *(f"{flag}.{key}={value}" for flag, key, value in launch.options))
    is_off = THINKING_OFF.search(" ".join((*started.words, *variables)))
    if subject.asked.thinking is not None or not (is_off or any(map(_leaves_thinking_open, settings))):
        return
    seen = f"The server's default {'is' if is_off else 'may be'} thinking off"
    seen += ", and its acceptance is checked against the curve for thinking on."
    remedy = "See what the client asks for, and give --thinking on or off."
    yield found_at(started.locate("(?i)thinking|template.k"), "acceptance-unknown", "unknown", seen, remedy)


def _leaves_thinking_open(setting: str) -> bool:
    """`false` is harmless as a text, but not as the value of this key."""
    if first_mark("".join(re.findall(f"{_THINKING}(.)", setting))):
        return True
    return bool(re.search("(?i)template.kwargs", setting)) and not all(map(is_harmless, marks(setting)))


def _length_place(subject: Subject, started: Started, length: float | None) -> Place:
    if subject.row.settings.get("SYNTHETIC_ACCEPTANCE") == "true" and not subject.accuracy:
        return subject.at(None)
    patterns = [_PIN, SPECULATION]
    if length is not None:
        typed = re.escape(f"{length - READERS[started.engine].uncounted_tokens:.2f}".rstrip("0").rstrip("."))
        patterns.insert(0, rf"(?i)(?:accept|acc_|_al\b|len)[^\n]{{0,40}}(?<![\d.]){typed}\.?0*(?![\d.])")
    launch = started.locate("")
    return next((place for place in map(started.locate, patterns) if place != launch), launch)
