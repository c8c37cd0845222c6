"""Which of the points already in a run's folder still stand."""

import contextlib
import dataclasses
import hashlib
import json
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from agentbench.core.errors import InputError, NewerFormat
from agentbench.core.point import Point, Server
from agentbench.core.records import Manifest, TraceSet
from agentbench.core.secrets import mask
from agentbench.core.service import Site
from agentbench.core.terms import Terms
from agentbench.core.text import one_line, tell
from agentbench.results import attempts
from agentbench.results.bracket import meets_target
from agentbench.results.folder import EVALUATION, MANIFEST, SUMMARY, read_manifest, read_run, write_json
from agentbench.results.summary import Summary, as_dict
from agentbench.runner.prepare import Job, manifest_for
from agentbench.serving.machine import PACKAGES
from agentbench.simulator.profile import with_defaults
from agentbench.sweep.planned import Planned
from agentbench.validity.verdict import summarize
from agentbench.workload.corpus import select_traces

# The names within those parts of an identity that have none.
_PAIRS = {"simulation": ("simulated", "profile"), "routing": ("metrics-url", "session-header")}


@dataclass(frozen=True, slots=True)
class Survey:
    """By the points' names."""

    standing: dict[str, tuple[Path, Summary]] = field(default_factory=dict)  # in place, or among the attempts
    changed: dict[str, list[str]] = field(default_factory=dict)  # valid and in place, with other settings
    unusable: dict[str, str] = field(default_factory=dict)  # in place, and why
    repeats: dict[str, list[str]] = field(
        default_factory=dict
    )  # further ones that are not planned, and changes


def as_stored(planned: list[Planned], out: Path) -> list[Planned]:
    """A budget is in a name only as an axis. One that the folder has already keeps the names that it has."""

    def unnamed(point: Point) -> tuple[object, ...]:
        return replace(point, swept=()).arm, point.dram_gb

    is_named = {
        unnamed(point): "dram_gb" in point.swept for point in stored_points(out).values() if point.dram_gb
    }

    def renamed(point: Point) -> Point:
        others = tuple(axis for axis in point.swept if axis != "dram_gb")
        named = is_named.get(unnamed(point), "dram_gb" in point.swept)
        return replace(point, swept=("dram_gb", *others) if named else others)

    return [dataclasses.replace(one, point=renamed(one.point)) for one in planned]


def stored_points(out: Path, folders: str = "*") -> dict[Path, Point]:
    found = {}
    for file in out.glob(f"{folders}/{MANIFEST}"):
        with contextlib.suppress(InputError):
            found[file.parent] = read_manifest(file.parent).point
    return found


def stands(job: Job, summary: Summary) -> bool:
    """A search needs no more of a point than that it missed the target."""
    return summary.valid or (job.searching and meets_target(summary) is False)


def survey(job: Job, *, resuming: bool) -> Survey:
    """Only reads, so that the user can still say no."""
    found = Survey()
    for one in job.planned:
        if (folder := job.out / one.point.name).exists():
            _refuse_to_replace(folder, one, resuming)
            _judge_in_place(job, one, folder, found)
        if resuming and folder.name not in found.standing and (earlier := _valid_attempt(job, one, folder)):
            found.standing[folder.name] = earlier
    found.repeats.update(_further_repeats(job))
    return found


def _further_repeats(job: Job) -> Iterator[tuple[str, list[str]]]:
    """They are not measured again, but `compare` would pool them with those that are."""
    planned = {one.point.name for one in job.planned}
    by_stem = {one.point.name.rpartition("_r")[0]: one for one in job.planned}
    for folder in job.out.glob("*_r*"):
        if folder.name not in planned and (one := by_stem.get(folder.name.rpartition("_r")[0])):
            with contextlib.suppress(InputError):
                stored = read_manifest(folder)
                point = replace(stored.point, repeat=one.point.repeat)
                yield folder.name, _changes(job, one, replace(stored, point=point))


def _refuse_to_replace(folder: Path, planned: Planned, resuming: bool) -> None:
    if (folder / EVALUATION).exists() and not (folder / MANIFEST).exists():
        raise InputError(f"{folder} is an evaluation, which a run never replaces. Change --out.")
    if not resuming:
        raise InputError(
            f"{folder} exists, and a result is never overwritten. Add --resume, or change --out."
        )
    if planned.point.dry and _may_be_real(folder):
        raise InputError(f"{folder} is no dry run's, and a dry point never replaces it. Change --out.")


def _judge_in_place(job: Job, planned: Planned, folder: Path, found: Survey) -> None:
    try:
        run = read_run(folder).under(planned.terms)
        summary = summarize(run)
    except NewerFormat:
        raise
    except InputError:
        found.unusable[folder.name] = "its records cannot be read"
        return
    if (
        job.searching
        and summary.left_early
        and not (stands(job, summary) or _changes(job, planned, run.manifest))
    ):
        return  # it still bounds the capacity for its own target, until this search measures it again
    if not stands(job, summary):
        found.unusable[folder.name] = "it is not valid"
    elif changes := _changes(job, planned, run.manifest):
        found.changed[folder.name] = changes
    else:
        found.standing[folder.name] = folder, summary


def _valid_attempt(job: Job, planned: Planned, folder: Path) -> tuple[Path, Summary] | None:
    for attempt in attempts.attempts_of(folder):
        with contextlib.suppress(InputError):
            fits = not _changes(job, planned, read_manifest(attempt))
            if fits and stands(job, summary := summarize(read_run(attempt).under(planned.terms))):
                return attempt, summary
    return None


