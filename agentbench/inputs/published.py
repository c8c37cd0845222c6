"""Reads InferenceX's aggregate JSON: one point, or a list of them."""

from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, field

from agentbench.core.errors import InputError
from agentbench.core.files import read_limited
from agentbench.core.findings import Finding, finding
from agentbench.core.point import MAX_CONC, Point, Speculation, Worker
from agentbench.core.records import Status
from agentbench.core.scenario import AGENTIC
from agentbench.inputs.predicted import predicted_result
from agentbench.inputs.result import Result
from agentbench.inputs.settings import labels_of, texts
from agentbench.results import summary
from agentbench.results.metrics import DURATIONS

MAX_BYTES, MAX_POINTS = 64 * 2**20, 5000
# All that a published result tells of its workload: its traces were replayed at their own size.
_UNALTERED = {"shrink-tokens": "1", "shrink-pauses": "1.0", "output-tokens": "null", "max-turns": "null"}

Size = Annotated[int, Meta(ge=0, le=10**9)]
Amount = Annotated[float, Meta(ge=0, le=1e15)]
Share = Annotated[float, Meta(ge=0, le=1.001)]
Stats = dict[str, Amount | None]


class _Rate(msgspec.Struct):
    tokens_per_second: Amount | None = None


class _Throughput(msgspec.Struct):
    input: _Rate = field(default_factory=_Rate)
    output: _Rate = field(default_factory=_Rate)
    total: _Rate = field(default_factory=_Rate)
    per_gpu: Stats = {}
    duration_seconds: Amount | None = None


class _Cache(msgspec.Struct):
    theoretical_cache_hit_rate: Share | None = None
    gpu_cache_hit_rate: Share | None = None
    cpu_cache_hit_rate: Share | None = None
    overall_cache_hit_rate: Share | None = None


class _Metrics(msgspec.Struct):
    latency: dict[str, Stats] = {}
    throughput: _Throughput = field(default_factory=_Throughput)
    cache: _Cache = field(default_factory=_Cache)


class _Component(msgspec.Struct):
    name: str
    version: str | None = None


class Ours(msgspec.Struct, kw_only=True):
    """The key `agentbench`, in which our export keeps what the format has no place for."""

    simulated: bool = False
    dry: bool = False
    valid: bool = True
    scenario: str | None = None
    variant: str | None = None
    repeat: Size = 1
    lazy_offload: bool = False
    draft_tokens: Size | None = None
    golden_curve: str | None = None
    acceptance: Stats = {}
    workload: dict[str, str] | None = None
    findings: list[Finding] = []


class _Aggregate(msgspec.Struct, kw_only=True):
    conc: Annotated[int, Meta(ge=1, le=MAX_CONC)]
    model: str
    request_metrics: _Metrics
    server_metrics: _Metrics = field(default_factory=_Metrics)
    hw: str | None = None
    image: str | None = None
    recipe_fingerprint: str | None = None
    infmax_model_prefix: str | None = None
    framework: str | None = None
    precision: str | None = None
    spec_decoding: str | None = None
    scenario_type: str = AGENTIC
    isl: Size | None = None
    osl: Size | None = None
    is_multinode: bool = False
    tp: Size | None = None
    ep: Size | None = None
    pp: Size | None = None
    dcp_size: Size | None = None
    pcp_size: Size | None = None
    dp_attention: bool | None = None
    kv_offloading: str | None = None
    kv_offload_backend: _Component | None = None
    router: _Component | None = None
    kv_p2p_transfer: str | None = None
    allocated_cpu_dram_gb: Amount | None = None
    num_requests_successful: Size | None = None
    request_accounting: dict[str, Any] = {}
    dataset: dict[str, Any] | None = None
    warnings: list[str] = []
    agentbench: Ours | None = None


class _Worker(msgspec.Struct):
    num_workers: Size
    tp: Size | None
    pp: Size | None = 1
    ep: Size | None = 1
    dp_attention: bool | None = False
    dcp_size: Size | None = 1
    pcp_size: Size | None = 1


def read_published(path: Path, source: str) -> list[Result]:
    data = read_limited(path, MAX_BYTES, "Give a part of it.")
    where = ""
    try:
        rows = msgspec.json.decode(data.decode("utf-8-sig"), type=list[dict[str, Any]] | dict[str, Any])
        rows = [rows] if isinstance(rows, dict) else rows
        if not 0 < len(rows) <= MAX_POINTS:
            raise ValueError(f"it has {len(rows):,} points, and 1 to {MAX_POINTS:,} can be read")
        results = []
        for number, row in enumerate(rows, 1):
            where = f" (point {number})" if len(rows) > 1 else ""
            read = predicted_result if row.get("predicted") else _result
            results.append(read(row, path, source, f"{path.name}{where}"))
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{path}{where}: not InferenceX's aggregate JSON: {error}. "
            "Give such a file, a forecast or a run's folder."
        ) from None
    return results


