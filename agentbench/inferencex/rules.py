"""Holds what a job would start against its row."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from agentbench.core.findings import Level, finding
from agentbench.core.point import BYTES_PER_GB, BYTES_PER_GIB, DRAM_TOLERANCE, VLLM
from agentbench.core.scenario import AGENTIC
from agentbench.engines import READERS
from agentbench.inferencex.found import (
    ACCEPTANCE,
    HOST_MEMORY,
    Found,
    Subject,
    Topic,
    command_of,
    contradiction,
    found_at,
    guarded,
    undecided,
)
from agentbench.inferencex.outcome import Outcome, Started
from agentbench.offload import BACKENDS
from agentbench.shell.command import EngineCommand, Unreadable
from agentbench.shell.unknown import first_mark, without_marks
from agentbench.sweep.rows import ConfigRow
from agentbench.sweep.runners import budget_gb, limit_gb
from agentbench.sweep.schema import Geometry, WorkerKeys
from agentbench.sweep.srt.recipe import Recipe, Role
from agentbench.sweep.srt.selection import is_submitted, unknown_keys
from agentbench.sweep.srt.unknown import Bearing

_DCP, _MODEL, _OFFLOAD = Topic("DCP"), Topic("model overrides"), Topic("offload")
_TIER = r"kv_connector|kv.offloading|hierarchical|host_cache_size"
_OVERRIDES = ("--hf-overrides", "--json-model-override-args")
# Overrides that leave each token's computation as it is.
_KEEPS_FLOPS = re.compile(
    r"rope_\w+|max_position_embeddings|original_max_\w+|factor|type|text_config|architectures"
)
_ROUNDING, _SMALL_SHARE = 1 + DRAM_TOLERANCE, 0.5


def check_outcome(subject: Subject, outcome: Outcome) -> Iterator[Found]:
    if outcome.failure:
        why, place = outcome.failure
        remedy = "Fix the recipe, or the row." if is_submitted(subject.checkout, subject.row) else None
        yield found_at(
            subject.at(place), "launch-missing", "error", f"This point would not run: {why}.", remedy
        )
    if outcome.doubt:
        why, place = outcome.doubt
        seen = f"Its acceptance and its other settings are unknown: {why}."
        place = place or subject.checkout.place(subject.row, "model")
        by_conc = outcome.varies and not outcome.ran_out_of_steps
        yield Found(finding("launch-unknown", "unknown", seen), place, by_conc)
    yield from _images(subject, outcome)
    yield from _unknown_keys(subject, outcome)
    if outcome.to_inject and subject.row.workers:  # on one node, the variant was chosen by these
        yield from _roles(subject, outcome.to_inject)
    for one in outcome.started:
        yield from guarded(subject, one, _DCP, _dcp)
        yield from guarded(subject, one, _MODEL, _overrides)
    if subject.row.kind == AGENTIC and outcome.started:
        yield from guarded(subject, outcome.started[0], _OFFLOAD, lambda *_: _offload(subject, outcome))


def _unknown_keys(subject: Subject, outcome: Outcome) -> Iterator[Found]:
    checkout, row = subject.checkout, subject.row
    topics: dict[Bearing, Topic] = {"acceptance": ACCEPTANCE} if row.spec_decoding != "none" else {}
    topics |= {"host memory": HOST_MEMORY} if row.offload != "none" else {}
    for key in (*row.unknown, *(unknown_keys(checkout, outcome.to_inject) if outcome.to_inject else ())):
        for topic in (topic for what, topic in topics.items() if key.bears_on(what)):
            why, place = (
                f"the key {key.name} is not known, and may affect it",
                (checkout.name_of(key.path), key.line),
            )
            yield replace(undecided(subject, topic, why, None, place), topic=topic)


def _images(subject: Subject, outcome: Outcome) -> Iterator[Found]:
    label = subject.row.entry.image
    for image, place in outcome.images:
        # An alias, or a file that the runner made, stands for the row's image.
        is_named = re.fullmatch(r"\w[\w.-]*[/#].*[:@].*", image) and not first_mark(image)
        if is_named and image_name(image) != image_name(label):
            yield contradiction(subject, f"the image {label}", f"has {image[:200]}", place)


def image_name(image: str | None) -> str:
    return re.sub(r"^(registry-1\.)?docker\.io/|@.*", "", (image or "").replace("#", "/").lower())


def _roles(subject: Subject, recipe: Recipe) -> Iterator[Found]:
    for role in (role for role in recipe.roles if role.engine in READERS):
        worker = _worker(subject.row, role.name)

        def differs(label: str, fact: str, pattern: str, role: Role = role) -> Found:
            return contradiction(
                subject, f"{label} for its {role.name} role", fact, recipe.locate(pattern, role.name)
            )

        # A row's tp may count vLLM's data-parallel engines, and SGLang's TP includes context parallelism.
        ranks = {role.tp, role.tp * role.dp if role.engine == VLLM else role.tp}
        if role.tp > 1 and not ranks & {worker.tp, (worker.tp or 1) * worker.pcp_size}:
            yield differs(f"tp {worker.tp}", f"has TP {role.tp}", "tensor.parallel.size|tp.size")
        if role.dp_attn != worker.dp_attn:
            fact = f"has {'no ' * worker.dp_attn}data-parallel attention"
            yield differs(
                f"dp-attn {str(worker.dp_attn).lower()}", fact, "data.parallel.size|attention.dp|dp.attention"
            )
        if (
            isinstance(worker, WorkerKeys)
            and (count := role.keys.get("workers", worker.num_worker)) != worker.num_worker
        ):
            yield differs(f"num-worker {worker.num_worker}", f"has {count!s:.20} workers", "workers:")


def _worker(row: ConfigRow, role: str) -> Geometry:
    return (row.row.decode if role == "decode" else None) or row.geometry


def _dcp(subject: Subject, started: Started, launch: EngineCommand) -> Iterator[Found]:
    label = _worker(subject.row, started.role).dcp_size
    given = next(filter(None, map(launch.value, READERS[started.engine].dcp_flags)), "1")
    if given != str(label):
        place = started.locate("decode.context.parallel|dcp.size|-dcp ")
        yield contradiction(subject, f"DCP {label}", f"has DCP {given[:20]}", place)


def _overrides(_: Subject, started: Started, launch: EngineCommand) -> Iterator[Found]:
    for flag, key, value in launch.options:
        if len(flag) > len("--hf-") and any(name.startswith(flag) for name in _OVERRIDES):
            keys = key.split(".") if key else re.findall(r'"([^"]{1,80})"\s*:', value)
            doubtful = [without_marks(name) for name in keys if not _KEEPS_FLOPS.fullmatch(name)]
            seen = f"{flag} changes {', '.join(doubtful or keys) or 'something'} in the model's config."
            level: Level = "warning" if keys and not doubtful else "error"
            found = found_at(started.locate("hf.overrides|model.override"), "model-overridden", level, seen)
            yield replace(found, gist=(flag, key, without_marks(value)))


def _offload(subject: Subject, outcome: Outcome) -> Iterator[Found]:
    """One worker with the tier is enough: often only prefill has it."""
    row, label = subject.row, subject.row.offload
    having = [
        (one, names) for one in outcome.started if (names := READERS[one.engine].tiers(command_of(one)))
    ]
    for one, names in having:
        if label not in (*names, *(alias for n in names if n in BACKENDS for alias in BACKENDS[n].aliases)):
            yield contradiction(subject, f"offload {label}", f"has {names[0][:60]}", one.locate(_TIER))
        elif not subject.accuracy:
            yield from guarded(subject, one, HOST_MEMORY, partial(_size, names[0]))
    if label != "none" and not (having or outcome.may_hide_tier):
        yield contradiction(subject, f"offload {label}", "has no host tier", outcome.started[0].locate(""))
    pinned = row.row.kv_offload_backend.version if row.row.kv_offload_backend else None
    if pinned and label in outcome.installs:
        version, place = outcome.installs[label]
        if version is None or first_mark(version):
            why = f"the row's {pinned} is not pinned here"
            yield undecided(subject, Topic(f"version of {label}"), why, None, place)
        elif version != pinned:
            yield contradiction(subject, f"{label} {pinned}", f"installs {version[:40]}", place)


def _size(backend: str, subject: Subject, started: Started, launch: EngineCommand) -> Iterator[Found]:
    row, worker = subject.row, _worker(subject.row, started.role)
    node, share = subject.checkout.runners.hardware.get(row.entry.runner or ""), row.group.dram_utilization
    if not (node and share and subject.checkout.budget_gb(row)):
        raise Unreadable("the row's budget needs dram-utilization, and its runner's hardware in runners.yaml")
    gpus = min(worker.gpus, node.gpus_per_node)
    try:
        if backend not in BACKENDS:
            raise Unreadable(f"the settings of {backend} are not known")
        size = BACKENDS[backend].read_budget(launch, gpus)
    except Unreadable as why:
        yield undecided(subject, HOST_MEMORY, str(why), why.cause, started.locate(f"hicache.ratio|{_TIER}"))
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
