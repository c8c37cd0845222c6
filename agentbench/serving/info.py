"""Asks a live server what it is. Only named fields are kept, since its config can hold secrets."""

import asyncio
import math
import re
from pathlib import Path
from typing import Any

import msgspec
from msgspec import UNSET, UnsetType

from agentbench.core.endpoint import Endpoint, Unreachable
from agentbench.core.errors import InputError, choices_hint
from agentbench.core.point import BACKENDS, BYTES_PER_GB, SIMULATOR_OWNER, VLLM, model_name
from agentbench.core.records import ServerInfo, prefix_bound_tokens
from agentbench.dry.plugin.protocol import PACKAGE
from agentbench.engines import ENGINES, engine_behind
from agentbench.engines.log import connector_facts, read_start
from agentbench.serving.scrape import read_labels, read_values

_MODELS_TIMEOUT_S = 15.0
# vLLM lists the machine's packages and devices for this route, which takes a while the first time.
_INFO_TIMEOUT_S = 120.0
_COUNTED_AFTER_S = 0.2  # it updates its metrics just after it hands out the tokens


class _Meta(msgspec.Struct):
    n_ctx: int | None = None  # llama-server's


class _Model(msgspec.Struct):
    id: str
    root: str | None = None
    owned_by: str | None = None
    max_model_len: int | None = None
    meta: _Meta | None = None


class _Models(msgspec.Struct):
    data: list[_Model]


class _Version(msgspec.Struct):
    version: str


class _Parallel(msgspec.Struct):
    tensor_parallel_size: int | None = None
    data_parallel_size: int | None = None
    pipeline_parallel_size: int | None = None
    decode_context_parallel_size: int | None = None
    prefill_context_parallel_size: int | None = None
    enable_expert_parallel: bool | None = None
    worker_cls: Any = None


class _Extra(msgspec.Struct):
    cpu_bytes_to_use: float | str | None = None
    cpu_bytes_to_use_per_rank: float | str | None = None
    lazy_offload: Any = False
    lmcache_lazy: Any = msgspec.field(default=False, name="lmcache.mp.lazy_offload")
    block_size: Any = None  # OffloadingConnector's chunk
    connectors: "list[_Transfer]" = []  # MultiConnector's


class _Transfer(msgspec.Struct):
    kv_connector: str | None = None
    kv_role: str | None = None
    kv_connector_extra_config: _Extra = msgspec.field(default_factory=_Extra)


class _Speculative(msgspec.Struct):
    num_speculative_tokens: int | None = None
    method: str | None = None
    model: str | None = None
    draft_sample_method: str | None = None
    rejection_sample_method: str | None = None
    synthetic_acceptance_rates: list[float] | None = None
    synthetic_acceptance_length: float | None = None
    num_speculative_tokens_per_batch_size: Any = None
    enable_adaptive_verification: bool | None = None
    disable_by_batch_size: int | None = None  # in older releases


class _Config(msgspec.Struct):
    """A section that is null is switched off. One that is absent is unknown."""

    parallel_config: _Parallel = msgspec.field(default_factory=_Parallel)
    kv_transfer_config: _Transfer | UnsetType | None = UNSET
    speculative_config: _Speculative | UnsetType | None = UNSET
    transport_mode: Any = UNSET  # only the Rust front end has this, and none of the above


class _VllmInfo(msgspec.Struct):
    vllm_config: _Config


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


async def read_server_info(
    engine: Endpoint, model: str | None, sidecar: Endpoint | None = None, log: Path | None = None
) -> ServerInfo:
    """The log fills in what the routes do not tell, as beyond loopback, where dev mode is off."""
    served = await find_model(engine, model)
    simulated = served.owned_by == SIMULATOR_OWNER
    version = await engine.ask("/version", _Version)
    metrics = await _metrics_page(engine)
    values = read_values(metrics)
    facts: dict[str, Any] = {"version": version.version if version else None}
    name = served.owned_by if served.owned_by in ENGINES else engine_behind(values)
    if read_facts := ENGINES[name or VLLM].read_facts:
        facts["engine"] = name
        # Their routers pass on one worker's settings, which are not the deployment's, but no metrics.
        if log or engine_behind(values):
            facts |= _told(await read_facts(engine, values))
    else:
        facts |= (read_start(log) if log else {}) | _told(_from_metrics(metrics, " ".join(values)))
        if info := await engine.ask("/server_info?config_format=json", _VllmInfo, timeout_s=_INFO_TIMEOUT_S):
            facts |= _from_config(info.vllm_config, simulated)
            facts["rust_frontend"] = info.vllm_config.transport_mode is not UNSET
    if sidecar:
        facts |= await read_sidecar(sidecar, facts.get("engines") or 1)
    return ServerInfo(
        model=served.id,
        weights_name=served.root and model_name(served.root),
        simulated=simulated,
        max_model_len=served.max_model_len or (served.meta.n_ctx if served.meta else None),
        **facts,
    )