def _result(row: dict[str, Any], path: Path, source: str, place: str) -> Result:
    said = msgspec.convert(row, _Aggregate, strict=False)
    ours = said.agentbench or Ours(simulated=said.hw == "simulated")
    point = _point(said, ours, _workers(row) if said.is_multinode else ())
    figures, warnings = _figures(said, ours), [finding("published", "warning", w) for w in said.warnings]
    workload = _UNALTERED | {"isl": str(said.isl or "null"), "osl": str(said.osl or "null")}
    recipe = texts({"recipe_fingerprint": said.recipe_fingerprint or None})
    return Result(
        simulated=ours.simulated or ours.dry,
        dry=ours.dry,
        valid=ours.valid and said.num_requests_successful != 0,
        findings=ours.findings if said.agentbench else warnings,
        figures=figures,
        expected_cache=None,
        host_tier_proven=None,
        traces=None,
        source=source,
        sweep=path.resolve().parent,
        place=place,
        point=point,
        span_throughput=figures.throughput,
        dram_gb=point.dram_gb,
        settings={
            "argument": texts({"router": point.router, "transfer": point.transfer}),
            "label": labels_of(point) | recipe,
            "workload": ours.workload or workload | texts({"dataset": said.dataset}),
        },
        records=None,
    )


def _workers(row: dict[str, Any]) -> tuple[Worker, ...]:
    sizes = (
        {key.removeprefix(role): value for key, value in row.items() if key.startswith(role)}
        for role in ("prefill_", "decode_")
    )
    return tuple(Worker(*msgspec.structs.astuple(msgspec.convert(s, _Worker, strict=False))) for s in sizes)


def _point(said: _Aggregate, ours: Ours, workers: tuple[Worker, ...]) -> Point:
    backend = said.kv_offload_backend
    alone = Worker(1, said.tp, said.pp, said.ep, said.dp_attention, said.dcp_size, said.pcp_size)
    speculation = None
    if ours.draft_tokens:
        speculation = Speculation(
            method=said.spec_decoding,
            draft_tokens=ours.draft_tokens,
            acceptance_length=ours.acceptance.get("configured"),
            golden_curve=ours.golden_curve,
        )
    offload = backend.name if backend else said.kv_offloading
    return Point(
        model=said.model,
        scenario=ours.scenario or said.scenario_type,
        conc=said.conc,
        isl=said.isl,
        osl=said.osl,
        **(workers[0] if workers else alone).sizes,
        workers=workers,
        offload=offload and offload.strip().lower(),
        backend_version=backend.version if backend else None,
        dram_gb=said.allocated_cpu_dram_gb or None,
        lazy_offload=ours.lazy_offload,
        spec_decoding=said.spec_decoding,
        speculation=speculation,
        variant=ours.variant,
        repeat=ours.repeat,
        framework=said.framework or None,
        model_prefix=said.infmax_model_prefix or None,
        precision=said.precision or None,
        image=said.image or None,
        runner=None if ours.simulated else said.hw or None,
        transfer=said.kv_p2p_transfer.strip().lower() if said.kv_p2p_transfer else None,
        router=said.router.name.strip().lower() if said.router else None,
    )


def _figures(said: _Aggregate, ours: Ours) -> summary.Figures:
    """InferenceX writes 0 for some figures that it did not observe."""
    latency, throughput = said.request_metrics.latency, said.request_metrics.throughput
    names = {"ttft_s": "ttft", "tpot_s": "tpot" if "tpot" in latency else "itl", "e2e_s": "e2el"}

    def spread(name: str) -> summary.Spread:
        stats = latency.get(name, {})
        return summary.Spread(*(stats.get(key) or None for key in summary.Spread.__struct_fields__))

    rates = [rate.tokens_per_second for rate in (throughput.input, throughput.output, throughput.total)]
    rates.append(throughput.per_gpu.get("total_tput_tps"))
    failed, interactivity = said.request_accounting.get("records_error_dropped"), spread("e2e_norm_intvty")
    counts: dict[Status, Any] = {"ok": said.num_requests_successful, "failed": failed}
    return summary.Figures(
        requests={status: count for status, count in counts.items() if isinstance(count, int)},
        **{one.name: spread(names.get(one.name, "")) for one in DURATIONS},
        interactivity_tps=summary.Interactivity(interactivity.p50, interactivity.p90),
        throughput=summary.Throughput(*(rate or None for rate in rates)),
        cache=_shares(said.server_metrics.cache, said.request_metrics.cache.theoretical_cache_hit_rate),
        acceptance=msgspec.convert(ours.acceptance, summary.AcceptanceLengths),
        client=summary.ClientLoad(),
        window_s=throughput.duration_seconds,
        tokens=summary.TokenTotals(),
        slo=None,
        cost=None,
        energy=None,
        transfer=msgspec.UNSET,
        preemptions=msgspec.UNSET,
    )


def _shares(cache: _Cache, ideal_share: float | None) -> summary.CacheShares:
    gpu, host, overall = cache.gpu_cache_hit_rate, cache.cpu_cache_hit_rate, cache.overall_cache_hit_rate
    # Without a count by source its rates are of lookups, each with its own total, and no shares of prompts.
    if gpu is None or overall is None or abs(gpu + (host or 0) - overall) >= 0.001:
        return summary.CacheShares(None, None, None, ideal_share)
    return summary.CacheShares(gpu, host, max(0.0, 1 - overall), ideal_share)
