"""A sweep: its points, and one of the three ways to get a server for them."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

from agentbench.core.addresses import LOOPBACK
from agentbench.core.endpoint import key_headers
from agentbench.core.errors import InputError, Refusal
from agentbench.core.point import SIMULATOR, Point
from agentbench.core.scenario import AGENTIC, Scenario
from agentbench.core.service import Allocation, Site
from agentbench.core.workers import node_count
from agentbench.engines import simulator
from agentbench.runner.dry import (
    DryOptions,
    check_model_configs,
    dry_notes,
    dry_services,
    installed,
    make_dry,
)
from agentbench.runner.plan import Services, check_launches, shadow_warnings
from agentbench.serving.allocation import allocated_nodes
from agentbench.serving.deployment import free_site, services_for
from agentbench.serving.machine import Machine, check_versions, host_shortage, read_machine
from agentbench.serving.processes import resolved
from agentbench.simulator.points import simulated_points
from agentbench.simulator.profile import Profile, load_profile
from agentbench.simulator.server import setup_for
from agentbench.sweep.grid import Grid, launched_points
from agentbench.sweep.planned import Planned, located
from agentbench.sweep.speculation import Drafting, for_launch

ScenarioFor = Callable[[str], Scenario]  # given the name of the default


@dataclass(frozen=True, slots=True, kw_only=True)
class Target:
    """Either `url`, or `host` and `services`."""

    url: str = ""
    metrics_urls: dict[str, str] = field(default_factory=dict)  # of the workers behind it, by name
    session_header: str | None = None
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


def from_flags(model: str, grid: Grid, asked: Drafting, scenario_for: ScenarioFor) -> list[Planned]:
    scenario = scenario_for(AGENTIC)
    points = launched_points(grid, model, scenario, for_launch(asked, model, verified=bool(scenario.isl)))
    return [Planned(point=point, scenario=scenario) for point in points]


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
    planned, notes = check_launches(planned, more_args, download=not dry)
    if reasons := [one.reason for one in planned if one.reason]:
        others = f" {len(reasons)} of {len(planned)} points cannot be launched: see `agentbench plan`."
        raise InputError(reasons[0] + (others if len(reasons) > 1 else ""))
    if dry:
        planned = [make_dry(one, dry) for one in planned]
        target, said = dry_target(planned)
        return Sweep(planned, target, (*shadow_warnings(planned), *said))
    notes += shadow_warnings(planned)
    if is_spread := any(node_count(one.point) > 1 for one in planned):
        notes.append(
            "Workers on several nodes listen on their nodes' addresses, so that the router reaches them."
        )
    if submitting:  # each job looks at its own nodes
        return Sweep(planned, Target(host=host, services=services_for), tuple(notes))
    allocation = Allocation(allocated_nodes() if is_spread or container else (), container)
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
            if (needed := node_count(point)) > max(1, len(allocation.nodes)):
                have = f"this job has {len(allocation.nodes)}" if allocation.nodes else "this is one machine"
                raise InputError(f"The row needs {needed} nodes, and {have}. Add --slurm.")
            for service in reversed(services_for(point, site)):
                key_headers(service.point)
                resolved(service)
            check_versions(point, machine := machine_for(point))
            # On resuming, the budget has fitted before, and the engine that was cut off may still hold it.
            if machine and not resuming and (shortage := host_shortage(first_worker(point), machine)):
                raise Refusal(shortage, "dram-gb")
    if None in machines.values():
        notes.append(
            "python3 did not answer where the engine runs, so its versions and memory are unchecked."
        )
    if any(machine and machine.gpus is None for machine in machines.values()):
        notes.append(
            "nvidia-smi, amd-smi or rocm-smi failed, so no launch waits for GPU memory unless it recovers."
        )
    target = Target(host=host, services=services_for, machine=machine_for, allocation=allocation)
    return Sweep(planned, target, tuple(notes))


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


def simulate(
    profile_name: str | None, host: str, grid: Grid, asked: Drafting, scenario_for: ScenarioFor
) -> Sweep:
    scenario = scenario_for("demo")
    profile_name = profile_name or ("demo" if scenario.shrink_tokens > 1 else "node")
    profile = load_profile(profile_name)
    points = simulated_points(profile, None, grid, asked, scenario)
    free_site(host)
    target = Target(
        host=host,
        services=partial(simulator.services, profile=profile_name),
        simulated=True,
        profile=profile,
        max_model_len=min(setup_for(point, profile).max_model_len for point in points),
    )
    note = "With no config, --url or --model, this run uses the simulator."
    return Sweep([Planned(point=point, scenario=scenario) for point in points], target, (note,))
