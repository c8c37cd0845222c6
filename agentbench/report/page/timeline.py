"""One point over its window: KV use, the queue, host hits and each lane."""

import base64
from dataclasses import replace

import numpy as np

from agentbench.inputs.detail import LANE_STATES, Detail
from agentbench.report.page.colours import BAD, HOST, INK, RUNNING, WAITING, WASH
from agentbench.report.page.plot import Figure, axis, figure, rounded, shortened
from agentbench.report.points import Row

# Each series' name, axis, colour and format.
_SERIES = {
    "kv_share": ("GPU KV in use", "y", INK, ".0%"),
    "running": ("running", "y2", RUNNING, ".1f"),
    "waiting": ("queued", "y2", WAITING, ".1f"),
    "host_tps": ("host hits", "y3", HOST, ",.0f"),
}
# In the order of LANE_STATES.
_STATES = (("", WASH), ("streaming", RUNNING), ("before first token", WAITING), ("failed or cut", BAD))
_FROM_ZERO: Figure = {"rangemode": "nonnegative", "autorangeoptions": {"include": [0, 1]}}


def timeline_chart(row: Row, detail: Detail) -> Figure:
    series = {key: values for key, values in detail.series.items() if not np.isnan(values).all()}
    data: list[Figure] = [
        {
            "name": name,
            "x": rounded(detail.time_s),
            "y": rounded(series[key]),
            "yaxis": on,
            "mode": "lines",
            "line": {"color": colour, "width": 1.6},
            "hovertemplate": f"%{{y:{form}}} at %{{x:.0f}} s<extra>{name}</extra>",
            "meta": {"series": "share" if key.endswith("_share") else "count"},
        }
        for key, (name, on, colour, form) in _SERIES.items()
        if key in series
    ]
    data += _lanes(detail)
    rows, step = len(detail.lanes), max(1, len(detail.lanes) // 6)
    ticks = {"tickvals": list(range(0, rows, step)), "ticktext": detail.lanes[::step]}
    lanes_end = 0.43 if series else 1
    return figure(
        shortened(row.name),
        data,
        [replace(row.arm, results=[row.result])],
        680 if series else 360,
        xaxis=axis("Seconds since the window opened", range=[0, detail.window_s], anchor="y4"),
        yaxis=axis("KV use", domain=[0.85, 1], range=[0, 1.02], tickformat=".0%"),
        yaxis2=axis("Requests", domain=[0.66, 0.81], **_FROM_ZERO),
        yaxis3=axis("Host tok/s", domain=[0.47, 0.62], **_FROM_ZERO),
        yaxis4=axis("Lane", domain=[0, lanes_end], range=[rows - 0.5, -0.5], showgrid=False, **ticks),
    )


def _lanes(detail: Detail) -> list[Figure]:
    states, count = detail.lane_states, len(LANE_STATES)
    step_s = detail.window_s / states.shape[1]
    cells = {
        "dtype": "u1",
        "bdata": base64.b64encode(states.tobytes()).decode(),
        "shape": "{},{}".format(*states.shape),
    }
    picture = {
        "type": "heatmap",
        "z": cells,
        "x0": step_s / 2,
        "dx": step_s,
        "yaxis": "y4",
        "zmin": -0.5,
        "zmax": count - 0.5,
        "colorscale": [
            [(i + edge) / count, colour] for i, (_, colour) in enumerate(_STATES) for edge in (0, 1)
        ],
        "showscale": False,
        "hoverinfo": "skip",
    }
    keys = [
        {"name": name, "x": [None], "y": [None], "yaxis": "y4", "mode": "markers"}
        | {"marker": {"color": colour, "symbol": "square", "size": 11}}
        for state, (name, colour) in enumerate(_STATES)
        if name and (states == state).any()
    ]
    return [picture, *keys]
