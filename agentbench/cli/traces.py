"""agentbench traces"""

import math
from contextlib import nullcontext
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from agentbench.cli import options, values
from agentbench.cli.options import Given, takes
from agentbench.core.errors import InputError
from agentbench.core.files import user_path
from agentbench.core.point import MAX_CONC
from agentbench.core.text import json_text, tell

if TYPE_CHECKING:
    from agentbench.core.scenario import Scenario
    from agentbench.workload.tally import Tally
    from agentbench.workload.trace import Trace

_USUAL_AGENTS = (8, 32, 128)
_SOURCE = "Logs or traces: a file, a folder or hf://REPO. Default: generated traces."
_FORMAT = "The input format: claude-code, codex, requests, otel, mooncake or weka. Default: detected."


@takes(options.SCENARIO)
def traces(
    given: Given,
    path: Annotated[str | None, Argument(metavar="[SOURCE]", help=_SOURCE)] = None,
    out: Annotated[
        str | None, Option(metavar="DIR", help="Convert the source to WEKA traces in this new folder.")
    ] = None,
    form: Annotated[str | None, Option("--format", metavar="NAME", help=_FORMAT)] = None,
    capacity_tokens: Annotated[
        str, Option(metavar="N,...", help="The cache sizes, in tokens, to show hit rates for.")
    ] = "250k,1M,4M,16M",
    conc: Annotated[
        int, Option(min=1, max=MAX_CONC, metavar="N", help="The number of agents that share the cache.")
    ] = 1,
    seed: options.Seed = options.DEFAULT_SEED,
    as_json: options.Json = False,
) -> None:
    """Describe a workload, or convert agent logs to traces.

    The workload is described as it was recorded, or as --scenario would replay it. Converted traces contain
    only sizes, times and block numbers. They have no text, names or paths, and no hashes of them.
    """
    from agentbench.core.scenario import AGENTIC
    from agentbench.report.workload import render
    from agentbench.simulator.reuse import hit_rates, needed_tokens
    from agentbench.sweep.scenarios import load_scenario
    from agentbench.validity.measurement import check_hashes
    from agentbench.workload.corpus import as_replayed, few_traces, select_traces
    from agentbench.workload.describe import describe, describe_reading
    from agentbench.workload.tally import Tally

    chosen, tally = load_scenario(given["scenario"], AGENTIC, traces=path), Tally()
    capacities = values.token_counts("--capacity-tokens", capacity_tokens)
    loaded, found_format = _load(chosen, seed, form, out, tally)
    replayed, selection = select_traces(loaded, chosen)
    as_replayed(chosen, replayed, conc)
    ideal, *rates = hit_rates(replayed, (math.inf, *capacities), conc)
    agents = () if replayed[0].open_loop else (conc,) if conc > 1 else _USUAL_AGENTS
    facts = describe(replayed, selection, ideal) | describe_reading(found_format, tally)
    facts |= {"conc": conc, "capacity_tokens": capacities, "hit_rates": rates, "agents": agents}
    facts["needed_tokens"] = [needed_tokens(replayed, n, chosen.tree_idle_cap_s or math.inf) for n in agents]
    print(json_text(facts) if as_json else render(facts), flush=True)
    tell(
        *tally.notes(),
        *few_traces(replayed, chosen, max(agents, default=1)),
        *map(str, check_hashes(selection)),
    )
    if out:
        tell(f"The traces are in {out}. Give that as --traces to `agentbench predict` or `agentbench run`.")


def _load(
    scenario: "Scenario", seed: int, form: str | None, out: str | None, tally: "Tally"
) -> "tuple[list[Trace], str | None]":
    """And the name of their format."""
    from agentbench.workload.convert import converting
    from agentbench.workload.corpus import load_traces, read_source
    from agentbench.workload.source import find_source

    if not scenario.traces:
        if out or form:
            raise InputError("--out and --format are for a SOURCE. Give one.")
        return load_traces(scenario, seed), None
    if out and user_path(out).resolve().is_relative_to(user_path(scenario.traces).resolve()):
        raise InputError("--out lies within the SOURCE, which would then hold its calls twice. Name another.")
    source = find_source(scenario.traces, form, tally)
    with converting(user_path(out), is_anonymous=source.format.is_log) if out else nullcontext() as keep:
        return read_source(source, scenario, tally, keep), source.format.name