async def read_sidecar(sidecar: Endpoint, engines: int) -> dict[str, Any]:
    """Fields of an Account, from LMCache."""
    if not (status := await sidecar.ask("/status", _SidecarStatus)):
        return {}
    pool_bytes, workers = status.storage_manager.l1_manager.memory_configured_bytes, status.cache_context_meta
    token_bytes = {one.world_size * one.kv_cache_layout.cache_size_per_token for one in workers.values()}
    # The stages of a pipeline may differ, and the status does not tell which is which.
    host_tokens = pool_bytes // engines // max(token_bytes) if len(token_bytes - {0}) == 1 else None
    found = {"chunk_tokens": status.chunk_size, "host_kv_tokens": host_tokens}
    return _told(found) | {"dram_gb": pool_bytes / BYTES_PER_GB}


async def take_first_step(engine: Endpoint, model: str) -> str | None:
    """vLLM tells the size of SimpleCPUOffloadConnector's tier only then. Returns what went wrong."""
    asked = {"model": model, "messages": [{"role": "user", "content": "x"}], "max_completion_tokens": 8}
    try:
        answer = await engine.fetch("/v1/chat/completions", asked, timeout_s=_INFO_TIMEOUT_S)
    except Unreachable as error:
        return str(error)
    await asyncio.sleep(_COUNTED_AFTER_S)
    return (
        None if answer.status == 200 else f"HTTP {answer.status} {answer.body[:300].decode(errors='replace')}"
    )


def read_config(sections: dict[str, Any]) -> dict[str, Any]:
    """Fields of an Account, from settings in the shape of vLLM's config. Raises msgspec.ValidationError."""
    return _from_config(msgspec.convert(sections, _Config, strict=False), False)


def _from_config(config: _Config, simulated: bool) -> dict[str, Any]:
    return _told(_geometry(config.parallel_config) | _offload(config, simulated)) | _speculation(config)


def _told(facts: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in facts.items() if value is not None}


async def find_model(engine: Endpoint, wanted: str | None) -> _Model:
    place = f"{engine.url}/v1/models"
    try:
        answer = await engine.fetch("/v1/models", timeout_s=_MODELS_TIMEOUT_S)
    except Unreachable as problem:
        raise InputError(f"Cannot reach {engine.url}: {problem}. Check the URL and the server.") from None
    if answer.status in (401, 403):
        raise InputError(f"{place} answers HTTP {answer.status}. Put the server's key in OPENAI_API_KEY.")
    if answer.status in (404, 405) and wanted:
        return _Model(wanted)  # some routers list no models
    listing = answer.parsed(_Models)
    if not (listing and listing.data):
        raise InputError(
            f"{place} answers HTTP {answer.status} with no list of models. Check the URL or, if this "
            "server has no such route, give --model."
        )
    models = {entry.id: entry for entry in listing.data}
    if wanted and wanted not in models:
        raise InputError(f"{engine.url} does not serve the model {wanted}. {choices_hint(wanted, models)}")
    if not wanted and len({entry.root or entry.id for entry in listing.data}) > 1:
        raise InputError(f"{engine.url} serves several models. Choose with --model: {', '.join(models)}.")
    return models[wanted] if wanted else listing.data[0]


async def _metrics_page(engine: Endpoint) -> bytes:
    try:
        return (await engine.fetch("/metrics")).body
    except Unreachable:
        return b""


