"""The answer's form: a small table, one sentence, and the next command worth running."""

from dataclasses import dataclass, field
from statistics import fmean

from agentbench.compare.arms import Arm, Side
from agentbench.compare.ratios import Pair
from agentbench.core.text import ABSENT, number, percent
from agentbench.inputs.result import Result


@dataclass(frozen=True, slots=True)
class Row:
    arms: list[Arm]  # that it is about
    cells: dict[str, str]  # by the head of each column


@dataclass(frozen=True, slots=True)
class Step:
    """The command that measured `after`, with these flags changed."""

    after: Result
    flags: dict[str, str]


@dataclass(frozen=True, slots=True, kw_only=True)
class Table:
    title: str
    rows: list[Row]
    recommendation: str
    chosen: Arm | None  # what it recommends
    step: Step | None
    evidence: list[Pair] = field(default_factory=list)  # the pairs that it names


@dataclass(frozen=True, slots=True)
class Answer:
    tables: list[Table]  # one, unless the runs are of several models or scenarios, or are twins
    cautions: list[str]


def titled(question: str, group: str, results: list[Result]) -> str:
    marks = [mark for mark in ("simulated", "dry", "predicted") if any(getattr(r, mark) for r in results)]
    return question + (group and f", for {group}") + f" ({', '.join(marks)})" * bool(marks)


def host_and_cost(side: Side | None) -> dict[str, str]:
    """The means over its repeats."""

    def mean(group: str, name: str) -> float | None:
        values = [getattr(getattr(r.figures, group), name, None) for r in side.results] if side else [None]
        return None if None in values else fmean(value or 0 for value in values)

    return {
        "host share": percent(mean("cache", "host_share"), 0),
        "cost/M output": _money(mean("cost", "per_million_output_tokens")),
        "cost/agent-hour": _money(mean("cost", "per_agent_hour")),
    }


def _money(amount: float | None) -> str:
    return f"{amount:.3g}" if amount and amount < 0.1 else number(amount)


def without_empty_costs(rows: list[Row]) -> list[Row]:
    empty = [head for head in rows[0].cells if "cost" in head and {r.cells[head] for r in rows} == {ABSENT}]
    return [
        Row(row.arms, {head: cell for head, cell in row.cells.items() if head not in empty}) for row in rows
    ]


def times(ratio: float) -> str:
    return f"{ratio:.{2 if 0.1 <= ratio < 10 else 3 if ratio < 0.1 else 1}f}x"
