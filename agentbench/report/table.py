"""The table and findings that end a run."""

import textwrap
from collections.abc import Callable
from typing import Any

from agentbench.core.point import layout
from agentbench.core.text import ABSENT, banners, columns, number, percent, printable

Summary = dict[str, Any]

_FINDING_WIDTH = 100


def _layout(point: Summary) -> str | None:
    if workers := point.get("workers"):
        prefill, decode = (f"{w['count']}{{}} {_layout(w) or ''}".strip() for w in workers.values())
        return (
            f"{prefill.format('P')} + {decode.format('D')}"
            if workers["decode"]["count"]
            else prefill.format("x")
        )
    return point["tp"] and layout(point["tp"], point["ep"], point["dp_attn"], point["pp"], point["pcp"])


def _offload(summary: Summary) -> str:
    return f"{summary['point']['offload'] or ABSENT}{' lazy' if summary['point']['lazy_offload'] else ''}"


# Each goes into the title where all points agree on it, and is a column where they do not.
_LABELS: dict[str, Callable[[Summary], Any]] = {
    "entry": lambda s: s["point"]["key"] or s["point"]["model"],
    "layout": lambda s: _layout(s["point"]),
    "scenario": lambda s: s["point"]["scenario"],
    "lengths": lambda s: s["point"]["isl"] and f"{s['point']['isl']} in/{s['point']['osl']} out",
    "drafts": lambda s: s["point"]["draft_tokens"] and f"{s['point']['draft_tokens']} drafts",
    "variant": lambda s: s["point"]["variant"],
    "repeat": lambda s: f"r{s['point']['repeat']}",
}


def _verdict(summary: Summary) -> str:
    marks = (mark for mark in ("simulated", "dry") if summary[mark])
    return ", ".join(("valid" if summary["valid"] else "INVALID", *marks))


_COLUMNS: tuple[tuple[str, str, Callable[[Summary], str]], ...] = (
    ("", "offload", _offload),
    ("", "dcp", lambda s: str(s["point"]["dcp"] or ABSENT)),
    ("", "conc", lambda s: str(s["point"]["conc"])),
    ("requests", "done", lambda s: f"{s['requests']['ok'] + s['requests']['short']:,}"),
    ("TTFT ms", "p50", lambda s: number(s["ttft_s"]["p50"], 1e3)),
    ("", "p90", lambda s: number(s["ttft_s"]["p90"], 1e3)),
    ("TPOT ms", "p50", lambda s: number(s["tpot_s"]["p50"], 1e3)),
    ("", "p90", lambda s: number(s["tpot_s"]["p90"], 1e3)),
    ("tokens/s", "output", lambda s: number(s["throughput"]["output_tps"])),
    ("", "total", lambda s: number(s["throughput"]["total_tps"])),
    ("", "a GPU", lambda s: number(s["throughput"]["total_tps_per_gpu"])),
    ("prompt", "GPU", lambda s: percent(s["cache"]["gpu_share"])),
    ("from", "host", lambda s: percent(s["cache"]["host_share"])),
    ("", "computed", lambda s: percent(s["cache"]["computed_share"])),
    ("accept", "length", lambda s: number(s["acceptance"]["measured"])),
    ("", "verdict", _verdict),
)


def render(summaries: list[Summary]) -> str:
    labels = {
        name: [str(label(summary) or ABSENT) for summary in summaries] for name, label in _LABELS.items()
    }
    title = [values[0] for name, values in labels.items() if len(set(values)) == 1 and name != "repeat"]
    budgets = sorted({summary["point"]["dram_gb"] or 0 for summary in summaries} - {0})
    if len(budgets) == 1:
        title.append(f"{budgets[0]:g} GB of host KV")
    elif budgets:
        labels["host GB"] = [f"{summary['point']['dram_gb'] or 0:g}" for summary in summaries]
    title += sorted({f"traces: {summary['traces']['source']}" for summary in summaries if summary["traces"]})

    table = [["", name, *values] for name, values in labels.items() if len(set(values)) > 1]
    left = len(table) + 1
    speculates = any(summary["point"]["draft_tokens"] for summary in summaries)
    sizes_differ = len({summary["point"]["gpus"] for summary in summaries}) > 1
    for group, name, cell in _COLUMNS:
        if (speculates or group != "accept") and (sizes_differ or name != "a GPU"):
            table.append([group, name, *(printable(cell(summary)) for summary in summaries)])
    lines = banners(summaries)
    lines += (", ".join(part for part in title if part != ABSENT), "")
    lines += (*columns(list(zip(*table, strict=True)), left), *finding_lines(summaries))
    return printable("\n".join(lines))


def finding_lines(summaries: list[Summary]) -> list[str]:
    """One that several points share, word for word, is shown once."""
    points: dict[tuple[str, str, str], list[str]] = {}
    for summary in summaries:
        for found in summary["findings"]:
            points.setdefault((found["level"], found["code"], found["message"]), []).append(
                summary["point"]["name"]
            )
    lines: list[str] = []
    for (level, code, message), names in points.items():
        where = "all points" if len(names) == len(summaries) > 1 else ", ".join(names)
        lines += ("", f"{level}  {code}  ({where})")
        lines += textwrap.wrap(message, _FINDING_WIDTH, initial_indent="  ", subsequent_indent="  ")
    return lines
