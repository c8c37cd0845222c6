"""What a change does to the points: which it adds, removes or alters, and which it merely touches."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import msgspec

from agentbench.core.point import layout
from agentbench.core.scenario import AGENTIC
from agentbench.inferencex.changelog import CHANGELOG
from agentbench.inferencex.checkout import GOLDEN, Checkout
from agentbench.inferencex.outcome import Outcome
from agentbench.inferencex.points import outcomes
from agentbench.inferencex.policy import WAIVERS
from agentbench.inferencex.workflow import budget, launchers, settings
from agentbench.shell.unknown import without_marks
from agentbench.sweep.golden import prefix_of
from agentbench.sweep.rows import ConfigRow, is_chosen
from agentbench.sweep.schema import Geometry

# altered: its row or what it starts differs. edited: its own script or recipe does, with the same launch.
# touched: only something that it is judged by does. unseen: a file of a job that cannot be followed does.
Effect = Literal["added", "altered", "edited", "touched", "unseen"]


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
    return PointSeries(row.key, row.kind, " ".join(parts), settings(row).get("CONFIG_FILE", ""))


def points_of(checkout: Checkout) -> dict[tuple[PointSeries, int], list[ConfigRow]]:
    points: dict[tuple[PointSeries, int], list[ConfigRow]] = {}
    for row in checkout.rows:
        curve = curve_of(row)
        for conc in row.concs:
            points.setdefault((curve, conc), []).append(row)
    return points


@dataclass(frozen=True)
class Change:
    base: Checkout
    head: Checkout
    files: set[str]
    keys: tuple[str, ...]  # the patterns of those under review

    @cached_property
    def before(self) -> dict[tuple[PointSeries, int], list[ConfigRow]]:
        return points_of(self.base)

    @cached_property
    def scripts(self) -> set[str]:
        return {name for name in self.files if name != CHANGELOG and not name.startswith("configs/")}

    @cached_property
    def removed(self) -> list[tuple[PointSeries, int]]:
        now = points_of(self.head)
        return [point for point in self.before if point not in now and is_chosen(point[0].key, self.keys)]

    def effects(self, row: ConfigRow) -> tuple[dict[int, Effect], set[str]]:
        """At each concurrency that has one, and the changed files that this row's jobs read."""
        curve, facts = curve_of(row), _facts(self.head, row)
        effects: dict[int, Effect] = {}
        twins: dict[int, ConfigRow] = {}
        for conc in row.concs:
            earlier = self.before.get((curve, conc), [])
            if twin := next((other for other in earlier if _facts(self.base, other) == facts), None):
                twins[conc] = twin
            else:
                effects[conc] = "altered" if earlier else "added"
        jobs = _jobs(self.head, row, None) if self.scripts else []
        read = {name for job in jobs for name in self._read_by(job)}
        if effect := "edited" if self._is_edited(jobs) else self._indirect_effect(row, jobs, read):
            effects |= dict.fromkeys(twins, effect)
        if read and twins:
            effects |= dict.fromkeys(self._altered(row, twins, jobs), "altered")
        return effects, read

    def _is_edited(self, jobs: list[Outcome]) -> bool:
        return any(self._read_by(j) & {*j.own_files, *(patch.place[0] for patch in j.patches)} for j in jobs)

    def _altered(self, row: ConfigRow, twins: dict[int, ConfigRow], jobs: list[Outcome]) -> list[int]:
        """The concurrencies at which it launches otherwise than its twin did."""
        if self._is_edited(jobs) or any(job.may_stop or job.varies for job in jobs):
            now = {conc: _launches(_jobs(self.head, row, conc)) for conc in twins}
            return [conc for conc in twins if now[conc] != _launches(_jobs(self.base, twins[conc], conc))]
        before = _jobs(self.base, next(iter(twins.values())), None)
        return list(twins) if _launches(jobs) != _launches(before) else []

    def only_comments(self, name: str) -> bool:
        texts = (side.text(name) or "" for side in (self.base, self.head))
        before, now = (re.sub(r"(?m)^\s*+(#.*)?\n", "", text) for text in texts)
        return before == now

    def _read_by(self, job: Outcome) -> set[str]:
        """A job that cannot be followed may read whatever lies beside the script that hands it on."""
        beside = f"{job.doubt[1][0].rpartition('/')[0]}/" if job.doubt and job.doubt[1] else None
        if beside in (None, "runners/") or job.started:
            return self.scripts & job.files
        return {name for name in self.scripts if name in job.files or name.startswith(beside or "")}

    def _indirect_effect(self, row: ConfigRow, jobs: list[Outcome], read: set[str]) -> Effect | None:
        prefixes = {prefix_of(Path(name)) for name in self.files if name.startswith(GOLDEN)}
        speculates = row.kind == AGENTIC and row.spec_decoding != "none"
        waived = any(name.startswith(WAIVERS) for name in self.files) and any(job.patches for job in jobs)
        injects = read.intersection(self.head.injectors)
        if waived or injects or (speculates and (row.entry.model_prefix or "").lower() in prefixes):
            return "touched"
        return "unseen" if any(job.doubt for job in jobs) and not all(map(self.only_comments, read)) else None


def _jobs(checkout: Checkout, row: ConfigRow, conc: int | None) -> list[Outcome]:
    return [job for accuracy in (False, True) for job in outcomes(checkout, row, conc, accuracy=accuracy)]


def _facts(checkout: Checkout, row: ConfigRow) -> Any:
    """All that a point takes from its config."""
    return (
        msgspec.structs.replace(row.entry, scenarios=None),
        msgspec.structs.replace(row.group, search_space=None, dram_utilization=None),
        msgspec.structs.replace(row.row, conc_list=None, conc_start=None, conc_end=None),
        budget(checkout, row),
        sorted(launchers(checkout, row)),
    )


def _launches(jobs: list[Outcome]) -> str:
    """Without line numbers, which any edit moves."""
    facts: list[object] = []
    for job in jobs:
        for s in job.started:
            facts += (s.engine, s.role, s.words, sorted(s.env.items()), s.settings.text, s.store, s.sidecars)
        pins = {name: pin for name, (pin, _) in job.installs.items()}
        facts += ([p.what for p in job.patches], pins, job.recipe, job.commands, [i for i, _ in job.images])
    return without_marks(msgspec.json.encode(facts).decode())
