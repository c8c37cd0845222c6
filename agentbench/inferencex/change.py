"""What a change does to the points: which it adds, removes or alters, and which it merely touches."""

import re
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, get_args

import msgspec

from agentbench.core.groups import grouped
from agentbench.core.point import layout
from agentbench.core.scenario import AGENTIC
from agentbench.inferencex.changelog import CHANGELOG
from agentbench.inferencex.checkout import Checkout
from agentbench.inferencex.outcome import Outcome
from agentbench.inferencex.points import outcomes
from agentbench.inferencex.policy import WAIVERS
from agentbench.inferencex.workflow import launchers
from agentbench.shell.unknown import without_marks
from agentbench.sweep.rows import ConfigRow, is_chosen
from agentbench.sweep.schema import Geometry
from agentbench.sweep.srt.selection import is_submitted, reference
from agentbench.sweep.srt.tree import MASTERS, RUNNERS
from agentbench.sweep.srt.unknown import Bearing

# altered: its row or what it starts differs. edited: its own script or recipe does, with the same launch.
# touched: only a file that it reads, or something that it is judged by, does.
Effect = Literal["added", "altered", "edited", "touched"]


@dataclass(frozen=True, slots=True, order=True)
class PointSeries:
    """The points of a row, but for their concurrency."""

    key: str
    kind: str
    name: str
    recipe: str


def curve_of(row: ConfigRow) -> PointSeries:
    roles: list[tuple[str, Geometry]]
    roles = [(f"{w.num_worker}{x} ", w) for x, w in zip("PD", row.workers, strict=False) if w.num_worker]
    parts = [row.lengths or row.kind]
    for count, one in roles or [("", row.geometry)]:
        parts.append(count + layout(one.tp or 1, one.ep, one.dp_attn, one.pp, one.pcp_size))
        parts += [f"DCP{one.dcp_size}"] if one.dcp_size > 1 else []
    parts += (label for label in (row.offload, row.spec_decoding) if label != "none")
    return PointSeries(row.key, row.kind, " ".join(parts), reference(row) if row.workers else "")


def points_of(checkout: Checkout) -> dict[tuple[PointSeries, int], list[ConfigRow]]:
    points: dict[tuple[PointSeries, int], list[ConfigRow]] = {}
    for row in checkout.rows:
        curve = curve_of(row)
        for conc in row.concs:
            points.setdefault((curve, conc), []).append(row)
    return points


def _without_recipe(point: tuple[PointSeries, int]) -> tuple[PointSeries, int]:
    return replace(point[0], recipe=""), point[1]


