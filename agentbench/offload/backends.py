"""Each offload backend: the one budget in its own unit, its connector, and its sidecar if it has one."""

import json
import math
from dataclasses import dataclass, field
from typing import Any

from agentbench.core.addresses import LOOPBACK
from agentbench.core.arguments import argument_count, flags_in
from agentbench.core.point import BYTES_PER_GB, BYTES_PER_GIB, CONNECTORS, Point
from agentbench.core.records import LMCACHE, MOONCAKE
from agentbench.core.service import Service, Site, as_flags, sidecar_name

_DEFAULT_CHUNK_TOKENS = 256
# LMCache's own limits, 300 s for a lock and 600 s for a session, run out while a request waits in a queue.
_TTL_S, _QUEUE_TIMEOUT_S = 7200, 6000
_MOONCAKE_LEASE_MS = 60_000  # as InferenceX has it. The master's own 10 s end before a queued request loads
_MOONCAKE_BUFFER_BYTES = 4 * BYTES_PER_GIB


@dataclass(frozen=True, slots=True)
class Offload:
    transfer_config: dict[str, Any] | None = None
    sidecar: Service | None = None
    env: dict[str, str] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)


def offload_for(point: Point, site: Site) -> Offload:
    budget_bytes = round((point.dram_gb or 0) * BYTES_PER_GB)
    rank_bytes = budget_bytes // (point.gpus or 1)

    def transfer(extras: dict[str, Any], **more: str) -> dict[str, Any]:
        connector = {"kv_connector": CONNECTORS[point.offload or "none"], "kv_role": "kv_both", **more}
        return connector | {"kv_connector_extra_config": extras | point.connector_extras}

    match point.offload:
        case "vllm-simple":
            return Offload(
                transfer({"cpu_bytes_to_use_per_rank": rank_bytes, "lazy_offload": point.lazy_offload})
            )
        case "vllm-native":
            return Offload(transfer({"cpu_bytes_to_use": budget_bytes // point.engines}))
        case "lmcache":
            address = {"host": f"tcp://{LOOPBACK}", "port": site.sidecar_port, "mq_timeout": _QUEUE_TIMEOUT_S}
            # Without the path, vLLM quietly takes its bundled connector when LMCache's fails to import.
            module = "lmcache.integration.vllm.lmcache_mp_connector"
            extras = {f"lmcache.mp.{key}": value for key, value in address.items()}
            return Offload(
                transfer(extras, kv_connector_module_path=module), _lmcache(point, site, budget_bytes)
            )
        case "mooncake":
            store = {
                "mode": "embedded",
                "metadata_server": "P2PHANDSHAKE",
                "master_server_address": f"{LOOPBACK}:{site.sidecar_port}",
                "global_segment_size": rank_bytes,
                "local_buffer_size": _MOONCAKE_BUFFER_BYTES,
                "protocol": "rdma",
                "device_name": "",
            }
            file = f"{sidecar_name(site.name, MOONCAKE)}.json"
            # Ranks find each other's blocks only if they hash alike, which older vLLM leaves to Python.
            env = {"MOONCAKE_CONFIG_PATH": str(site.folder / file), "PYTHONHASHSEED": "0"}
            files = {file: json.dumps(store | point.store)}
            # Under vLLM's own policy, a block that was evicted after its lookup fails the request.
            config = transfer({"load_async": True}, kv_load_failure_policy="recompute")
            return Offload(config, _mooncake(point, site), env, files)
    return Offload()


def block_tokens(point: Point) -> int | None:
    return point.server.kv_block_tokens or argument_count(point.engine_args, "--block-size")


def chunk_unit(point: Point) -> int:
    """A chunk holds whole blocks, and under DCP a block spans all its ranks."""
    # 256 is a multiple of every block size that vLLM chooses. For a hybrid model, LMCache rounds it up.
    return (point.dcp or 1) * (block_tokens(point) or _DEFAULT_CHUNK_TOKENS)


def chunk_tokens(point: Point) -> int:
    unit = chunk_unit(point)
    return point.chunk_tokens or unit * math.ceil(_DEFAULT_CHUNK_TOKENS / unit)


def _unless_given(flags: dict[str, Any], point: Point) -> list[str]:
    given = {flag.removeprefix("--").removeprefix("no-") for flag in flags_in(point.sidecar_args)}
    return as_flags({name: value for name, value in flags.items() if name.replace("_", "-") not in given})


def _lmcache(point: Point, site: Site, budget_bytes: int) -> Service:
    flags = {
        "host": LOOPBACK,
        "port": site.sidecar_port,
        "http-host": site.address,
        "http-port": site.sidecar_http_port,
        "l1-size-gb": round(budget_bytes / BYTES_PER_GIB, 6),  # really GiB
        # Else the pool starts at 20 GiB, and is still being pinned in the window. It is cut to the size.
        "l1-init-size-gb": math.ceil(budget_bytes / BYTES_PER_GIB),
        "chunk-size": chunk_tokens(point),
        "eviction-policy": "LRU",
        "l1-read-ttl-seconds": _TTL_S,
        "session-ttl-seconds": not site.is_before(LMCACHE, 0, 5, 6) and _TTL_S,
        # Else a hybrid model's hit can restore the wrong state. Any other model has one group anyway.
        "separate-object-groups": not site.is_before(LMCACHE, 0, 5, 1),
        "max-workers": point.tp,
        "supported-transfer-mode": "auto",  # the default serves only CUDA workers
    }
    command = ["lmcache", "server", *_unless_given(flags, point), *point.sidecar_args]
    name = sidecar_name(site.name, LMCACHE)
    return Service(
        name, "lmcache server", command, site.address, site.sidecar_http_port, "/healthcheck", stage=0
    )


def _mooncake(point: Point, site: Site) -> Service:
    flags = {
        "rpc_address": LOOPBACK,
        "rpc_port": site.sidecar_port,
        "metrics_host": site.address,
        "metrics_port": site.sidecar_http_port,
        "default_kv_lease_ttl": _MOONCAKE_LEASE_MS,
    }
    # Its flags have underscores, and a config's are all written with dashes.
    more = [
        f"--{word[2:].replace('-', '_')}" if word.startswith("--") else word for word in point.sidecar_args
    ]
    more = [word.replace("--no_", "--no") for word in more]
    command = ["mooncake_master", *_unless_given(flags, point), *more]
    name = sidecar_name(site.name, MOONCAKE)
    return Service(name, "mooncake_master", command, site.address, site.sidecar_http_port, "/health", stage=0)
