"""The last steps before a sweep runs: loading its traces, and saying what each point will be."""

import contextlib
import os
import platform
import resource
import secrets
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

import msgspec

from agentbench.core.addresses import local_url
from agentbench.core.arguments import argument_count
from agentbench.core.errors import InputError
from agentbench.core.point import MAX_CONC
from agentbench.core.records import FORMAT, ROUTER, Manifest
from agentbench.core.scenario import Scenario
from agentbench.core.secrets import (
    mask_arguments,
    mask_invocation,
    mask_point,
    mask_values,
    point_secrets,
    recorded_variables,
)
from agentbench.core.service import Service
from agentbench.core.text import tell
from agentbench.core.workers import slots
from agentbench.runner.target import Sweep, Target
from agentbench.serving.machine import backend_package, inherited_variables
from agentbench.sweep.golden import shipped_edition
from agentbench.sweep.planned import Planned, located
from agentbench.workload.corpus import (
    as_replayed,
    begin_reading,
    few_traces,
    load_traces,
    read_first,
    select_traces,
)
from agentbench.workload.reading import Reading
from agentbench.workload.trace import Trace

_DESCRIPTORS_PER_LANE, _SPARE_DESCRIPTORS = 4, 256


@dataclass(frozen=True, slots=True, kw_only=True)
class CheckOptions:
    budget_s: float | None = None  # None: the default. 0: no proof
    reset_attached: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class Job:
    planned: list[Planned]  # in the order in which they run
    target: Target
    traces: dict[Scenario, list[Trace]]
    seed: int
    out: Path
    proving: CheckOptions
    invocation: list[str] = field(repr=False)
    secrets: tuple[str, ...] = field(repr=False)
    searching: bool = False  # for each arm's capacity, so that a point which misses its target is left early
    # Until this is whole, `traces` has only the first ones. The first point to run reads the rest.
    reading: Reading | None = None


def prepare(
    sweep: Sweep,
    seed: int,
    out: Path,
    proving: CheckOptions,
    invocation: list[str],
    *,
    begun: Reading | None = None,
    early: bool = False,
) -> Job:
    """The points run in the order that they have. `early`: they may begin before all traces are read."""
    allow_connections(top_conc := max(one.point.conc for one in sweep.planned))
    scenarios = {one.scenario for one in sweep.planned}
    if begun and begun.scenario not in scenarios:
        begun.close()
    traces: dict[Scenario, list[Trace]] = {}
    fitted, planned, reading = set(), [], None
    for one in sweep.planned:
        if one.scenario not in traces and one.scenario.traces:
            lanes = top_conc if early and len(scenarios) == 1 else None
            reading = _read(one.scenario, begun, lanes, sweep.target.max_model_len)
            traces[one.scenario] = reading.traces
        elif one.scenario not in traces:
            traces[one.scenario] = load_traces(one.scenario, seed)
        loaded = traces[one.scenario]
        with located(one.locate, "conc-list"):
            scenario = as_replayed(one.scenario, loaded, one.point.conc)
        traces[scenario] = loaded
        planned.append(replace(one, scenario=scenario))
        if loaded[0].open_loop:
            allow_connections(1, in_flight=len(loaded[0].order))
        arguments = slots(one.point)[0].point.engine_args
        limit = sweep.target.max_model_len or argument_count(arguments, "--max-model-len")
        if (scenario, limit) not in fitted:
            with located(one.locate, "server", "args", "max-model-len"):
                select_traces(loaded, scenario, limit)
            fitted.add((scenario, limit))
    top = max(planned, key=lambda one: one.point.conc)
    tell(*few_traces(traces[top.scenario], top.scenario, top.point.conc))
    return Job(
        planned=planned,
        target=sweep.target,
        traces=traces,
        seed=seed,
        out=out,
        proving=proving,
        invocation=invocation,
        secrets=point_secrets(one.point for one in sweep.planned),
        reading=None if not reading or reading.is_whole else reading,
    )


def _read(scenario: Scenario, begun: Reading | None, lanes: int | None, limit_tokens: int | None) -> Reading:
    """With `lanes`, perhaps only as far as their first traces."""
    tell(f"Loading traces from {scenario.traces}")
    reading = begun if begun and begun.scenario == scenario else begin_reading(scenario)
    if lanes:
        read_first(reading, lanes, limit_tokens)
    else:
        reading.read()
    if reading.is_whole:
        tell(*reading.notes())
    return reading


def manifest_for(job: Job, planned: Planned, services: list[Service], url: str, *, reused: bool) -> Manifest:
    point, target = planned.point, job.target
    installed = machine.versions if (machine := target.machine(point)) else {}
    used = {name: installed[name] for name in (point.engine, backend_package(point)) if name in installed}
    env = services[-1].env if services else {}
    inherited = inherited_variables(env) if services and (point.dry or not target.simulates(point)) else {}
    # What a cluster adds inside a job is kept apart, or --resume would take it for a change.
    if target.submitted_with is not None:
        added = {name: value for name, value in inherited.items() if name not in target.submitted_with}
        env = recorded_variables(added) | env
        inherited = {name: value for name, value in inherited.items() if name in target.submitted_with}
    routed = any(service.name == ROUTER for service in services)
    return Manifest(
        format=FORMAT,
        simulated=target.simulates(point),
        started_at=datetime.now(UTC).isoformat(timespec="seconds"),
        point=mask_point(point, job.secrets),
        scenario=planned.scenario,
        seed=job.seed,
        nonce=secrets.token_hex(8),
        url=url,
        versions={"agentbench": version("agentbench"), "python": platform.python_version(), **used},
        commands=[mask_arguments(service.command, job.secrets) for service in services],
        env=mask_values(env, job.secrets),
        inherited_env=inherited,
        profile=msgspec.to_builtins(target.profile),
        reused_server=reused,
        position=planned.position,
        open_loop=job.traces[planned.scenario][0].open_loop,
        invocation=mask_invocation(job.invocation, job.secrets),
        metrics_urls=target.metrics_urls
        or {s.name: local_url(s.host, s.port) for s in services if routed and s.point and s.health_path},
        exporter_urls=list(target.exporter_urls),
        session_header=target.session_header,
        continuous_usage=target.continuous_usage,
        golden_edition=shipped_edition(),
        terms=planned.terms,
        slurm_job=os.getenv("SLURM_JOB_ID"),
    )


def allow_connections(conc: int, in_flight: int = 0) -> None:
    """Else a common limit of 1,024 open files would pass for a server that fails under load."""
    if conc > MAX_CONC:
        raise InputError(f"A concurrency of {conc:,} is above the limit of {MAX_CONC:,}. Choose with --conc.")
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = max(_DESCRIPTORS_PER_LANE * conc, in_flight) + _SPARE_DESCRIPTORS
    if hard != resource.RLIM_INFINITY:
        if hard < conc + _SPARE_DESCRIPTORS:
            raise InputError(
                f"conc {conc} needs more open files than the limit of {hard}. Raise `ulimit -Hn`."
            )
        wanted = min(wanted, hard)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        with contextlib.suppress(ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
