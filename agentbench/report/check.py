"""What `check` found: for a terminal, a program, a review comment, or GitHub's annotations."""

import re
import textwrap
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

from agentbench.audit.compliance import Checked
from agentbench.report.text import printable

_LEVELS = ("error", "unknown", "warning", "ok")
_WIDTH = 100


@dataclass(frozen=True, slots=True)
class Item:
    """One finding, or one pass, with all the concurrencies that share it."""

    code: str
    level: str
    message: str
    key: str | None
    path: str
    line: int | None
    simulated: bool
    conc: tuple[int, ...] = ()

    @property
    def place(self) -> str:
        return f"{self.path}:{self.line}" if self.line else self.path

    @property
    def scope(self) -> str:
        conc = f"conc {', '.join(map(str, self.conc))}" if self.conc else ""
        parts = ", ".join(filter(None, ("simulated" if self.simulated else "", self.key, conc)))
        return parts and f"({parts})"


def collect(checked: list[Checked]) -> list[Item]:
    """The gravest first. Nothing is called ok beside an error or an unknown."""
    concs: dict[Item, set[int | None]] = {}
    for one in checked:
        said: list[tuple[str, str, str]] = [(f.code, f.level, f.message) for f in one.verdict.findings]
        if one.verdict.passed and all(level == "warning" for _, level, _ in said):
            said.append(("", "ok", one.verdict.passed))
        for code, level, message in said:
            item = Item(code, level, message, one.key, one.path, one.line, one.simulated)
            concs.setdefault(item, set()).add(one.conc)
    items = (replace(item, conc=tuple(sorted(filter(None, conc)))) for item, conc in concs.items())
    return sorted(items, key=lambda item: _LEVELS.index(item.level))


def exit_status(items: list[Item]) -> int:
    levels = {item.level for item in items}
    return 1 if "error" in levels else 3 if "unknown" in levels else 0


def outcome(items: list[Item]) -> str:
    counts = Counter(item.level for item in items)
    tally = (f"{counts[level]} {level}{'s' * (counts[level] != 1 and level != 'ok')}" for level in _LEVELS)
    return f"{({0: 'Passed', 1: 'Failed', 3: 'Undecided'})[exit_status(items)]}: {', '.join(tally)}."


def as_findings(items: list[Item]) -> list[Item]:
    return [item for item in items if item.level != "ok"]


def as_text(items: list[Item]) -> str:
    lines: list[str] = []
    for item in items:
        lines.append("  ".join(filter(None, (item.level, item.code, item.place, item.scope))))
        wrapped = textwrap.wrap(item.message, _WIDTH, break_on_hyphens=False, break_long_words=False)
        lines += (*(f"  {line}" for line in wrapped), "")
    return printable("\n".join((*(line.replace("\n", " ") for line in lines), outcome(items))))


def as_markdown(items: list[Item]) -> str:
    def rows() -> Iterator[str]:
        for item in items:
            where = _markdown(f"{item.place} {item.scope}".strip())
            yield f"| {item.level} | {item.code and f'`{item.code}`'} | {where} | {_markdown(item.message)} |"

    head = (
        f"**agentbench check.** {outcome(items)}",
        "",
        "| Level | Finding | Where | Seen |",
        "|---|---|---|---|",
    )
    return "\n".join((*head, *rows()))


def _markdown(text: str) -> str:
    """Other people's names must not become markup. Only an unseen space stops links and mentions."""
    text = re.sub(r"([\\`*_\[\]<>|~&$!])", r"\\\1", printable(text).replace("\n", " "))
    return re.sub(r"(@|#|:(?=//)|www(?=\.))", "\\1\u200b", text)


def as_annotations(items: list[Item]) -> str:
    lines = []
    for item in items:
        kind = {"error": "error", "ok": "notice"}.get(item.level, "warning")
        title = " ".join(filter(None, (item.level, item.code)))
        in_file = item.line and item.path != "standard input"
        settings = {"file": item.path, "line": item.line} if in_file else {}
        named = ",".join(f"{k}={_escaped(str(v), '%:,')}" for k, v in (settings | {"title": title}).items())
        message = " ".join(filter(None, ("" if in_file else f"{item.place}:", item.message, item.scope)))
        lines.append(f"::{kind} {named}::{_escaped(message, '%')}")
    return "\n".join((*lines, outcome(items)))


def _escaped(text: str, special: str) -> str:
    return "".join(f"%{ord(c):02X}" if c in special or c == "\n" else c for c in printable(text))
