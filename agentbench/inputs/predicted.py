"""Reads back what `predict --json` wrote."""

from pathlib import Path
from typing import Any

import msgspec

from agentbench.core.findings import Finding
from agentbench.core.point import Point, Speculation
from agentbench.core.records import TraceSet
from agentbench.core.terms import NO_TERMS, Terms
from agentbench.inputs.result import Result
from agentbench.inputs.settings import labels_of
from agentbench.results.summary import Figures


class _Rest(msgspec.Struct):
    point: Point  # of which it has only the labels
    dry: bool
    findings: list[Finding]
    traces: TraceSet
    caveats: tuple[str, ...] = ()
    terms: Terms = NO_TERMS


class _Drafts(msgspec.Struct):
    draft_tokens: int | None
    acceptance_length: float | None


def predicted_result(row: dict[str, Any], path: Path, source: str, place: str) -> Result:
    rest, drafts = msgspec.convert(row, _Rest), msgspec.convert(row["point"], _Drafts)
    point = rest.point
    if drafts.draft_tokens:
        speculation = Speculation(method=point.spec_decoding, **msgspec.structs.asdict(drafts))
        point = msgspec.structs.replace(point, speculation=speculation)
    # Counts of tokens are means over the seeds, and an earlier release had no stalls.
    figures = msgspec.convert({"stall_s": {}} | row | {"tokens": {}}, Figures)
    return Result(
        simulated=True,
        dry=rest.dry,
        predicted=True,
        valid=True,
        point=point,
        findings=rest.findings,
        figures=figures,
        expected_cache=None,
        host_tier_proven=None,
        traces=rest.traces,
        source=source,
        sweep=path,
        place=place,
        span_throughput=figures.throughput,
        dram_gb=point.dram_gb,
        settings={"label": labels_of(point), "workload": {"traces": rest.traces.fingerprint[:16]}},
        records=None,
        caveats=rest.caveats,
        terms=rest.terms,
    )
