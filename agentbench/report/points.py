"""All the points and their findings as rows of text, for a page and for Markdown."""

from collections.abc import Iterator
from typing import NamedTuple

from agentbench.compare.arms import Arm
from agentbench.compare.names import in_order, named
from agentbench.core.groups import grouped
from agentbench.core.text import ABSENT, number, one_line, percent
from agentbench.inputs.result import Result, any_published
from agentbench.report.findings import Shared, shared
from agentbench.results.metrics import INTERACTIVITY, RATES, STALL, TIMES, Metric, Rate

PUBLISHED = "Beside others' results, this throughput follows InferenceX's formula, which has the drain."
STALLS = (STALL.at(50), STALL.at(99))
_METRICS = (*TIMES, *STALLS, INTERACTIVITY.at(90), *RATES)


class Row(NamedTuple):
    result: Result
    name: str
    arm: Arm


def title_of(metric: Metric) -> str:
    """Such as TTFT p90, or Total throughput."""
    words = f"{metric.tokens} {metric.label}" if isinstance(metric, Rate) else f"{metric.label} {metric.key}"
    return words[0].upper() + words[1:]


def _head(metric: Metric) -> str:
    if isinstance(metric, Rate):
        return f"{metric.tokens.title()} {metric.unit}{' a GPU' * metric.per_gpu}"
    return f"{title_of(metric)} {metric.unit}"


def each_point(arms: list[Arm]) -> Iterator[Row]:
    """By concurrency, each with a name that no other has."""
    found = [(arm, result) for arm in arms for result in arm.results]
    for conc, same in sorted(grouped(found, lambda one: one[1].point.conc).items()):
        for arm, repeats in grouped(same, lambda one: one[0]).items():
            for run, (_, result) in enumerate(repeats, 1):
                yield Row(result, f"{arm.name}, conc {conc}{f', run {run}' * (len(repeats) > 1)}", arm)


def subject(results: list[Result]) -> str:
    """What all the points have in common or, beside published ones, all of ours."""
    results = [result for result in results if result.records] or results
    points = [result.point for result in results]
    parts = (
        {point.model for point in points},
        {point.runner for point in points},
        {point.gpus and f"{point.gpus} GPU{'s' * (point.gpus > 1)}" for point in points},
        {r.dram_gb and f"{r.dram_gb:g} GB of host KV" for r in results if r.point.offloads},
        {f"scenario {point.scenario}" for point in points},
    )
    common = (str(value) for values in parts if len(values) == 1 for value in values if value)
    return one_line(", ".join(common) or f"{len(results)} points")


def point_rows(arms: list[Arm]) -> list[list[str]]:
    """The first is the head."""
    rows = [["Point", "Requests", *map(_head, _METRICS), "From GPU", "From host", "Computed", "Verdict"]]
    published = any_published(result for arm in arms for result in arm.results)
    for result, name, _ in each_point(arms):
        figures = result.figures_beside(published)
        counts, cache = figures.requests, figures.cache
        done = f"{counts['ok'] + counts.get('short', 0):,}" if "ok" in counts else ABSENT
        cells = [number(metric.of(figures), metric.scale) for metric in _METRICS]
        cells += map(percent, (cache.gpu_share, cache.host_share, cache.computed_share))
        verdict = ["valid"] * (result.valid and bool(result.records)) + result.marks
        rows.append([name, done, *cells, ", ".join(verdict)])
    return rows


def shared_findings(arms: list[Arm], everywhere: str = "all points") -> Iterator[tuple[Shared[Result], str]]:
    """Each with its points in few words."""
    results = in_order(arms)
    for one in shared((result, result.findings) for result in results):
        yield one, everywhere if one.is_of_all(len(results)) else named(arms, one.points)
