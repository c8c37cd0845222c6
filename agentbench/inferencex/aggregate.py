"""A point as InferenceX's aggregate JSON, by its formulas where they differ from ours."""

import re
from collections import Counter
from typing import Any

import numpy as np
from msgspec.structs import asdict

from agentbench.core.point import Point, Worker
from agentbench.core.records import BY_SOURCE, GENERATED_TOKENS, KV_USAGE, PROMPT_TOKENS, SOURCES, Manifest
from agentbench.core.scenario import AGENTIC, FIXED, MAX_SECONDS
from agentbench.core.workers import ROLES
from agentbench.inferencex.power import power_fields
from agentbench.results.columns import Columns, Floats
from agentbench.results.counters import levels, window_samples
from agentbench.results.figures import own_growth, span_s, span_throughput, spread
from agentbench.results.folder import Run
from agentbench.results.summary import Shares, Summary

_DECIMALS = 5
_SOURCE_NAMES = ("gpu_cache_hit", "cpu_or_external_cache_hit", "computed")
_OF_FRONTENDS = ("frontend_cache_hit_rate", "frontend_cached_tokens", "frontend_input_tokens")
_OF_ROUTERS = (*_OF_FRONTENDS, "router_kv_hit_rate", "router_shared_cache_hit_rate")


def aggregate(run: Run, summary: Summary) -> dict[str, Any]:
    point, done, info = run.manifest.point, run.completed_columns, run.server
    pool_tokens = info.gpu_kv_tokens * run.engines if info and info.gpu_kv_tokens else None
    accounting = _accounting(run)
    origin = "a dry run of vLLM, with no GPU" if summary.dry else "agentbench's simulator"
    marks = [f"SIMULATED: these figures come from {origin}."] * summary.simulated
    marks += ["INVALID: agentbench found errors in this point."] * (not summary.valid)
    body = {
        **_labels(point, summary.simulated),
        **_dataset(run.manifest),
        "num_requests_total": accounting["records_total"],
        "num_requests_successful": len(run.completed),
        "request_accounting": accounting,
        "request_metrics": {
            "qps": _qps(done),
            "latency": _latency(done),
            "tokens": {
                "input": _stats(done.input_tokens),
                "output_actual": _stats(done.output_tokens),
                "output_expected": _stats(done.planned_output_tokens),
            },
            "throughput": _throughput(run),
            "cache": {"theoretical_cache_hit_rate": summary.figures.cache.ideal_share},
        },
        "server_metrics": _server(run, summary.figures.cache, pool_tokens),
        "kv_cache_pool_tokens": pool_tokens,
    }
    warnings = marks + list(map(str, summary.findings))
    return {**_rounded(body), **power_fields(run), **({"warnings": warnings} if warnings else {})}


def _labels(point: Point, simulated: bool) -> dict[str, Any]:
    version = {"version": point.backend_version} if point.backend_version else {}
    return {
        # Whoever takes only the keys that it knows must still see that no GPU made this.
        "hw": "simulated" if simulated else point.runner or "",
        "conc": point.conc,
        "image": point.image or "",
        "recipe_fingerprint": "",
        "model": point.model,
        "infmax_model_prefix": point.model_prefix or "",
        "framework": point.framework or "",
        "precision": point.precision or "",
        "spec_decoding": point.spec_decoding,
        "disagg": point.disaggregated,
        "scenario_type": FIXED if point.isl else AGENTIC,
        **({"isl": point.isl, "osl": point.osl} if point.isl else {}),
        "is_multinode": bool(point.workers),
        "tp": point.tp,
        "ep": point.ep,
        "pp": point.pp,
        "dcp_size": point.dcp,
        "pcp_size": point.pcp,
        "dp_attention": None if point.dp_attn is None else str(point.dp_attn).lower(),
        "kv_offloading": "dram" if point.offloads else point.offload,
        "kv_offload_backend": {"name": point.offload, **version} if point.offloads else None,
        "allocated_cpu_dram_gb": point.dram_gb if point.offload != "none" else 0,
        **(_workers(point) if point.workers else {}),
        # The format wants a version, and a run records none for its router.
        **({"router": {"name": point.router, "version": "unknown"}} if point.router else {}),
        **({"kv_p2p_transfer": point.transfer} if point.transfer else {}),
    }


def _dataset(manifest: Manifest) -> dict[str, Any]:
    """InferenceX names only a public one, with the traces that were asked of it."""
    traces = manifest.traces
    if not (traces and (hub := re.match(r"hf://(?:datasets/)?([^/]+/[^/@]+)", traces.source))):
        return {}
    asked = min(traces.found, manifest.scenario.max_traces or traces.found)
    dataset = {"source_type": "public_dataset", "hf_dataset_name": hub[1], "num_dataset_entries": asked}
    return {"dataset": dataset}


def _workers(point: Point) -> dict[str, Any]:
    """InferenceX adds the roles' `tp`, and gives a role without workers none."""
    found: dict[str, Any] = {}
    for role, worker in zip(ROLES, point.workers, strict=True):
        worker = worker if worker.count else Worker(0, 0, 1, 0, False, 1, 1)
        sizes = {"num_workers": worker.count, "tp": worker.tp, "pp": worker.pp, "ep": worker.ep}
        sizes |= {"dcp_size": worker.dcp, "pcp_size": worker.pcp}
        found |= {f"{role}_{name}": size for name, size in sizes.items()}
        found[f"{role}_dp_attention"] = None if worker.dp_attn is None else str(worker.dp_attn).lower()
        found[f"num_{role}_gpu"] = worker.gpus and worker.count * worker.gpus
    used = [worker for worker in point.workers if worker.count]
    return found | {
        "tp": sum(worker.tp or 0 for worker in used) if point.gpus else None,
        "ep": max(worker.ep or 0 for worker in used) or None,
        "dp_attention": str(any(worker.dp_attn for worker in used)).lower() if point.gpus else None,
    }


