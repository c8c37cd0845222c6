"""The charts with a row for each point: where its prompts came from, and what that did to TTFT."""

from dataclasses import replace
from typing import Any

from agentbench.core.text import percent
from agentbench.inputs.result import Result
from agentbench.report.comparison import value_text
from agentbench.report.page import plot
from agentbench.report.page.colours import BAD, COMPUTED, GPU, HOST, INK
from agentbench.report.page.plot import Figure
from agentbench.report.points import Row
from agentbench.results.metrics import TTFT

_SOURCES = (("GPU", "gpu_share", GPU), ("host", "host_share", HOST), ("computed", "computed_share", COMPUTED))
_ROW_PIXELS, _FRAME_PIXELS = 30, 146


def sources_chart(points: list[Row]) -> Figure | None:
    if not (rows := [row for row in points if row.result.figures.cache.gpu_share is not None]):
        return None

    def says(row: Row) -> str:
        cache = row.result.figures.cache
        shares = (f"{name} {percent(getattr(cache, key))}" for name, key, _ in _SOURCES)
        ideal = f"ideal reuse {percent(cache.ideal_share)}"
        return plot.text(plot.marked(row.name, [row.result]), ", ".join(shares), ideal)

    def trace(name: str, key: str, **look: Any) -> Figure:
        shares = [getattr(row.result.figures.cache, key) for row in rows]
        place = {"x": plot.rounded(shares), "y": list(range(len(rows)))}
        arms = plot.of_arms(row.arm.name for row in rows)
        return {"name": name, **place, "hovertext": list(map(says, rows)), **arms, **look}

    data = [
        trace(n, key, type="bar", orientation="h", marker={"color": colour}) for n, key, colour in _SOURCES
    ]
    tick = {"symbol": "line-ns", "size": 19, "line": {"color": INK, "width": 2.5}}
    data.append(trace("ideal reuse", "ideal_share", mode="markers", marker=tick))
    ticks: dict[str, Any] = {"tickformat": ".0%", "tickvals": [0, 0.25, 0.5, 0.75], "tickangle": 0}
    x_axis = plot.axis("Share of prompt tokens", range=[0, 1.005], **ticks)
    return _by_point("Prompt tokens by source", data, rows, xaxis=x_axis, barmode="stack", bargap=0.3)


def reuse_chart(points: list[Row]) -> Figure | None:
    bins = {r: r.records.detail.prompts for r, _, _ in points if r.records and r.records.detail}
    if not (rows := [row for row in points if bins.get(row.result)]):
        return None
    data = []
    for kind, colour, shift in (("reused", INK, -0.16), ("recomputed", COMPUTED, 0.16)):
        found = [(place, r, n, one) for place, (r, n, _) in enumerate(rows) if (one := bins[r].get(kind))]
        times_ms = [[time_s * 1e3 for time_s in one.ttft_s] for *_, one in found]
        whiskers = {
            "array": plot.rounded(high - middle for _, middle, high in times_ms),
            "arrayminus": plot.rounded(middle - low for low, middle, _ in times_ms),
        }
        data.append(
            {
                "name": kind,
                "x": plot.rounded(middle for _, middle, _ in times_ms),
                "y": [place + shift for place, *_ in found],
                "mode": "markers",
                "marker": {"color": colour, "size": 8},
                "error_x": {**whiskers, "symmetric": False, "width": 0, "thickness": 1.5, "color": colour},
                "hovertext": [
                    plot.text(
                        plot.marked(name, [result]),
                        f"{one.count:,} {kind} prompts, median {one.median_tokens:,.0f} tokens",
                        f"median TTFT {value_text(TTFT, one.ttft_s[1])}",
                    )
                    for _, result, name, one in found
                ],
                **plot.of_arms(rows[place].arm.name for place, *_ in found),
            }
        )
    times_s = (time_s for row in rows for one in bins[row.result].values() for time_s in one.ttft_s)
    return _by_point("TTFT, reused and recomputed", data, rows, xaxis=plot.wide_axis("TTFT in ms", times_s))


def _by_point(title: str, data: list[Figure], rows: list[Row], **layout: Any) -> Figure:
    everywhere = plot.stamped([row.result for row in rows])

    def label(result: Result, name: str) -> str:
        marks = ", ".join(mark for mark in result.marks if mark not in everywhere)
        said = plot.text(plot.shortened(name), *filter(None, [marks]))
        return said if result.valid else f'<span style="color:{BAD}">{said}</span>'

    ticks: dict[str, Any] = {
        "tickvals": list(range(len(rows))),
        "ticktext": [label(row.result, row.name) for row in rows],
    }
    y_axis = plot.axis(
        range=[len(rows) - 0.5, -0.5], showgrid=False, ticklabelstandoff=6, tickfont={"size": 11}, **ticks
    )
    height = _FRAME_PIXELS + _ROW_PIXELS * len(rows)
    arms = [replace(row.arm, results=[row.result]) for row in rows]
    meta = {"rows": [row.arm.name for row in rows], "row_pixels": _ROW_PIXELS}
    return plot.figure(title, data, arms, height, yaxis=y_axis, meta=meta, **layout)
