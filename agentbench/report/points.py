"""All the points and their findings as rows of text, for a page and for Markdown."""

from collections.abc import Iterator

from agentbench.compare.arms import Arm
from agentbench.core.findings import WORST_FIRST, Finding
from agentbench.core.groups import grouped
from agentbench.core.text import ABSENT, listed, number, one_line, percent
from agentbench.inputs.result import Result, any_published
from agentbench.results.metrics import INTERACTIVITY, RATES, TIMES, Metric, Rate

PUBLISHED = "Beside published results, this throughput follows InferenceX's formula, which has the drain."
_METRICS = (*TIMES, INTERACTIVITY.at(90), *RATES)


def title_of(metric: Metric) -> str:
    """Such as TTFT p90, or Total throughput."""
    words = f"{metric.tokens} {metric.label}" if isinstance(metric, Rate) else f"{metric.label} {metric.key}"
    return words[0].upper() + words[1:]


def _head(metric: Metric) -> str:
    if isinstance(metric, Rate):
        return f"{metric.tokens.title()} {metric.unit}{' a GPU' * metric.per_gpu}"
    return f"{title_of(metric)} {metric.unit}"


def each_point(arms: list[Arm]) -> Iterator[tuple[Result, str]]:
    """By concurrency, each with a name that no other has."""
    found = [(arm, result) for arm in arms for result in arm.results]
    for conc, same in sorted(grouped(found, lambda one: one[1].point.conc).items()):
        for arm, repeats in grouped(same, lambda one: one[0]).items():
            for run, (_, result) in enumerate(repeats, 1):
                yield result, f"{arm.name}, conc {conc}{f', run {run}' * (len(repeats) > 1)}"


def named(arms: list[Arm], chosen: list[Result]) -> str:
    """Several points, in few words."""
    parts = []
    for arm in arms:
        concs = []
        for conc, repeats in sorted(grouped(arm.results, lambda result: result.point.conc).items()):
            if runs := [run for run, result in enumerate(repeats, 1) if result in chosen]:
                concs.append(f"{conc}{'' if len(runs) == len(repeats) else f' (run {listed(runs)})'}")
        parts += [f"{arm.name} at {listed(concs)}"] if concs else []
    return "; ".join(parts)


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
    for result, name in each_point(arms):
        figures = result.figures_beside(published)
        counts, cache = figures.requests, figures.cache
        done = f"{counts['ok'] + counts.get('short', 0):,}" if "ok" in counts else ABSENT
        cells = [number(metric.of(figures), metric.scale) for metric in _METRICS]
        cells += map(percent, (cache.gpu_share, cache.host_share, cache.computed_share))
        verdict = ["valid"] * (result.valid and bool(result.records)) + result.marks
        rows.append([name, done, *cells, ", ".join(verdict)])
    return rows


def shared_findings(arms: list[Arm]) -> Iterator[tuple[Finding, str]]:
    """The gravest first, each with its points. One that several points share is there once."""
    results = [result for arm in arms for result in arm.results]
    each = dict.fromkeys(found for result in results for found in result.findings)
    for found in sorted(each, key=lambda found: WORST_FIRST.index(found.level)):
        same = [result for result in results if found in result.findings]
        yield found, "all points" if len(same) == len(results) > 1 else named(arms, same)
