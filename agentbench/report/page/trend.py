"""Several nights: for each concurrency, a line for each arm over their dates."""

from dataclasses import replace
from statistics import geometric_mean

from agentbench.compare.arms import Arm
from agentbench.compare.nights import Nights
from agentbench.core.groups import grouped
from agentbench.inputs.result import Result
from agentbench.report.comparison import value_text
from agentbench.report.page import plot
from agentbench.report.page.colours import Look
from agentbench.report.page.curves import arm_line, crosses, metric_axis
from agentbench.report.page.filters import RUN
from agentbench.report.page.plot import Figure
from agentbench.report.points import title_of
from agentbench.results.metrics import TOTAL, TPOT, TTFT, Metric

_METRICS = (TTFT.at(50), TTFT.at(90), TPOT.at(50), TOTAL)


def trend_charts(nights: Nights, arms: list[Arm], looks: dict[Arm, Look]) -> dict[int, list[Figure]]:
    """By concurrency."""
    arm_of = {result: arm for arm in arms for result in arm.results}
    by_conc = grouped((result for arm in nights.arms for result in arm.results), lambda one: one.point.conc)
    charts = {
        conc: list(filter(None, (_chart(nights, conc, metric, arm_of, looks) for metric in _METRICS)))
        for conc, same in sorted(by_conc.items())
        if len({result.source for result in same}) > 1
    }
    return {conc: figures for conc, figures in charts.items() if figures}


def _chart(
    nights: Nights, conc: int, metric: Metric, arm_of: dict[Result, Arm], looks: dict[Arm, Look]
) -> Figure | None:
    dates = {source: f"{began:%Y-%m-%d %H:%M:%S}" for source, began in nights.began.items()}
    each = (result for arm in nights.arms for result in arm.results if result.point.conc == conc)
    if not (values := {result: value for result in each if (value := metric.of(result.figures))}):
        return None

    def markers(found: list[tuple[str, list[Result]]]) -> Figure:
        """From each one's arm and repeats."""
        means = [geometric_mean(values[result] for result in same) for _, same in found]
        return {
            "x": [dates[same[0].source] for _, same in found],
            "y": plot.rounded(mean * metric.scale for mean in means),
            "hovertext": [
                plot.text(plot.marked(name, same), _night(same[0], dates), value_text(metric, mean))
                for (name, same), mean in zip(found, means, strict=True)
            ],
        }

    data, invalid, stamped = [], [], plot.stamped(list(values))
    for arm in nights.arms:
        drawn = sorted((r for r in arm.results if r in values), key=lambda r: nights.began[r.source])
        invalid += [(arm.name, [result]) for result in drawn if not result.valid]
        if by_night := grouped((result for result in drawn if result.valid), lambda one: one.source):
            own = arm_of[drawn[0]]
            line = arm_line(arm, looks[own], stamped) | plot.of_arm(own.name)
            line["marker"]["size"] = 6
            data.append(line | markers([(arm.name, same) for same in by_night.values()]))
    data += [crosses([arm_of[same[0]].name for _, same in invalid], **markers(invalid))] if invalid else []
    return plot.figure(
        f"{title_of(metric)} at concurrency {conc}",
        data,
        [replace(arm_of[result], results=[result]) for result in values],
        356,
        xaxis=plot.axis("Date, UTC", type="date"),
        yaxis=metric_axis(metric, [value * metric.scale for value in values.values()]),
        meta={"ignores": RUN},
    )


def _night(result: Result, dates: dict[str, str]) -> str:
    version = result.settings.get("version", {}).get("engine")
    return ", ".join(
        filter(None, (dates[result.source][:16], result.source, version and f"engine {version}"))
    )
