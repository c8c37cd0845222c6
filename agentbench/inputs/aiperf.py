"""Reads AIPerf's per-request export as records of ours, so that its figures follow our formulas."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, TypeVar

import msgspec
from msgspec import Meta, field

from agentbench.core.errors import InputError
from agentbench.core.files import read_limited
from agentbench.core.findings import Finding, Level, finding
from agentbench.core.groups import grouped
from agentbench.core.point import MAX_CONC, Point
from agentbench.core.records import FORMAT, Manifest, Request, Status, WindowEvent
from agentbench.core.scenario import PositiveSeconds, Scenario
from agentbench.core.terms import Terms
from agentbench.inputs.published import MAX_BYTES, Amount, Size
from agentbench.inputs.result import Result
from agentbench.inputs.settings import labels_of, texts
from agentbench.results.figures import figures, span_throughput
from agentbench.results.folder import Run
from agentbench.simulator.points import SIMULATED_HELP, SIMULATED_MODEL
from agentbench.workload.documents import documents, suffix_of

TOOL, EXPORT, SUMMARY = "AIPerf", "profile_export.jsonl", "profile_export_aiperf.json"
_UNPROVEN = (
    "AIPerf's results are unproven and unpaired: no server confirmed their settings or host tier, and "
    "their requests differ from ours. They get no interval, no verdict and no recommendation."
)
_SPAN = "Beside them, all throughput is of the completed requests, from the first start to the last end."
_GUESSED = "Where AIPerf's settings give no concurrency, it is the most conversations that were open at once."

T = TypeVar("T")
_Instant = Annotated[int, Meta(ge=0, le=2**63 - 1)]
_Conc = Annotated[int, Meta(ge=1, le=MAX_CONC)]


class _Time(msgspec.Struct, Generic[T]):
    value: T
    unit: Literal["ms"] = "ms"


class _Count(msgspec.Struct):
    value: Size | None = None


class _Metrics(msgspec.Struct):
    time_to_first_token: _Time[Amount] | None = None
    request_latency: _Time[Amount] | None = None
    inter_chunk_latency: _Time[list[Amount]] | None = None
    input_sequence_length: _Count = field(default_factory=_Count)
    output_sequence_length: _Count = field(default_factory=_Count)
    usage_prompt_tokens: _Count = field(default_factory=_Count)
    usage_completion_tokens: _Count = field(default_factory=_Count)


class _Metadata(msgspec.Struct):
    request_start_ns: _Instant
    request_end_ns: _Instant
    benchmark_phase: str
    phase_index: Size | None = None
    was_cancelled: bool = False
    x_correlation_id: str | None = None
    root_correlation_id: str | None = None  # which a conversation's subagents share


class _Record(msgspec.Struct):
    metadata: _Metadata
    metrics: _Metrics
    error: dict[str, Any] | None = None


class _Phase(msgspec.Struct):
    type: str = "concurrency"
    concurrency: _Conc | None = None
    duration: PositiveSeconds | None = None


class _Model(msgspec.Struct):
    name: str


class _Models(msgspec.Struct):
    items: list[_Model] = []


class _Dataset(msgspec.Struct):
    type: str = "unknown"
    format: str | None = None
    path: str | None = None
    prompts: dict[str, Any] | None = None


class _Endpoint(msgspec.Struct):
    """Not its URL or headers, which may hold secrets."""

    model_names: list[str] = []


class _Load(msgspec.Struct):
    concurrency: _Conc | None = None
    benchmark_duration: PositiveSeconds | None = None


class _Config(msgspec.Struct):
    models: _Models = field(default_factory=_Models)
    datasets: list[_Dataset] = []
    phases: list[_Phase] = []
    # Where earlier releases, such as 0.5, have the model and the one measured phase.
    endpoint: _Endpoint = field(default_factory=_Endpoint)
    loadgen: _Load = field(default_factory=_Load)


class _Total(msgspec.Struct):
    avg: Amount = 0


class _Summary(msgspec.Struct):
    aiperf_version: str | None = None
    input_config: _Config = field(default_factory=_Config)
    request_count: _Total = field(default_factory=_Total)
    was_cancelled: bool | None = None
    is_complete: bool | None = None


@dataclass(frozen=True, slots=True)
class _Call:
    """Without the record's list of chunk times, which is most of its size."""

    metadata: _Metadata
    request: Request


