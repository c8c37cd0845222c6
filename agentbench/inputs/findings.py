"""What a point's own records cannot show: that its arm failed an evaluation, or that it is outdated."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import get_args

from msgspec.structs import replace

from agentbench.core.findings import Finding, Level, finding
from agentbench.results.attempts import read_outdated
from agentbench.results.folder import read_manifest, read_run
from agentbench.results.summary import Summary
from agentbench.validity.verdict import summarize


def with_findings(summary: Summary, more: Sequence[Finding]) -> Summary:
    findings = [*summary.findings, *dict.fromkeys(more)]
    findings.sort(key=lambda found: get_args(Level).index(found.level))
    return replace(summary, findings=findings, valid=all(found.level != "error" for found in findings))


def check_outdated(folder: Path, others: Sequence[Path]) -> Iterator[Finding]:
    """Among points of its own time it is still a true result. Beside later ones it would pass for theirs."""
    if not (mark := read_outdated(folder)):
        return
    siblings = (other for other in others if other.resolve().parent == folder.resolve().parent)
    later = (other for other in siblings if read_manifest(other).nonce not in mark.beside)
    mixed = any(summarize(read_run(other)).valid for other in later)
    seen = f"Its run was resumed with other settings ({'; '.join(mark.changes)})"
    seen += ", which other points here have." if mixed else "."
    yield finding("outdated", "error" if mixed else "warning", seen)
