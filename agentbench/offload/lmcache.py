"""LMCache: a server beside vLLM, or a pool in each rank, as under ATOM and vLLM's older connectors."""

import math
import re
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from agentbench.core.addresses import LOOPBACK
from agentbench.core.arguments import argument_count, argument_value, block_tokens, refuse_variables
from agentbench.core.errors import Refusal
from agentbench.core.model import named_hybrid, read_shape
from agentbench.core.point import BYTES_PER_GB, BYTES_PER_GIB, VLLM, Point
from agentbench.core.records import Facts, told
from agentbench.core.service import Service, Site, is_before, release, sidecar_name
from agentbench.offload.backend import (
    GB_PER_GIB,
    ROW_KEY,
    Backend,
    Budget,
    Evidence,
    Offload,
    Sidecar,
    Storage,
    Versions,
    budget_bytes,
    size_in,
    unless_given,
    vllm_connector,
)
from agentbench.shell.command import EngineCommand, Unreadable

if TYPE_CHECKING:
    from agentbench.core.endpoint import Endpoint

_NAME, _PROGRAM = "lmcache", ("lmcache", "server")
_DEFAULT_CHUNK_TOKENS, _DEFAULT_RANK_GIB = 256, 5
# LMCache's own limits, 300 s for a lock and 600 s for a session, run out while a request waits in a queue.
_TTL_S, _QUEUE_TIMEOUT_S = 7200, 6000
_EVICTION = {"--eviction-trigger-watermark": 0.8, "--eviction-ratio": 0.2}
_OWNED_FLAGS = "--host --port --http-host --http-port --l1-size-gb --l1-manager --chunk-size"
_RANK_GIB = "LMCACHE_MAX_LOCAL_CPU_SIZE"
# LMCache's version, and the first vLLM with which it is known not to work.
_BROKEN_FROM = {"0.5.7.post1": (0, 34)}


def _with_server(point: Point, site: Site) -> Offload:
    address = {"host": f"tcp://{LOOPBACK}", "port": site.sidecar_port, "mq_timeout": _QUEUE_TIMEOUT_S}
    extras = {f"lmcache.mp.{key}": value for key, value in address.items()}
    # Without the path, vLLM quietly takes its bundled connector when LMCache's fails to import.
    module = "lmcache.integration.vllm.lmcache_mp_connector"
    connector = vllm_connector("LMCacheMPConnector", point, extras, kv_connector_module_path=module)
    return Offload(connector, sidecar=_server(point, site))


def _server(point: Point, site: Site) -> Service:
    flags = {
        "host": LOOPBACK,
        "port": site.sidecar_port,
        "http-host": site.address,
        "http-port": site.sidecar_http_port,
        "l1-size-gb": round(budget_bytes(point) / BYTES_PER_GIB, 6),  # really GiB
        # Else the pool starts at 20 GiB, and is still being pinned in the window. It is cut to the size.
        "l1-init-size-gb": math.ceil(budget_bytes(point) / BYTES_PER_GIB),
        "chunk-size": _chunk_tokens(point),
        "eviction-policy": "LRU",
        "l1-read-ttl-seconds": _TTL_S,
        "session-ttl-seconds": not site.is_before(_NAME, 0, 5, 6) and _TTL_S,
        # Else a hybrid model's hit can restore the wrong state. Any other model has one group anyway.
        "separate-object-groups": not site.is_before(_NAME, 0, 5, 1),
        "max-workers": point.tp,
        "supported-transfer-mode": "auto",  # the default serves only CUDA workers
    }
    command = [*_PROGRAM, *unless_given(flags, point), *point.sidecar_args]
    name = sidecar_name(site.name, _NAME)
    return Service(
        name, "lmcache server", command, site.address, site.sidecar_http_port, "/healthcheck", stage=0
    )


def _in_ranks(point: Point, _: Site) -> Offload:
    env = {
        "LMCACHE_LOCAL_CPU": "True",
        _RANK_GIB: f"{(point.dram_gb or 0) / GB_PER_GIB / (point.gpus or 1):.6f}",
        "LMCACHE_CHUNK_SIZE": str(_chunk_tokens(point)),
        "PYTHONHASHSEED": "0",  # the ranks must hash alike
    }
    return Offload({"kv_connector": "lmcache_offload", "kv_role": "offload"}, env=env)


