"""Mooncake's store, with a segment in each rank of vLLM and a master beside them."""

import json
import re
from dataclasses import replace

from agentbench.core.addresses import LOOPBACK
from agentbench.core.point import BYTES_PER_GB, BYTES_PER_GIB, VLLM, Point
from agentbench.core.service import Service, Site, sidecar_name
from agentbench.offload.backend import (
    ENGINE_BLOCKS,
    Backend,
    Budget,
    Offload,
    Sidecar,
    rank_bytes,
    size_in,
    unless_given,
    vllm_connector,
)
from agentbench.shell.command import EngineCommand, Unreadable
from agentbench.shell.unknown import first_mark

_NAME, _CONNECTOR, _PROGRAM = "mooncake", "MooncakeStoreConnector", "mooncake_master"
_CONFIG_PATH, _SEGMENT = "MOONCAKE_CONFIG_PATH", "global_segment_size"
_LEASE_MS = 60_000  # as InferenceX has it. The master's own 10 s end before a queued request loads
_BUFFER_BYTES = 4 * BYTES_PER_GIB
_UNITS_BYTES = {"": 1, "kb": 2**10, "mb": 2**20, "gb": 2**30, "tb": 2**40}


def _configure(point: Point, site: Site) -> Offload:
    store = {
        "mode": "embedded",
        "metadata_server": "P2PHANDSHAKE",
        "master_server_address": f"{LOOPBACK}:{site.sidecar_port}",
        _SEGMENT: rank_bytes(point),
        "local_buffer_size": _BUFFER_BYTES,
        "protocol": "rdma",
        "device_name": "",
    }
    file = f"{sidecar_name(site.name, _NAME)}.json"
    return Offload(
        # Under vLLM's own policy, a block that was evicted after its lookup fails the request.
        vllm_connector(_CONNECTOR, point, {"load_async": True}, kv_load_failure_policy="recompute"),
        # Ranks find each other's blocks only if they hash alike, which older vLLM leaves to Python.
        env={_CONFIG_PATH: str(site.folder / file), "PYTHONHASHSEED": "0"},
        files={file: json.dumps(store | point.store)},
        sidecar=_master(point, site),
    )


def _master(point: Point, site: Site) -> Service:
    flags = {
        "rpc_address": LOOPBACK,
        "rpc_port": site.sidecar_port,
        "metrics_host": site.address,
        "metrics_port": site.sidecar_http_port,
        "default_kv_lease_ttl": _LEASE_MS,
    }
    # Its flags have underscores, and a config's are all written with dashes.
    more = [
        f"--{word[2:].replace('-', '_')}" if word.startswith("--") else word for word in point.sidecar_args
    ]
    more = [word.replace("--no_", "--no") for word in more]
    command = [_PROGRAM, *unless_given(flags, point), *more]
    name = sidecar_name(site.name, _NAME)
    return Service(name, _PROGRAM, command, site.address, site.sidecar_http_port, "/health", stage=0)


def _read_budget(command: EngineCommand, _: int) -> Budget:
    pattern = rf'"{_SEGMENT}"\s*:\s*"?([^",}}\s]*?)([kmgt]b)?[",}}\s]'
    if not (found := re.search(pattern, command.store, re.IGNORECASE)):
        raise Unreadable(f"Mooncake's {_SEGMENT} was not found", first_mark(command.store))
    return Budget(size_in(found[1]) * _UNITS_BYTES[(found[2] or "").lower()] / BYTES_PER_GB, _SEGMENT)


BACKEND = Backend(
    name=_NAME,
    aliases=(),
    connectors=_CONNECTOR,
    distributions=tuple(
        f"mooncake-transfer-engine{build}" for build in ("", "-cuda13", "-rocm", "-non-cuda")
    ),
    variable_prefixes=("MC_",),
    configure={VLLM: _configure},
    settings={
        "extra-config": (),
        "args": ("--rpc-address", "--rpc-port", "--metrics-host", "--metrics-port"),
        "store": ("mode", "master_server_address", _SEGMENT),
    },
    check=None,
    check_versions=None,
    shm_remedy=None,
    read_budget=_read_budget,
    reads="mooncake_config|segment.size",
    storage=replace(ENGINE_BLOCKS, keeps_one_copy=lambda point, _: (point.dcp or 1) == (point.pcp or 1) == 1),
    evidence=None,
    sidecar=Sidecar(
        program=(_PROGRAM,),
        config_variable=_CONFIG_PATH,
        series=r"master_(?:allocated_bytes|total_capacity_bytes|evicted_size_bytes)",
        churn_series=None,
        read_status=None,
        losses=None,
        dry_stand_in="Mooncake's store is a stand-in, an LRU without leases. vLLM's connector is its own.",
    ),
)