def is_export(file: Path) -> bool:
    if suffix_of(file) != ".jsonl" or not file.is_file():
        return False
    if file.name.removesuffix(".gz") == EXPORT:
        return True
    _, first = next(documents(file), ("", ""))
    return '"request_start_ns"' in first and '"metrics"' in first


def exports_in(path: Path) -> list[Path]:
    """In an artifact folder, or a folder of them."""
    found = list(filter(is_export, sorted(path.rglob("[!.]*.jsonl*")) if path.is_dir() else [path]))
    if not found and (path.name == SUMMARY or (path / SUMMARY).exists()):
        raise InputError(
            f"{path}: is AIPerf's summary, without the requests. Give its {EXPORT}, which AIPerf writes "
            "with --export-level records."
        )
    return found


def read_aiperf(file: Path, source: str, terms: Terms) -> list[Result]:
    """A result for each measured phase."""
    summary, calls = _summary_beside(file), list(_measured_calls(file))
    if not calls:
        raise InputError(f"{file}: holds no request outside AIPerf's warm-up. Give a finished run's export.")
    damage = list(_check_whole(summary, sum(call.request.status == "ok" for call in calls)))
    phases = grouped(calls, lambda call: call.metadata.phase_index)
    folder, results = file.resolve().parent, list[Result]()
    name = folder.name if file.name.startswith(EXPORT) else f"{folder.name}/{file.name}"
    config, dataset = summary.input_config, (*summary.input_config.datasets, _Dataset())[0]
    model = (*(one.name for one in config.models.items), *config.endpoint.model_names, "unknown")[0]
    simulated = model == SIMULATED_MODEL or _scraped_simulator(folder)
    only = _Phase(concurrency=config.loadgen.concurrency, duration=config.loadgen.benchmark_duration)
    for index, same in phases.items():
        phase = (*config.phases[-1 if index is None else index :], only)[0]
        conc = phase.concurrency if phase.type != "fixed_schedule" else None
        point = Point(model=model, scenario=dataset.format or dataset.type, conc=conc or _most_open(same))
        run = _run(point, phase, [call.request for call in same], terms)
        findings = [*damage, *_check_losses(run), finding("unproven", "unknown", _UNPROVEN)]
        sent = {"load": phase.type, "file": dataset.path and Path(dataset.path).name} if config.phases else {}
        result = Result(
            simulated=simulated,
            dry=False,
            valid=all(found.level != "error" for found in findings),
            point=point,
            findings=findings,
            figures=figures(run),
            expected_cache=None,
            host_tier_proven=None,
            traces=None,
            source=source,
            sweep=folder.parent,
            place=name + f" (phase {index})" * (len(phases) > 1),
            span_throughput=span_throughput(run),
            dram_gb=None,
            settings={
                "version": texts({TOOL: summary.aiperf_version}),
                "label": labels_of(point),
                "workload": texts({TOOL: sent | {"prompts": dataset.prompts or None}}),
            },
            records=None,
            caveats=(_UNPROVEN, _SPAN, *[_GUESSED] * (not conc)),
            tool=TOOL,
        )
        results.append(result)
    return results


def _summary_beside(file: Path) -> _Summary:
    """With --profile-export-prefix, both files have that name."""
    stem = file.name.partition(".jsonl")[0]
    names = (f"{stem}_aiperf.json", f"{stem}.json")
    if not (path := next((one for name in names if (one := file.with_name(name)).is_file()), None)):
        return _Summary()
    try:
        return msgspec.json.decode(read_limited(path, MAX_BYTES).decode("utf-8-sig"), type=_Summary)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not AIPerf's summary: {error}. Fix or remove it.") from None


def _scraped_simulator(folder: Path) -> bool:
    for path in folder.glob("*server_metrics*.json"):
        with suppress(OSError), path.open("rb") as file:
            return f'"{SIMULATED_HELP}"'.encode() in file.read(2**20)
    return False


