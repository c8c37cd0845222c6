"""What vLLM's config says of a server. Only named fields are kept, since it can hold secrets."""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import UNSET, UnsetType

from agentbench.core.point import VLLM, Point
from agentbench.core.records import Facts, told
from agentbench.core.service import Site
from agentbench.core.workers import EITHER, role_of
from agentbench.engines import common
from agentbench.offload import BACKENDS, backend_name, offered, offload_for, simple_cpu


class _Parallel(msgspec.Struct):
    tensor_parallel_size: int | None = None
    data_parallel_size: int | None = None
    pipeline_parallel_size: int | None = None
    decode_context_parallel_size: int | None = None
    prefill_context_parallel_size: int | None = None
    enable_expert_parallel: bool | None = None
    worker_cls: Any = None


class _Transfer(msgspec.Struct):
    kv_connector: str | None = None
    kv_role: str | None = None
    kv_connector_extra_config: dict[str, Any] = {}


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


def read_config(sections: dict[str, Any], *, simulated: bool = False) -> Facts:
    """Raises msgspec.ValidationError."""
    config = msgspec.convert(sections, _Config, strict=False)
    facts = told(_geometry(config.parallel_config) | _offload(config, simulated)) | _speculation(config)
    return facts | ({} if config.transport_mode is UNSET else {"rust_frontend": True})


def connector_facts(connectors: Sequence[tuple[str, str | None]]) -> Facts:
    """From each one's name and role."""
    tiers = [name for name, _ in connectors if not common.BETWEEN_WORKERS.fullmatch(name)]
    roles = [role_of(role) or EITHER for name, role in connectors if name not in tiers]
    offload = "+".join(map(backend_name, tiers)) or "none"
    is_other = offload in offered(VLLM)[1:] and tiers != [launched_connector(offload)]
    facts = {"offload": offload, "dram_gb": None if tiers else 0.0, "role": next(iter(roles), None)}
    return told(facts | {"connector": tiers[0] if is_other else None})


def launched_connector(offload: str) -> str | None:
    connector = offload_for(Point(model="", scenario="", conc=1, offload=offload), Site(), VLLM).connector
    return connector["kv_connector"] if connector else None


def _geometry(parallel: _Parallel) -> Facts:
    return {
        "tp": parallel.tensor_parallel_size,
        "dp": parallel.data_parallel_size,
        "pp": parallel.pipeline_parallel_size,
        "dcp": parallel.decode_context_parallel_size,
        "pcp": parallel.prefill_context_parallel_size,
        "expert_parallel": parallel.enable_expert_parallel,
        "dry": str(parallel.worker_cls).startswith("agentbench_dry.") or None,  # the plugin's package
    }


def _offload(config: _Config, simulated: bool) -> Facts:
    transfer, parallel = config.kv_transfer_config, config.parallel_config
    if transfer is UNSET:
        return {}
    parts = transfer.kv_connector_extra_config.get("connectors") if transfer else None  # MultiConnector's
    every = msgspec.convert(parts, list[_Transfer]) if parts else [transfer] if transfer else []
    facts = connector_facts([(c.kv_connector, c.kv_role) for c in every if c.kv_connector])
    if not (backend := BACKENDS.get(facts["offload"])):
        return facts
    # The simulator states every backend's budget in one way.
    evidence = (simple_cpu.BACKEND if simulated else backend).evidence
    if not (evidence and evidence.from_config):
        return facts
    own = next(c for c in every if backend_name(c.kv_connector or "") == backend.name)
    ranks = (parallel.tensor_parallel_size or 0) * (parallel.pipeline_parallel_size or 1)
    ranks *= parallel.prefill_context_parallel_size or 1
    return facts | evidence.from_config(
        own.kv_connector_extra_config, ranks, parallel.data_parallel_size or 1
    )


def _speculation(config: _Config) -> Facts:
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
