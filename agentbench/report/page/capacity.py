"""The charts of a target: each arm's way to its bounds, and capacity against DRAM."""

import re
from statistics import median_high

from agentbench.compare.arms import Arm
from agentbench.compare.capacity import Capacity, capacities
from agentbench.core.groups import grouped
from agentbench.core.text import number
from agentbench.report.page import plot
from agentbench.report.page.colours import INK, Look
from agentbench.report.page.curves import arm_line
from agentbench.report.page.plot import Figure
from agentbench.results.summary import Condition


def capacity_charts(arms: list[Arm], looks: dict[Arm, Look]) -> list[Figure]:
    if not (found := capacities(arms)):
        return []
    slo, stamped = found[0].sample.results[0].figures.slo, plot.stamped([r for a in arms for r in a.results])
    assert slo
    charts = [_against_bound(found, looks, stamped, *numbered) for numbered in enumerate(slo.conditions)]
    return charts + (
        [_against_dram(found, looks, stamped)] if any(arm.labels["dram_gb"] for arm in arms) else []
    )


def _against_bound(
    found: list[Capacity], looks: dict[Arm, Look], stamped: list[str], place: int, bound: Condition
) -> Figure:
    """A miss that has no figure is an arrow at the bound. No line leads to it, or it would look measured."""
    unit, past = ("s", "triangle-up") if "<" in bound.condition else ("tok/s", "triangle-down")
    data, values = [], [bound.limit]
    for one in found:
        each = {
            conc: [r.figures.slo.conditions[place] for r in side.results if r.valid and r.figures.slo]
            for conc, side in one.sides.items()
        }
        typical = {c: median_high(k) for c, same in each.items() if (k := [s.value for s in same if s.value])}
        name, line = plot.marked(one.arm.name, one.sample.results), arm_line(one.arm, looks[one.arm], stamped)
        said = [plot.text(name, f"concurrency {conc}", f"{number(n)} {unit}") for conc, n in typical.items()]
        data.append(line | {"x": list(typical), "y": plot.rounded(typical.values()), "hovertext": said})
        values += typical.values()
        if missed := [conc for conc in each if conc not in typical and one.misses(conc, place)]:
            said = [plot.text(name, f"concurrency {conc}", "a miss without a figure") for conc in missed]
            marker = {"symbol": past, "size": 14, "color": looks[one.arm].colour}
            spots = {"x": missed, "y": [bound.limit] * len(missed), "hovertext": said}
            data.append(line | spots | {"mode": "markers", "marker": marker, "showlegend": not typical})
    limit = {"type": "line", "xref": "paper", "x0": 0, "x1": 1, "y0": bound.limit, "y1": bound.limit}
    return plot.figure(
        f"Against {bound.condition}",
        data,
        [one.arm for one in found],
        356,
        xaxis=plot.axis("Agents", rangemode="tozero"),
        yaxis=plot.wide_axis(f"{re.split('[<>]', bound.condition)[0]}, {unit}", values),
        shapes=[limit | {"line": {"color": INK, "width": 1, "dash": "dot"}}],
    )


def _against_dram(found: list[Capacity], looks: dict[Arm, Look], stamped: list[str]) -> Figure:
    """A bar reaches up to the lowest concurrency that missed."""
    data = []
    for same in grouped(found, lambda one: one.family).values():
        same = sorted(same, key=lambda one: one.budget_gb)
        first = same[0].arm
        said = [
            plot.text(
                plot.marked(one.arm.name, one.sample.results),
                f"serves {one.served}",
                f"misses at {one.bracket.missed}" if one.bracket.missed else "no miss yet",
            )
            for one in same
        ]
        room = [(one.bracket.missed or one.served) - one.served for one in same]
        line = arm_line(first, looks[first], stamped) | plot.of_arms(one.arm.name for one in same)
        name = (
            " ".join(word for word in first.name.split() if word != first.labels["dram_gb"])
            or first.labels["offload"]
        )
        spots = {"x": [one.budget_gb for one in same], "y": [one.served for one in same], "hovertext": said}
        bars = {"array": room, "arrayminus": [0] * len(room), "thickness": 1, "color": looks[first].colour}
        data.append(line | spots | {"name": plot.text(plot.shortened(name)), "error_y": bars})
    axes = {
        "xaxis": plot.axis("GB of DRAM", rangemode="tozero"),
        "yaxis": plot.axis("Agents", rangemode="tozero"),
    }
    return plot.figure("Capacity against DRAM", data, [one.arm for one in found], 356, **axes)
