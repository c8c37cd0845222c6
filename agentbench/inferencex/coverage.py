"""Holds a change's new changelog entries against what it does to the points."""

from collections.abc import Iterator

from agentbench.core.findings import Level, finding
from agentbench.core.scenario import AGENTIC
from agentbench.inferencex.change import Change, Effect, PointSeries
from agentbench.inferencex.changelog import CHANGELOG, NewEntry
from agentbench.inferencex.rules import Found
from agentbench.sweep.rows import ConfigRow

Affected = tuple[ConfigRow, dict[int, Effect], set[str]]  # with the changed files that it reads
Keyed = tuple[Found, str | None]


def check_missing(change: Change, affected: list[Affected], entries: list[NewEntry]) -> Iterator[Keyed]:
    launching = {
        name for _, effects, read in affected if {"added", "altered"} & {*effects.values()} for name in read
    }
    for row, effects, read in affected:
        if any(entry.covers(row.key, row.kind) for entry in entries):
            continue
        level: Level = "error"
        if {"added", "altered"} & {*effects.values()}:
            seen = f"Its {row.kind} points change, and no new entry of the changelog covers them."
        elif "edited" in effects.values():
            # An edit that shows in no point's launch is one to the client or the set-up, for all of them.
            level = (
                "error"
                if any(n not in launching and not change.only_comments(n) for n in read)
                else "warning"
            )
            seen = "Its script or recipe changes, though not its server's launch, and no new entry covers it."
        else:
            continue
        yield Found(finding("changelog-missing", level, seen), change.head.place(row, "model")), row.key


def _series(row: ConfigRow) -> tuple[object, ...]:
    """What makes one curve of InferenceX's dashboard. Parallelism does not."""
    entry, speculation = row.entry, None if row.kind == AGENTIC else row.spec_decoding
    served = entry.model, entry.precision, entry.framework, entry.runner, entry.disagg, entry.image
    return *served, row.kind, row.lengths, row.offload == "none", speculation


def check_append_only(
    change: Change, affected: list[Affected], removed: list[tuple[PointSeries, int]], entries: list[NewEntry]
) -> Iterator[Keyed]:
    appending = [entry for entry in entries if entry.keys.append_only]
    if not appending:
        return

    def flaw(seen: str, key: str | None = None, line: int = appending[0].line) -> Keyed:
        return Found(finding("changelog-append-only", "error", seen), (CHANGELOG, line)), key

    for entry in entries:
        if not entry.keys.append_only:
            yield flaw("Beside an append-only entry, every entry must be one.", line=entry.line)
    for key in dict.fromkeys(curve.key for curve, _ in removed):
        yield flaw("The change is append-only, but points are removed.", key)
    known = {(curve.key, curve.kind) for curve, _ in change.before}
    series = {_series(row) for row in change.base.rows}
    for row, effects, _ in affected:
        if "altered" in effects.values():
            yield flaw("The change is append-only, but it alters existing points.", row.key)
        if "added" in effects.values() and (row.key, row.kind) not in known:
            yield flaw("The change is append-only, but it adds a key or a scenario.", row.key)
        elif "added" in effects.values() and _series(row) not in series:
            yield flaw("The change is append-only, but its points begin a new curve.", row.key)
    if not any("added" in effects.values() for _, effects, _ in affected):
        yield flaw("The change is append-only, but it adds no point.")
