"""A sweep: its points, and one of the three ways to get a server for them."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial

from msgspec import structs

from agentbench.core.addresses import LOOPBACK
from agentbench.core.endpoint import headers_for
from agentbench.core.errors import InputError, Refusal
from agentbench.core.mistakes import together
from agentbench.core.point import SIMULATOR, Point
from agentbench.core.scenario import AGENTIC
from agentbench.core.service import Allocation, Site
from agentbench.core.workers import node_count
from agentbench.engines import simulator
from agentbench.runner.dry import (
    DryOptions,
    check_model_configs,
    dry_notes,
    dry_services,
    installed,
    make_timed,
)
from agentbench.runner.plan import Services, check_launches, check_named, shadow_warnings
from agentbench.serving.allocation import allocated_nodes
from agentbench.serving.deployment import free_site, services_for
from agentbench.serving.machine import Machine, check_versions, host_shortage, read_machine
from agentbench.serving.processes import resolved
from agentbench.simulator.points import simulated_points
from agentbench.simulator.profile import Profile, load_profile
from agentbench.sweep.axes import along_axes
from agentbench.sweep.choices import Choices
from agentbench.sweep.config import expand_config
from agentbench.sweep.grid import launched_points
from agentbench.sweep.planned import Planned, Stated, located, replaying
from agentbench.sweep.speculation import for_launch

_SPREAD = "Workers on several nodes listen on their nodes' addresses, so that the router reaches them."
_NO_PYTHON = "python3 did not answer where the engine runs, so its versions and memory are unchecked."
_NO_GPU_TOOL = "nvidia-smi, amd-smi or rocm-smi failed, so no launch waits for GPU memory unless it recovers."


@dataclass(frozen=True, slots=True, kw_only=True)
class Target:
    """Either `url`, or `host` and `services`."""

    url: str = ""
    metrics_urls: dict[str, str] = field(default_factory=dict)  # of the workers behind it, by name
    exporter_urls: tuple[str, ...] = ()  # of DCGM
    session_header: str | None = None
    continuous_usage: bool = True
    client_procs: int | None = None  # None: by each point's load, and the cores
    host: str = ""
    services: Services = lambda *_: []
    simulated: bool = False
    profile: Profile | None = None
    max_model_len: int | None = None  # where it is known before a launch
    machine: Callable[[Point], Machine | None] = lambda _: None  # as it was when the sweep began
    allocation: Allocation = field(default_factory=Allocation)
    submitted_with: frozenset[str] | None = None  # in a job: which tuning variables its submitter had

    def simulates(self, point: Point) -> bool:
        return self.simulated or point.engine == SIMULATOR or bool(point.dry)


@dataclass(frozen=True, slots=True)
class Sweep:
    planned: list[Planned]
    target: Target
    notes: tuple[str, ...] = ()
    # What makes a point that is expanded later like the others. None: it has only labels, and needs nothing.
    finish: Callable[[Planned], Planned] | None = None

    def at_conc(self, arm: list[Planned], conc: int) -> Planned:
        """By the row whose concurrency is nearest."""
        near = min(arm, key=lambda one: abs(one.point.conc - conc))
        if not (near.expand_at and self.finish):
            return replace(near, point=structs.replace(near.point, conc=conc))
        one = self.finish(replace(near.expand_at(conc), stated=near.stated))
        return replace(near, point=structs.replace(one.point, swept=near.point.swept))


def expand(
    config: str | None,
    model: str,
    choices: Choices,
    more_args: Sequence[str] = (),
    stated: Stated | None = None,
    *,
    launching: bool = True,
    sizing: bool = True,
) -> tuple[list[Planned], list[str]]:
    """The points of a config or, without one, of a model. Also notes on how they were chosen.

    `stated` goes over the config's. A refusal also has what check_launches would say with `more_args`.
    Without `sizing`, the files that only forecasts and dry runs read need not be on this machine.
    """
    flags = {name: value for name, value in asdict(stated or Stated()).items() if value}
    with together() as mistakes:
        if config:
            planned, notes = expand_config(config, choices, mistakes)
        else:
            planned, notes = list(along_axes(choices, partial(_of_model, model))), []
        planned = [replace(one, stated=replace(one.stated, **flags)) for one in planned]
        if not choices.verified:  # which replays no traces
            check_named(planned, (choices.traces, *flags.values()), mistakes, launching=launching and sizing)
        if mistakes and launching:
            whole = [one for one in planned if not (one.refusal and one.point.workers)]
            check_launches(whole, more_args, mistakes, download=False)
    return planned, notes


def _of_model(model: str, choices: Choices) -> list[Planned]:
    scenario = choices.load_scenario(AGENTIC)
    speculation = for_launch(choices.drafting, model, verified=bool(scenario.isl))
    return replaying(scenario, launched_points(choices.grid, model, speculation), choices.request)


def launch(
    planned: list[Planned],
    host: str,
    more_args: list[str],
    *,
    resuming: bool = False,
    submitting: bool = False,
    container: tuple[str, ...] = (),
    dry: DryOptions | None = None,
) -> Sweep:
    """Whatever would stop a later point stops us now, before the first has cost anything."""

    def launchable(some: list[Planned]) -> tuple[list[Planned], list[str]]:
        some, notes = check_launches(some, more_args, download=not dry)
        if reasons := [one.reason for one in some if one.reason]:
            others = f" {len(reasons)} of {len(some)} points cannot be launched: see `agentbench plan`."
            raise InputError(reasons[0] + (others if len(reasons) > 1 else ""))
        return some, notes

    def finish(one: Planned) -> Planned:
        some, _ = launchable([one])
        return (make_timed(some, dry)[0] if dry else some)[0]

    planned, notes = launchable(planned)
    with together() as mistakes:
        for one in planned:
            with mistakes.noted(), located(one.locate, "server", "headers"):
                headers_for(one.point.request, None)
    if dry:
        planned, caveats = make_timed(planned, dry)
        target, said = dry_target(planned)
        return Sweep(planned, target, (*shadow_warnings(planned), *said, *caveats), finish)
    notes += shadow_warnings(planned)
    if is_spread := any(node_count(one.point) > 1 for one in planned):
        notes.append(_SPREAD)
    if submitting:  # each job looks at its own nodes
        return Sweep(planned, Target(host=host, services=services_for), tuple(notes))
    allocation = Allocation(allocated_nodes() if is_spread or container else (), container)
    target, said = _local_target(planned, host, allocation, resuming)
    return Sweep(planned, target, (*notes, *said), finish)


def _local_target(
    planned: list[Planned], host: str, allocation: Allocation, resuming: bool
) -> tuple[Target, list[str]]:
    """And notes on what could not be checked."""
    site = replace(free_site(host), allocation=allocation)
    machines: dict[str, Machine | None] = {}

    def first_worker(point: Point) -> Point:
        return next(service.point for service in services_for(point, site) if service.point)

    def machine_for(point: Point) -> Machine | None:
        if point.engine == SIMULATOR:
            return None
        placed = first_worker(point)
        place = repr((placed.server.command_prefix, placed.server.env, placed.engine))
        if place not in machines:
            machines[place] = read_machine(placed)
        return machines[place]

    for one in planned:
        point = one.point
        with located(one.locate):
            _check_nodes(node_count(point), allocation)
            for service in reversed(services_for(point, site)):
                headers_for(point.request, service.point)
                resolved(service)
            check_versions(point, machine := machine_for(point))
            # On resuming, the budget has fitted before, and the engine that was cut off may still hold it.
            if machine and not resuming and (shortage := host_shortage(first_worker(point), machine)):
                raise Refusal(shortage, "dram-gb")
    unchecked = {
        _NO_PYTHON: None in machines.values(),
        _NO_GPU_TOOL: any(machine and machine.gpus is None for machine in machines.values()),
    }
    target = Target(host=host, services=services_for, machine=machine_for, allocation=allocation)
    return target, [note for note, applies in unchecked.items() if applies]


def _check_nodes(needed: int, allocation: Allocation) -> None:
    if needed > max(1, len(allocation.nodes)):
        have = f"this job has {len(allocation.nodes)}" if allocation.nodes else "this is one machine"
        raise InputError(f"The row needs {needed} nodes, and {have}. Add --slurm.")


def dry_target(planned: list[Planned]) -> tuple[Target, list[str]]:
    """And notes on what stands in. This machine's memory and GPUs do not matter."""
    check_model_configs(planned)
    notes = []
    for one in planned:
        machine = installed(one.point)
        with located(one.locate, "model"):
            for service in dry_services(one.point, Site()):
                resolved(service)
            check_versions(one.point, machine)
            notes += dry_notes(one.point, machine.versions if machine else {})
    return Target(host=LOOPBACK, services=dry_services, machine=installed), list(dict.fromkeys(notes))


def simulate(profile_name: str | None, host: str, choices: Choices) -> Sweep:
    from agentbench.simulator.server import setup_for

    scenario = choices.load_scenario("demo")
    profile_name = profile_name or ("demo" if scenario.shrink_tokens > 1 else "node")
    profile = load_profile(profile_name)
    swept = along_axes(
        choices,
        lambda one: replaying(scenario, simulated_points(profile, None, one.grid, one.drafting), one.request),
    )
    planned = list(swept)
    free_site(host)
    headers_for(choices.request, None)
    target = Target(
        host=host,
        services=partial(simulator.services, profile=profile_name),
        simulated=True,
        profile=profile,
        max_model_len=min(setup_for(one.point, profile).max_model_len for one in planned),
    )
    note = "With no config, --url or --model, this run uses the simulator."
    return Sweep(planned, target, (note,))
