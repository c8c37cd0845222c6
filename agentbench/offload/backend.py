"""What a backend's module provides. No part has a default, so one that is forgotten fails the import."""

import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from agentbench.core.arguments import flags_in
from agentbench.core.point import BYTES_PER_GB, BYTES_PER_GIB, Point
from agentbench.core.records import Facts
from agentbench.core.service import Service, Site, as_flags
from agentbench.shell.command import EngineCommand, Unreadable, known

if TYPE_CHECKING:  # --help lists the backends, and must not wait for aiohttp
    from agentbench.core.endpoint import Endpoint

GB_PER_GIB = BYTES_PER_GIB / BYTES_PER_GB
ROW_KEY = "kv-offload-backend"

Setting = Literal["lazy", "chunk-size", "extra-config", "args", "store"]  # under that key
Versions = dict[str, str]  # of the packages where the engine runs


@dataclass(frozen=True, slots=True)
class Offload:
    """What a backend adds to a worker's launch."""

    connector: dict[str, Any] | None = None
    flags: dict[str, Any] = field(default_factory=dict)
    env: dict[str, str] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)
    sidecar: Service | None = None


@dataclass(frozen=True, slots=True)
class Budget:
    """As a command sets it."""

    gb_per_gpu: float
    pattern: str  # finds the setting in a script
    is_whole: bool = True  # else a model may have several pools of that size


@dataclass(frozen=True, slots=True, kw_only=True)
class Storage:
    """What the tier keeps, and for how long."""

    keeps_one_copy: Callable[[Point, bool], bool]  # of those that the ranks hold, given whether KV is MLA's
    keeps_output: bool
    chunk_tokens: Callable[[Point], int] | None  # None: a hit is in the engine's own units
    looks_ahead: bool  # see Tiers
    eviction: Callable[[Point], tuple[float, float]] | None  # watermark and evicted share. None: plain LRU


@dataclass(frozen=True, slots=True, kw_only=True)
class Evidence:
    """What vLLM tells of the tier."""

    from_config: Callable[[dict[str, Any], int, int], Facts] | None  # extra config, ranks of one, engines
    from_log: Callable[[str, int], Facts] | None  # its text, and the engines
    info_series: str | None  # has capacity_blocks and lazy_offload, from the engine's first step on


@dataclass(frozen=True, slots=True, kw_only=True)
class Sidecar:
    """A process of the backend's own. An engine serves on without it."""

    program: tuple[str, ...]
    config_variable: str | None  # names a file of settings
    series: str  # a pattern for those of its /metrics that are kept
    churn_series: tuple[str, str] | None  # counters of writes, and of evictions from the first on
    read_status: Callable[["Endpoint", int], Awaitable[Facts]] | None  # given the engines
    # From a byte of the engine's log on: how often it gave the sidecar up, and whether it still has.
    losses: Callable[[Path, int], tuple[int, bool]] | None
    dry_stand_in: str | None  # the note of a dry run that does without it


@dataclass(frozen=True, slots=True, kw_only=True)
class Backend:
    name: str
    aliases: tuple[str, ...]
    connectors: str  # a pattern for what turns it on in a command: a connector's name, or a flag
    distributions: tuple[str, ...]  # on PyPI. Empty if it comes with the engine
    variable_prefixes: tuple[str, ...]  # of those that tune it
    configure: Mapping[str, Callable[[Point, Site], Offload]]  # for each engine that we launch it with
    settings: Mapping[Setting, tuple[str, ...]]  # those it takes, with the names in each that the point owns
    check: Callable[[Point], None] | None  # these two raise a Refusal
    check_versions: Callable[[Point, Versions], None] | None
    shm_remedy: Callable[[Point, Versions], str | None] | None  # a text only if the tier lies in /dev/shm
    read_budget: Callable[[EngineCommand, int], Budget]  # given the GPUs on its node. Raises Unreadable
    reads: str  # a pattern for a part of each name that turns it on or sizes it, however it may be shortened
    storage: Storage
    evidence: Evidence | None
    sidecar: Sidecar | None


# The engine's blocks as its ranks hold them, least recently used out first.
ENGINE_BLOCKS = Storage(
    keeps_one_copy=lambda *_: False, keeps_output=True, chunk_tokens=None, looks_ahead=False, eviction=None
)


def budget_bytes(point: Point) -> int:
    return round((point.dram_gb or 0) * BYTES_PER_GB)


def rank_bytes(point: Point) -> int:
    return budget_bytes(point) // (point.gpus or 1)


def vllm_connector(name: str, point: Point, extras: dict[str, Any], **more: str) -> dict[str, Any]:
    connector = {"kv_connector": name, "kv_role": "kv_both", **more}
    return connector | {"kv_connector_extra_config": extras | point.connector_extras}


def unless_given(flags: dict[str, Any], point: Point) -> list[str]:
    """Our flags for a sidecar, but for those among the point's own."""
    given = {flag.removeprefix("--").removeprefix("no-") for flag in flags_in(point.sidecar_args)}
    return as_flags({name: value for name, value in flags.items() if name.replace("_", "-") not in given})


def size_in(text: str) -> float:
    if not re.fullmatch(r"[0-9_]{1,24}(\.[0-9]*)?(e\+?[0-9]{1,2})?", known(text, "its size")) or "__" in text:
        raise Unreadable("its size is not a number")
    return float(text.strip("_") or 0)