def clear_way(job: Job, found: Survey) -> dict[str, Summary]:
    """The summaries of the points that need not run. A valid point stays until its replacement is valid."""
    # Marked first and unmarked last, so that a kill leaves no mixture of settings that looks like one run.
    changes = found.changed | found.repeats
    attempts.mark_outdated({job.out / name: changed for name, changed in changes.items() if changed})
    for folder in (job.out / one.point.name for one in job.planned):
        if folder.name in found.standing:
            if (place := found.standing[folder.name][0]) != folder:
                attempts.put_in_place(folder, place)
                tell(f"{folder.name} is taken back from {place}, which is valid and has these settings.")
        elif why := found.unusable.get(folder.name):
            aside = attempts.set_aside(folder, folder)
            tell(f"{folder.name} runs again, since {why}. The attempt is now {aside}.")
        if (failed := attempts.replacement(folder)).exists():
            attempts.set_aside(folder, failed)
    for name in (*found.standing, *(name for name in changes if not changes[name])):
        attempts.unmark(job.out / name)
    for one in job.planned:
        if (folder := job.out / one.point.name).name in found.standing:
            _keep_terms(folder, one.terms)
            write_json(folder / SUMMARY, as_dict(found.standing[folder.name][1]))
    return {name: summary for name, (_, summary) in found.standing.items()}


def _keep_terms(folder: Path, terms: Terms) -> None:
    """A new target or price needs no new measurement, but the summary must follow from the records."""
    stored = read_manifest(folder)
    if (now := stored.terms.under(terms)) != stored.terms:
        write_json(folder / MANIFEST, replace(stored, terms=now))


def settle(folder: Path, *, is_good: bool) -> None:
    """Once a point has ended, and no server of ours writes its logs there."""
    if not (attempt := attempts.replacement(folder)).exists():
        return
    if is_good:
        attempts.put_in_place(folder, attempt)
    else:
        tell(f"{folder.name} keeps its earlier result, since the new one, in {attempt}, is not valid.")


def _may_be_real(folder: Path) -> bool:
    try:
        return not read_manifest(folder).point.dry
    except InputError:
        return (folder / MANIFEST).exists()


def digest(job: Job, planned: Planned) -> str:
    """Of what shapes a result, for a point that has no folder yet."""
    shape = (_identity(_wanted(job, planned)), planned.scenario.traces)
    return hashlib.sha256(msgspec.json.encode(shape, order="sorted")).hexdigest()


def _wanted(job: Job, planned: Planned) -> Manifest:
    services = job.target.services(planned.point, Site())
    wanted = manifest_for(job, planned, services, job.target.url, reused=False)
    # Through JSON, as a stored one has been.
    return msgspec.json.decode(msgspec.json.encode(wanted), type=Manifest)


def masked_invocation(job: Job) -> list[str]:
    return _wanted(job, job.planned[0]).invocation


def _changes(job: Job, planned: Planned, stored: Manifest) -> list[str]:
    """Each setting that differs, with both values."""
    wanted = _wanted(job, planned)
    before, now = msgspec.to_builtins(_identity(stored)), msgspec.to_builtins(_identity(wanted))
    # A version that could not be read, then or now, is no reason to throw a night away.
    for package in stored.versions.keys() & wanted.versions.keys() & PACKAGES.keys():
        before[f"{package}'s version"] = stored.versions[package]
        now[f"{package}'s version"] = wanted.versions[package]
    before["url"], now["url"] = "" if stored.commands else stored.url, job.target.url
    try:
        limit = stored.traces.max_context_tokens if stored.traces else None
        traces = select_traces(job.traces[planned.scenario], planned.scenario, limit)[1]
    except InputError:
        traces = None
    if not (traces and stored.traces and traces.fingerprint == stored.traces.fingerprint):
        before["traces"], now["traces"] = _traces_text(stored.traces) or "unknown", _traces_text(traces)
    return [one_line(mask(change, job.secrets)) for change in _differences("", before, now)]


def _traces_text(traces: TraceSet | None) -> str | None:
    return f"{traces.source} ({traces.used} traces, {traces.fingerprint[:12]})" if traces else None


def _differences(name: str, before: Any, now: Any) -> Iterator[str]:
    if before == now:
        return
    if name in _PAIRS:
        before, now = (dict(zip(_PAIRS[name], pair, strict=True)) for pair in (before, now))
    if isinstance(before, dict) and isinstance(now, dict):
        for key in before | now:
            yield from _differences(f"{name}.{key}".lstrip("."), before.get(key), now.get(key))
        if all(before.get(key) == now.get(key) for key in before | now):  # a null against no key
            yield f"{name} was {_text(before)}, and is now {_text(now)}"
    else:
        yield f"{name.removeprefix('point.')} was {_text(before)}, and is now {_text(now)}"


def _text(value: Any) -> str:
    if isinstance(value, list | tuple) and all(isinstance(word, str) for word in value):
        value = shlex.join(value)
    return "not set" if value in (None, "") else value if isinstance(value, str) else json.dumps(value)


def _identity(manifest: Manifest) -> dict[str, Any]:
    """What shapes a result. A longer wait for the server, or a moved trace folder, does not."""
    point = manifest.point
    server = replace(point.server, ready_timeout_s=Server().ready_timeout_s)
    return {
        "point": replace(point, server=server, swept=()),
        "scenario": replace(manifest.scenario, traces=None),
        "seed": manifest.seed,
        "simulation": (manifest.simulated, with_defaults(manifest.profile)),
        "environment": manifest.inherited_env,
        "routing": ({} if manifest.commands else manifest.metrics_urls, manifest.session_header),
    }
