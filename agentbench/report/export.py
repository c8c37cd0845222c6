"""Results as CSV, Markdown and InferenceX's aggregate JSON."""

import csv
import io
from typing import Any, get_args

import msgspec

from agentbench.compare.arms import find_arms
from agentbench.core.records import Status
from agentbench.core.text import markdown, one_line
from agentbench.inferencex.aggregate import aggregate
from agentbench.inputs.published import Ours
from agentbench.inputs.result import Result, any_published
from agentbench.inputs.settings import workload_of
from agentbench.report.comparison import EXPECTED
from agentbench.report.points import PUBLISHED, point_rows, shared_findings, subject
from agentbench.report.table import banners
from agentbench.results.folder import Run
from agentbench.results.metrics import LATENCIES
from agentbench.results.summary import Cost, Energy, Summary

_GROUPS = (*(latency.name for latency in LATENCIES), "throughput", "cache", "acceptance")
_OF_ENERGY = [name for name in Energy.__struct_fields__ if name != "gpu_ids"]


def as_csv(results: list[Result]) -> str:
    published = any_published(results)
    rows = [_row(result, published) for result in results]
    text = io.StringIO()
    writer = csv.DictWriter(text, dict.fromkeys(name for row in rows for name in row), lineterminator="\n")
    writer.writeheader()
    writer.writerows({name: _cell(value) for name, value in row.items()} for row in rows)
    return text.getvalue()


def _row(result: Result, beside_published: bool) -> dict[str, Any]:
    figures = msgspec.to_builtins(result.figures_beside(beside_published))
    slo = result.figures.slo
    return {
        "run": result.source,
        "simulated": result.simulated,
        "valid": result.valid,
        "published": result.published,
        **result.point.labels(),
        **{f"requests.{status}": result.figures.requests.get(status) for status in get_args(Status)},
        **{f"{group}.{name}": value for group in _GROUPS for name, value in figures[group].items()},
        **{f"expected_cache.{name}": getattr(result.expected_cache, name, None) for name in EXPECTED},
        "window_s": result.figures.window_s,
        "findings": " | ".join(map(str, result.findings)),
        "dry": result.dry,
        **{
            f"slo.{name}": getattr(slo, name, None)
            for name in ("text", "met", "goodput_rps", "goodput_share")
        },
        **{f"cost.{name}": getattr(result.figures.cost, name, None) for name in Cost.__struct_fields__},
        **{f"energy.{name}": getattr(result.figures.energy, name, None) for name in _OF_ENERGY},
        "tool": result.tool,
    }


def _cell(value: Any) -> Any:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, dict):
        return msgspec.json.encode(value).decode()
    if not isinstance(value, str):
        return value
    # A spreadsheet runs a cell that begins so, and in many locales begins a cell after a semicolon.
    parts = one_line(value).split(";")
    return ";".join(f"'{part}" if part.lstrip(' "')[:1] in tuple("=+-@") else part for part in parts)


def as_markdown(results: list[Result]) -> str:
    arms = find_arms(results)
    head, *rows = point_rows(arms)
    lines = [f"**{markdown(subject(results))}**", ""]
    lines += (line for banner in banners(results) for line in (banner, ""))
    lines += (f"| {' | '.join(head)} |", f"|---|{'--:|' * (len(head) - 2)}---|")
    lines += (f"| {' | '.join(map(markdown, row))} |" for row in rows)
    lines += ("", PUBLISHED) if any_published(results) else ()
    findings = [
        f"- **{markdown(found.level)}** {markdown(f'{found.code} ({where}): {found.message}')}"
        for found, where in ((one.finding, where) for one, where in shared_findings(arms))
    ]
    return "\n".join((*lines, *([""] if findings else []), *findings, ""))


def as_aggregate(run: Run, summary: Summary) -> dict[str, Any]:
    point = run.manifest.point
    ours = Ours(
        simulated=summary.simulated,
        dry=summary.dry,
        valid=summary.valid,
        scenario=point.scenario,
        variant=point.variant,
        repeat=point.repeat,
        lazy_offload=point.lazy_offload,
        draft_tokens=summary.point.draft_tokens,
        golden_curve=point.speculation.golden_curve if point.speculation else None,
        acceptance=msgspec.to_builtins(summary.figures.acceptance),
        workload=workload_of(run.manifest),
        findings=summary.findings,
    )
    return aggregate(run, summary) | {"agentbench": msgspec.to_builtins(ours)}
