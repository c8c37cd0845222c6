"""The simulator's points, for which its profile gives the defaults."""

from dataclasses import replace

from agentbench.core.point import Point
from agentbench.offload import simple_cpu
from agentbench.simulator.profile import Profile
from agentbench.sweep.golden import Drafting
from agentbench.sweep.grid import Grid, launched_points
from agentbench.sweep.speculation import for_simulator

SIMULATED_MODEL = "simulated"
SIMULATED_HELP = "Simulated."  # of each series in its /metrics


def simulated_points(profile: Profile, model: str | None, grid: Grid, asked: Drafting) -> list[Point]:
    grid = replace(
        grid,
        tp=grid.tp or profile.tp,
        offload=grid.offload or (simple_cpu.BACKEND.name,),
        dram_gb=grid.dram_gb or profile.dram_gb,
    )
    return launched_points(grid, model or SIMULATED_MODEL, for_simulator(asked, model))
