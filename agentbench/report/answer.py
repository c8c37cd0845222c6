"""The answer, for a terminal and for Markdown."""

import contextlib
import shlex
from pathlib import Path

from agentbench.compare.answer import Answer, Table
from agentbench.core.text import columns, markdown, one_line, wrapped
from agentbench.report.words import typed_flags, with_flags, without_flags

_WORDS = ("arm", "best arm", "margin", "how sure")  # the columns that align left
_BUDGET = "--max-gpu-hours"


def cells(table: Table) -> list[list[str]]:
    """The first row is the head."""
    return [
        list(table.rows[0].cells),
        *([one_line(cell) for cell in row.cells.values()] for row in table.rows),
    ]


def is_words(head: str) -> bool:
    return head in _WORDS


def next_command(answer: Answer, *, shared: bool = False) -> str | None:
    """It goes on in the run's folder, to measure no point twice. A `shared` text gets only its name."""
    step = next((table.step for table in answer.tables if table.step), None)
    if not step or step.after.invocation[:1] != ("run",):
        return None
    words, flags, folder = step.after.invocation, dict(step.flags), step.after.sweep
    if "auto" in flags.values() and (hours := typed_flags(words).get(_BUDGET)):
        with contextlib.suppress(ValueError):
            flags[_BUDGET] = f"{2 * float(hours):g}"  # what has been spent counts
    gone = (*flags, _BUDGET, *["--repeats"] * (flags.get("--conc") == "auto"))
    if step.after.records:
        near = folder.relative_to(Path.cwd()) if folder.is_relative_to(Path.cwd()) else folder
        flags |= {"--resume": "", "--out": folder.name if shared else str(near)}
    return one_line(shlex.join(("agentbench", *with_flags(without_flags(words, gone), flags))))


def as_lines(answer: Answer, *, with_next: bool = True) -> list[str]:
    lines: list[str] = []
    for table in answer.tables:
        rows = cells(table)
        left = [place for place, head in enumerate(rows[0]) if is_words(head)]
        lines += ("", one_line(table.title), *(f"  {row}" for row in columns(rows, left=left)))
        lines += ("", *wrapped(table.recommendation))
    lines += (line for caution in answer.cautions for line in wrapped(caution, "- ", "  "))
    return lines + ([f"Next: {command}"] if with_next and (command := next_command(answer)) else [])


def as_markdown(answer: Answer) -> list[str]:
    lines: list[str] = []
    for table in answer.tables:
        lines += (
            f"**{markdown(table.title)}**",
            "",
            *markdown_table(cells(table)),
            "",
            markdown(table.recommendation),
            "",
        )
    return lines + [f"- {markdown(caution)}" for caution in answer.cautions]


def markdown_table(rows: list[list[str]]) -> list[str]:
    head, *rest = (f"| {' | '.join(map(markdown, row))} |" for row in rows)
    return [head, "|---" * len(rows[0]) + "|", *rest]
