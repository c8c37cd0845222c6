"""agentbench traces"""

import math
from contextlib import nullcontext
from typing import Annotated

from typer import Argument, Option

from agentbench.cli import options, values
from agentbench.cli.options import Given, takes
from agentbench.core.errors import InputError
from agentbench.core.files import user_path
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
    out: Annotated[
        str | None, Option(metavar="DIR", help="Convert it to WEKA traces, in a new folder.")
    ] = None,
    form: Annotated[
        str | None, Option("--format", metavar="NAME", help="Default: told from the content.")
    ] = None,
    seed: options.Seed = options.DEFAULT_SEED,
    as_json: options.Json = False,
) -> None:
    """Describe a workload: as recorded or, with --scenario, as that would replay it."""
    from agentbench.core.scenario import AGENTIC
    from agentbench.report.workload import render
    from agentbench.simulator.reuse import hit_rates
    from agentbench.sweep.scenarios import load_scenario
    from agentbench.validity.measurement import check_hashes
    from agentbench.workload.convert import converting
    from agentbench.workload.corpus import as_replayed, load_traces, read_source, select_traces
    from agentbench.workload.describe import describe
    from agentbench.workload.source import find_source
    from agentbench.workload.tally import Tally

    chosen = load_scenario(given["scenario"], AGENTIC, traces=path)
    capacities = values.token_counts("--capacity-tokens", capacity_tokens)
    tally, source = Tally(), None
    if chosen.traces:
        source = find_source(chosen.traces, form, tally)
        with converting(user_path(out), is_anonymous=source.format.is_log) if out else nullcontext() as keep:
            loaded = read_source(source, chosen, tally, keep)
    elif out or form:
        raise InputError("--out and --format are for a SOURCE. Give one.")
    else:
        loaded = load_traces(chosen, seed)
    replayed, selection = select_traces(loaded, chosen)
    as_replayed(chosen, replayed, conc)
    ideal, *rates = hit_rates(replayed, (math.inf, *capacities), conc)
    facts = describe(replayed, selection, ideal) | {
        "conc": conc,
        "capacity_tokens": capacities,
        "hit_rates": rates,
        "format": source.format.name if source else None,
        "inferred": +tally.inferred,
        "skipped": +tally.skipped,
        "unknown_keys": sorted(tally.unknown_keys),
        "provider_cached_share": tally.provider_cached_tokens / tally.provider_input_tokens
        if tally.provider_input_tokens
        else None,
    }
    print(json_text(facts) if as_json else render(facts), flush=True)
    tell(*tally.notes(), *map(str, check_hashes(selection)))
