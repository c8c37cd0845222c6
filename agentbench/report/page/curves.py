"""The charts with a line for each arm: the Pareto frontier, and each figure by concurrency."""

from collections.abc import Callable, Iterator
from statistics import geometric_mean

from agentbench.compare.arms import Arm
from agentbench.core.groups import grouped
from agentbench.inputs.result import Result, any_published
from agentbench.report.comparison import value_text
from agentbench.report.page import plot
from agentbench.report.page.plot import COLOURS, GREY, RED, Figure
from agentbench.report.points import title_of
from agentbench.results.metrics import INTERACTIVITY, OUTPUT, PER_GPU, TIMES, TOTAL, Metric

Spot = tuple[float, float]

_INTERACTIVITY = INTERACTIVITY.at(90)
_BY_CONCURRENCY = {f"{metric.label}, {metric.key.replace('p50', 'median')}": metric for metric in TIMES}
_BY_CONCURRENCY |= {title_of(rate): rate for rate in (TOTAL, OUTPUT)}
_MOST_LABELS = 12
_SYMBOLS = ("circle", "square", "diamond", "triangle-up", "triangle-down", "hexagon", "star")
_DASHES = ("solid", "dash", "dot", "dashdot")


def frontier_chart(arms: list[Arm]) -> Figure | None:
    results = [result for arm in arms for result in arm.results]
    published = any_published(results)

    def spot(result: Result) -> Spot | None:
        x, y = _INTERACTIVITY.of(result.figures), PER_GPU.of(result.figures_beside(published))
        return (x, y) if x and y else None

    def says(at: Spot) -> str:
        return f"{value_text(PER_GPU, at[1])} a GPU, {value_text(_INTERACTIVITY, at[0])} a user"

    if not any(map(spot, results)):
        return None
    lines, on_frontier = [], []
    # One frontier over simulated and real points, or over two workloads, would be nobody's choice.
    for same in grouped((result for result in results if result.valid), _kind).values():
        best = _undominated([at for arm in arms for at in _means(arm, same, spot).values()])
        on_frontier += best
        lines.append(
            {
                **_xy(best),
                "name": plot.marked("frontier", same, plot.stamped(results)),
                "mode": "lines+markers",
                "line": {"color": "rgba(122,132,148,.25)", "width": 9},
                "marker": {"color": "rgba(122,132,148,.25)", "size": 19},
                "hoverinfo": "skip",
            }
        )
    data = lines + _arm_traces(arms, spot, says, lambda at: len(results) <= _MOST_LABELS or at in on_frontier)
    x_axis = plot.axis("p90 interactivity, end to end (tok/s a user)", rangemode="tozero")
    y_axis = plot.axis("Total tok/s a GPU", rangemode="tozero")
    return plot.figure(data, results, 460, xaxis=x_axis, yaxis=y_axis)


def _kind(result: Result) -> object:
    return result.origin, result.point.model, *sorted(result.settings["workload"].items())


def _undominated(spots: list[Spot]) -> list[Spot]:
    best: list[Spot] = []
    for at in sorted(spots, reverse=True):
        best += [at] if not best or at[1] > best[-1][1] else []
    return best


def concurrency_charts(arms: list[Arm]) -> dict[str, Figure]:
    charts = {title: _by_concurrency(arms, metric) for title, metric in _BY_CONCURRENCY.items()}
    return {title: chart for title, chart in charts.items() if chart}


def _by_concurrency(arms: list[Arm], metric: Metric) -> Figure | None:
    results = [result for arm in arms for result in arm.results]
    published = any_published(results)

    def spot(result: Result) -> Spot | None:
        value = metric.of(result.figures_beside(published))
        return (result.point.conc, value * metric.scale) if value else None

    if not (values := [at[1] for at in map(spot, results) if at]):
        return None
    concs = sorted({result.point.conc for result in results})
    x_axis = plot.axis("Concurrency", type="category", categoryorder="array", categoryarray=concs)
    data = _arm_traces(arms, spot, lambda at: value_text(metric, at[1] / metric.scale), lambda _: False)
    unit = metric.unit
    y_axis = plot.wide_axis(unit, values) if metric in TIMES else plot.axis(unit, rangemode="tozero")
    return plot.figure(data, results, 320, xaxis=x_axis, yaxis=y_axis)


