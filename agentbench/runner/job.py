"""A sweep: its points, and one of the three ways to get a server for them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from agentbench.core.addresses import base_url
from agentbench.core.errors import InputError, Refusal
from agentbench.core.point import Point
from agentbench.core.scenario import Scenario
from agentbench.replay.client import open_session
from agentbench.runner.plan import Services, check_launches, shadow_warnings
from agentbench.serving.account import read_account
from agentbench.serving.commands import simulator_services, vllm_services
from agentbench.serving.endpoint import Endpoint, key_headers
from agentbench.serving.machine import Machine, check_versions, host_shortage, read_machine
from agentbench.serving.processes import find_program, free_site
from agentbench.simulator.points import simulated_points
from agentbench.simulator.profile import Profile, load_profile
from agentbench.simulator.server import setup_for
from agentbench.sweep.grid import Grid, attached_points, launched_points
from agentbench.sweep.planned import Planned, located
from agentbench.sweep.speculation import Drafting, for_attached, for_launch

ScenarioFor = Callable[[str], Scenario]  # given the name of the default


@dataclass(frozen=True, slots=True, kw_only=True)
class Target:
    """Either `url`, or `host` and `services`."""

    url: str = ""
    host: str = ""
    services: Services = lambda *_: []
    simulated: bool = False
    profile: Profile | None = None
    max_model_len: int | None = None  # where it is known before a launch
    machine: Callable[[Point], Machine | None] = lambda _: None  # as it was when the sweep began


@dataclass(frozen=True, slots=True)
class Sweep:
    planned: list[Planned]
    target: Target
    notes: tuple[str, ...] = ()


async def attach(
    url: str, model: str | None, grid: Grid, asked: Drafting, scenario_for: ScenarioFor
) -> Sweep:
    url = base_url(url)
    async with open_session({}) as session:
        account = await read_account(Endpoint(session, url, key_headers(None)), model)
    scenario = scenario_for("demo" if account.simulated else "agentic-coding")
    speculation = for_attached(asked, account, verified=bool(scenario.isl))
    points = attached_points(grid, account, scenario, speculation, asked.draft_tokens == 0)
    target = Target(url=url, simulated=account.simulated, max_model_len=account.max_model_len)
    return Sweep([Planned(point=point, scenario=scenario) for point in points], target)


def from_flags(model: str, grid: Grid, asked: Drafting, scenario_for: ScenarioFor) -> list[Planned]:
    scenario = scenario_for("agentic-coding")
    points = launched_points(grid, model, scenario, for_launch(asked, model, verified=bool(scenario.isl)))
    return [Planned(point=point, scenario=scenario) for point in points]


def launch(planned: list[Planned], host: str, more_args: list[str], *, resuming: bool) -> Sweep:
    """Whatever would stop a later point stops us now, before the first has cost anything."""
    planned, notes = check_launches(planned, more_args, download=True)
    if reasons := [one.reason for one in planned if one.reason]:
        others = f" {len(reasons)} of {len(planned)} points cannot be launched: see `agentbench plan`."
        raise InputError(reasons[0] + (others if len(reasons) > 1 else ""))
    notes += shadow_warnings(planned)
    site = free_site(host)
    machines: dict[str, Machine | None] = {}

    def machine_for(point: Point) -> Machine | None:
        place = repr((point.server.command_prefix, point.server.env))
        if place not in machines:
            machines[place] = read_machine(point)
        return machines[place]

    for one in planned:
        point = one.point
        with located(one.locate):
            key_headers(point)
            for service in reversed(vllm_services(point, site)):
                find_program(service.command[0], point.server.env)
            check_versions(point, machine := machine_for(point))
            # On resuming, the budget has fitted before, and the engine that was cut off may still hold it.
            if machine and not resuming and (shortage := host_shortage(point, machine)):
                raise Refusal(shortage, "dram-gb")
    if None in machines.values():
        notes.append(
            "python3 did not answer where the engine runs, so its versions and memory are unchecked."
        )
    if any(machine and machine.gpus is None for machine in machines.values()):
        notes.append("nvidia-smi or rocm-smi failed, so no launch waits for GPU memory unless it recovers.")
    return Sweep(planned, Target(host=host, services=vllm_services, machine=machine_for), tuple(notes))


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
        services=partial(simulator_services, profile=profile_name),
        simulated=True,
        profile=profile,
        max_model_len=min(setup_for(point, profile).max_model_len for point in points),
    )
    note = "With no config, --url or --model, this run uses the simulator."
    return Sweep([Planned(point=point, scenario=scenario) for point in points], target, (note,))
