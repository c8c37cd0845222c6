"""The answer, for a terminal and for Markdown."""

import shlex

from agentbench.compare.answer import Answer, Table
from agentbench.core.text import columns, markdown, one_line, wrapped
from agentbench.report.words import with_flags, without_flags

_WORDS = ("arm", "best arm", "margin", "how sure")  # the columns that align left
_NOT_IN_A_SEARCH = ("--repeats", "--slurm")


def cells(table: Table) -> list[list[str]]:
    """The first row is the head."""
    return [
        list(table.rows[0].cells),
        *([one_line(cell) for cell in row.cells.values()] for row in table.rows),
    ]


def is_words(head: str) -> bool:
    return head in _WORDS


def next_command(answer: Answer, out: str | None = None) -> str | None:
    """It goes on in `out`, or else in a folder of the run's name, so that no point is measured twice."""
    step = next((table.step for table in answer.tables if table.step), None)
    if not step or step.after.invocation[:1] != ("run",):
        return None
    is_search = step.flags.get("--conc") == "auto"
    gone = (*step.flags, "--max-gpu-hours", *(_NOT_IN_A_SEARCH if is_search else ()))
    flags = step.flags | (
        {"--resume": "", "--out": out or step.after.sweep.name} if step.after.records else {}
    )
    return one_line(
        shlex.join(("agentbench", *with_flags(without_flags(step.after.invocation, gone), flags)))
    )


def as_lines(answer: Answer, out: str | None = None) -> list[str]:
    lines: list[str] = []
    for table in answer.tables:
        rows = cells(table)
        left = [place for place, head in enumerate(rows[0]) if is_words(head)]
        lines += ("", one_line(table.title), *(f"  {row}" for row in columns(rows, left=left)))
        lines += ("", *wrapped(table.recommendation))
    lines += (line for caution in answer.cautions for line in wrapped(caution, "- ", "  "))
    return lines + ([f"Next: {command}"] if (command := next_command(answer, out)) else [])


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