def _measured_calls(file: Path) -> Iterator[_Call]:
    origin_ns = None  # a float of Unix time would lose the microseconds
    for place, text in documents(file):
        try:
            record = msgspec.json.decode(text, type=_Record)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{place}: not a record of AIPerf's: {error}. Fix or remove it.") from None
        if record.metadata.benchmark_phase == "profiling":
            origin_ns = record.metadata.request_start_ns if origin_ns is None else origin_ns
            yield _Call(record.metadata, _request(record, origin_ns))


def _request(record: _Record, origin_ns: int) -> Request:
    """The server's token counts where it gave them, as in our runs, and else AIPerf's own."""
    about, metrics = record.metadata, record.metrics
    first, whole, gaps = metrics.time_to_first_token, metrics.request_latency, metrics.inter_chunk_latency
    status: Status = "cut" if about.was_cancelled else "failed" if record.error or not whole else "ok"
    return Request(
        lane=0,
        play=0,
        trace="",
        stream="",
        turn=0,
        phase="measure",
        status=status,
        start_s=(about.request_start_ns - origin_ns) / 1e9,
        end_s=(about.request_end_ns - origin_ns) / 1e9,
        ttft_s=first.value / 1e3 if first else None,
        e2e_s=whole.value / 1e3 if whole else None,
        send_lag_s=0.0,
        input_tokens=metrics.usage_prompt_tokens.value or metrics.input_sequence_length.value,
        output_tokens=metrics.usage_completion_tokens.value or metrics.output_sequence_length.value,
        cached_tokens=None,
        finish_reason=None,
        error=None,
        planned_input_tokens=0,
        planned_output_tokens=0,
        ideal_tokens=0,
        blocks=(),
        stall_s=max(gaps.value) / 1e3 if gaps and gaps.value else None,
    )


def _most_open(calls: list[_Call]) -> int:
    """A conversation is open from its first start to its last end."""
    edges = []
    for same in grouped(
        calls, lambda c: c.metadata.root_correlation_id or c.metadata.x_correlation_id or id(c)
    ).values():
        edges += [(min(c.request.start_s for c in same), 1), (max(c.request.end_s for c in same), -1)]
    return max(1, *accumulate(step for _, step in sorted(edges)))


def _run(point: Point, phase: _Phase, requests: list[Request], terms: Terms) -> Run:
    """The window is the phase's duration or, with a number of requests, all of it."""
    start_s = min(request.start_s for request in requests)
    end_s = start_s + phase.duration if phase.duration else max(request.end_s for request in requests)
    manifest = Manifest(
        format=FORMAT,
        simulated=False,
        started_at="",
        point=point,
        scenario=Scenario(),
        seed=0,
        nonce="",
        url="",
        versions={},
        commands=[],
        open_loop=not phase.concurrency,
        terms=terms,
    )
    return Run(manifest, requests, [], [WindowEvent(start_s, end_s)])


def _check_whole(summary: _Summary, completed: int) -> Iterator[Finding]:
    if summary.was_cancelled or summary.is_complete is False:
        yield finding("unfinished", "error", "AIPerf says that its run was cancelled or incomplete.")
    if completed < (counted := summary.request_count.avg):
        seen = f"AIPerf's summary counts {counted:,.0f} completed requests, and its export {completed:,}."
        yield finding("records-lost", "error", seen)


def _check_losses(run: Run) -> Iterator[Finding]:
    """A server's errors are not quoted, since they may repeat a key."""
    sent, limit = len(run.measured), run.manifest.scenario.max_failed_share
    failed, cut = (int(run.measured_columns.having(status).sum()) for status in ("failed", "cut"))
    if not run.completed:
        yield finding("no-requests", "error", "No measured request was completed.", "Read AIPerf's log.")
    if failed:
        level: Level = "error" if (share := failed / (sent - cut)) > limit else "warning"
        seen = f"{failed} of {sent - cut} requests failed ({share:.1%}, limit {limit:.1%})."
        yield finding("requests-failed", level, seen, "The errors are in AIPerf's export.")
    if cut:
        seen = f"AIPerf cancelled {cut} of {sent} requests."
        yield finding("requests-cut", "warning", seen, "Latencies and throughput leave them out.")
