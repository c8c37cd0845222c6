"""Takes a checkout of InferenceX through its review: the whole of it, or what a change affects."""

import gc
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from fnmatch import fnmatch
from itertools import groupby
from pathlib import Path

from agentbench.compliance.acceptance import Checked, Verdict
from agentbench.core.cores import shared_out
from agentbench.core.errors import InputError
from agentbench.core.findings import WORST_FIRST
from agentbench.core.groups import grouped
from agentbench.core.scenario import AGENTIC
from agentbench.inferencex import changelog
from agentbench.inferencex.base import export_base
from agentbench.inferencex.change import Change, Effect, PointSeries, curve_of
from agentbench.inferencex.checkout import Checkout
from agentbench.inferencex.coverage import Affected, Keyed, check_append_only, check_missing
from agentbench.inferencex.found import ACCEPTANCE, Found, Subject, found_at
from agentbench.inferencex.points import Reviewed, review_row
from agentbench.inferencex.policy import Deprecation
from agentbench.sweep.curve_files import read_folder
from agentbench.sweep.golden import Drafting
from agentbench.sweep.rows import ConfigRow, is_chosen, with_keys
from agentbench.sweep.srt.selection import files_of
from agentbench.sweep.srt.tree import MASTERS
from agentbench.sweep.srt.unknown import UnknownKey, notes_on

_ROWS_A_TASK, _FEWEST_TO_SHARE = 8, 100
_UNDECIDED = ("acceptance-unknown", "launch-unknown", "launch-missing")


@dataclass(frozen=True, slots=True, kw_only=True)
class Review:
    asked: Drafting
    deprecations: list[Deprecation]
    keys: tuple[str, ...] = ()
    base: str | None = None
    pr: int | None = None


@dataclass(frozen=True, slots=True)
class _Result:
    """Of a row. All is by concurrency."""

    points: dict[int, Reviewed]
    effects: dict[int, Effect] = field(default_factory=dict)
    read: set[str] = field(default_factory=set)  # the changed files that its jobs read
    old: dict[int, list[Found]] = field(default_factory=dict)  # findings that were there before the change

    @property
    def new(self) -> Iterator[tuple[int, Found]]:
        for conc, point in self.points.items():
            yield from ((conc, one) for one in point.found if one not in self.old.get(conc, ()))


_Rows = list[tuple[ConfigRow, _Result]]


def check_checkout(
    root: Path, review: Review, file: Path | None = None
) -> tuple[list[Checked], list[str], set[tuple[str, int]]]:
    """The findings, the lines that lead them, and the key and concurrency of each point that they are about.

    With `file`, only the rows of that master config or recipe are reviewed.
    """
    head = Checkout(root)
    rows = _using(head, with_keys(head.rows, review.keys), file)
    unknown = [
        one
        for one in head.masters[1]
        if is_chosen(str(one.keys[0]), review.keys) and file in (None, Path(one.path))
    ]
    with tempfile.TemporaryDirectory() as folder:
        change = None
        if review.base:
            base, files = export_base(head, review.base, Path(folder))
            change = Change(base, head, files, review.keys)
            _ = change.before  # once, before the workers fork

        def one(number: int) -> _Result:
            row = rows[number]
            return _review_change(change, row, review) if change else _Result(_review(head, row, review))

        gc.freeze()  # the parsed configs would be walked again and again
        results = shared_out(one, len(rows), worth_it=len(rows) >= _FEWEST_TO_SHARE, at_a_time=_ROWS_A_TASK)
        every = list(zip(rows, results, strict=True))
        reviewed = [(row, result) for row, result in every if result.points]
        checked = [_checked(root, f, row.key, conc) for row, result in reviewed for conc, f in result.new]
        checked += (_checked(root, *keyed) for keyed in _unread_scenarios(head, unknown, change))
        lead = [*_injections(reviewed), *_tally(reviewed), *_count_old(reviewed)]
        unknown += (
            key for _, result in reviewed for point in result.points.values() for key in point.unknown
        )
        if change:
            affected = [(row, result.effects, result.read) for row, result in every]
            checked += (
                _checked(root, *keyed) for keyed in _check_change(change, affected, review.pr, unknown)
            )
            lead = (list(_describe(change, affected)) or ["No point is added, removed or altered."]) + lead
    lead += (*notes_on(unknown), *read_folder(review.asked.golden or head.golden).notes)
    flawed = {one.key for one in checked if one.verdict.findings[0].level != "warning"}
    flawed |= {row.key for row, result in reviewed if any(map(_grave, result.old.values()))}
    if clean := {row.key for row, _ in reviewed} - flawed:
        passed = f"No error and no unknown in {_count(len(clean), 'key')}."
        checked.append(Checked(Verdict(passed=passed), str(root)))
    changed = {(row.key, c) for row, r in reviewed for c in r.points if r.effects.get(c) != "touched"}
    return checked, lead, changed


