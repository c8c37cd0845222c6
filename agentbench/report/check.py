"""What `check` found: for a terminal, a program, a review comment, or GitHub's annotations."""

import textwrap
from collections import Counter
from dataclasses import dataclass, replace

from agentbench.compliance.acceptance import Checked
from agentbench.core.findings import WORST_FIRST
from agentbench.core.groups import grouped
from agentbench.core.text import markdown, printable

_LEVELS = (*WORST_FIRST, "ok")
_WIDTH = 100
# GitHub annotates so many of a kind in one step, and cuts a message at 4,096 characters, in the log too.
_MOST_ANNOTATIONS, _MESSAGE_CHARACTERS = 10, 4000
_KINDS = {"error": "error", "unknown": "warning", "warning": "warning", "ok": "notice"}


@dataclass(frozen=True, slots=True)
class ShownFinding:
    """One finding, or one pass, with all the concurrencies that share it."""

    code: str
    level: str
    message: str
    key: str | None
    path: str
    line: int | None
    simulated: bool
    dry: bool
    conc: tuple[int, ...] = ()

    @property
    def place(self) -> str:
        return f"{self.path}:{self.line}" if self.line else self.path

    @property
    def scope(self) -> str:
        conc = f"conc {', '.join(map(str, self.conc))}" if self.conc else ""
        parts = ", ".join(filter(None, ("simulated" * self.simulated, "dry" * self.dry, self.key, conc)))
        return parts and f"({parts})"


def collect(checked: list[Checked]) -> list[ShownFinding]:
    """The gravest first. Nothing is called ok beside an error or an unknown."""
    concs: dict[ShownFinding, set[int | None]] = {}
    for one in checked:
        said: list[tuple[str, str, str]] = [(f.code, f.level, f.message) for f in one.verdict.findings]
        if one.verdict.passed and all(level == "warning" for _, level, _ in said):
            said.append(("", "ok", one.verdict.passed))
        for code, level, message in said:
            item = ShownFinding(code, level, message, one.key, one.path, one.line, one.simulated, one.dry)
            concs.setdefault(item, set()).add(one.conc)
    items = (replace(item, conc=tuple(sorted(filter(None, conc)))) for item, conc in concs.items())
    return sorted(items, key=lambda item: _LEVELS.index(item.level))


def exit_status(items: list[ShownFinding]) -> int:
    levels = {item.level for item in items}
    return 1 if "error" in levels else 3 if "unknown" in levels else 0


def outcome(items: list[ShownFinding]) -> str:
    counts = Counter(item.level for item in items)
    tally = (f"{counts[level]} {level}{'s' * (counts[level] != 1 and level != 'ok')}" for level in _LEVELS)
    return f"{({0: 'Passed', 1: 'Failed', 3: 'Undecided'})[exit_status(items)]}: {', '.join(tally)}."


def as_findings(items: list[ShownFinding]) -> list[ShownFinding]:
    return [item for item in items if item.level != "ok"]


def _by_cause(items: list[ShownFinding]) -> list[list[ShownFinding]]:
    return list(grouped(items, lambda item: (item.level, item.code, item.message)).values())


def as_text(items: list[ShownFinding], lead: list[str]) -> str:
    lines = [*lead, ""] if lead else []
    for same in _by_cause(items):
        lines += ("  ".join(filter(None, (item.level, item.code, item.place, item.scope))) for item in same)
        wrapped = textwrap.wrap(same[0].message, _WIDTH, break_on_hyphens=False, break_long_words=False)
        lines += (*(f"  {line}" for line in wrapped), "")
    return printable("\n".join((*(line.replace("\n", " ") for line in lines), outcome(items))))


def as_markdown(items: list[ShownFinding], lead: list[str]) -> str:
    lines = [f"**agentbench check.** {outcome(items)}", ""]
    if lead:
        lines += (*(f"{'  ' * line.startswith(' ')}- {markdown(line.strip())}" for line in lead), "")
    lines += ("| Level | Finding | Where | Seen |", "|---|---|---|---|") if items else ()
    for same in _by_cause(items):
        first, where = same[0], "<br>".join(markdown(f"{item.place} {item.scope}".strip()) for item in same)
        lines.append(
            f"| {first.level} | {first.code and f'`{first.code}`'} | {where} | {markdown(first.message)} |"
        )
    return "\n".join(lines)


def as_annotations(items: list[ShownFinding], lead: list[str]) -> str:
    points = "\n".join(lead)
    parts = range(0, len(points), _MESSAGE_CHARACTERS)
    notes = [("notice", {"title": "points"}, points[at : at + _MESSAGE_CHARACTERS]) for at in parts]
    lines: list[str] = []
    for kind, same in grouped([*notes, *map(_annotation, items)], lambda one: one[0]).items():
        room = len(same) if len(same) <= _MOST_ANNOTATIONS else _MOST_ANNOTATIONS - 1
        lines += (_command(*one) for one in same[:room])
        if rest := same[room:]:
            said = (
                f"GitHub shows {_MOST_ANNOTATIONS} {kind}s a step. {len(rest):,} more are in this step's log."
            )
            lines.append(_command(kind, {"title": f"more {kind}s"}, said))
        for _, settings, message in rest:  # the log shows a command's message alone
            place = f"{settings['file']}:{settings['line']}" if "file" in settings else ""
            said = ": ".join(filter(None, (settings["title"], place, message)))
            lines.append(_command(kind, settings, said))
    return "\n".join((*lines, outcome(items)))


def _annotation(item: ShownFinding) -> tuple[str, dict[str, str], str]:
    in_file = item.line and item.path != "standard input"
    settings = {"file": item.path, "line": str(item.line)} if in_file else {}
    title = " ".join(filter(None, (item.level, item.code)))
    message = " ".join(filter(None, ("" if in_file else f"{item.place}:", item.message, item.scope)))
    return _KINDS[item.level], settings | {"title": title}, message


def _command(kind: str, settings: dict[str, str], message: str) -> str:
    named = ",".join(f"{name}={_escaped(value, '%:,')}" for name, value in settings.items())
    return f"::{kind} {named}::{_escaped(message, '%')}"


def _escaped(text: str, special: str) -> str:
    return "".join(f"%{ord(c):02X}" if c in special or c == "\n" else c for c in printable(text))
