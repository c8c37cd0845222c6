"""agentbench sim"""

from typing import Annotated

from typer import Option

from agentbench.cli import options, values
from agentbench.cli.options import Given, takes
from agentbench.core.addresses import LOOPBACK
from agentbench.core.errors import InputError, choice


@takes(options.SERVER, options.PROFILE)
def sim(
    given: Given,
    host: Annotated[str, Option(metavar="ADDRESS", help="Where to listen.")] = LOOPBACK,
    port: Annotated[int, Option(min=0, max=65_535, metavar="N", help="0 picks a free one.")] = 8000,
    role: Annotated[str | None, Option(metavar="prefill|decode", help="Be a worker for vllm-router.")] = None,
) -> None:
    """Serve a simulated vLLM. Its costs come from a profile, so it ranks no real backends.

    It takes one --dcp and one of vLLM's backends: by default 1, the simple one, and the profile `node`.
    """
    import uvloop

    from agentbench.core.workers import ROLES
    from agentbench.simulator.points import simulated_points
    from agentbench.simulator.profile import load_profile
    from agentbench.simulator.serve import serve

    choices, costs = values.read_choices(given), load_profile(given["profile"] or "node")
    point, *others = simulated_points(costs, given["model"], choices.grid, choices.drafting)
    if others:
        raise InputError("One server has one --dcp and one --offload. To sweep them, use `agentbench run`.")
    uvloop.run(serve(point, costs, host, port, role and choice(role, ROLES, "--role")))
