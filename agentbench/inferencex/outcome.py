"""What a job would start."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

from agentbench.engines import READERS
from agentbench.offload import BACKENDS
from agentbench.shell.command import SettingsFile
from agentbench.shell.unknown import Place
from agentbench.sweep.srt.recipe import Recipe

_READ_HERE = r"thinking|template.k|override|--hf.o|--config|kv.(?:[to]|connector|role|producer)"
_ROLES = r"prefill.w|disaggregation.m"
# Where an undecided condition sets anything else, the rules go on. A test holds this against what they read.
_READ = (_READ_HERE, _ROLES, *(r.reads for r in READERS.values()), *(b.reads for b in BACKENDS.values()))
READ_BY_RULES = re.compile("|".join(_READ), re.IGNORECASE)


@dataclass(frozen=True, slots=True, kw_only=True)
class Started:
    """An engine's server."""

    engine: str
    words: tuple[str, ...]
    env: dict[str, str]
    locate: Callable[[str], Place]  # the line that sets what this pattern finds, or else the launch's
    role: str = "aggregated"  # or prefill or decode
    settings: SettingsFile = field(default_factory=SettingsFile)
    store: str = ""  # the backend's own config
    sidecars: tuple[tuple[str, ...], ...] = ()  # the command of each
    condition: str | None = None  # the mark of an unknown one under which it starts


@dataclass(frozen=True, slots=True)
class Patch:
    what: str
    place: Place
    is_sure: bool = True


@dataclass(slots=True)
class Outcome:
    started: list[Started] = field(default_factory=list)
    patches: list[Patch] = field(default_factory=list)
    installs: dict[str, tuple[str | None, Place]] = field(default_factory=dict)  # each backend's last version
    files: set[str] = field(default_factory=set)  # all that were read or looked for
    own_files: set[str] = field(default_factory=set)  # its launch script or recipe
    images: list[tuple[str, Place]] = field(default_factory=list)  # those that are named outright
    commands: list[list[str]] = field(default_factory=list)  # the other programs that its own script runs
    evaluates: Place | None = None  # where it asks its server for accuracy
    recipe: str = ""  # as it is submitted, without its comments
    to_inject: Recipe | None = None  # if the injector has yet to see it. `started` is then as it is written
    doubt: tuple[str, Place | None] | None = None  # why this may not be all
    failure: tuple[str, Place | None] | None = None  # why nothing would start
    last_env: dict[str, str] = field(default_factory=dict)  # what it last handed on
    unseen_setup: tuple[str, Place] | None = None
    may_hide_tier: bool = False  # whether a host tier may be added to what was seen
    ran_out_of_steps: bool = False
    varies: bool = False  # whether the concurrency may decide what is left open
    may_stop: bool = False  # or whether anything starts