def _means(arm: Arm, among: list[Result], spot: Callable[[Result], Spot | None]) -> dict[int, Spot]:
    """Over its repeats, by concurrency. The luckiest repeat would else be the one on the frontier."""
    found = [(result.point.conc, at) for result in arm.results if result in among and (at := spot(result))]
    return {
        conc: (geometric_mean(at[0] for _, at in same), geometric_mean(at[1] for _, at in same))
        for conc, same in sorted(grouped(found, lambda one: one[0]).items())
    }


def _xy(spots: list[Spot]) -> Figure:
    return {"x": plot.rounded(x for x, _ in spots), "y": plot.rounded(y for _, y in spots)}


def _line_styles(arms: list[Arm]) -> Iterator[tuple[str, str]]:
    """Each arm's colour and dashes. Where the dashes suffice, a backend has one colour."""
    backends = grouped(arms, lambda arm: arm.labels["offload"])
    offloading = [name for name in backends if name != "none"]
    for number, arm in enumerate(arms):
        if len(backends) == 1 or max(map(len, backends.values())) > len(_DASHES):
            yield COLOURS[number % len(COLOURS)], _DASHES[number // len(COLOURS) % len(_DASHES)]
            continue
        backend = arm.labels["offload"]
        colour = GREY if backend == "none" else COLOURS[offloading.index(backend) % len(COLOURS)]
        # With one arm for each backend, dashes keep a line in sight that lies under another.
        dash = backends[backend].index(arm) if len(backends) < len(arms) else max(0, number - 1)
        yield colour, _DASHES[dash % len(_DASHES)]


def _arm_traces(
    arms: list[Arm],
    spot: Callable[[Result], Spot | None],
    says: Callable[[Spot], str],
    labelled: Callable[[Spot], bool],
) -> list[Figure]:
    data: list[Figure] = []
    plain = plot.stamped([result for arm in arms for result in arm.results])
    for number, (arm, (colour, dash)) in enumerate(zip(arms, _line_styles(arms), strict=True)):
        valid = [result for result in arm.results if result.valid]
        hollow = "-open" if any(result.simulated for result in arm.results) else ""
        if means := _means(arm, valid, spot):
            name = plot.marked(arm.name, valid)
            data.append(
                {
                    **_xy(list(means.values())),
                    "name": plot.text(plot.marked(plot.shortened(arm.name), valid, plain)),
                    "mode": "lines+markers+text",
                    "line": {"color": colour, "dash": dash, "width": 1.8},
                    "marker": {
                        "symbol": _SYMBOLS[number % len(_SYMBOLS)] + hollow,
                        "size": 9,
                        "line": {"width": 1.6 if hollow else 0},
                    },
                    "text": [str(conc) * labelled(at) for conc, at in means.items()],
                    "textposition": ("top right", "bottom left", "top left", "bottom right")[number % 4],
                    "textfont": {"color": colour, "size": 11},
                    "cliponaxis": False,
                    "hovertext": [
                        plot.text(name, f"concurrency {conc}", says(at)) for conc, at in means.items()
                    ],
                    "hoverinfo": "text",
                }
            )
    invalid = [(arm, r, at) for arm in arms for r in arm.results if not r.valid and (at := spot(r))]
    crosses = {
        **_xy([at for _, _, at in invalid]),
        "name": "INVALID",
        "mode": "markers",
        "marker": {"symbol": "x", "size": 11, "color": RED},
        "hovertext": [
            plot.text(plot.marked(a.name, [r]), f"concurrency {r.point.conc}", says(at))
            for a, r, at in invalid
        ],
        "hoverinfo": "text",
    }
    return [*data, crosses] if invalid else data
