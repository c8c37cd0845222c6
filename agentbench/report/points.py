"""All the points and their findings as rows of text, for a page and for Markdown."""

from collections.abc import Iterator

from agentbench.compare.arms import Arm
from agentbench.core.findings import WORST_FIRST
from agentbench.core.groups import grouped
from agentbench.core.text import ABSENT, listed, number, one_line, percent
from agentbench.inputs.result import Result

PUBLISHED = "Beside published results, this throughput follows InferenceX's formula, which has the drain."
# Each column's title, metric and scale. No scale: a share.
_COLUMNS = (
    ("TTFT p50 ms", "ttft_s.p50", 1e3),
    ("TTFT p90 ms", "ttft_s.p90", 1e3),
    ("TPOT p50 ms", "tpot_s.p50", 1e3),
    ("TPOT p90 ms", "tpot_s.p90", 1e3),
    ("Interactivity p90 tok/s", "interactivity_tps.p90", 1),
    ("Output tok/s", "throughput.output_tps", 1),
    ("Total tok/s", "throughput.total_tps", 1),
    ("Total tok/s a GPU", "throughput.total_tps_per_gpu", 1),
    ("From GPU", "cache.gpu_share", None),
    ("From host", "cache.host_share", None),
    ("Computed", "cache.computed_share", None),
)


def each_point(arms: list[Arm]) -> Iterator[tuple[Arm, Result, str]]:
    """By concurrency, each with a name that no other has."""
    found = [(arm, result) for arm in arms for result in arm.results]
    for conc, same in sorted(grouped(found, lambda one: one[1].point.conc).items()):
        for arm, repeats in grouped(same, lambda one: one[0]).items():
            for run, (_, result) in enumerate(repeats, 1):
                yield arm, result, f"{arm.name}, conc {conc}{f', run {run}' * (len(repeats) > 1)}"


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


def beside_published(arms: list[Arm]) -> bool:
    return not all(result.records for arm in arms for result in arm.results)


def subject(results: list[Result]) -> str:
    """What all the points have in common or, beside published ones, all of ours."""
    results = [result for result in results if result.records] or results
    parts = (
        {result.point.model for result in results},
        {result.point.runner for result in results},
        {
            result.point.gpus and f"{result.point.gpus} GPU{'s' * (result.point.gpus > 1)}"
            for result in results
        },
        {result.dram_gb and f"{result.dram_gb:g} GB of host KV" for result in results if result.offloads},
        {f"scenario {result.point.scenario}" for result in results},
    )
    common = (str(value) for values in parts if len(values) == 1 for value in values if value)
    return one_line(", ".join(common) or f"{len(results)} points")


def point_rows(arms: list[Arm]) -> list[list[str]]:
    """The first is the head."""
    rows, published = (
        [["Point", "Requests", *(title for title, _, _ in _COLUMNS), "Verdict"]],
        beside_published(arms),
    )
    for _, result, name in each_point(arms):
        counts = result.summary["requests"]
        done = ABSENT if counts["ok"] is None else f"{counts['ok'] + (counts['short'] or 0):,}"
        values = ((result.figure(metric, beside_published=published), scale) for _, metric, scale in _COLUMNS)
        cells = (number(value, scale) if scale else percent(value) for value, scale in values)
        verdict = ["valid"] * (result.valid and bool(result.records)) + result.marks
        rows.append([name, done, *cells, ", ".join(verdict)])
    return rows


def shared_findings(arms: list[Arm]) -> list[tuple[str, str, str, str]]:
    """Level, code, message and points. One that several points share is there once."""
    results = [result for arm in arms for result in arm.results]
    said = (((f["level"], f["code"], f["message"]), r) for r in results for f in r.summary["findings"])
    found = [
        (*key, "all points" if len(same) == len(results) > 1 else named(arms, [r for _, r in same]))
        for key, same in grouped(said, lambda one: one[0]).items()
    ]
    return sorted(found, key=lambda one: WORST_FIRST.index(one[0]))
