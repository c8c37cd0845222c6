"""From a point to the commands that serve it: each worker in its place, and a router before several."""

import contextlib
import os
import random
import re
from dataclasses import replace

from msgspec import structs

from agentbench.core.addresses import LOOPBACK, listen
from agentbench.core.arguments import refuse_owned
from agentbench.core.errors import Incomplete, InputError, Refusal
from agentbench.core.groups import grouped
from agentbench.core.point import SIMULATOR, Point
from agentbench.core.service import Allocation, Service, Site, SlurmNode, with_variables
from agentbench.core.workers import Slot, node_count, slots
from agentbench.engines import LAUNCHERS

_WORKER_PORTS, _MOST_WORKERS_A_NODE = 100, 32
# Below the ports that the kernel hands out, one of which could be taken while weights load.
_BLOCK_STARTS = range(10_000, 29_000, _WORKER_PORTS)
_SPANNING = {"--nnodes --node-rank --master-addr --master-port": "Workers are placed by gpus-per-node."}
_DEVICES = "CUDA_VISIBLE_DEVICES"


def free_site(host: str, point: Point | None = None, allocation: Allocation | None = None) -> Site:
    """Free here. On another node one may be taken, and then its server fails to start."""
    with listen(host) as engine, listen(host) as sidecar, listen(host) as http, listen(host) as inner:
        port, sidecar_port, http_port, inner_port = (
            s.getsockname()[1] for s in (engine, sidecar, http, inner)
        )
    workers = min(len(slots(point)), _MOST_WORKERS_A_NODE) if point and point.workers else 0
    return Site(
        host,
        port=port,
        sidecar_port=sidecar_port,
        sidecar_http_port=http_port,
        inner_port=inner_port,
        first_worker_port=_free_block(workers * _WORKER_PORTS),
        allocation=allocation or Allocation(),
        devices=os.getenv(_DEVICES),
    )


def _free_block(count: int) -> int:
    for first in random.sample(_BLOCK_STARTS, len(_BLOCK_STARTS)):
        with contextlib.suppress(InputError):
            for port in range(first, first + count):
                listen(LOOPBACK, port).close()
            return first
    raise InputError(f"No {count} ports in a row are free from {_BLOCK_STARTS[0]} on.")


def check_deployment(point: Point) -> Point:
    """Refuses what its engine would, and returns it as that engine will run it."""
    engine = LAUNCHERS[point.engine]
    if (point.server.model_path or point.model).startswith("-"):
        raise Refusal("The model looks like a flag. Give its name or its path.", "model")
    point = _check_workers(point) if point.workers else engine.check(point)
    for service in services_for(point, Site()):
        if any("\0" in word for word in (*service.command, *service.env.values())):
            raise Refusal("A command cannot hold a NUL character. Remove it.", "server")
    return point


def _check_workers(point: Point) -> Point:
    engine = LAUNCHERS[point.engine]
    if not point.workers[0].count:
        raise Incomplete("A row needs a prefill worker. Raise num-worker.", "prefill", "num-worker")
    if max(map(len, grouped(slots(point), lambda slot: slot.node).values())) > _MOST_WORKERS_A_NODE:
        raise Incomplete(
            f"One node takes {_MOST_WORKERS_A_NODE} workers. Give the runner's gpus-per-node.", "runner"
        )
    if point.router not in (None, engine.router_name):
        raise Incomplete(
            f"agentbench puts {engine.router_name} before this engine, not {point.router}.", "router"
        )
    if point.disaggregated and point.transfer not in (None, *engine.transfers):
        seen = (
            f"agentbench has this engine move KV with {' or '.join(engine.transfers)}, not {point.transfer}."
        )
        raise Incomplete(seen, "kv-p2p-transfer")
    for slot in {slot.role: slot for slot in slots(point)}.values():
        refuse_owned(slot.point.engine_args, _SPANNING)
        if slot.nodes > 1 and (slot.point.gpus or 1) % (point.node_gpus or 1):
            raise Incomplete(f"A worker's {slot.point.gpus} GPUs do not fill nodes of {point.node_gpus}.")
        has_sidecar = len(engine.services(engine.check(slot.point), Site())) > 1
        if slot.nodes > 1 and (has_sidecar or not engine.spans_nodes):
            what = slot.point.offload if has_sidecar else point.engine
            raise Incomplete(f"A worker with {what} must fit one node of {point.node_gpus} GPUs.")
    transfer = (point.transfer or engine.transfers[0]) if point.disaggregated else None
    return structs.replace(point, transfer=transfer, router=engine.router_name if _routed(point) else None)


