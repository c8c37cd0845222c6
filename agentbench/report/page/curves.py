"""The charts with a line for each arm: the Pareto frontier, and each figure by concurrency."""

from collections.abc import Callable
from statistics import geometric_mean

from agentbench.compare.arms import Arm
from agentbench.core.groups import grouped
from agentbench.inputs.result import Result, any_published
from agentbench.report.comparison import value_text
from agentbench.report.page import plot
from agentbench.report.page.colours import BAD, BEST, Look
from agentbench.report.page.plot import Figure
from agentbench.report.points import STALLS, title_of
from agentbench.results.metrics import INTERACTIVITY, OUTPUT, PER_GPU, TIMES, TOTAL, Metric

Spot = tuple[float, float]

_INTERACTIVITY = INTERACTIVITY.at(90)
_BY_CONCURRENCY = (*TIMES, *STALLS, TOTAL, OUTPUT)


def frontier_chart(arms: list[Arm], looks: dict[Arm, Look]) -> Figure | None:
    results = [result for arm in arms for result in arm.results]
    published = any_published(results)

    def spot(result: Result) -> Spot | None:
        x, y = _INTERACTIVITY.of(result.figures), PER_GPU.of(result.figures_beside(published))
        return (x, y) if x and y else None

    def says(at: Spot) -> str:
        return f"{value_text(PER_GPU, at[1])} a GPU, {value_text(_INTERACTIVITY, at[0])} a user"

    if not any(map(spot, results)):
        return None
    bands = []
    # One frontier over simulated and real points, or over two workloads, would be nobody's choice.
    for same in grouped((result for result in results if result.valid), _kind).values():
        found = [(arm.name, at) for arm in arms for at in _means(arm, same, spot).values()]
        bands.append(
            {
                **_xy([at for _, at in found]),
                # page.js keeps those that no other beats, of the arms that pass the filter.
                **plot.of_arms((name for name, _ in found), frontier=True),
                "name": plot.marked("frontier", same, plot.stamped(results)),
                "mode": "lines+markers",
                "line": {"color": BEST, "width": 9},
                "marker": {"color": BEST, "size": 19},
                "hoverinfo": "skip",
            }
        )
    data = bands + _arm_traces(arms, looks, spot, says, labelled=True)
    x_axis = plot.axis("p90 interactivity, end to end (tok/s a user)", rangemode="tozero")
    y_axis = plot.axis("Total tok/s a GPU", rangemode="tozero")
    return plot.figure("Throughput against interactivity", data, arms, 480, xaxis=x_axis, yaxis=y_axis)


def _kind(result: Result) -> object:
    return result.origin, result.point.model, *sorted(result.settings["workload"].items())


def concurrency_charts(arms: list[Arm], looks: dict[Arm, Look]) -> list[Figure]:
    charts = (_by_concurrency(arms, looks, metric) for metric in _BY_CONCURRENCY)
    return list(filter(None, charts))


def _by_concurrency(arms: list[Arm], looks: dict[Arm, Look], metric: Metric) -> Figure | None:
    results = [result for arm in arms for result in arm.results]
    published = any_published(results)

    def spot(result: Result) -> Spot | None:
        value = metric.of(result.figures_beside(published))
        return (result.point.conc, value * metric.scale) if value else None

    if not (values := [at[1] for at in map(spot, results) if at]):
        return None
    concs = sorted({result.point.conc for result in results})
    x_axis = plot.axis("Concurrency", type="category", categoryorder="array", categoryarray=concs)
    data = _arm_traces(arms, looks, spot, lambda at: value_text(metric, at[1] / metric.scale), labelled=False)
    return plot.figure(title_of(metric), data, arms, 356, xaxis=x_axis, yaxis=metric_axis(metric, values))


def metric_axis(metric: Metric, values: list[float]) -> Figure:
    unit = metric.unit
    return plot.wide_axis(unit, values) if unit == "ms" else plot.axis(unit, rangemode="tozero")


def _means(arm: Arm, among: list[Result], spot: Callable[[Result], Spot | None]) -> dict[int, Spot]:
    """Over its repeats, by concurrency. The luckiest repeat would else be the one on the frontier."""
    found = [(result.point.conc, at) for result in arm.results if result in among and (at := spot(result))]
    return {
        conc: (geometric_mean(at[0] for _, at in same), geometric_mean(at[1] for _, at in same))
        for conc, same in sorted(grouped(found, lambda one: one[0]).items())
    }


def _xy(spots: list[Spot]) -> Figure:
    return {"x": plot.rounded(x for x, _ in spots), "y": plot.rounded(y for _, y in spots)}


def arm_line(arm: Arm, look: Look, stamped: list[str]) -> Figure:
    """All of an arm's trace but its `x`, `y` and `hovertext`. Its legend leaves out the `stamped` marks."""
    hollow = "-open" * any(result.simulated for result in arm.results)
    valid = [result for result in arm.results if result.valid]
    return {
        **plot.of_arm(arm.name),
        "name": plot.text(plot.marked(plot.shortened(arm.name), valid, stamped)),
        "mode": "lines+markers",
        "line": {"color": look.colour, "dash": look.dash, "width": 1.8},
        "marker": {"symbol": look.symbol + hollow, "size": 9, "line": {"width": 1.6 if hollow else 0}},
        "cliponaxis": False,
    }


def crosses(names: list[str], **place: object) -> Figure:
    """Of invalid points, from the name of each one's arm."""
    marker = {"symbol": "x", "size": 11, "color": BAD}
    return {"name": "INVALID", "mode": "markers", "marker": marker, **plot.of_arms(names), **place}


def _arm_traces(
    arms: list[Arm],
    looks: dict[Arm, Look],
    spot: Callable[[Result], Spot | None],
    says: Callable[[Spot], str],
    *,
    labelled: bool,
) -> list[Figure]:
    data: list[Figure] = []
    stamped = plot.stamped([result for arm in arms for result in arm.results])
    for number, arm in enumerate(arms):
        valid = [result for result in arm.results if result.valid]
        if means := _means(arm, valid, spot):
            name = plot.marked(arm.name, valid)
            said = [plot.text(name, f"concurrency {conc}", says(at)) for conc, at in means.items()]
            labels = {
                "mode": "lines+markers+text",
                "text": list(map(str, means)),
                "textposition": ("top right", "bottom left", "top left", "bottom right")[number % 4],
                "textfont": {"color": looks[arm].colour, "size": 11},
            }
            line = arm_line(arm, looks[arm], stamped) | _xy(list(means.values())) | {"hovertext": said}
            data.append(line | labels if labelled else line)
    if invalid := [(arm, r, at) for arm in arms for r in arm.results if not r.valid and (at := spot(r))]:
        said = [
            plot.text(plot.marked(a.name, [r]), f"concurrency {r.point.conc}", says(at))
            for a, r, at in invalid
        ]
        place = _xy([at for _, _, at in invalid])
        data.append(crosses([arm.name for arm, _, _ in invalid], **place, hovertext=said))
    return data
