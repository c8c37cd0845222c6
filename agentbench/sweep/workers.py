"""What a multinode row adds to its point: each role's arguments, the router, and the size of a node."""

from typing import Any

import msgspec
from msgspec.structs import replace

from agentbench.core.errors import Refusal
from agentbench.core.point import Point
from agentbench.core.workers import ROLES, role_point
from agentbench.sweep.args import argument_words
from agentbench.sweep.rows import ConfigRow
from agentbench.sweep.runners import Runners
from agentbench.sweep.schema import RouterKeys, ServerKeys, WorkerKeys
from agentbench.sweep.settings import merge_servers, server_for, variables_of


def with_workers(point: Point, row: ConfigRow, variant: ServerKeys | None, runners: Runners) -> Point:
    workers = []
    for role, worker, keys in zip(ROLES, point.workers, row.workers, strict=True):
        levels = [level for level in (row.entry.server, row.row.server, _own(role, keys), variant) if level]
        variables = variables_of(role_point(point, role))
        args = argument_words((level.args for level in levels), variables, ("server", "args"))
        workers.append(replace(worker, args=args, env=server_for(merge_servers(levels), variables).env))
    router, transfer = _router(row.row.router or row.entry.router), row.row.kv_p2p_transfer
    transfer = transfer or row.entry.kv_p2p_transfer
    return replace(
        point,
        workers=tuple(workers),
        engine_args=(),
        node_gpus=runners.gpus_per_node(point.runner),
        transfer=transfer and str(transfer).strip().lower(),
        router=router.name and router.name.strip().lower(),
        router_args=argument_words([router.args], variables_of(point), ("router", "args")),
    )


def _own(role: str, keys: WorkerKeys) -> ServerKeys:
    env: dict[str, str | None] = {}
    for setting in keys.additional_settings or ():
        name, equals, value = setting.partition("=")
        if not equals:
            raise Refusal("Write each of additional-settings as NAME=value.", role, "additional-settings")
        env[name.strip()] = value
    return (
        ServerKeys(args=keys.server.args, env=env | keys.server.env) if keys.server else ServerKeys(env=env)
    )


def _router(given: Any) -> RouterKeys:
    try:
        return msgspec.convert({"name": given} if isinstance(given, str) else given or {}, RouterKeys)
    except msgspec.ValidationError as error:
        raise Refusal(f"router takes name, version and args: {error}.", "router") from None