def services_for(point: Point, site: Site) -> list[Service]:
    """In the order in which they start."""
    engine, found, sites = LAUNCHERS[point.engine], [], []
    count = node_count(point)
    is_spread = count > 1
    # A plan has no nodes yet.
    nodes = site.allocation.nodes or [SlurmNode(f"NODE{n}", f"NODE{n}") for n in range(1, count + 1)]

    def launcher(node: SlurmNode) -> tuple[str, ...]:
        # Steps overlap, since a sidecar must see the GPUs of its worker.
        step = ("srun", "--overlap", "--nodes=1", "--ntasks=1", "--cpu-bind=none", "--export=ALL")
        container = site.allocation.container
        return (*step, f"--nodelist={node.name}", *container) if is_spread or container else ()

    on_node = grouped(slots(point), lambda slot: slot.node)
    for number, slot in enumerate(slots(point)):
        own, worker = site, slot.point
        if point.workers:
            own, worker = _worker_site(point, site, slot, number), engine.check(worker)
            if len(on_node[slot.node]) > 1 and point.engine != SIMULATOR:
                env = worker.server.env | {_DEVICES: _devices(on_node[slot.node], site)[slot.name]}
                worker = structs.replace(worker, server=structs.replace(worker.server, env=env))
        node_gb = sum((one.point.dram_gb or 0) / one.nodes for one in on_node[slot.node])
        peers = nodes[slot.node : slot.node + slot.nodes]
        for rank, node in enumerate(peers):
            if is_spread:
                addresses = tuple(peer.address for peer in peers) if slot.nodes > 1 else ()
                own = replace(own, host=node.address, address=node.address, peers=addresses, rank=rank)
            sites += [] if rank else [own]
            prefix = (*launcher(node), *worker.server.command_prefix)
            server = structs.replace(worker.server, command_prefix=prefix)
            placed = structs.replace(worker, server=server, dram_gb=node_gb)
            *sidecars, main = engine.services(worker, own)
            if rank:
                main = replace(main, name=f"{main.name}-node{rank + 1}", health_path="")
            served = (*sidecars, replace(main, point=placed))
            found += [_wrapped(service, prefix, show_variables=bool(point.workers)) for service in served]
    if _routed(point):
        prefix = (*launcher(nodes[0]) * bool(site.allocation.container), *point.server.command_prefix)
        found.append(_wrapped(engine.router(point, site, sites), prefix * engine.router_in_image))
    return sorted(found, key=lambda service: service.stage)


def _routed(point: Point) -> bool:
    return sum(worker.count for worker in point.workers) > 1


def _worker_site(point: Point, site: Site, slot: Slot, number: int) -> Site:
    port = site.first_worker_port + number % _MOST_WORKERS_A_NODE * _WORKER_PORTS
    return replace(
        site,
        name=slot.name,
        role=slot.role,
        host=LOOPBACK if _routed(point) else site.host,
        port=port,
        sidecar_port=port + 1,
        sidecar_http_port=port + 2,
        inner_port=port + 3,
        transfer_port=port + _WORKER_PORTS // 4,  # each rank may add its number to this, and to inner_port
    )


def _devices(neighbours: list[Slot], site: Site) -> dict[str, str]:
    """Workers that share a node each take the next free GPUs of the list that they may use."""
    every = ",".join(map(str, range(sum(slot.point.gpus or 1 for slot in neighbours))))
    found, taken = {}, set()
    for slot in sorted(neighbours, key=lambda slot: _DEVICES not in slot.point.server.env):
        visible = slot.point.server.env.get(_DEVICES, every if site.devices is None else site.devices)
        free = [name for name in re.findall(r"[^,\s]+", visible) if name not in taken]
        if visible and len(free) < (slot.point.gpus or 1):
            seen = f"{_DEVICES}={visible} leaves {len(free)} GPUs for {slot.name}"
            raise Refusal(f"{seen}, which needs {slot.point.gpus}. List more.", "server", "env")
        taken.update(own := free[: slot.point.gpus or 1])
        found[slot.name] = ",".join(own)
    return found


def _wrapped(service: Service, prefix: tuple[str, ...], *, show_variables: bool = False) -> Service:
    """A container inherits no variables, and those of workers differ, so both have them in the command."""
    if not (prefix or show_variables):
        return service
    command = [*prefix, *with_variables(service.env, service.command)]
    # The simulator is this very installation, which a cluster's nodes share.
    program_at = 0 if prefix and service.command[0] != "agentbench" else len(command) - len(service.command)
    return replace(service, command=command, program_at=program_at, wrapped=bool(prefix))
