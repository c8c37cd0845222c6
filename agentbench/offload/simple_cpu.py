"""vLLM's SimpleCPUOffloadConnector: a pool in each rank."""

import re
from typing import Any

from agentbench.core.point import BYTES_PER_GB, BYTES_PER_GIB, VLLM, Point
from agentbench.core.records import Facts
from agentbench.core.service import Site
from agentbench.offload.backend import (
    ENGINE_BLOCKS,
    GB_PER_GIB,
    Backend,
    Budget,
    Evidence,
    Offload,
    rank_bytes,
    size_in,
    vllm_connector,
)
from agentbench.shell.command import EngineCommand

_CONNECTOR = "SimpleCPUOffloadConnector"
_SIZES = ("cpu_bytes_to_use", "cpu_bytes_to_use_per_rank", "num_cpu_blocks")
OWNED = (*_SIZES, "kv_offload_backend", "lazy_offload")
_DEFAULT_BYTES = 8 * BYTES_PER_GIB
# The logged size has two decimals, which is within 1% only from here on.
_SMALLEST_RANK_GIB = 1.0
_POOL_LINE = r"per_rank=([0-9]{1,18}(?:\.[0-9]+)?) GB, world_size=([0-9]{1,9}), mode=(lazy|eager)"


def _configure(point: Point, _: Site) -> Offload:
    extras = {"cpu_bytes_to_use_per_rank": rank_bytes(point), "lazy_offload": point.lazy_offload}
    return Offload(vllm_connector(_CONNECTOR, point, extras))


def read_budget(command: EngineCommand, _: int) -> Budget:
    ranks = 1.0
    for name in ("tensor", "pipeline", "prefill-context"):
        ranks *= size_in(command.value(f"--{name}-parallel-size") or "1") or 1
    if gib := command.value("--kv-offloading-size"):
        return Budget(size_in(gib) * GB_PER_GIB / ranks, "kv.offloading.size")
    per_rank, per_engine = (command.transfer_values(f"cpu_bytes_to_use{of}") for of in ("_per_rank", ""))
    engine_bytes = size_in(per_engine[-1]) if per_engine and not per_rank else _DEFAULT_BYTES
    each_bytes = size_in(per_rank[-1]) if per_rank else engine_bytes / ranks
    return Budget(each_bytes / BYTES_PER_GB, "cpu_bytes_to_use")


def from_config(extras: dict[str, Any], ranks: int, engines: int) -> Facts:
    per_rank = extras.get("cpu_bytes_to_use_per_rank")
    given, times = (extras.get("cpu_bytes_to_use"), 1) if per_rank is None else (per_rank, ranks)
    is_number = isinstance(given, int | float) or str(given).isdecimal()
    return {
        "lazy_offload": bool(extras.get("lazy_offload")),  # as vLLM reads it: the string "false" is true
        "dram_gb": float(given or 0) * times * engines / BYTES_PER_GB or None if is_number else None,
    }


def _from_log(text: str, engines: int) -> Facts:
    if not (pool := re.search(_POOL_LINE, text)):
        return {}
    rank_gib = float(pool[1])  # it writes GB, and means GiB
    dram_gb = rank_gib * int(pool[2]) * engines * GB_PER_GIB if rank_gib >= _SMALLEST_RANK_GIB else None
    return {"lazy_offload": pool[3] == "lazy", "dram_gb": dram_gb or None}


BACKEND = Backend(
    name="vllm-simple",
    aliases=(),
    connectors=_CONNECTOR,
    distributions=(),
    variable_prefixes=(),
    configure={VLLM: _configure},
    settings={"lazy": (), "extra-config": OWNED},
    check=None,
    check_versions=None,
    shm_remedy=None,
    read_budget=read_budget,
    reads=r"cpu.bytes|(?:tensor|pipeline|context).p|-(?:tp|pp|pcp)\b",
    storage=ENGINE_BLOCKS,
    evidence=Evidence(from_config=from_config, from_log=_from_log, info_series="vllm:simple_kv_offload_info"),
    sidecar=None,
)