@dataclass(frozen=True)
class Change:
    base: Checkout
    head: Checkout
    files: set[str]
    keys: tuple[str, ...]  # the patterns of those under review

    @cached_property
    def before(self) -> dict[tuple[PointSeries, int], list[ConfigRow]]:
        """A point whose recipe is renamed stands under the new name."""
        before, now = points_of(self.base), points_of(self.head)
        new = grouped(now.keys() - before.keys(), _without_recipe)
        for point, gone in grouped(before.keys() - now.keys(), _without_recipe).items():
            for earlier, later in zip(sorted(gone), sorted(new.get(point, ())), strict=False):
                before[later] = before.pop(earlier)
        return before

    @cached_property
    def scripts(self) -> set[str]:
        return {
            name
            for name in self.files
            if name != CHANGELOG and not fnmatch(name, MASTERS) and name != RUNNERS
        }

    @cached_property
    def removed(self) -> list[tuple[PointSeries, int]]:
        now = points_of(self.head)
        return [point for point in self.before if point not in now and is_chosen(point[0].key, self.keys)]

    @cached_property
    def curves(self) -> list[str]:
        """Those that it edits, adds or removes. One that only moves with its folder is the same."""
        before, now = ({Path(name).name: name for name in side.curves} for side in (self.base, self.head))
        return [
            now.get(name) or before[name]
            for name in sorted({*before, *now})
            if _without_comments(self.base, before.get(name)) != _without_comments(self.head, now.get(name))
        ]

    @cached_property
    def injectors(self) -> list[str]:
        return [
            name
            for name in sorted(self.files & {*self.base.injectors, *self.head.injectors})
            if not self.only_comments(name)
        ]

    def earlier(self, row: ConfigRow, conc: int) -> list[ConfigRow]:
        return self.before.get((curve_of(row), conc), [])

    def effects(self, row: ConfigRow) -> tuple[dict[int, Effect], set[str]]:
        """At each concurrency that has one, and the changed files that this row's jobs read."""
        facts = _facts(self.head, row)
        effects: dict[int, Effect] = {}
        twins: dict[int, ConfigRow] = {}
        for conc in row.concs:
            earlier = self.earlier(row, conc)
            if twin := next((other for other in earlier if _facts(self.base, other) == facts), None):
                twins[conc] = twin
            else:
                effects[conc] = "altered" if earlier else "added"
        jobs = _jobs(self.head, row, None) if self.scripts else []
        read = {name for job in jobs for name in self._read_by(job)}
        if self._is_edited(jobs):
            effects |= dict.fromkeys(twins, "edited")
        elif self._is_touched(row, jobs, read):
            effects |= dict.fromkeys(twins, "touched")
        if twins and (read or any(self._is_submitted_anew(row, twin) for twin in twins.values())):
            effects |= dict.fromkeys(self._altered(row, twins, jobs), "altered")
        return effects, read

    def _is_submitted_anew(self, row: ConfigRow, twin: ConfigRow) -> bool:
        def way(checkout: Checkout, one: ConfigRow) -> object:
            return is_submitted(checkout, one), reference(one), reference(one, accuracy=True)

        return way(self.head, row) != way(self.base, twin)

    def _is_edited(self, jobs: list[Outcome]) -> bool:
        return any(self._read_by(j) & {*j.own_files, *(patch.place[0] for patch in j.patches)} for j in jobs)

    def _altered(self, row: ConfigRow, twins: dict[int, ConfigRow], jobs: list[Outcome]) -> list[int]:
        """The concurrencies at which it launches otherwise than its twin did."""
        if not jobs or self._is_edited(jobs) or any(job.may_stop or job.varies for job in jobs):
            now = {conc: _launches(_jobs(self.head, row, conc)) for conc in twins}
            return [conc for conc in twins if now[conc] != _launches(_jobs(self.base, twins[conc], conc))]
        before = _jobs(self.base, next(iter(twins.values())), None)
        return list(twins) if _launches(jobs) != _launches(before) else []

    def only_comments(self, name: str) -> bool:
        return _without_comments(self.base, name) == _without_comments(self.head, name)

    def may_hide(self, row: ConfigRow, effect: Effect) -> bool:
        """Whether the change may lie in the part of this point that is unknown."""
        if effect != "touched":
            return True
        unread = {name for job in _jobs(self.head, row, None) for name in self._read_by(job) - job.files}
        return not all(map(self.only_comments, unread))

    def _read_by(self, job: Outcome) -> set[str]:
        """A job that cannot be followed may read whatever lies beside the script that hands it on."""
        beside = f"{job.doubt[1][0].rpartition('/')[0]}/" if job.doubt and job.doubt[1] else None
        if beside in (None, "runners/") or job.started:
            return self.scripts & job.files
        return {name for name in self.scripts if name in job.files or name.startswith(beside or "")}

    def _is_touched(self, row: ConfigRow, jobs: list[Outcome], read: set[str]) -> bool:
        if row.kind == AGENTIC and row.spec_decoding != "none" and (self.curves or self.injectors):
            return True
        if any(name.startswith(WAIVERS) for name in self.files) and any(job.patches for job in jobs):
            return True
        is_open = any(job.doubt or job.failure or job.to_inject for job in jobs)
        return is_open and not all(map(self.only_comments, read))


def _without_comments(checkout: Checkout, name: str | None) -> str:
    return re.sub(r"(?m)^\s*+(#.*)?\n", "", (name and checkout.text(name)) or "")


def _jobs(checkout: Checkout, row: ConfigRow, conc: int | None) -> list[Outcome]:
    return [job for accuracy in (False, True) for job in outcomes(checkout, row, conc, accuracy=accuracy)]


def _facts(checkout: Checkout, row: ConfigRow) -> Any:
    """All that a point takes from its config, but for the name of its recipe."""
    without = msgspec.structs.replace
    plain = dict.fromkeys(
        ("conc_list", "conc_start", "conc_end", "srt_recipe", "eval_srt_recipe", "prefill", "decode")
    )
    # A role without workers only keeps the place.
    workers = [without(worker, additional_settings=None) for worker in row.workers if worker.num_worker]
    return (
        without(row.entry, scenarios=None, srt_recipe_dir=None),
        without(row.group, search_space=None, dram_utilization=None),
        without(row.row, **plain),
        workers,
        {name: value for name, value in row.settings.items() if not name.endswith("CONFIG_FILE")},
        [(key.name, key.value) for key in row.unknown if any(map(key.bears_on, get_args(Bearing)))],
        checkout.budget_gb(row),
        [] if is_submitted(checkout, row) else sorted(launchers(checkout, row)),
    )


def _launches(jobs: list[Outcome]) -> str:
    """Without line numbers, which any edit moves."""
    facts: list[object] = []
    for job in jobs:
        for s in job.started:
            facts += (s.engine, s.role, s.words, sorted(s.env.items()), s.settings.text, s.store, s.sidecars)
        pins = {name: pin for name, (pin, _) in job.installs.items()}
        facts += ([p.what for p in job.patches], pins, job.recipe, job.commands, [i for i, _ in job.images])
        facts += [] if job.started else [job.last_env]
    return without_marks(msgspec.json.encode(facts, order="sorted").decode())
