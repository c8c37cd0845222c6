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
    host: Annotated[str, Option(metavar="ADDRESS", help="The address to listen on.")] = LOOPBACK,
    port: Annotated[
        int, Option(min=0, max=65_535, metavar="N", help="The port to listen on. 0 picks a free one.")
    ] = 8000,
    role: Annotated[
        str | None,
        Option(metavar="prefill|decode", help="Act as a prefill or decode worker behind vllm-router."),
    ] = None,
) -> None:
    """Serve a simulated vLLM, to try agentbench without a GPU.

    Its timings come from a profile, so it cannot rank real backends. It takes one --dcp value and one of
    vLLM's offload backends. The defaults are DCP 1, vllm-simple and the profile `node`.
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
