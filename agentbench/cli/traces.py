"""agentbench traces"""

import math
from typing import Annotated

from typer import Argument, Option

from agentbench.cli import options, values
from agentbench.cli.options import Given, takes
from agentbench.core.point import MAX_CONC
from agentbench.core.text import json_text, tell


@takes(options.SCENARIO)
def traces(
    given: Given,
    path: Annotated[
        str | None,
        Argument(metavar="[PATH]", help="A folder, a JSONL file or hf://REPO. Default: generated traces."),
    ] = None,
    capacity_tokens: Annotated[str, Option(metavar="N,...", help="Cache sizes to try.")] = "250k,1M,4M,16M",
    conc: Annotated[int, Option(min=1, max=MAX_CONC, metavar="N", help="Traces that share that cache.")] = 1,
    seed: options.Seed = options.DEFAULT_SEED,
    as_json: options.Json = False,
) -> None:
    """Describe a workload: as recorded or, with --scenario, as that would replay it."""
    from agentbench.core.scenario import AGENTIC
    from agentbench.report.workload import render
    from agentbench.simulator.reuse import hit_rates
    from agentbench.sweep.scenarios import load_scenario
    from agentbench.validity.measurement import check_hashes
    from agentbench.workload.corpus import as_replayed, load_traces, select_traces
    from agentbench.workload.describe import describe

    chosen = load_scenario(given["scenario"], AGENTIC, traces=path)
    capacities = values.token_counts("--capacity-tokens", capacity_tokens)
    replayed, selection = select_traces(load_traces(chosen, seed), chosen)
    as_replayed(chosen, replayed, conc)
    ideal, *rates = hit_rates(replayed, (math.inf, *capacities), conc)
    facts = describe(replayed, selection, ideal) | {
        "conc": conc,
        "capacity_tokens": capacities,
        "hit_rates": rates,
    }
    print(json_text(facts) if as_json else render(facts), flush=True)
    tell(*map(str, check_hashes(selection)))