def _using(head: Checkout, rows: list[ConfigRow], file: Path | None) -> list[ConfigRow]:
    if not file:
        return rows
    name = head.real_name(str(file.absolute()))
    names = (
        (
            head.real_name(head.name_of(row.file.path)),
            *files_of(head, row),
            files_of(head, row, accuracy=True)[0],
        )
        for row in rows
    )
    if using := [row for row, its in zip(rows, names, strict=True) if name in its]:
        return using
    raise InputError(
        f"{file}: no row of the master configs uses it, and a recipe is checked with its row. Add one."
    )


def _review(checkout: Checkout, row: ConfigRow, review: Review) -> dict[int, Reviewed]:
    asked = replace(review.asked, golden=review.asked.golden or checkout.golden)
    return review_row(Subject(checkout, row, asked, accuracy=False), review.deprecations)


def _review_change(change: Change, row: ConfigRow, review: Review) -> _Result:
    effects, read = change.effects(row)
    points = (
        {c: one for c, one in _review(change.head, row, review).items() if c in effects} if effects else {}
    )
    before: dict[object, dict[int, Reviewed]] = {}
    old = {}
    for conc in (conc for conc, point in points.items() if point.found):
        earlier = change.earlier(row, conc)
        before |= {one.keys: _review(change.base, one, review) for one in earlier if one.keys not in before}
        had = {_identity(change.base, found) for one in earlier for found in before[one.keys][conc].found}
        same = [found for found in points[conc].found if _identity(change.head, found) in had]
        # What was unknown before may now hide anything.
        hides = any(found.finding.level == "unknown" for found in same) and change.may_hide(
            row, effects[conc]
        )
        old[conc] = [found for found in same if not (hides and found.finding.level == "unknown")]
    return _Result(points, effects, read, old)


def _identity(checkout: Checkout, found: Found) -> object:
    """With the text of its lines, since another fault may have the same message. A row's text is no fault."""
    places = [place for place in (found.place, *found.alike) if not fnmatch(place[0], MASTERS)]
    lines = ((checkout.text(name) or "").split("\n")[line - 1 : line] for name, line in places)
    return found.finding, found.gist, tuple("".join(line).strip() for line in lines)


def _grave(found: list[Found]) -> bool:
    return any(one.finding.level != "warning" for one in found)


def _count_old(reviewed: _Rows) -> Iterator[str]:
    """As a whole review would show them: once for a key, whatever its concurrencies."""
    old = {
        (row.key, f.finding, f.place)
        for row, result in reviewed
        for found in result.old.values()
        for f in found
    }
    levels = Counter[str](found.level for _, found, _ in old)
    if old:
        counts = ", ".join(_count(levels[level], level) for level in WORST_FIRST if levels[level])
        keys = _count(len({key for key, _, _ in old}), "key")
        yield f"There before the change, and shown without --base: {counts} in {keys}."


def _injections(reviewed: _Rows) -> Iterator[str]:
    points = {
        (row.key, p.injected, c) for row, result in reviewed for c, p in result.points.items() if p.injected
    }
    if points:
        yield "Acceptance lengths that InferenceX would inject:"
    for (key, what), same in grouped(
        sorted(points, key=lambda p: (p[0], p[2], p[1])), lambda p: p[:2]
    ).items():
        yield f"  {key}: {what}, conc {', '.join(str(conc) for *_, conc in same)}"