def _chunk_unit(point: Point) -> int:
    """A chunk holds whole blocks, and under DCP a block spans all its ranks."""
    # 256 is a multiple of every block size that vLLM chooses. For a hybrid model, LMCache rounds it up.
    return (point.dcp or 1) * (block_tokens(point) or _DEFAULT_CHUNK_TOKENS)


def _chunk_tokens(point: Point) -> int:
    unit = _chunk_unit(point)
    return point.chunk_tokens or unit * math.ceil(_DEFAULT_CHUNK_TOKENS / unit)


def _eviction(point: Point) -> tuple[float, float]:
    def share(flag: str) -> float:
        try:
            return min(1.0, max(0.01, float(argument_value(point.sidecar_args, flag) or _EVICTION[flag])))
        except ValueError:
            return _EVICTION[flag]

    watermark, evicted_share = map(share, _EVICTION)
    return watermark, evicted_share


def _check(point: Point) -> None:
    if point.engine != VLLM:
        owned = ("LMCACHE_LOCAL_CPU", _RANK_GIB, "LMCACHE_CHUNK_SIZE")
        refuse_variables(point, owned, "Use the budget and chunk-size.")
        return
    dcp = point.dcp or 1
    if dcp > 1 and (point.pcp or 1) > 1:
        raise Refusal("LMCache takes DCP or PCP, not both. Drop one.", "pcp-size")
    block, asked_block = block_tokens(point), argument_count(point.engine_args, "--block-size")
    if block and asked_block and block < asked_block:
        message = f"kv-block-size is {block}, but vLLM is told to use at least {asked_block}. Correct it."
        raise Refusal(message, "server", "kv-block-size")
    unit = _chunk_unit(point)
    if point.chunk_tokens and point.chunk_tokens % unit:
        seen = f"is no multiple of block size {block}" if block else "may be no multiple of the block size"
        raise Refusal(
            f"LMCache's chunk of {point.chunk_tokens:,} tokens {seen} times DCP {dcp}. Set chunk-size to a "
            f"multiple of {unit:,}, or {'leave it out' if block else 'state kv-block-size'}.",
            ROW_KEY,
            "chunk-size",
        )


def _check_versions(point: Point, versions: Versions) -> None:
    if point.engine != VLLM:
        return
    broken_from = _BROKEN_FROM.get(versions.get("lmcache", "").partition("+")[0])
    vllm = release(versions.get("vllm", ""))
    if broken_from and vllm >= broken_from:
        raise Refusal(
            f"vLLM {versions['vllm']} does not work with LMCache {versions['lmcache']}. Install a vLLM "
            f"before {'.'.join(map(str, broken_from))}, or a newer LMCache.",
            ROW_KEY,
        )
    # Later releases round their chunk up to what vLLM asks for.
    if is_before(versions, "lmcache", 0, 5, 7) and not point.server.kv_block_tokens:
        shape = read_shape(point.server.model_path or point.model, download=True)
        if shape.hybrid if shape else named_hybrid(point.model, point.model_prefix):
            raise Refusal(
                f"The chunk of LMCache {versions['lmcache']} must be a multiple of the block size times DCP, "
                "and vLLM settles a hybrid model's block size only at start-up. State it as kv-block-size, "
                "which `check --dry` gives for a row without LMCache, or install LMCache 0.5.7.",
                ROW_KEY,
            )


def _shm_remedy(point: Point, versions: Versions) -> str | None:
    """The server's pool lies there if it has a name, as it once had by default."""
    segment = argument_value(point.sidecar_args, "--shm-name")
    is_named = is_before(versions, _NAME, 0, 5, 4) if segment is None else segment
    remedy = 'enlarge /dev/shm, or give the sidecar `args: {shm-name: ""}`'
    return remedy if is_named and point.engine == VLLM else None


