"""The charts with a line for each arm: the Pareto frontier, and each figure by concurrency."""

from collections.abc import Callable
from statistics import geometric_mean

from agentbench.compare.arms import Arm
from agentbench.core.groups import grouped
from agentbench.inputs.result import Result
from agentbench.report.comparison import value_text
from agentbench.report.page.figure import (
    COLOURS,
    GREY,
    RED,
    Figure,
    axis,
    figure,
    marked,
    rounded,
    shortened,
    stamped,
    text,
    wide_axis,
)
from agentbench.report.points import beside_published, title_of
from agentbench.results.metrics import INTERACTIVITY, OUTPUT, PER_GPU, TIMES, TOTAL, Metric

Spot = tuple[float, float]

_INTERACTIVITY = INTERACTIVITY.at(90)
_BY_CONCURRENCY = {f"{metric.label}, {metric.key.replace('p50', 'median')}": metric for metric in TIMES}
_BY_CONCURRENCY |= {title_of(rate): rate for rate in (TOTAL, OUTPUT)}
_MOST_LABELS = 12
_SYMBOLS = ("circle", "square", "diamond", "triangle-up", "triangle-down", "hexagon", "star")
_DASHES = ("solid", "dash", "dot", "dashdot")


def frontier_chart(arms: list[Arm]) -> Figure | None:
    published = beside_published(arms)

    def spot(result: Result) -> Spot | None:
        x, y = _INTERACTIVITY.of(result.figures), PER_GPU.of(result.figures_beside(published))
        return (x, y) if x and y else None

    def says(at: Spot) -> str:
        return f"{value_text(PER_GPU, at[1])} a GPU, {value_text(_INTERACTIVITY, at[0])} a user"

    results = [result for arm in arms for result in arm.results]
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
                "name": marked("frontier", same, stamped(results)),
                "mode": "lines+markers",
                "line": {"color": "rgba(122,132,148,.25)", "width": 9},
                "marker": {"color": "rgba(122,132,148,.25)", "size": 19},
                "hoverinfo": "skip",
            }
        )
    data = lines + _arm_traces(arms, spot, says, lambda at: len(results) <= _MOST_LABELS or at in on_frontier)
    x_axis = axis("p90 interactivity, end to end (tok/s a user)", rangemode="tozero")
    return figure(data, results, 460, xaxis=x_axis, yaxis=axis("Total tok/s a GPU", rangemode="tozero"))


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
    results, published = [result for arm in arms for result in arm.results], beside_published(arms)

    def spot(result: Result) -> Spot | None:
        value = metric.of(result.figures_beside(published))
        return (result.point.conc, value * metric.scale) if value else None

    if not (values := [at[1] for at in map(spot, results) if at]):
        return None
    concs = sorted({result.point.conc for result in results})
    x_axis = axis("Concurrency", type="category", categoryorder="array", categoryarray=concs)
    data = _arm_traces(arms, spot, lambda at: value_text(metric, at[1] / metric.scale), lambda _: False)
    y_axis = wide_axis(metric.unit, values) if metric in TIMES else axis(metric.unit, rangemode="tozero")
    return figure(data, results, 320, xaxis=x_axis, yaxis=y_axis)


def _means(arm: Arm, among: list[Result], spot: Callable[[Result], Spot | None]) -> dict[int, Spot]:
    """Over its repeats, by concurrency. The luckiest repeat would else be the one on the frontier."""
    found = [(result.point.conc, at) for result in arm.results if result in among and (at := spot(result))]
    return {
        conc: (geometric_mean(at[0] for _, at in same), geometric_mean(at[1] for _, at in same))
        for conc, same in sorted(grouped(found, lambda one: one[0]).items())
    }


def _xy(spots: list[Spot]) -> Figure:
    return {"x": rounded(x for x, _ in spots), "y": rounded(y for _, y in spots)}


def _arm_traces(
    arms: list[Arm],
    spot: Callable[[Result], Spot | None],
    says: Callable[[Spot], str],
    labelled: Callable[[Spot], bool],
) -> list[Figure]:
    data: list[Figure] = []
    backends = grouped(arms, lambda arm: arm.labels["offload"])
    by_backend = len(backends) > 1 and max(map(len, backends.values())) <= len(_DASHES)
    plain = stamped([result for arm in arms for result in arm.results])
    offloading = [name for name in backends if name != "none"]
    for number, arm in enumerate(arms):
        backend, valid = arm.labels["offload"], [result for result in arm.results if result.valid]
        colour, dash = COLOURS[number % len(COLOURS)], _DASHES[number // len(COLOURS) % len(_DASHES)]
        if by_backend:
            colour = GREY if backend == "none" else COLOURS[offloading.index(backend) % len(COLOURS)]
            # With one arm for each backend, dashes keep a line in sight that lies under another.
            dash = _DASHES[
                backends[backend].index(arm)
                if len(backends) < len(arms)
                else max(0, number - 1) % len(_DASHES)
            ]
        hollow = "-open" if any(result.simulated for result in arm.results) else ""
        if means := _means(arm, valid, spot):
            name = marked(arm.name, valid)
            data.append(
                {
                    **_xy(list(means.values())),
                    "name": text(marked(shortened(arm.name), valid, plain)),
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
                    "hovertext": [text(name, f"concurrency {conc}", says(at)) for conc, at in means.items()],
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
            text(marked(a.name, [r]), f"concurrency {r.point.conc}", says(at)) for a, r, at in invalid
        ],
        "hoverinfo": "text",
    }
    return [*data, crosses] if invalid else data
