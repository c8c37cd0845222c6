"""What the simulator says of itself, in the shapes of vLLM's /metrics and /server_info."""

from collections.abc import Iterator
from typing import Any

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from agentbench.core.point import BYTES_PER_GB, Point
from agentbench.engines.vllm.config import launched_connector
from agentbench.engines.vllm.launch import with_transfer
from agentbench.offload import backend_of
from agentbench.simulator.engine import EngineModel, Setup
from agentbench.simulator.points import SIMULATED_HELP


def acceptance_rates(setup: Setup) -> list[float]:
    return [min(1.0, max(0.0, setup.acceptance_length - 1 - i)) for i in range(setup.draft_tokens)]


class EngineCollector(Collector):
    def __init__(self, engine: EngineModel, point: Point) -> None:
        self._engine, self._evidence = engine, backend_of(point).evidence
        self._labels = {"engine": "0", "model_name": point.model}

    def collect(self) -> Iterator[Metric]:
        engine, setup, totals = self._engine, self._engine.setup, self._engine.counters()
        prompt_tokens = totals.gpu_tokens + totals.host_tokens + totals.computed_tokens
        gpu_misses = prompt_tokens - totals.gpu_tokens
        counters = {
            "prompt_tokens": prompt_tokens,
            "prompt_tokens_cached": totals.gpu_tokens + totals.host_tokens,
            "generation_tokens": totals.generated_tokens,
            "prefix_cache_queries": prompt_tokens,
            "prefix_cache_hits": totals.gpu_tokens,
            "external_prefix_cache_queries": gpu_misses if setup.tiers.host_tokens else 0,
            "external_prefix_cache_hits": totals.host_tokens,
            "num_preemptions": 0,
        }
        sources = {
            "local_compute": totals.computed_tokens,
            "local_cache_hit": totals.gpu_tokens,
            "external_kv_transfer": totals.host_tokens,
        }
        yield self._split("prompt_tokens_by_source", "source", sources)
        yield self._split("request_success", "finished_reason", {"length": totals.finished})
        if setup.draft_tokens:
            counters["spec_decode_num_drafts"] = totals.drafts
            counters["spec_decode_num_draft_tokens"] = totals.drafts * setup.draft_tokens
            counters["spec_decode_num_accepted_tokens"] = totals.accepted_tokens
            # Every step fills the positions from the first on, so the total tells them all.
            by_position = {
                str(i): min(totals.drafts, max(0, totals.accepted_tokens - i * totals.drafts))
                for i in range(setup.draft_tokens)
            }
            yield self._split("spec_decode_num_accepted_tokens_per_pos", "position", by_position)
        for name, count in counters.items():
            yield _family(CounterMetricFamily, name, [(self._labels, count)])
        gauges = {
            "num_requests_running": engine.running,
            "num_requests_waiting": len(engine.waiting),
            "kv_cache_usage_perc": engine.cache.used_blocks / engine.cache.gpu_blocks,
        }
        for name, value in gauges.items():
            yield _family(GaugeMetricFamily, name, [(self._labels, value)])
        settings = {key: str(value) for key, value in _cache_config(setup).items()}
        yield _family(GaugeMetricFamily, "cache_config_info", [({"engine": "0", **settings}, 1)])
        if self._evidence and (name := self._evidence.info_series or ""):
            pool = {
                "capacity_blocks": str(engine.cache.host_blocks),
                "lazy_offload": str(setup.tiers.lazy).lower(),
            }
            yield _family(GaugeMetricFamily, name.removeprefix("vllm:"), [(self._labels | pool, 1)])

    def _split(self, name: str, label: str, counts: dict[str, int]) -> Metric:
        return _family(
            CounterMetricFamily, name, [({**self._labels, label: k}, n) for k, n in counts.items()]
        )


def _family(
    kind: type[CounterMetricFamily | GaugeMetricFamily], name: str, series: list[tuple[dict[str, str], float]]
) -> Metric:
    family = kind(f"vllm:{name}", SIMULATED_HELP, labels=list(series[0][0]))
    for labels, value in series:
        family.add_metric(list(labels.values()), value)
    return family


def _cache_config(setup: Setup) -> dict[str, Any]:
    return {
        "block_size": setup.profile.block_tokens,
        "enable_prefix_caching": True,
        "kv_cache_size_tokens": setup.gpu_blocks * setup.tiers.block_tokens,
        "num_gpu_blocks": setup.gpu_blocks,
    }


def server_info(setup: Setup, point: Point, role: str | None) -> dict[str, Any]:
    transfer: dict[str, Any] | None = None
    speculative = None
    if connector := launched_connector(point.offload or "none"):
        extra = {
            "cpu_bytes_to_use_per_rank": round((point.dram_gb or 0) * BYTES_PER_GB) // setup.tp,
            "lazy_offload": setup.tiers.lazy,
        }
        transfer = {"kv_connector": connector, "kv_role": "kv_both", "kv_connector_extra_config": extra}
    transfer = with_transfer(transfer, role)
    if speculation := point.speculation:
        speculative = {
            "method": speculation.method,
            "model": speculation.draft_model,
            "draft_sample_method": speculation.draft_sample_method or "greedy",
            "num_speculative_tokens": setup.draft_tokens,
            "rejection_sample_method": "synthetic",
            "synthetic_acceptance_length": None,  # vLLM too keeps only the rates
            "synthetic_acceptance_rates": acceptance_rates(setup),
        }
    parallel = {
        "tensor_parallel_size": setup.tp,
        "decode_context_parallel_size": setup.dcp,
        "pipeline_parallel_size": 1,
        "prefill_context_parallel_size": 1,
        "data_parallel_size": 1,
        "enable_expert_parallel": False,
    }
    config = {
        "model_config": {"model": point.model, "max_model_len": setup.max_model_len},
        "cache_config": _cache_config(setup),
        "parallel_config": parallel,
        "kv_transfer_config": transfer,
        "speculative_config": speculative,
    }
    return {"simulated": True, "vllm_config": config}
