"""The table and findings that end `golden measure`."""

from typing import Any

import msgspec

from agentbench.collect.cell import Cell
from agentbench.collect.curve import SIMULATED
from agentbench.core.text import ABSENT, columns, printable
from agentbench.report.table import finding_lines

_COUNTS = ("prompts", "output_tokens", "drafts", "accepted")


def as_rows(cells: list[Cell]) -> list[dict[str, Any]]:
    return [
        {
            "thinking": cell.mode.removeprefix("thinking_"),
            "draft_tokens": cell.draft_tokens,
            "length": cell.length,
            "interval": cell.interval,
            **{count: cell.total(count) for count in _COUNTS},
            "simulated": cell.simulated,
            "findings": msgspec.to_builtins(cell.findings),
        }
        for cell in cells
    ]


def render(cells: list[Cell], ending: str) -> str:
    table = [["cell", "length", "95% interval", "prompts", "drafts"]]
    for cell in cells:
        length = f"{cell.length:.2f}" if cell.length else ABSENT
        span = "{:.2f} to {:.2f}".format(*cell.interval) if cell.interval else ABSENT
        table.append([cell.title, length, span, f"{cell.total('prompts'):,}", f"{cell.total('drafts'):,}"])
    lines = [SIMULATED] * any(cell.simulated for cell in cells) + columns(table, left=1)
    return printable("\n".join((*lines, *finding_lines([(c.title, c.findings) for c in cells]), ending)))
