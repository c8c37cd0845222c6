"""agentbench sim"""

from typing import Annotated

from typer import Option

from agentbench.cli import options
from agentbench.core.addresses import LOOPBACK
from agentbench.core.errors import InputError


def sim(
    host: Annotated[str, Option(metavar="ADDRESS", help="Where to listen.")] = LOOPBACK,
    port: Annotated[int, Option(min=0, max=65_535, metavar="N", help="0 picks a free one.")] = 8000,
    profile: options.Profile = "node",
    model: Annotated[str | None, Option(metavar="NAME", help="The name to serve.")] = None,
    tp: options.Tp = None,
    dcp: Annotated[str, Option(metavar="N", help="Decode-context-parallel size.")] = "1",
    offload: Annotated[str, Option(metavar="NAME", help="none, vllm-simple or lmcache.")] = "vllm-simple",
    dram_gb: options.DramGb = None,
    lazy_offload: options.LazyOffload = False,
    draft_tokens: options.DraftTokens = None,
    spec_method: options.SpecMethod = None,
    draft_model: options.DraftModel = None,
    draft_sample_method: options.DraftSampleMethod = None,
    acceptance_length: options.AcceptanceLength = None,
    model_prefix: options.ModelPrefix = None,
    thinking: options.Thinking = "on",
    golden: options.Golden = None,
) -> None:
    """Serve a simulated vLLM. Its costs come from a profile, so it ranks no real backends."""
    import uvloop

    from agentbench.runner.job import simulated_points
    from agentbench.runner.sim import serve
    from agentbench.simulator.profile import load_profile

    if not host.strip():
        raise InputError("--host is empty.")
    costs = load_profile(profile or "node")
    grid = options.read_grid("1", tp, dcp, offload, dram_gb, lazy_offload)
    drafting = options.read_drafting(
        draft_tokens,
        spec_method,
        draft_model,
        draft_sample_method,
        acceptance_length,
        model_prefix,
        thinking,
        golden,
    )
    point, *others = simulated_points(costs, model, grid, drafting, scenario="")
    if others:
        raise InputError("One server has one --dcp and one --offload. To sweep them, use `agentbench run`.")
    uvloop.run(serve(point, costs, host, port))
