"""A point's workers one by one: each as a point of its own, with its name and its place."""

from dataclasses import dataclass

from msgspec.structs import replace

from agentbench.core.point import Point
from agentbench.core.records import ENGINE

ROLES = PREFILL, DECODE = "prefill", "decode"
EITHER = "either"
KV_ROLES = {PREFILL: "kv_producer", DECODE: "kv_consumer"}


@dataclass(frozen=True, slots=True)
class Slot:
    name: str  # of its process, its log and its samples
    role: str | None  # None: it does both
    point: Point
    node: int = 0  # the first of its nodes, counted from 0
    nodes: int = 1


def slots(point: Point) -> list[Slot]:
    """Prefill first. A point without workers has one, the engine."""
    if not point.workers:
        return [Slot(ENGINE, None, point)]
    found: list[Slot] = []
    node = taken = 0
    count = sum(worker.count for worker in point.workers)
    for role, worker in zip(ROLES, point.workers, strict=True):
        own, gpus = role_point(point, role), worker.gpus or 1
        for number in range(1, worker.count + 1):
            if taken and point.node_gpus and taken + gpus > point.node_gpus:
                node, taken = node + 1, 0
            nodes = _nodes(point, gpus)
            its_role = role if point.disaggregated else None
            found.append(Slot(worker_name(its_role, number, count), its_role, own, node, nodes))
            node, taken = (node + nodes, 0) if nodes > 1 else (node, taken + gpus)
    return found


def worker_name(role: str | None, number: int, of_all: int) -> str:
    return ENGINE if of_all == 1 else f"{role or 'worker'}{number}"


def role_point(point: Point, role: str) -> Point:
    """Only prefill has the host tier. As in InferenceX, the budget is one worker's on each of its nodes."""
    worker = point.workers[ROLES.index(role)]
    own = replace(
        point,
        workers=(),
        **worker.sizes,
        dram_gb=point.dram_gb and point.dram_gb * _nodes(point, worker.gpus or 1),
        engine_args=(*worker.args, *point.engine_args),
        server=replace(point.server, env=worker.env),
    )
    if role == PREFILL:
        return own
    return replace(
        own,
        offload="none",
        dram_gb=0.0,
        lazy_offload=False,
        chunk_tokens=None,
        backend_version=None,
        connector_extras={},
        sidecar_args=(),
        store={},
    )


def node_count(point: Point) -> int:
    return max((slot.node + slot.nodes for slot in slots(point)), default=1)


def role_of(kv_role: str | None) -> str | None:
    return next((role for role, name in KV_ROLES.items() if name == kv_role), None)


def _nodes(point: Point, gpus: int) -> int:
    return -(-gpus // (point.node_gpus or gpus))