def _read_budget(command: EngineCommand, gpus: int) -> Budget:
    connectors = command.transfer_values("kv_connector")
    if any("mp" in name.lower() for name in connectors) or command.value("--kv-offloading-size"):
        servers = [" ".join(words) for words in command.sidecars if words[0] == _PROGRAM[0]]
        sizes = [re.search(r"--l1-size-gb[= ](\S+)", server) for server in servers]
        if not sizes or not all(sizes):
            raise Unreadable("no `lmcache server` with --l1-size-gb was found")
        return Budget(sum(size_in(found[1]) for found in sizes if found) * GB_PER_GIB / gpus, "l1-size-gb")
    if command.variable("LMCACHE_CONFIG_FILE"):
        raise Unreadable("LMCACHE_CONFIG_FILE is not read")
    gib = command.variable(_RANK_GIB)
    return Budget((size_in(gib) if gib else _DEFAULT_RANK_GIB) * GB_PER_GIB, _RANK_GIB)


class _HostPool(msgspec.Struct):
    memory_configured_bytes: int  # memory_total_bytes is only what the pool has grown to so far


class _Storage(msgspec.Struct):
    l1_manager: _HostPool


class _Layout(msgspec.Struct):
    cache_size_per_token: int = 0


class _Registered(msgspec.Struct):
    """A worker's GPU cache."""

    world_size: int = 0  # how many workers store a part of each token
    kv_cache_layout: _Layout = msgspec.field(default_factory=_Layout)


class _SidecarStatus(msgspec.Struct):
    storage_manager: _Storage
    chunk_size: int | None = None
    cache_context_meta: dict[str, _Registered] = {}


async def _read_status(sidecar: "Endpoint", engines: int) -> Facts:
    if not (status := await sidecar.ask("/status", _SidecarStatus)):
        return {}
    pool_bytes, workers = status.storage_manager.l1_manager.memory_configured_bytes, status.cache_context_meta
    token_bytes = {one.world_size * one.kv_cache_layout.cache_size_per_token for one in workers.values()}
    # The stages of a pipeline may differ, and the status does not tell which is which.
    host_tokens = pool_bytes // engines // max(token_bytes) if len(token_bytes - {0}) == 1 else None
    found = {"chunk_tokens": status.chunk_size, "host_kv_tokens": host_tokens}
    return told(found) | {"dram_gb": pool_bytes / BYTES_PER_GB}


def _losses(log: Path, from_byte: int) -> tuple[int, bool]:
    times, lost = 0, False
    with log.open("rb") as file:
        file.seek(from_byte)
        for line in file:
            if b"entering degraded mode" in line:
                times, lost = times + 1, True
            elif b"LMCache server is healthy again" in line:
                lost = False
    return times, lost


BACKEND = Backend(
    name=_NAME,
    aliases=(),
    connectors=r"\w*(?i:lmcache)\w*|--enable-lmcache",
    distributions=(_NAME,),
    variable_prefixes=("LMCACHE_",),
    configure={VLLM: _with_server, "atom": _in_ranks},
    settings={
        "chunk-size": (),
        "extra-config": ("lmcache.mp.host", "lmcache.mp.port", "lmcache.mp.server_urls"),
        "args": tuple(_OWNED_FLAGS.split()),
    },
    check=_check,
    check_versions=_check_versions,
    shm_remedy=_shm_remedy,
    read_budget=_read_budget,
    reads="lmcache|l1.size",
    storage=Storage(
        keeps_one_copy=lambda point, mla: mla and (point.pcp or 1) == 1,
        keeps_output=False,
        chunk_tokens=_chunk_tokens,
        looks_ahead=True,
        eviction=_eviction,
    ),
    evidence=Evidence(
        from_config=lambda extras, *_: {"lazy_offload": bool(extras.get("lmcache.mp.lazy_offload")) or None},
        from_log=None,
        info_series=None,
    ),
    sidecar=Sidecar(
        program=_PROGRAM,
        config_variable=None,
        series=r"lmcache_mp_(?:lookup_(?:requested|hit)_tokens|l1_(?:read|write|evicted)_chunks)_total"
        r"|lmcache_mp_l1_(?:memory_usage_bytes|usage_ratio)",
        churn_series=("lmcache_mp_l1_write_chunks_total", "lmcache_mp_l1_evicted_chunks_total"),
        read_status=_read_status,
        losses=_losses,
        dry_stand_in=None,
    ),
)