def _unread_scenarios(head: Checkout, unknown: list[UnknownKey], change: Change | None) -> Iterator[Keyed]:
    before = [(one.keys, one.value) for one in change.base.masters[1]] if change else []
    for one in unknown:
        if one.is_scenario and (one.keys, one.value) not in before:
            seen = f"The scenario {one.name} is not known, so its points are not checked."
            place = head.name_of(one.path), one.line
            yield found_at(place, "launch-unknown", "unknown", seen, ""), str(one.keys[0])


def _checked(root: Path, found: Found, key: str | None, conc: int | None = None) -> Checked:
    return Checked(Verdict((found.finding,)), str(root / found.place[0]), found.place[1], key, conc)


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _tally(reviewed: _Rows) -> Iterator[str]:
    points, keys = sum(len(result.points) for _, result in reviewed), {row.key for row, _ in reviewed}
    yield f"Checked {_count(points, 'point')} of {_count(len(keys), 'key')}."
    verdicts: dict[str, set[str]] = {}
    for row, result in reviewed:
        if row.kind == AGENTIC and row.spec_decoding != "none":
            levels = verdicts.setdefault(row.key, set())
            for one in (one for point in result.points.values() for one in point.found):
                levels.update([one.finding.level] if one.topic == ACCEPTANCE else [])
                levels.update(["unknown"] if one.finding.code in _UNDECIDED else [])
    failed = sum("error" in levels for levels in verdicts.values())
    unknown = sum("unknown" in levels and "error" not in levels for levels in verdicts.values())
    if verdicts:
        counts = f"{len(verdicts) - failed - unknown} pass, {failed} fail, {unknown} unknown"
        yield f"Acceptance, of the {_count(len(verdicts), 'agentic key')} with speculation: {counts}."


def _check_change(
    change: Change, affected: list[Affected], pr: int | None, unknown: list[UnknownKey]
) -> Iterator[Keyed]:
    """Adds the changelog's unknown keys to those given."""
    base, head = change.base, change.head
    before, after = (side.data(changelog.CHANGELOG, changelog.MAX_BYTES) or b"" for side in (base, head))
    known = {*(row.key for row in head.rows), *(str(one.keys[0]) for one in head.masters[1])}
    entries, flaws, passed_over = changelog.read_changelog(before, after, known, pr)
    unknown += passed_over
    yield from ((flaw, None) for flaw in flaws)
    yield from check_missing(change, affected, entries)
    yield from check_append_only(change, affected, entries)
    for name in change.injectors:
        seen = "This rewrites recipes, and is Python, so what the change makes it write is unknown."
        yield found_at((name, 1), "launch-unknown", "unknown", seen), None
    for name in change.curves:
        seen = "The change edits a golden curve, so it is checked against its own values."
        yield found_at((name, 1), "golden-changed", "unknown", seen), None


def _describe(change: Change, affected: list[Affected]) -> Iterator[str]:
    points = {(curve_of(row), c, effect) for row, effects, _ in affected for c, effect in effects.items()}
    yield from _listed("Added", ((curve, conc) for curve, conc, effect in points if effect == "added"))
    yield from _listed("Removed", change.removed)
    yield from _listed("Altered", ((curve, conc) for curve, conc, effect in points if effect == "altered"))
    unread = sorted(change.scripts.difference(*(read for _, _, read in affected)))
    unread = [n for n in unread if n.startswith(("benchmarks/", "runners/")) and change.head.find(n)]
    if unread and not change.keys:
        yield f"No point was seen to read: {', '.join(unread[:10])}{' and more' * (len(unread) > 10)}."


def _listed(verb: str, points: Iterable[tuple[PointSeries, int]]) -> Iterator[str]:
    ordered = sorted({(curve.key, curve.name, conc) for curve, conc in points})
    if ordered:
        yield f"{verb} {_count(len(ordered), 'point')}:"
    for (key, name), same in groupby(ordered, lambda point: point[:2]):
        yield f"  {key}: {name}, conc {', '.join(str(conc) for *_, conc in same)}"
