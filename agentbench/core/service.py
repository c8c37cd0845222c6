"""A program that serves, as it is to be started."""

import json
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from agentbench.core.addresses import LOOPBACK
from agentbench.core.point import Point
from agentbench.core.records import ENGINE
from agentbench.core.secrets import is_secret

NO_TELEMETRY = {"DO_NOT_TRACK": "1", "LMCACHE_TRACK_USAGE": "false", "HF_HUB_DISABLE_TELEMETRY": "1"}


@dataclass(frozen=True, slots=True)
class SlurmNode:
    name: str
    address: str


@dataclass(frozen=True, slots=True)
class Allocation:
    """A Slurm job's nodes. Ours comes first, if we are on one."""

    nodes: tuple[SlurmNode, ...] = ()
    container: tuple[str, ...] = ()  # srun's flags for it


@dataclass(frozen=True, slots=True)
class Site:
    """What differs from one launch of a point to the next. The defaults stand in for a plan."""

    host: str = LOOPBACK
    folder: Path = Path("POINT_FOLDER")
    port: int = 8000
    sidecar_port: int = 5555
    sidecar_http_port: int = 8080
    transfer_port: int = 5600
    inner_port: int = 29500  # among an engine's own ranks, or for a router's metrics
    first_worker_port: int = 8100  # each worker has a block of ports from here on
    allocation: Allocation = Allocation()
    devices: str | None = None  # the CUDA_VISIBLE_DEVICES that we were given
    versions: dict[str, str] = field(default_factory=dict)  # of the packages where the engine runs
    # The rest is of one worker.
    name: str = ENGINE
    role: str | None = None
    address: str = LOOPBACK  # at which the launch's other processes reach it
    peers: tuple[str, ...] = ()  # the addresses of its nodes, if it has several
    rank: int = 0  # among those

    def is_before(self, package: str, *first: int) -> bool:
        return is_before(self.versions, package, *first)


@dataclass(frozen=True, slots=True)
class Service:
    name: str
    title: str  # for messages
    command: list[str]
    host: str
    port: int
    health_path: str  # empty for a worker's later nodes, which serve no HTTP
    env: dict[str, str] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)  # to write into the folder first
    stage: int = 1  # those of one stage start together: sidecars, workers, then the router
    program_at: int = 0  # the word of the command that we look for on this machine
    wrapped: bool = False  # by srun or a container, so the process that listens is no child of ours
    # A worker's own, with the budget of its whole node. Not in repr, which tells one launch from another.
    point: Point | None = field(default=None, repr=False)


def release(version: str) -> tuple[int, ...]:
    """Empty for a build from a checkout without tags, which calls itself 0.1.devN or 0.0.0."""
    found = re.match(r"v?(\d+)\.(\d+)\.(\d+)", version)
    numbers = tuple(map(int, found.groups())) if found else ()
    return numbers if any(numbers) else ()


def is_before(versions: dict[str, str], package: str, *first: int) -> bool:
    """Whether what came with that release is missing. Where none is known, as in a plan, it is the newest."""
    return () < release(versions.get(package, "")) < first


def sidecar_name(worker: str, kind: str) -> str:
    return kind if worker == ENGINE else f"{worker}-{kind}"


def weights(point: Point) -> str:
    return os.path.expanduser(point.server.model_path or point.model)


def as_flags(values: dict[str, Any]) -> list[str]:
    arguments = []
    for name, value in values.items():
        if value is True:
            arguments.append(f"--{name}")
        elif value is not None and value is not False:
            text = json.dumps(value, separators=(",", ":")) if isinstance(value, dict) else str(value)
            arguments += (f"--{name}", text)
    return arguments


def with_variables(env: dict[str, str], command: list[str]) -> list[str]:
    """On its command line, where a container gets them too: but no secret, which `ps` shows."""
    return [
        "env",
        *(f"{name}={value}" for name, value in env.items() if not is_secret(name, value)),
        *command,
    ]


def interfaces(site: Site, **addresses: str) -> dict[str, str]:
    """Without these an engine asks an outside address for its own, and its ranks listen on that."""
    names = ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME")
    if site.address != LOOPBACK:
        return addresses | {name: os.environ[name] for name in names if name in os.environ}
    usual = addresses | dict.fromkeys(names, "lo")
    return {name: os.environ.get(name, value) for name, value in usual.items()}
