"""Takes a checkout of InferenceX through its review: the whole of it, or what a change affects."""

import gc
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, groupby
from pathlib import Path

from agentbench.compliance.acceptance import Checked, Verdict
from agentbench.core.cores import shared_out
from agentbench.core.scenario import AGENTIC
from agentbench.inferencex import changelog
from agentbench.inferencex.base import export_base
from agentbench.inferencex.change import Change, Effect, PointSeries, curve_of
from agentbench.inferencex.checkout import GOLDEN, Checkout
from agentbench.inferencex.coverage import Affected, Keyed, check_append_only, check_missing
from agentbench.inferencex.points import review_row
from agentbench.inferencex.policy import Deprecation
from agentbench.inferencex.rules import ACCEPTANCE, Found, Subject, found_at
from agentbench.sweep.golden import Drafting
from agentbench.sweep.rows import ConfigRow, with_keys

_ROWS_A_TASK, _FEWEST_TO_SHARE = 8, 100
_UNDECIDED = ("acceptance-unknown", "acceptance-no-curve", "launch-unknown", "launch-missing")

_Result = tuple[dict[int, list[Found]], dict[int, Effect], set[str]]


@dataclass(frozen=True, slots=True, kw_only=True)
class Review:
    asked: Drafting
    deprecations: list[Deprecation]
    keys: tuple[str, ...] = ()
    base: str | None = None
    pr: int | None = None


def check_checkout(root: Path, review: Review) -> tuple[list[Checked], list[str]]:
    """The findings, and the lines that lead them."""
    head = Checkout(root)
    rows = with_keys(head.rows, review.keys)
    asked = replace(review.asked, golden=review.asked.golden or head.golden)
    with tempfile.TemporaryDirectory() as folder:
        change = None
        if review.base:
            base, files = export_base(head, review.base, Path(folder))
            change = Change(base, head, files, review.keys)
            _ = change.before  # once, before the workers fork

        def one(number: int) -> _Result:
            effects, read = change.effects(rows[number]) if change else ({}, set())
            if change and not effects:
                return {}, effects, read
            found = review_row(Subject(head, rows[number], asked, accuracy=False), review.deprecations)
            for conc in [conc for conc, effect in effects.items() if effect == "unseen"]:
                found[conc] = [one for one in found[conc] if one.finding.code == "launch-unknown"]
                if not found[conc]:  # it could be followed after all, and launches as before
                    del effects[conc]
            return {conc: found[conc] for conc in (effects if change else found)}, effects, read

        gc.freeze()  # the parsed configs would be walked again and again
        results = shared_out(one, len(rows), worth_it=len(rows) >= _FEWEST_TO_SHARE, at_a_time=_ROWS_A_TASK)
        reviewed = [(row, found) for row, (found, _, _) in zip(rows, results, strict=True) if found]
        checked = [_checked(root, f, row.key, c) for row, found in reviewed for c in found for f in found[c]]
        lead = list(_tally(reviewed))
        if change:
            affected = [(row, effects, read) for row, (_, effects, read) in zip(rows, results, strict=True)]
            checked += (_checked(root, *keyed) for keyed in _check_change(change, affected, review.pr))
            lead = (list(_describe(change, affected)) or ["No point is added, removed or altered."]) + lead
    flawed = {one.key for one in checked if one.verdict.findings[0].level != "warning"}
    if clean := {row.key for row, _ in reviewed} - flawed:
        passed = f"No error and no unknown in {_count(len(clean), 'key')}."
        checked.append(Checked(Verdict(passed=passed), str(root)))
    return checked, lead


def _checked(root: Path, found: Found, key: str | None, conc: int | None = None) -> Checked:
    return Checked(Verdict((found.finding,)), str(root / found.place[0]), found.place[1], key, conc)


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _tally(reviewed: list[tuple[ConfigRow, dict[int, list[Found]]]]) -> Iterator[str]:
    points, keys = sum(len(found) for _, found in reviewed), {row.key for row, _ in reviewed}
    yield f"Checked {_count(points, 'point')} of {_count(len(keys), 'key')}."
    verdicts: dict[str, set[str]] = {}
    for row, found in reviewed:
        if row.kind == AGENTIC and row.spec_decoding != "none":
            levels = verdicts.setdefault(row.key, set())
            for one in chain(*found.values()):
                levels.update([one.finding.level] if one.topic == ACCEPTANCE else [])
                levels.update(["unknown"] if one.finding.code in _UNDECIDED else [])
    failed = sum("error" in levels for levels in verdicts.values())
    unknown = sum("unknown" in levels and "error" not in levels for levels in verdicts.values())
    if verdicts:
        counts = f"{len(verdicts) - failed - unknown} pass, {failed} fail, {unknown} unknown"
        yield f"Acceptance, of the {_count(len(verdicts), 'agentic key')} with speculation: {counts}."


def _check_change(change: Change, affected: list[Affected], pr: int | None) -> Iterator[Keyed]:
    base, head = change.base, change.head
    before, after = (side.data(changelog.CHANGELOG, changelog.MAX_BYTES) or b"" for side in (base, head))
    entries, flaws = changelog.read_changelog(before, after, {row.key for row in head.rows}, pr)
    yield from ((flaw, None) for flaw in flaws)
    yield from check_missing(change, affected, entries)
    yield from check_append_only(change, affected, entries)
    for name in sorted(change.files.intersection(head.injectors)):
        seen = "This rewrites recipes, and is Python, so what the change makes it write is unknown."
        yield found_at((name, 1), "launch-unknown", "unknown", seen), None
    for name in sorted(change.files):
        if name.startswith(GOLDEN) and name.endswith((".yaml", ".yml")) and not change.only_comments(name):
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
