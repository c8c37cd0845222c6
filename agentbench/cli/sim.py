"""agentbench sim"""

from typing import Annotated

from typer import Context, Option

from agentbench.cli import options
from agentbench.core.addresses import LOOPBACK
from agentbench.core.errors import InputError, choice


def sim(
    context: Context,
    host: Annotated[str, Option(metavar="ADDRESS", help="Where to listen.")] = LOOPBACK,
    port: Annotated[int, Option(min=0, max=65_535, metavar="N", help="0 picks a free one.")] = 8000,
    profile: options.Profile = "node",
    model: Annotated[str | None, Option(metavar="NAME", help="The name to serve.")] = None,
    tp: options.Tp = None,
    dcp: Annotated[str, Option(metavar="N", help="Decode-context-parallel size.")] = "1",
    offload: Annotated[str, Option(metavar="NAME", help="A backend, or none.")] = "vllm-simple",
    dram_gb: options.DramGb = None,
    lazy_offload: options.LazyOffload = False,
    role: Annotated[str | None, Option(metavar="prefill|decode", help="Be a worker for vllm-router.")] = None,
    draft_tokens: options.DraftTokens = None,
    spec_method: options.SpecMethod = None,
    draft_model: options.DraftModel = None,
    draft_sample_method: options.DraftSampleMethod = None,
    acceptance_length: options.AcceptanceLength = None,
    model_prefix: options.ModelPrefix = None,
    thinking: options.Thinking = None,
    golden: options.Golden = None,
) -> None:
    """Serve a simulated vLLM. Its costs come from a profile, so it ranks no real backends."""
    import uvloop

    from agentbench.core.scenario import Scenario
    from agentbench.core.workers import ROLES
    from agentbench.simulator.points import simulated_points
    from agentbench.simulator.profile import load_profile
    from agentbench.simulator.serve import serve

    choices, costs = options.read_choices(context.params), load_profile(profile or "node")
    point, *others = simulated_points(costs, model, choices.grid, choices.drafting, Scenario())
    if others:
        raise InputError("One server has one --dcp and one --offload. To sweep them, use `agentbench run`.")
    uvloop.run(serve(point, costs, host, port, role and choice(role, ROLES, "--role")))
