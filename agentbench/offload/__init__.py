"""A module for each offload backend, with all that is known of it. Add a new one to _ALL."""

import re
from collections.abc import Sequence
from dataclasses import replace

from agentbench.core.errors import Incomplete, choices_hint
from agentbench.core.point import Point
from agentbench.core.service import Site
from agentbench.offload import hicache, lmcache, mooncake, simple_cpu, trt_native, vllm_native
from agentbench.offload.backend import ROW_KEY, Backend, Offload, Setting

_ALL = (simple_cpu, vllm_native, lmcache, mooncake, hicache, trt_native)
BACKENDS: dict[str, Backend] = {module.BACKEND.name: module.BACKEND for module in _ALL}
SIDECARS = [backend.sidecar for backend in BACKENDS.values() if backend.sidecar]
# No tier, or an attached server's that we do not know. It takes no settings, and cannot be launched.
_OTHER = replace(trt_native.BACKEND, name="")


def backend_of(point: Point) -> Backend:
    return BACKENDS.get(point.offload or "", _OTHER)


def backend_name(connector: str) -> str:
    """Ours, or the connector's own where we have none."""
    return next(
        (name for name, one in BACKENDS.items() if re.fullmatch(one.connectors, connector)), connector
    )


def sidecar_words(words: Sequence[str]) -> tuple[str, ...]:
    """From its program on, if the command starts one."""
    for program, *rest in (sidecar.program for sidecar in SIDECARS):
        for place, word in enumerate(words):
            if word.rpartition("/")[2] == program and set(rest) <= set(words[place:]):
                return program, *words[place + 1 :]
    return ()


def offered(engine: str | None = None) -> list[str]:
    """What `offload` can be where we launch that engine, or any."""
    return [
        "none",
        *(n for n, one in BACKENDS.items() if (engine in one.configure if engine else one.configure)),
    ]


def taking(setting: Setting) -> list[str]:
    return [name for name, one in BACKENDS.items() if setting in one.settings]


def check_offered(point: Point, engine: str) -> None:
    if point.offload not in offered(engine):
        hint = choices_hint(point.offload or "", offered(engine))
        raise Incomplete(f"There is no backend {point.offload}. {hint}", ROW_KEY, "name")


def offload_for(point: Point, site: Site, engine: str) -> Offload:
    """Never nothing for a point that offloads."""
    if not point.offloads:
        return Offload()
    check_offered(point, engine)
    added = backend_of(point).configure[engine](point, site)
    assert added.connector or added.flags, f"{point.offload} adds no connector and no flag to {engine}"
    return added
