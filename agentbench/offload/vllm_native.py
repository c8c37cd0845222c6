"""vLLM's OffloadingConnector: a pool in /dev/shm for each engine. Its keys are the simple one's."""

from typing import Any

from agentbench.core.point import VLLM, Point
from agentbench.core.records import Facts
from agentbench.core.service import Site
from agentbench.offload import simple_cpu
from agentbench.offload.backend import Backend, Evidence, Offload, Storage, budget_bytes, vllm_connector

_CONNECTOR = "OffloadingConnector"


def _configure(point: Point, _: Site) -> Offload:
    return Offload(
        vllm_connector(_CONNECTOR, point, {"cpu_bytes_to_use": budget_bytes(point) // point.engines})
    )


def _from_config(extras: dict[str, Any], ranks: int, engines: int) -> Facts:
    chunk = extras.get("block_size")
    chunk = chunk if isinstance(chunk, int) and chunk > 0 else None
    return simple_cpu.from_config(extras, ranks, engines) | {"chunk_tokens": chunk}


BACKEND = Backend(
    name="vllm-native",
    aliases=("native",),
    connectors=_CONNECTOR,
    distributions=(),
    variable_prefixes=(),
    configure={VLLM: _configure},
    settings={"extra-config": simple_cpu.OWNED},
    check=None,
    check_versions=None,
    shm_remedy=lambda *_: "enlarge /dev/shm",
    read_budget=simple_cpu.read_budget,
    reads=simple_cpu.BACKEND.reads,
    storage=Storage(
        keeps_one_copy=lambda point, mla: (
            mla and (point.dcp or 1) == (point.pcp or 1) == (point.pp or 1) == 1
        ),
        keeps_output=False,
        chunk_tokens=lambda _: 1,  # a block, unless the server tells of more
        looks_ahead=False,
        eviction=None,
    ),
    evidence=Evidence(from_config=_from_config, from_log=None, info_series=None),
    sidecar=None,
)
