"""What the points of one run have in common, and the three ways to get a server for them."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from agentbench.core.addresses import base_url
from agentbench.core.errors import InputError
from agentbench.core.point import Point
from agentbench.core.scenario import Scenario
from agentbench.replay.client import open_session
from agentbench.serving.account import read_account
from agentbench.serving.arguments import argument_count, check_arguments
from agentbench.serving.commands import Ports, Service, simulator_services, vllm_environment, vllm_services
from agentbench.serving.endpoint import Endpoint, key_headers
from agentbench.serving.processes import find_program, free_ports
from agentbench.simulator.profile import Profile, load_profile
from agentbench.simulator.server import setup_for
from agentbench.sweep.grid import Grid, attached_points, launched_points
from agentbench.sweep.speculation import Drafting, for_attached, for_launch, for_simulator
from agentbench.workload.trace import Trace

SIMULATED_MODEL = "simulated"

ScenarioFor = Callable[[str], Scenario]  # given the name of the default


@dataclass(frozen=True, slots=True, kw_only=True)
class Target:
    """Either `url`, or `host` and `services`."""

    url: str = ""
    host: str = ""
    services: Callable[[Point, str, Ports], list[Service]] = lambda *_: []
    environment: dict[str, str] = field(default_factory=dict)
    headers: dict[str, str] = field(default_factory=dict, repr=False)
    simulated: bool = False
    profile: Profile | None = None
    max_model_len: int | None = None  # as far as it is known before a launch


@dataclass(frozen=True, slots=True, kw_only=True)
class Sweep:
    points: list[Point]
    scenario: Scenario
    target: Target


@dataclass(frozen=True, slots=True, kw_only=True)
class Job:
    sweep: Sweep
    traces: list[Trace]
    seed: int
    out: Path
    secrets: tuple[str, ...] = field(repr=False)


async def attach(
    url: str, model: str | None, grid: Grid, asked: Drafting, scenario_for: ScenarioFor
) -> Sweep:
    url, headers = base_url(url), key_headers(None)
    async with open_session({}) as session:
        account = await read_account(Endpoint(session, url, headers), model)
    scenario = scenario_for("demo" if account.simulated else "agentic-coding")
    speculation = for_attached(asked, account)
    return Sweep(
        points=attached_points(grid, account, scenario.name, speculation, asked.draft_tokens == 0),
        scenario=scenario,
        target=Target(
            url=url, headers=headers, simulated=account.simulated, max_model_len=account.max_model_len
        ),
    )


def launch(
    model: str, host: str, arguments: list[str], grid: Grid, asked: Drafting, scenario_for: ScenarioFor
) -> Sweep:
    if model.startswith("-"):
        raise InputError(f"--model needs a name or a path, and {model} looks like a flag.")
    engine_args, extras = check_arguments(arguments)
    scenario = scenario_for("agentic-coding")
    speculation = for_launch(replace(asked, extras=extras), model)
    points = launched_points(grid, model, scenario.name, speculation, engine_args)
    # Whatever would stop a later point stops us now, before the first has cost anything.
    services = [service for point in points for service in vllm_services(point, host, free_ports(host))]
    for program in sorted({service.command[0] for service in services}, reverse=True):
        find_program(program)
    target = Target(
        host=host,
        services=vllm_services,
        environment=vllm_environment(host),
        headers=key_headers(engine_args),
        max_model_len=argument_count(engine_args, "--max-model-len"),
    )
    return Sweep(points=points, scenario=scenario, target=target)


def simulate(
    profile_name: str | None, host: str, grid: Grid, asked: Drafting, scenario_for: ScenarioFor
) -> Sweep:
    scenario = scenario_for("demo")
    profile_name = profile_name or ("demo" if scenario.shrink_tokens > 1 else "node")
    profile = load_profile(profile_name)
    points = simulated_points(profile, None, grid, asked, scenario.name)
    free_ports(host)
    target = Target(
        host=host,
        services=partial(simulator_services, profile=profile_name),
        simulated=True,
        profile=profile,
        max_model_len=min(setup_for(point, profile).max_model_len for point in points),
    )
    return Sweep(points=points, scenario=scenario, target=target)


def simulated_points(
    profile: Profile, model: str | None, grid: Grid, asked: Drafting, scenario: str
) -> list[Point]:
    grid = replace(
        grid,
        tp=grid.tp or profile.tp,
        offload=grid.offload or ("vllm-simple",),
        dram_gb=grid.dram_gb or profile.dram_gb,
    )
    return launched_points(grid, model or SIMULATED_MODEL, scenario, for_simulator(asked, model))
