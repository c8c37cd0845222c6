"""Holds what a job would start against its row and the golden curves."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from msgspec import structs

from agentbench.compliance.acceptance import ACCURACY_RUN, FIXED_RUN, Rules, judge, unworkable
from agentbench.core.findings import Finding, Level, finding
from agentbench.core.point import BYTES_PER_GB, BYTES_PER_GIB, DRAM_TOLERANCE
from agentbench.core.scenario import AGENTIC
from agentbench.engines import READERS
from agentbench.engines.engine import Unworkable
from agentbench.inferencex.checkout import Checkout
from agentbench.inferencex.outcome import Outcome, Started
from agentbench.inferencex.workflow import budget, is_conc, settings
from agentbench.offload import BACKENDS
from agentbench.shell.command import EngineCommand, Unreadable, parse_launch
from agentbench.shell.unknown import Place, first_mark, is_harmless, marks, place_of, without_marks
from agentbench.sweep.golden import Drafting
from agentbench.sweep.rows import ConfigRow
from agentbench.sweep.runners import budget_gb, limit_gb
from agentbench.sweep.schema import Geometry

_ACCEPTANCE = r"(?i)accept|SIMULATE_ACC_LEN|speculative.config|max_draft_len|speculative.algo|--method"
_PIN = r"(?i)synthetic_acceptance|SIMULATE_ACC_LEN|FORCE_NUM_ACCEPTED|spec.decode.acceptance"
_THINKING = r"""(?i)thinking(?:.mode)?["':= ]+"""
_THINKING_OFF = re.compile(rf"{_THINKING}(?:disabled|false|off|0)\b")
_TIER = r"kv_connector|kv.offloading|hierarchical|host_cache_size"
_OVERRIDES = ("--hf-overrides", "--json-model-override-args")
# Overrides that leave each token's computation as it is.
_KEEPS_FLOPS = re.compile(
    r"rope_\w+|max_position_embeddings|original_max_\w+|factor|type|text_config|architectures"
)
_ROUNDING, _SMALL_SHARE = 1 + DRAM_TOLERANCE, 0.5


class Topic(NamedTuple):
    words: str
    unknown_code: str = "launch-unknown"


ACCEPTANCE, _HOST_MEMORY = Topic("acceptance", "acceptance-unknown"), Topic("host memory", "dram-unknown")
_DCP, _MODEL, _OFFLOAD = Topic("DCP"), Topic("model overrides"), Topic("offload")


@dataclass(frozen=True, slots=True)
class Found:
    finding: Finding
    place: Place
    by_conc: bool = False  # whether knowing the concurrency could settle it
    topic: Topic | None = None
    gist: tuple[str, ...] | None = None  # what it is about, if the two kinds of run word it differently


def found_at(place: Place, code: str, level: Level, seen: str, remedy: str | None = None) -> Found:
    return Found(finding(code, level, seen, remedy), place)


@dataclass(frozen=True, slots=True)
class Subject:
    checkout: Checkout
    row: ConfigRow
    asked: Drafting
    accuracy: bool

    def at(self, place: Place | None) -> Place:
        return place if place and place[1] else self.checkout.place(self.row)


_Rule = Callable[[Subject, Started, EngineCommand], Iterator[Found]]


def check_outcome(subject: Subject, outcome: Outcome) -> Iterator[Found]:
    if outcome.failure:
        why, place = outcome.failure
        yield found_at(subject.at(place), "launch-missing", "error", f"This point would not run: {why}.")
    if outcome.doubt:
        why, place = outcome.doubt
        seen = f"Its acceptance and its other settings are unknown: {why}."
        place = place or subject.checkout.place(subject.row, "model")
        by_conc = outcome.varies and not outcome.ran_out_of_steps
        yield Found(finding("launch-unknown", "unknown", seen), place, by_conc)
    yield from _images(subject, outcome)
    for one in outcome.started if outcome.evaluates and not subject.accuracy else ():
        found = _guarded(replace(subject, accuracy=True), one, ACCEPTANCE, _speculation)
        not_real = (f for f in found if f.finding.code == "acceptance-not-real")
        yield from (replace(f, place=subject.at(outcome.evaluates)) for f in not_real)
    deciding = [one for one in outcome.started if one.role != "prefill"] or outcome.started
    for one in outcome.started:
        yield from _guarded(subject, one, ACCEPTANCE, _speculation) if one in deciding else ()
        yield from _guarded(subject, one, _DCP, _dcp)
        yield from _guarded(subject, one, _MODEL, _overrides)
    if subject.row.kind == AGENTIC and outcome.started:
        yield from _guarded(subject, outcome.started[0], _OFFLOAD, lambda *_: _offload(subject, outcome))


def _images(subject: Subject, outcome: Outcome) -> Iterator[Found]:
    label = subject.row.entry.image
    for image, place in outcome.images:
        # An alias, or a file that the runner made, stands for the row's image.
        is_named = re.fullmatch(r"\w[\w.-]*[/#].*[:@].*", image) and not first_mark(image)
        if is_named and image_name(image) != image_name(label):
            yield _contradiction(subject, f"the image {label}", f"has {image[:200]}", place)


def image_name(image: str | None) -> str:
    return re.sub(r"^(registry-1\.)?docker\.io/|@.*", "", (image or "").replace("#", "/").lower())


def _guarded(subject: Subject, started: Started, topic: Topic, rule: _Rule) -> Iterator[Found]:
    """A rule that lacks its evidence is unknown. So is an error in a launch that may never happen."""
    try:
        found = list(rule(subject, started, _launch(started)))
    except Unreadable as why:
        found = [_unknown(subject, topic, str(why), why.cause, started.locate(""))]
    except Unworkable as why:
        found = [Found(unworkable(why).findings[0], started.locate(_ACCEPTANCE))]
    for one in found:
        if started.condition and one.finding.level == "error":
            maybe = f"a launch that depends on this line has {one.finding.code}"
            one = _unknown(subject, topic, maybe, started.condition, one.place)
        yield replace(one, topic=topic)


def _launch(started: Started) -> EngineCommand:
    launch = parse_launch(started.engine, started.words, started.env)
    if not READERS[started.engine].settings_flags and launch.has("--config"):
        raise Unreadable("its --config file cannot be read")
    return replace(launch, settings=started.settings, sidecars=started.sidecars, store=started.store)


def _unknown(subject: Subject, topic: Topic, why: str, cause: str | None, otherwise: Place) -> Found:
    seen = f"Its {topic.words} cannot be worked out{' in the accuracy run' * subject.accuracy}: {why}."
    place = subject.at(place_of(cause) or otherwise) if cause else otherwise
    unknown = finding(topic.unknown_code, "unknown", seen, "Read that line, or check the run's log.")
    return Found(unknown, place, is_conc(cause), gist=(topic.words, why))


def _contradiction(subject: Subject, label: str, fact: str, place: Place) -> Found:
    run = "its accuracy run" if subject.accuracy else "its launch"
    seen = f"The row has {label}, but {run} {fact}."
    remedy = "Correct the row, or the launch."
    return Found(finding("label-contradicted", "error", seen, remedy), place, gist=(label, fact))


def _speculation(subject: Subject, started: Started, launch: EngineCommand) -> Iterator[Found]:
    row = subject.row
    reading = READERS[started.engine].speculation(launch, None)
    info, label = reading.info, row.spec_decoding
    if (info.draft_tokens == 0) != (label == "none"):
        fact = "speculates" if label == "none" else "does not speculate"
        place = started.locate(_ACCEPTANCE if label == "none" else "")
        yield _contradiction(subject, f"spec-decoding {label}", fact, place)
    info = structs.replace(info, model=row.entry.model, weights_name=None)
    verified = ACCURACY_RUN if subject.accuracy else None if row.kind == AGENTIC else FIXED_RUN
    if info.synthetic and not verified and subject.asked.thinking is None:
        yield from _thinking(started, launch)
    asked = replace(subject.asked, model_prefix=row.entry.model_prefix)
    rules = Rules(asked=asked, verified=verified, kind_is_known=True)
    for found in judge(replace(reading, info=info), rules).findings:
        length = None if found.code == "acceptance-not-real" else info.acceptance_length
        yield Found(found, _length_place(subject, started, length))


def _thinking(started: Started, launch: EngineCommand) -> Iterator[Found]:
    variables = [f"{name}={value}" for name, value in started.env.items()]
    settings = (*variables, *(f"{flag}.{key}={value}" for flag, key, value in launch.options))
    is_off = _THINKING_OFF.search(" ".join((*started.words, *variables)))
    if not (is_off or any(map(_leaves_thinking_open, settings))):
        return
    seen = f"The server's default {'is' if is_off else 'may be'} thinking off"
    seen += ", and its acceptance is held against thinking on."
    remedy = "See what the client asks for, and give --thinking on or off."
    yield found_at(started.locate("(?i)thinking|template.k"), "acceptance-unknown", "unknown", seen, remedy)


def _leaves_thinking_open(setting: str) -> bool:
    """`false` is harmless as a text, but not as the value of this key."""
    if first_mark("".join(re.findall(f"{_THINKING}(.)", setting))):
        return True
    return bool(re.search("(?i)template.kwargs", setting)) and not all(map(is_harmless, marks(setting)))


def _length_place(subject: Subject, started: Started, length: float | None) -> Place:
    if settings(subject.row).get("SYNTHETIC_ACCEPTANCE") == "true" and not subject.accuracy:
        return subject.at(None)
    patterns = [_PIN, _ACCEPTANCE]
    if length is not None:
        typed = re.escape(f"{length - READERS[started.engine].uncounted_tokens:.2f}".rstrip("0").rstrip("."))
        patterns.insert(0, rf"(?i)(?:accept|acc_|_al\b|len)[^\n]{{0,40}}(?<![\d.]){typed}\.?0*(?![\d.])")
    launch = started.locate("")
    return next((place for place in map(started.locate, patterns) if place != launch), launch)


def _worker(row: ConfigRow, role: str) -> Geometry:
    return (row.row.decode if role == "decode" else None) or row.geometry


def _dcp(subject: Subject, started: Started, launch: EngineCommand) -> Iterator[Found]:
    label = _worker(subject.row, started.role).dcp_size
    given = next(filter(None, map(launch.value, READERS[started.engine].dcp_flags)), "1")
    if given != str(label):
        place = started.locate("decode.context.parallel|dcp.size|-dcp ")
        yield _contradiction(subject, f"DCP {label}", f"has DCP {given[:20]}", place)


def _overrides(_: Subject, started: Started, launch: EngineCommand) -> Iterator[Found]:
    for flag, key, value in launch.options:
        if len(flag) > len("--hf-") and any(name.startswith(flag) for name in _OVERRIDES):
            keys = key.split(".") if key else re.findall(r'"([^"]{1,80})"\s*:', value)
            doubtful = [without_marks(name) for name in keys if not _KEEPS_FLOPS.fullmatch(name)]
            seen = f"{flag} changes {', '.join(doubtful or keys) or 'something'} in the model's config."
            level: Level = "warning" if keys and not doubtful else "error"
            yield found_at(started.locate("hf.overrides|model.override"), "model-overridden", level, seen)


def _offload(subject: Subject, outcome: Outcome) -> Iterator[Found]:
    """One worker with the tier is enough: often only prefill has it."""
    row, label = subject.row, subject.row.offload
    having = [(one, names) for one in outcome.started if (names := READERS[one.engine].tiers(_launch(one)))]
    for one, names in having:
        if label not in (*names, *(alias for n in names if n in BACKENDS for alias in BACKENDS[n].aliases)):
            yield _contradiction(subject, f"offload {label}", f"has {names[0][:60]}", one.locate(_TIER))
        elif not subject.accuracy:
            yield from _guarded(subject, one, _HOST_MEMORY, partial(_size, names[0]))
    if label != "none" and not having:
        yield _contradiction(subject, f"offload {label}", "has no host tier", outcome.started[0].locate(""))
    pinned = row.row.kv_offload_backend.version if row.row.kv_offload_backend else None
    if pinned and label in outcome.installs:
        version, place = outcome.installs[label]
        if version is None or first_mark(version):
            why = f"the row's {pinned} is not pinned here"
            yield _unknown(subject, Topic(f"version of {label}"), why, None, place)
        elif version != pinned:
            yield _contradiction(subject, f"{label} {pinned}", f"installs {version[:40]}", place)


def _size(backend: str, subject: Subject, started: Started, launch: EngineCommand) -> Iterator[Found]:
    row, worker = subject.row, _worker(subject.row, started.role)
    node, share = subject.checkout.runners.hardware.get(row.entry.runner or ""), row.group.dram_utilization
    if not (node and share and budget(subject.checkout, row)):
        raise Unreadable("the row's budget needs dram-utilization, and its runner's hardware in runners.yaml")
    gpus = min(worker.gpus, node.gpus_per_node)
    try:
        if backend not in BACKENDS:
            raise Unreadable(f"the settings of {backend} are not known")
        size = BACKENDS[backend].read_budget(launch, gpus)
    except Unreadable as why:
        yield _unknown(subject, _HOST_MEMORY, str(why), why.cause, started.locate(f"hicache.ratio|{_TIER}"))
        return
    used_gb, most_gb = size.gb_per_gpu * gpus, limit_gb(node, gpus)
    own_gb = budget_gb(node, share, gpus, multinode=False)
    seen = f"The host tier takes {used_gb:,.0f} GB, where the row's budget is {own_gb:,} GB"
    tell = partial(found_at, started.locate(size.pattern))
    if used_gb > most_gb:
        yield tell("dram-over-limit", "error", f"{seen} and its GPUs' share of the node {most_gb:,.0f} GB.")
    elif used_gb > share * most_gb * _ROUNDING * BYTES_PER_GIB / BYTES_PER_GB:
        yield tell("dram-off-budget", "error", f"{seen}.")
    elif used_gb > share * most_gb * _ROUNDING:
        yield tell("dram-off-budget", "warning", f"{seen}. That setting may be in GiB.")
    elif used_gb < share * most_gb * _SMALL_SHARE and size.is_whole:
        yield tell("dram-off-budget", "warning", f"{seen}.")
