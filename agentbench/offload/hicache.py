"""SGLang's HiCache. From the source of release 1.0.1; it has never been started."""

import math

from agentbench.core.arguments import flags_in
from agentbench.core.errors import Incomplete, Refusal
from agentbench.core.point import DRAM_TOLERANCE, Point
from agentbench.core.service import Site
from agentbench.offload.backend import ENGINE_BLOCKS, ROW_KEY, Backend, Budget, Offload, size_in
from agentbench.shell.command import EngineCommand, Unreadable

_SWITCH = "enable-hierarchical-cache"


def _has_ratio(point: Point) -> bool:
    """The tier is then a multiple of the GPU's cache, and the budget is only a claim."""
    return "--hicache-ratio" in flags_in(point.engine_args)


def _rank_gb(point: Point) -> int:
    """--hicache-size takes whole decimal GB, for each rank."""
    return math.floor((point.dram_gb or 0) / (point.gpus or 1))


def _configure(point: Point, _: Site) -> Offload:
    return Offload(flags={_SWITCH: True, "hicache-size": not _has_ratio(point) and _rank_gb(point)})


def _check(point: Point) -> None:
    if point.chunk_tokens:
        raise Refusal("HiCache has no chunks. Give page-size in server.args.", ROW_KEY, "chunk-size")
    if "--disable-radix-cache" in point.engine_args:
        raise Refusal("HiCache needs the radix cache. Turn it on.", "server", "args", "disable-radix-cache")
    if _has_ratio(point):
        return
    if point.model_prefix == "dsv4" or "deepseek-v4" in point.model.lower():
        raise Incomplete(
            "SGLang takes no size for DeepSeek V4's HiCache. Give hicache-ratio.", "server", "args"
        )
    gpus = point.gpus or 1
    if _rank_gb(point) * gpus < (1 - DRAM_TOLERANCE) * (point.dram_gb or 0):
        raise Incomplete(
            f"HiCache takes whole GB for each GPU. Make dram-gb a multiple of {gpus}.", "dram-gb"
        )


def _read_budget(command: EngineCommand, _: int) -> Budget:
    if not (gb := size_in(command.value("--hicache-size") or "0")):
        raise Unreadable(
            "--hicache-ratio makes it a multiple of the GPU's cache, which is only known at run time"
        )
    return Budget(gb, "hicache.size", is_whole=False)


BACKEND = Backend(
    name="hicache",
    aliases=(),
    connectors=f"--{_SWITCH}",
    distributions=(),
    variable_prefixes=(),
    configure={"sglang": _configure},
    settings={},
    check=_check,
    check_versions=None,
    shm_remedy=None,
    read_budget=_read_budget,
    reads="hicache|hierarchical",
    storage=ENGINE_BLOCKS,
    evidence=None,
    sidecar=None,
)
