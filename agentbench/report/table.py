"""The table and findings that end a run."""

import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from agentbench.compare.arms import find_arms
from agentbench.core.findings import Finding
from agentbench.core.groups import grouped
from agentbench.core.point import Point
from agentbench.core.text import ABSENT, DRY, SIMULATED, columns, number, percent, printable
from agentbench.inputs.result import Result
from agentbench.report.findings import shared
from agentbench.report.points import shared_findings
from agentbench.results.bracket import meets_target
from agentbench.results.metrics import RATES, TIMES, Metric, Rate
from agentbench.results.summary import Slo, Summary

_FINDING_WIDTH = 100


def banners(summaries: Iterable[Summary]) -> list[str]:
    """What must be said above their figures."""
    marks = {(summary.simulated, summary.dry) for summary in summaries}
    return [SIMULATED] * any(simulated for simulated, _ in marks) + [DRY] * any(dry for _, dry in marks)


def _layout(point: Point) -> str | None:
    roles = zip(point.workers, "PD" if point.disaggregated else "x", strict=False)
    return " + ".join(f"{w.count}{role} {w.layout or ''}".strip() for w, role in roles) or point.layout


# Each goes into the title where all points agree on it, and is a column where they do not.
_LABELS: dict[str, Callable[[Point], object]] = {
    "entry": lambda p: p.key or p.model,
    "layout": _layout,
    "scenario": lambda p: p.scenario,
    "lengths": lambda p: p.isl and f"{p.isl} in/{p.osl} out",
    "drafts": lambda p: p.draft_tokens and f"{p.draft_tokens} drafts",
    "variant": lambda p: p.variant,
    "repeat": lambda p: f"r{p.repeat}",
}


def heads(metrics: Iterable[Metric]) -> Iterator[tuple[str, str, Metric]]:
    """The two lines above each one's column. The upper one stands once, over the first of its kind."""
    kinds = grouped(metrics, lambda m: "tokens/s" if isinstance(m, Rate) else f"{m.label} {m.unit}")
    for kind, same in kinds.items():
        for metric in same:
            lower = ("a GPU" if metric.per_gpu else metric.tokens) if isinstance(metric, Rate) else metric.key
            yield kind if metric is same[0] else "", lower, metric


def _cells(summary: Summary, points: list[Point], slos: list[Slo | None]) -> Iterator[tuple[str, str, str]]:
    """Of one row, each after the two lines of its column's head."""
    point, figures = summary.point, summary.figures
    yield "", "offload", printable(point.offload or ABSENT) + " lazy" * point.lazy_offload
    yield "", "dcp", str(point.dcp or ABSENT)
    yield "", "conc", str(point.conc)
    yield "requests", "done", f"{figures.requests['ok'] + figures.requests['short']:,}"
    rates = [rate for rate in RATES if not rate.per_gpu or len({p.gpus for p in points}) > 1]
    for upper, lower, metric in heads((*TIMES, *rates)):
        yield upper, lower, ABSENT if summary.left_early else number(metric.of(figures), metric.scale)
    yield "prompt", "GPU", percent(figures.cache.gpu_share)
    yield "from", "host", percent(figures.cache.host_share)
    yield "", "computed", percent(figures.cache.computed_share)
    if any(p.draft_tokens for p in points):
        yield "accept", "length", number(figures.acceptance.measured)
    if any(slos):
        yield "goodput", "share", percent(figures.slo.goodput_share if figures.slo else None, 0)
        yield "", "target", {True: "met", False: "missed", None: ABSENT}[meets_target(summary)]
    marks = ", simulated" * summary.simulated + ", dry" * summary.dry
    yield (
        "",
        "verdict",
        ("valid" if summary.valid else "left early" if summary.left_early else "INVALID") + marks,
    )


def _labels(points: list[Point]) -> tuple[list[str], list[list[str]]]:
    """The words of the title, and the columns."""
    labels = {name: [str(label(point) or ABSENT) for point in points] for name, label in _LABELS.items()}
    title = [values[0] for name, values in labels.items() if len(set(values)) == 1 and name != "repeat"]
    budgets = sorted({point.dram_gb for point in points if point.dram_gb})
    if len(budgets) == 1:
        title.append(f"{budgets[0]:g} GB of host KV")
    elif budgets:
        labels["host GB"] = [f"{point.dram_gb or 0:g}" for point in points]
    return title, [["", name, *values] for name, values in labels.items() if len(set(values)) > 1]


def render(summaries: list[Summary]) -> str:
    title, labels = _labels(points := [summary.point for summary in summaries])
    slos = [summary.figures.slo for summary in summaries]
    by_column = zip(*(_cells(summary, points, slos) for summary in summaries), strict=True)
    table = labels + [[*cells[0][:2], *(text for _, _, text in cells)] for cells in by_column]
    title += sorted({f"traces: {summary.traces.source}" for summary in summaries if summary.traces})
    lines = [*banners(summaries), ", ".join(part for part in title if part != ABSENT), ""]
    lines += columns(list(zip(*table, strict=True)), left=len(labels) + 1)
    lines += arm_finding_lines(summaries, but="left-early")
    return printable("\n".join(lines))


def arm_finding_lines(summaries: Sequence[Summary], but: str) -> Iterator[str]:
    """Of one run's points, under the names that a comparison gives their arms."""
    for one, where in shared_findings(find_arms(list(map(_unstored, summaries)))):
        yield from _lines(one.finding, where) if one.finding.code != but else ()


def _unstored(summary: Summary) -> Result:
    return Result(
        **{name: getattr(summary, name) for name in Summary.__struct_fields__},
        source="",
        sweep=Path(),
        place=summary.point.name,
        span_throughput=summary.figures.throughput,
        dram_gb=summary.point.dram_gb,
        settings={},
        records=None,
    )


def finding_lines(points: list[tuple[str, list[Finding]]]) -> Iterator[str]:
    """From the name and the findings of things that are of no arm, such as a curve's cells."""
    for one in shared(points):
        yield from _lines(one.finding, "all points" if one.is_of_all(len(points)) else ", ".join(one.points))


def _lines(found: Finding, where: str) -> Iterator[str]:
    yield from ("", f"{found.level}  {found.code}  ({where})")
    yield from textwrap.wrap(found.message, _FINDING_WIDTH, initial_indent="  ", subsequent_indent="  ")
