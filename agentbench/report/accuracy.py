"""The table and findings that end an accuracy run."""

from typing import Any

from agentbench.core.findings import Finding
from agentbench.core.text import ABSENT, columns, printable
from agentbench.report.table import finding_lines

Result = dict[str, Any]

_SIMULATED = "SIMULATED: the simulator's replies are filler. These scores say nothing of a model."


def render(results: list[Result]) -> str:
    head = ["point", "task", "metric", "questions", "score", "threshold", "restore", "verdict"]
    lines = [_SIMULATED] if any(result["simulated"] for result in results) else []
    lines += columns([head, *map(_row, results)], left=3)
    chosen = (r for r in results if r["threshold_source"] not in (None, "--threshold"))
    lines += sorted({f"The threshold {r['threshold']:g} is {r['threshold_source']}." for r in chosen})
    lines += (
        f"{result['point']['name']}: {restore['detail']}"
        for result in results
        for restore in result["restore"].values()
        if restore["matched"]
    )
    lines += finding_lines([(r["point"]["name"], [Finding(**f) for f in r["findings"]]) for r in results])
    return printable("\n".join(lines))


def _row(result: Result) -> list[str]:
    score, stderr = result["score"], result["stderr"]
    matches = {restore["matched"] for restore in result["restore"].values()}
    untried = "no tier" if result["point"]["offload"] == "none" else "unknown"
    return [
        result["point"]["name"],
        printable(result["task"]),
        printable(result["metric"] or ABSENT),
        f"{result['questions']:,}" if result["questions"] else ABSENT,
        ABSENT if score is None else f"{score:.4f}{f' ± {stderr:.4f}' if stderr else ''}",
        ABSENT if result["threshold"] is None else f"{result['threshold']:g}",
        "DIFFERS" if False in matches else "same" if matches == {True} else untried,
        {True: "passed", False: "FAILED", None: "undecided"}[result["passed"]]
        + ", simulated" * result["simulated"],
    ]
