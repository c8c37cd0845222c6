"""What an engine's module provides. No part has a default, so one that is forgotten fails the import."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from agentbench.core.endpoint import Endpoint
from agentbench.core.point import Point
from agentbench.core.prometheus import Values
from agentbench.core.records import Facts, ServerInfo
from agentbench.core.service import Service, Site
from agentbench.shell.command import EngineCommand


@dataclass(frozen=True, slots=True)
class Reading:
    """What a command or a server says of speculation."""

    info: ServerInfo
    # How to ask this engine for an acceptance length, given that and the draft tokens.
    setting: Callable[[float, int], str] = lambda length, _: f"the length to {length:.2f}"
    caution: str | None = None


class Unworkable(Exception):
    """The engine would refuse these settings, or not apply them as written."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Launcher:
    """Writes its commands."""

    services: Callable[[Point, Site], list[Service]]  # of one worker on one node, with its sidecar first
    check: Callable[[Point], Point]  # of one worker: refuses it, or returns it as it will run
    router: Callable[[Point, Site, Sequence[Site]], Service]
    router_name: str
    router_in_image: bool  # else it runs from our own environment
    transfers: tuple[str, ...]  # the first is the default
    spans_nodes: bool
    variable_prefixes: tuple[str, ...]  # of those that tune it


@dataclass(frozen=True, slots=True, kw_only=True)
class Reader:
    """Reads a command back, ours or a submitter's. Its functions may raise Unreadable or Unworkable."""

    program: str  # a pattern that ends where the arguments begin
    speculation: Callable[[EngineCommand, int | None], Reading]  # with draft tokens for a bare rate
    tiers: Callable[[EngineCommand], list[str]]  # the backends that it turns on
    reads: str  # a pattern for a part of each name that these two look at, however it may be shortened
    dcp_flags: tuple[str, ...]
    settings_flags: tuple[str, ...]  # those that name a file which holds most of its settings
    variables: tuple[str, ...]  # those that decide what is accepted
    length_variable: str | None  # the one that makes acceptance synthetic
    uncounted_tokens: int  # what an acceptance length lacks as it is typed
    packages: tuple[str, ...]  # its own code, as it is imported: what a submission must not replace
    image_owner: str | None  # on Docker Hub, where InferenceX requires one
    recipe_key: str | None  # in srt-slurm's recipes


@dataclass(frozen=True, slots=True, kw_only=True)
class Monitor:
    """Reads a live server, whose series begin with the engine's name."""

    series: str  # a pattern for those that are kept
    labels: tuple[str, ...]  # that are kept
    translate: Callable[[Values], Values]  # into vLLM's series, of which figures are made
    read_facts: Callable[[Endpoint, bytes, Values, Path | None], Awaitable[Facts]]  # given /metrics and a log
    counter_delay_s: float
    counts_when_ended: bool  # else a request moves the counters while it runs
    stores_at_once: bool  # whether a prompt is known to reach the host tier at its first use
    prefills_alone: bool  # else a prefill worker waits for decode to fetch what it has computed
    rank_key: str | None  # of a request's body, if the header does not choose a data-parallel engine


@dataclass(frozen=True, slots=True, kw_only=True)
class Engine:
    name: str  # a config's framework
    title: str
    launcher: Launcher | None
    reader: Reader | None
    monitor: Monitor | None
