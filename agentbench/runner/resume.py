"""Which of the points already in a run's folder still stand."""

import hashlib
from itertools import count
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from agentbench.core.errors import InputError
from agentbench.core.point import Server
from agentbench.core.records import Manifest
from agentbench.core.service import Site
from agentbench.core.text import tell
from agentbench.results.folder import ATTEMPTS, MANIFEST, SUMMARY, read_manifest, read_run, write_json
from agentbench.results.summary import Summary, as_dict
from agentbench.runner.prepare import Job, manifest_for
from agentbench.serving.machine import PACKAGES
from agentbench.simulator.profile import with_defaults
from agentbench.sweep.planned import Planned
from agentbench.validity.verdict import summarize
from agentbench.workload.corpus import select_traces


def clear_way(job: Job, *, resuming: bool) -> dict[str, Summary]:
    """The summaries of the points that need not run."""
    if resuming:
        return _resume(job)
    for one in job.planned:
        if (folder := job.out / one.point.name).exists():
            raise InputError(
                f"{folder} exists, and a result is never overwritten. Add --resume, or change --out."
            )
    return {}


def _resume(job: Job) -> dict[str, Summary]:
    """The points that do not stand are moved aside.

    All of them move now, so that no stale result is left in place should this run be cut short too.
    """
    for one in job.planned:
        if one.point.dry and _may_be_real(folder := job.out / one.point.name):
            raise InputError(f"{folder} is no dry run's, and a dry point never replaces it. Change --out.")
    kept = {}
    for one in job.planned:
        name = one.point.name
        if not (folder := job.out / name).exists():
            continue
        try:
            run = read_run(folder)
            summary = summarize(run)
            why = _change(job, one, run.manifest) if summary.valid else "it is not valid"
        except InputError:
            why = "its records cannot be read"
        if why:
            (job.out / ATTEMPTS).mkdir(exist_ok=True)
            aside = next(p for n in count(1) if not (p := job.out / ATTEMPTS / f"{name}.{n}").exists())
            folder.rename(aside)
            tell(f"{name} runs again, since {why}. The attempt is now {aside}.")
        else:
            write_json(folder / SUMMARY, as_dict(summary))
            kept[name] = summary
    tell(f"{len(kept)} of {len(job.planned)} points are done already.")
    return kept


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


def _change(job: Job, planned: Planned, stored: Manifest) -> str | None:
    wanted = _wanted(job, planned)
    before, now = _identity(stored), _identity(wanted)
    for name in now:
        if before[name] != now[name]:
            return f"its {name} changed"
    # A version that could not be read, then or now, is no reason to throw a night away.
    for package in stored.versions.keys() & wanted.versions.keys() & PACKAGES.keys():
        if stored.versions[package] != wanted.versions[package]:
            return "its engine's version changed"
    if job.target.url != ("" if stored.commands else stored.url):
        return "its server changed"
    try:
        limit = stored.traces.max_context_tokens if stored.traces else None
        fingerprint = select_traces(job.traces[planned.scenario], planned.scenario, limit)[1].fingerprint
    except InputError:
        fingerprint = None
    return None if stored.traces and stored.traces.fingerprint == fingerprint else "its traces changed"


def _identity(manifest: Manifest) -> dict[str, Any]:
    """What shapes a result. A longer wait for the server, or a moved trace folder, does not."""
    point = manifest.point
    server = replace(point.server, ready_timeout_s=Server().ready_timeout_s)
    return {
        "point": replace(point, server=server),
        "scenario": replace(manifest.scenario, traces=None),
        "seed": manifest.seed,
        "simulation": (manifest.simulated, with_defaults(manifest.profile)),
        "environment": manifest.inherited_env,
        "routing": ({} if manifest.commands else manifest.metrics_urls, manifest.session_header),
    }
