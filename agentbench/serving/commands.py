"""From a point to the commands that serve it."""

import json
import math
import os
from dataclasses import dataclass
from typing import Any

from agentbench.core.addresses import LOOPBACK, is_loopback
from agentbench.core.errors import InputError
from agentbench.core.point import BYTES_PER_GB, BYTES_PER_GIB, CONNECTORS, Point, Speculation
from agentbench.core.records import ENGINE, SIDECAR
from agentbench.serving.arguments import argument_count

_DEFAULT_CHUNK_TOKENS = 256
# LMCache's own 300 s run out while a request waits in a long queue.
_READ_TTL_S, _QUEUE_TIMEOUT_S = 7200, 6000


@dataclass(frozen=True, slots=True)
class Ports:
    engine: int
    sidecar: int
    sidecar_http: int


@dataclass(frozen=True, slots=True)
class Service:
    name: str
    command: list[str]
    host: str
    port: int
    health_path: str


def vllm_services(point: Point, host: str, ports: Ports) -> list[Service]:
    """In the order in which they start."""
    engine = Service(ENGINE, _vllm(point, host, ports), host, ports.engine, "/health")
    if point.offload != "lmcache":
        return [engine]
    return [Service(SIDECAR, _sidecar(point, ports), LOOPBACK, ports.sidecar_http, "/healthcheck"), engine]


def simulator_services(point: Point, host: str, ports: Ports, profile: str) -> list[Service]:
    flags: dict[str, Any] = {
        "host": host,
        "port": ports.engine,
        "profile": profile,
        "model": point.model,
        "tp": point.tp,
        "dcp": point.dcp,
        "offload": point.offload,
        "dram-gb": point.dram_gb or None,
        "lazy-offload": point.lazy_offload or None,
    }
    if speculation := point.speculation:
        flags |= {
            "draft-tokens": speculation.draft_tokens,
            "acceptance-length": speculation.acceptance_length,
            "spec-method": speculation.method,
            "draft-model": speculation.draft_model,
            "draft-sample-method": speculation.draft_sample_method,
        }
    return [Service(ENGINE, ["agentbench", "sim", *_flags(flags)], host, ports.engine, "/health")]


def vllm_environment(host: str) -> dict[str, str]:
    """The variables that we add to our own for vLLM and LMCache."""
    # Without these, vLLM asks an outside address for its own, and its ranks listen on that.
    loopback = {
        "VLLM_HOST_IP": LOOPBACK,
        "VLLM_LOOPBACK_IP": LOOPBACK,
        "GLOO_SOCKET_IFNAME": "lo",
        "NCCL_SOCKET_IFNAME": "lo",
    }
    return {
        **{name: value for name, value in loopback.items() if name not in os.environ},
        "VLLM_NO_USAGE_STATS": "1",
        "DO_NOT_TRACK": "1",
        "LMCACHE_TRACK_USAGE": "false",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        # Dev mode gives /server_info, but also routes that reset caches and call into the workers.
        "VLLM_SERVER_DEV_MODE": "1" if is_loopback(host) else "0",
    }


def _vllm(point: Point, host: str, ports: Ports) -> list[str]:
    flags = {
        "host": host,
        "port": ports.engine,
        "tensor-parallel-size": point.tp,
        "decode-context-parallel-size": point.dcp,
        "enable-prefix-caching": True,
        "enable-prompt-tokens-details": True,
        "kv-transfer-config": _transfer_config(point, ports),
        "speculative-config": point.speculation and _speculative_config(point.speculation),
    }
    return ["vllm", "serve", point.model, *_flags(flags), *point.engine_args]


def _transfer_config(point: Point, ports: Ports) -> dict[str, Any] | None:
    config: dict[str, Any] = {"kv_connector": CONNECTORS[point.offload or "none"], "kv_role": "kv_both"}
    if point.offload == "vllm-simple":
        rank_bytes = round((point.dram_gb or 0) * BYTES_PER_GB) // (point.gpus or 1)
        extra = {"cpu_bytes_to_use_per_rank": rank_bytes, "lazy_offload": point.lazy_offload}
        return config | {"kv_connector_extra_config": extra}
    if point.offload == "lmcache":
        return config | {
            # Without the path, vLLM quietly takes its bundled connector when LMCache's fails to import.
            "kv_connector_module_path": "lmcache.integration.vllm.lmcache_mp_connector",
            "kv_connector_extra_config": {
                "lmcache.mp.host": f"tcp://{LOOPBACK}",
                "lmcache.mp.port": ports.sidecar,
                "lmcache.mp.mq_timeout": _QUEUE_TIMEOUT_S,
            },
        }
    return None


def _speculative_config(speculation: Speculation) -> dict[str, Any]:
    config = {
        "method": speculation.method,
        "model": speculation.draft_model,
        "num_speculative_tokens": speculation.draft_tokens,
        "draft_sample_method": speculation.draft_sample_method,
        "rejection_sample_method": "synthetic",
        "synthetic_acceptance_length": speculation.acceptance_length,
    }
    return speculation.extras | {key: value for key, value in config.items() if value is not None}


def _sidecar(point: Point, ports: Ports) -> list[str]:
    flags = {
        "host": LOOPBACK,
        "port": ports.sidecar,
        "http-host": LOOPBACK,
        "http-port": ports.sidecar_http,
        "l1-size-gb": round((point.dram_gb or 0) * BYTES_PER_GB / BYTES_PER_GIB, 6),  # really GiB
        "eviction-policy": "LRU",
        "chunk-size": _chunk_tokens(point),
        "l1-read-ttl-seconds": _READ_TTL_S,
        "max-workers": point.tp,
        "supported-transfer-mode": "auto",  # the default serves only CUDA workers
    }
    return ["lmcache", "server", *_flags(flags)]


def _chunk_tokens(point: Point) -> int:
    """A chunk holds whole blocks, and under DCP a block spans all its ranks."""
    dcp, block_tokens = point.dcp or 1, argument_count(point.engine_args, "--block-size")
    unit = dcp * (block_tokens or 1)
    if point.chunk_tokens is None:
        # 256 is a multiple of every block size that vLLM chooses, but for a hybrid model's.
        return math.lcm(_DEFAULT_CHUNK_TOKENS, unit) if block_tokens else _DEFAULT_CHUNK_TOKENS * dcp
    if point.chunk_tokens % unit:
        raise InputError(f"--chunk-size must be a multiple of the block size times DCP: here of {unit:,}.")
    return point.chunk_tokens


def _flags(values: dict[str, Any]) -> list[str]:
    arguments = []
    for name, value in values.items():
        if value is True:
            arguments.append(f"--{name}")
        elif value is not None:
            text = json.dumps(value, separators=(",", ":")) if isinstance(value, dict) else str(value)
            arguments += (f"--{name}", text)
    return arguments