def _from_metrics(body: bytes, series: str) -> dict[str, Any]:
    """What vLLM tells even without its dev mode."""
    cache = read_labels(body, "vllm:cache_config_info") | read_labels(body, "vllm:simple_kv_offload_info")

    def count(label: str) -> int | None:
        return int(cache[label]) if re.fullmatch(r"[1-9][0-9]{0,17}", cache.get(label, "")) else None

    spans = list(filter(None, map(count, ("effective_attention_block_size", "cache_hit_alignment_tokens"))))
    gpu_tokens, gpu_blocks, host_blocks = map(
        count, ("kv_cache_size_tokens", "num_gpu_blocks", "capacity_blocks")
    )

    # There is a counter for each draft position, and none without speculation.
    positions = len(set(re.findall(r'position="(\d+)"', series)))
    engines = set(re.findall(r'engine="(\d+)"', series))
    no_drafts = "vllm:generation_tokens_total" in series and "vllm:spec_decode" not in series
    return {
        "prefix_caching": {"True": True, "False": False}.get(cache.get("enable_prefix_caching", "")),
        # Behind an outside balancer the numbers do not start at 0, and the others are not ours to name.
        "engines": len(engines) if engines and engines == set(map(str, range(len(engines)))) else None,
        "block_tokens": count("block_size"),
        "chunk_tokens": math.lcm(*spans) if spans else None,
        "gpu_kv_tokens": gpu_tokens,
        # Never blocks times their size, which is wrong for hybrids. Only gpu_blocks is summed over engines.
        "host_kv_tokens": gpu_tokens
        and gpu_blocks
        and host_blocks
        and gpu_tokens * host_blocks * max(1, len(engines)) // gpu_blocks,
        "most_prefix_tokens": gpu_tokens
        and gpu_blocks
        and prefix_bound_tokens(
            gpu_tokens, gpu_blocks // max(1, len(engines)), count("effective_attention_block_size") or 0
        ),
        "offload": "vllm-simple" if host_blocks else None,
        "lazy_offload": {"true": True, "false": False}.get(cache.get("lazy_offload", "")),
        "draft_tokens": positions or (0 if no_drafts else None),
    }


def _geometry(parallel: _Parallel) -> dict[str, Any]:
    return {
        "tp": parallel.tensor_parallel_size,
        "dp": parallel.data_parallel_size,
        "pp": parallel.pipeline_parallel_size,
        "dcp": parallel.decode_context_parallel_size,
        "pcp": parallel.prefill_context_parallel_size,
        "expert_parallel": parallel.enable_expert_parallel,
        "dry": str(parallel.worker_cls).startswith(f"{PACKAGE}.") or None,
    }


def _offload(config: _Config, simulated: bool) -> dict[str, Any]:
    transfer, parallel = config.kv_transfer_config, config.parallel_config
    if transfer is UNSET:
        return {}
    every = (transfer.kv_connector_extra_config.connectors or [transfer]) if transfer else []
    facts: dict[str, Any] = connector_facts([(c.kv_connector, c.kv_role) for c in every if c.kv_connector])
    transfer = next((c for c in every if BACKENDS.get(c.kv_connector) == facts["offload"] != "none"), None)
    if not transfer:
        return facts
    extra = transfer.kv_connector_extra_config
    if extra.lmcache_lazy and facts["offload"] == "lmcache":
        facts["lazy_offload"] = True
    if facts["offload"] == "vllm-native" and isinstance(extra.block_size, int) and extra.block_size > 0:
        facts["chunk_tokens"] = extra.block_size
    if facts["offload"] in ("vllm-simple", "vllm-native") or simulated:
        facts["lazy_offload"] = bool(extra.lazy_offload)  # as vLLM reads it: the string "false" is true
        ranks = (parallel.tensor_parallel_size or 0) * (parallel.pipeline_parallel_size or 1)
        ranks *= parallel.prefill_context_parallel_size or 1
        if extra.cpu_bytes_to_use_per_rank is None:
            engine_bytes = _number(extra.cpu_bytes_to_use)
        else:
            engine_bytes = _number(extra.cpu_bytes_to_use_per_rank) * ranks
        facts["dram_gb"] = engine_bytes * (parallel.data_parallel_size or 1) / BYTES_PER_GB or None
    return facts


def _number(value: float | str | None) -> float:
    return float(value or 0) if not isinstance(value, str) or value.isdecimal() else 0.0


def _speculation(config: _Config) -> dict[str, Any]:
    speculative = config.speculative_config
    if speculative is UNSET:
        return {}
    if speculative is None:
        return {"draft_tokens": 0}
    sampling, rates = speculative.rejection_sample_method, speculative.synthetic_acceptance_rates
    # vLLM turns a length into rates, and keeps only those.
    length = round(1 + sum(rates), 6) if rates else speculative.synthetic_acceptance_length
    return {
        "draft_tokens": speculative.num_speculative_tokens,
        "spec_method": speculative.method,
        "draft_model": speculative.model,
        "draft_sample_method": speculative.draft_sample_method,
        "synthetic": None if sampling is None else sampling == "synthetic",
        "acceptance_length": length if sampling == "synthetic" else None,
        "acceptance_rates": rates,
        "verification": sampling,
        "varying_drafts": bool(
            speculative.num_speculative_tokens_per_batch_size
            or speculative.enable_adaptive_verification
            or speculative.disable_by_batch_size
        ),
    }