def _accounting(run: Run) -> dict[str, Any]:
    """AIPerf keeps no record of an overflow, or of a request that it cut."""
    records = [request for request in run.requests if request.status not in ("overflow", "cut")]
    errors = [request.error or "unknown" for request in records if request.status == "failed"]
    return {
        "records_total": len(records),
        "records_profiled": len(run.completed),
        "records_dropped_total": len(records) - len(run.completed),
        "records_warmup_dropped": sum(request.phase != "measure" for request in records),
        "records_error_dropped": len(errors),
        "error_categories": dict(Counter(error.partition(":")[0][:120] for error in errors)),
    }


def _stats(values: Floats) -> dict[str, float]:
    found = asdict(spread(values))
    return {name: value for name, value in found.items() if value is not None and name != "p99"}


def _latency(done: Columns) -> dict[str, Any]:
    def inverse(times_s: Floats) -> dict[str, float]:
        """Of each statistic, so that p90 is the slow tail. Only `std` is over the requests' own rates."""
        own = _stats(1 / times_s)
        return {name: own[name] if name == "std" else 1 / value for name, value in _stats(times_s).items()}

    return {
        "ttft": _stats(done.ttft_s[done.ttft_s > 0]),
        "e2el": _stats(done.e2e_s[done.e2e_s > 0]),
        "itl": _stats(done.tpot_s),
        "tpot": _stats(done.tpot_s),
        "intvty": inverse(done.tpot_s),
        "e2e_norm_intvty": inverse(done.token_s),
        # From a metric that only InferenceX's fork of AIPerf has.
        "full_response_itl": {},
        "full_response_intvty": {},
    }


def _qps(done: Columns) -> dict[str, Any]:
    """Completions in each whole second since the first one."""
    ends_s = np.sort(done.end_s)
    if len(ends_s) < 2 or not 0 < (took_s := float(ends_s[-1] - ends_s[0])) <= 2 * MAX_SECONDS:
        return {}
    counts = np.bincount((ends_s - ends_s[0]).round(6).astype(int))[:-1].astype(np.float64)
    return {"window_seconds": 1, "samples": len(counts), **(_stats(counts) or {"mean": len(ends_s) / took_s})}


def _throughput(run: Run) -> dict[str, Any]:
    found, gpus = span_throughput(run), run.manifest.point.gpus
    rates = {"input": found.input_tps, "output": found.output_tps, "total": found.total_tps}
    kinds = {kind: tps for kind, tps in rates.items() if tps is not None}
    return kinds and {
        **{kind: {"tokens_per_second": tps} for kind, tps in kinds.items()},
        "duration_seconds": span_s(run.completed_columns),
        "per_gpu": {f"{kind}_tput_tps": tps / gpus for kind, tps in kinds.items() if gpus},
    }


def _server(run: Run, shares: Shares, pool_tokens: int | None) -> dict[str, Any]:
    growth, gpu, host = own_growth(run), shares.gpu_share, shares.host_share
    by_source = [growth.of(BY_SOURCE, source) for source in SOURCES]
    used = [level for sample in window_samples(run.pooled) for level in levels(sample, KV_USAGE)]
    lookups = (f"{tier}prefix_cache_{kind}" for tier in ("", "external_") for kind in ("hits", "queries"))
    moved = [f"{kind}_{way}" for kind in ("bytes", "time") for way in ("gpu_to_cpu", "cpu_to_gpu")]
    moved += (f"bandwidth_{way}_bytes_per_second" for way in ("gpu_to_cpu", "cpu_to_gpu"))
    return {
        "present": bool(growth.after),
        "adapter": "vllm" if growth.after else "none",
        "metric_count": len({key.partition("{")[0] for key in growth.after}),
        "cache": {
            "gpu_cache_hit_rate": gpu,
            "cpu_cache_hit_rate": host,
            "external_cache_hit_rate": host,
            "overall_cache_hit_rate": None if gpu is None else gpu + (host or 0),
            **{name: growth.of(f"vllm:{name}_total") for name in lookups},
            "cached_tokens_by_source": {},
            **dict.fromkeys(_OF_ROUTERS),
        },
        "kv_cache": {
            "gpu_usage_pct": max(used, default=None),
            "gpu_total_tokens": pool_tokens,
            **dict.fromkeys(("cpu_usage_pct", "cpu_used_tokens", "cpu_total_tokens")),
        },
        "kv_offload": dict.fromkeys(moved),
        "tokens": {
            "prompt_total": growth.of(PROMPT_TOKENS),
            "generation_total": growth.of(GENERATED_TOKENS),
            "requests_completed": len(run.completed),
            "prompt_by_source": {
                **dict(zip(_SOURCE_NAMES, by_source, strict=True)),
                "raw": {s.split('"')[1]: n for s, n in zip(SOURCES, by_source, strict=True) if n is not None},
            },
        },
        "sources": [],
    }


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _rounded(item) for name, item in value.items()}
    if isinstance(value, float):
        value = round(value, _DECIMALS)
        return int(value) if value >= 1 and value.is_integer() else value
    return value
