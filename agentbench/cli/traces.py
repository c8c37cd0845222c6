"""agentbench traces"""

from typing import Annotated

from typer import Argument

from agentbench.cli import options
from agentbench.report.text import json_text


def traces(
    path: Annotated[
        str | None,
        Argument(metavar="[PATH]", help="A folder, a JSONL file or hf://REPO. Default: generated traces."),
    ] = None,
    scenario: options.Scenario = None,
    seed: options.Seed = options.DEFAULT_SEED,
    as_json: options.Json = False,
) -> None:
    """Describe a workload: as recorded or, with --scenario, as that would replay it."""
    from agentbench.report.workload import render
    from agentbench.sweep.scenarios import load_scenario
    from agentbench.workload.corpus import load_traces, select_traces
    from agentbench.workload.describe import describe

    chosen = load_scenario(scenario, "agentic-coding", traces=path)
    facts = describe(*select_traces(load_traces(chosen, seed), chosen))
    print(json_text(facts) if as_json else render(facts))
