"""Asks a live server what it is. Only named fields are kept, since its config can hold secrets."""

import re
from typing import Any

import msgspec
from msgspec import UNSET, UnsetType

from agentbench.core.errors import InputError, choices_hint
from agentbench.core.point import BYTES_PER_GB, CONNECTORS, SIMULATOR_OWNER
from agentbench.core.records import Account
from agentbench.serving.endpoint import Endpoint, Unreachable
from agentbench.serving.scrape import read_labels, read_values

_MODELS_TIMEOUT_S = 15.0
# vLLM lists the machine's packages and devices for this route, which takes a while the first time.
_INFO_TIMEOUT_S = 120.0
_BACKENDS = {connector: name for name, connector in CONNECTORS.items()}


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


class _Extra(msgspec.Struct):
    cpu_bytes_to_use: float | str | None = None
    cpu_bytes_to_use_per_rank: float | str | None = None
    lazy_offload: Any = False


class _Transfer(msgspec.Struct):
    kv_connector: str | None = None
    kv_connector_extra_config: _Extra = msgspec.field(default_factory=_Extra)


class _Speculative(msgspec.Struct):
    num_speculative_tokens: int | None = None
    method: str | None = None
    model: str | None = None
    draft_sample_method: str | None = None
    rejection_sample_method: str | None = None
    synthetic_acceptance_rates: list[float] | None = None
    synthetic_acceptance_length: float | None = None


class _Config(msgspec.Struct):
    """A section that is null is switched off. One that is absent is unknown."""

    parallel_config: _Parallel = msgspec.field(default_factory=_Parallel)
    kv_transfer_config: _Transfer | UnsetType | None = UNSET
    speculative_config: _Speculative | UnsetType | None = UNSET


class _Info(msgspec.Struct):
    vllm_config: _Config


class _HostPool(msgspec.Struct):
    memory_configured_bytes: int  # memory_total_bytes is only what the pool has grown to so far


class _Storage(msgspec.Struct):
    l1_manager: _HostPool


class _SidecarStatus(msgspec.Struct):
    storage_manager: _Storage


async def read_account(engine: Endpoint, model: str | None, sidecar: Endpoint | None = None) -> Account:
    served = await _find_model(engine, model)
    simulated = served.owned_by == SIMULATOR_OWNER
    version = await engine.ask("/version", _Version)
    facts = await _from_metrics(engine)
    if info := await engine.ask("/server_info?config_format=json", _Info, timeout_s=_INFO_TIMEOUT_S):
        config = info.vllm_config
        facts |= _geometry(config.parallel_config) | _offload(config, simulated) | _speculation(config)
    if sidecar and (status := await sidecar.ask("/status", _SidecarStatus)):
        facts["dram_gb"] = status.storage_manager.l1_manager.memory_configured_bytes / BYTES_PER_GB
    return Account(
        model=served.id,
        simulated=simulated,
        version=version.version if version else None,
        max_model_len=served.max_model_len or (served.meta.n_ctx if served.meta else None),
        **facts,
    )


async def _find_model(engine: Endpoint, wanted: str | None) -> _Model:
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


async def _from_metrics(engine: Endpoint) -> dict[str, Any]:
    """What vLLM tells even without its dev mode."""
    try:
        body = (await engine.fetch("/metrics")).body
    except Unreachable:
        return {}
    cache, series = read_labels(body, "vllm:cache_config_info"), " ".join(read_values(body))

    def count(label: str) -> int | None:
        return int(cache[label]) if re.fullmatch(r"[0-9]{1,18}", cache.get(label, "")) else None

    # There is a counter for each draft position, and none without speculation.
    positions = len(set(re.findall(r'position="(\d+)"', series)))
    engines = set(re.findall(r'engine="(\d+)"', series))
    no_drafts = "vllm:generation_tokens_total" in series and "vllm:spec_decode" not in series
    return {
        "prefix_caching": {"True": True, "False": False}.get(cache.get("enable_prefix_caching", "")),
        # Behind an outside balancer the numbers do not start at 0, and the others are not ours to name.
        "engines": len(engines) if engines and engines == set(map(str, range(len(engines)))) else None,
        "block_tokens": count("block_size"),
        "gpu_kv_tokens": count("kv_cache_size_tokens"),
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
    }


def _offload(config: _Config, simulated: bool) -> dict[str, Any]:
    transfer, parallel = config.kv_transfer_config, config.parallel_config
    if transfer is UNSET:
        return {}
    if transfer is None or transfer.kv_connector is None:
        return {"offload": "none", "dram_gb": 0.0}
    facts: dict[str, Any] = {"offload": _BACKENDS.get(transfer.kv_connector, transfer.kv_connector)}
    if facts["offload"] in ("vllm-simple", "vllm-native") or simulated:
        extra = transfer.kv_connector_extra_config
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
    }
