"""The table and findings that end a run."""

import textwrap
from collections.abc import Callable
from typing import Any

from agentbench.report.text import ABSENT, columns, number, percent, printable

Summary = dict[str, Any]

SIMULATED = "SIMULATED: costs come from a profile, not from a GPU. These figures rank no real backends."
_FINDING_WIDTH = 100


def _label(name: str) -> Callable[[Summary], str]:
    return lambda summary: ABSENT if summary["point"][name] is None else str(summary["point"][name])


def _verdict(summary: Summary) -> str:
    return ("valid" if summary["valid"] else "INVALID") + (", simulated" if summary["simulated"] else "")


_COLUMNS: tuple[tuple[str, str, Callable[[Summary], str]], ...] = (
    ("", "offload", _label("offload")),
    ("", "dcp", _label("dcp")),
    ("", "conc", _label("conc")),
    ("requests", "done", lambda s: f"{s['requests']['ok'] + s['requests']['short']:,}"),
    ("TTFT ms", "p50", lambda s: number(s["ttft_s"]["p50"], 1e3)),
    ("", "p90", lambda s: number(s["ttft_s"]["p90"], 1e3)),
    ("TPOT ms", "p50", lambda s: number(s["tpot_s"]["p50"], 1e3)),
    ("", "p90", lambda s: number(s["tpot_s"]["p90"], 1e3)),
    ("tokens/s", "output", lambda s: number(s["throughput"]["output_tps"])),
    ("", "total", lambda s: number(s["throughput"]["total_tps"])),
    ("prompt", "GPU", lambda s: percent(s["cache"]["gpu_share"])),
    ("from", "host", lambda s: percent(s["cache"]["host_share"])),
    ("", "computed", lambda s: percent(s["cache"]["computed_share"])),
    ("accept", "length", lambda s: number(s["acceptance"]["measured"])),
    ("", "verdict", _verdict),
)


def render(summaries: list[Summary]) -> str:
    speculates = any(summary["point"]["draft_tokens"] for summary in summaries)
    shown = [column for column in _COLUMNS if speculates or column[0] != "accept"]
    rows = [[column[0] for column in shown], [column[1] for column in shown]]
    rows += ([printable(column[2](summary)) for column in shown] for summary in summaries)
    lines = [SIMULATED] if any(summary["simulated"] for summary in summaries) else []
    lines += (_title(summaries), "", *columns(rows, left=1), *_findings(summaries))
    return printable("\n".join(lines))


def _title(summaries: list[Summary]) -> str:
    point, traces = summaries[0]["point"], summaries[0]["traces"]
    dram_gb = max(summary["point"]["dram_gb"] or 0 for summary in summaries)
    parts = (
        point["model"],
        point["tp"] and f"TP {point['tp']}",
        dram_gb and f"{dram_gb:g} GB of host KV",
        point["draft_tokens"] and f"{point['draft_tokens']} draft tokens",
        f"scenario {point['scenario']}",
        traces and f"traces: {traces['source']}",
    )
    return ", ".join(str(part) for part in parts if part)


def _findings(summaries: list[Summary]) -> list[str]:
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
