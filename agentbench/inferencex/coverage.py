"""Holds a change's new changelog entries against what it does to the points."""

from collections.abc import Iterator

from agentbench.core.findings import Level
from agentbench.core.scenario import AGENTIC
from agentbench.inferencex.change import Change, Effect
from agentbench.inferencex.changelog import CHANGELOG, Entries
from agentbench.inferencex.found import Found, found_at
from agentbench.sweep.rows import ConfigRow

Affected = tuple[ConfigRow, dict[int, Effect], set[str]]  # with the changed files that it reads
Keyed = tuple[Found, str | None]


def _moves_points(effects: dict[int, Effect]) -> bool:
    return bool({"added", "altered"} & {*effects.values()})


def check_missing(change: Change, affected: list[Affected], entries: Entries) -> Iterator[Keyed]:
    launching = {name for _, effects, read in affected if _moves_points(effects) for name in read}
    for row, effects, read in affected:
        if any(entry.covers(row.key, row.kind) for entry in entries.values()):
            continue
        level: Level = "error"
        if _moves_points(effects):
            seen = f"Its {row.kind} points change, and no new entry of the changelog covers them."
        elif "edited" in effects.values():
            # An edit that shows in no point's launch is one to the client or the set-up, for all of them.
            level = "warning" if all(map(change.only_comments, read - launching)) else "error"
            seen = "Its script or recipe changes, though not its server's launch, and no new entry covers it."
        else:
            continue
        yield found_at(change.head.place(row, "model"), "changelog-missing", level, seen), row.key


def _series(row: ConfigRow) -> tuple[object, ...]:
    """What makes one curve of InferenceX's dashboard. Parallelism does not."""
    entry, speculation = row.entry, None if row.kind == AGENTIC else row.spec_decoding
    served = entry.model, entry.precision, entry.framework, entry.runner, entry.disagg, entry.image
    return *served, row.kind, row.lengths, row.offload == "none", speculation


def check_append_only(change: Change, affected: list[Affected], entries: Entries) -> Iterator[Keyed]:
    appending = [line for line, entry in entries.items() if entry.append_only]
    for line in (line for line in entries if appending and line not in appending):
        seen = "Beside an append-only entry, every entry must be one."
        yield found_at((CHANGELOG, line), "changelog-append-only", "error", seen), None
    for what, key in _beyond_appending(change, affected) if appending else ():
        seen = f"The change is append-only, but {what}."
        yield found_at((CHANGELOG, appending[0]), "changelog-append-only", "error", seen), key


def _beyond_appending(change: Change, affected: list[Affected]) -> Iterator[tuple[str, str | None]]:
    for key in dict.fromkeys(curve.key for curve, _ in change.removed):
        yield "points are removed", key
    known = {(curve.key, curve.kind) for curve, _ in change.before}
    series = {_series(row) for row in change.base.rows}
    for row, effects, _ in affected:
        if "altered" in effects.values():
            yield "it alters existing points", row.key
        if "added" in effects.values() and (row.key, row.kind) not in known:
            yield "it adds a key or a scenario", row.key
        elif "added" in effects.values() and _series(row) not in series:
            yield "its points begin a new curve", row.key
    if not any("added" in effects.values() for _, effects, _ in affected):
        yield "it adds no point", None
