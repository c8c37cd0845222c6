"""What all charts share. A figure is plotly.js's own JSON, which spares importing plotly's classes."""

import html
import math
from collections.abc import Iterable
from typing import Any

from agentbench.core.text import one_line
from agentbench.inputs.result import Result

Figure = dict[str, Any]

# Okabe and Ito's, which colour-blind readers can tell apart.
BLUE, ORANGE, GREEN, SKY = "#0072b2", "#e69f00", "#009e73", "#56b4e9"
COLOURS = BLUE, ORANGE, GREEN, "#cc79a7", SKY, "#d55e00"
INK, GREY, GRID, RED = "#1c2430", "#7a8494", "#e8ebf0", "#c4162a"
_LABEL_CHARACTERS = 34


def text(*lines: str) -> str:
    """plotly reads tags in any label, links included."""
    return "<br>".join(html.escape(one_line(line), quote=False) for line in lines)


def shortened(name: str) -> str:
    """From the middle, since names differ at either end. The hover text has the whole."""
    half = _LABEL_CHARACTERS // 2
    return name if len(name) <= _LABEL_CHARACTERS else f"{name[: half - 1]}…{name[-half:]}"


def stamped(results: list[Result]) -> list[str]:
    """The mark that no label of a chart need repeat, since its stamp says it of all."""
    return ["simulated"] * all(r.simulated for r in results) + ["dry"] * all(r.dry for r in results)


def marked(name: str, results: Iterable[Result], but: Iterable[str] = ()) -> str:
    said = {*name.split(), *but}
    marks = dict.fromkeys(mark for result in results for mark in result.marks if mark not in said)
    return f"{name} ({', '.join(marks)})" if marks else name


def rounded(values: Iterable[float | None]) -> list[float | None]:
    return [float(f"{value:.5g}") if value is not None and math.isfinite(value) else None for value in values]


def axis(title: str = "", **more: Any) -> dict[str, Any]:
    look = {"gridcolor": GRID, "zeroline": False, "automargin": True, "ticks": "", "separatethousands": True}
    return {"title": {"text": title, "standoff": 8}, **look, **more}


def wide_axis(title: str, values: Iterable[float | None]) -> dict[str, Any]:
    """From zero, unless the values span so much that the small ones would all look alike."""
    known = [value for value in values if value]
    decades = math.log10(max(known) / min(known)) if known else 0
    if decades < 1.3:
        return axis(title, rangemode="tozero")
    steps = (1, 2, 5) if decades < 1.7 else (1, 3) if decades < 2.3 else (1,)
    ticks = [step * 10.0**power for power in range(-3, 9) for step in steps]
    labels = [f"{tick:,.0f}" if tick >= 1 else f"{tick:g}" for tick in ticks]
    return axis(f"{title}, log scale", type="log", tickvals=ticks, ticktext=labels, tickangle=0)


def figure(data: list[Figure], results: list[Result], height: int, **layout: Any) -> Figure:
    """The stamp lies inside the chart, so that it stays in a picture of the chart alone."""
    stamps = []
    for word, count in (
        ("SIMULATED", sum(r.simulated for r in results)),
        ("DRY", sum(r.dry for r in results)),
        ("INVALID", sum(not r.valid for r in results)),
    ):
        stamps += [word if count == len(results) else f"{count} of {len(results)} {word}"] if count else []
    stamp = {"x": 1, "y": 1, "xref": "paper", "yref": "paper", "xanchor": "right", "yanchor": "bottom"}
    stamp |= {"text": ", ".join(stamps), "showarrow": False, "font": {"color": RED, "size": 11}}
    return {
        "data": data,
        "layout": {
            "height": height,
            "margin": {"l": 8, "r": 12, "t": 24, "b": 8},
            "font": {"family": "system-ui, sans-serif", "size": 12, "color": INK},
            "legend": {"orientation": "h", "x": 0, "xref": "container", "y": 0, "yref": "container"}
            | {"yanchor": "bottom", "traceorder": "normal", "maxheight": 4000},
            "showlegend": True,
            "hovermode": "closest",
            "hoverlabel": {"align": "left"},
            "dragmode": False,  # a finger on a chart must scroll the page
            "annotations": [stamp] if stamps else [],
            **layout,
        },
    }
