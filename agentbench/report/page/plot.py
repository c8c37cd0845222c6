"""What all charts share. A figure is plotly.js's own JSON, which spares importing plotly's classes.

page.js reads `meta`. A trace follows the filter if it has `of_arm(name)` or `of_arms(a name for each
marker)`, and each `hovertext` becomes a tooltip and a row of the chart's figures.
"""

import html
import math
from collections.abc import Iterable
from typing import Any

from agentbench.compare.arms import Arm
from agentbench.core.text import one_line
from agentbench.inputs.result import Result
from agentbench.report.page.colours import BAD, GRID, INK

Figure = dict[str, Any]

_LABEL_CHARACTERS = 34


def text(*lines: str) -> str:
    """plotly reads tags in any label, links included."""
    return "<br>".join(html.escape(one_line(line), quote=False) for line in lines)


def shortened(name: str) -> str:
    """From the middle, since names differ at either end. The hover text has the whole."""
    half = _LABEL_CHARACTERS // 2
    return name if len(name) <= _LABEL_CHARACTERS else f"{name[: half - 1]}…{name[-half:]}"


def of_arm(name: str) -> Figure:
    return {"meta": {"arm": name}}


def of_arms(names: Iterable[str], **more: Any) -> Figure:
    return {"meta": {"arms": list(names), **more}}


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


def figure(title: str, data: list[Figure], arms: list[Arm], height: int, **layout: Any) -> Figure:
    """Title and stamp lie inside the chart, so that they stay in a picture of the chart alone.

    page.js makes the stamp from the marks of those points of `arms` that pass the filter.
    """
    marks = [(arm.name, *result.marks) for arm in arms for result in arm.results]
    heading = {"text": text(title), "font": {"size": 14, "weight": 600}}
    heading |= {"subtitle": {"font": {"color": BAD, "size": 11}}}
    return {
        "data": data,
        "layout": {
            "height": height,
            "margin": {"l": 8, "r": 12, "t": 60, "b": 8},
            "title": heading | {"x": 0, "y": 1, "yanchor": "top", "pad": {"l": 2, "t": 16}},
            "font": {"family": "system-ui, sans-serif", "size": 12, "color": INK},
            "legend": {"orientation": "h", "x": 0, "xref": "container", "y": 0, "yref": "container"}
            | {"yanchor": "bottom", "traceorder": "normal", "maxheight": 4000},
            "showlegend": True,
            "hovermode": "closest",
            "hoverlabel": {"align": "left"},
            "dragmode": False,  # a finger on a chart must scroll the page
            **layout,
            "meta": {"marks": marks, **layout.get("meta", {})},
        },
    }
