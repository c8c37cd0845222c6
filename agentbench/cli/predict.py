"""agentbench predict"""

import re
from typing import Annotated

import typer
from typer import Option

from agentbench.cli import options
from agentbench.core.errors import InputError
from agentbench.core.text import json_text, tell

_SEEDS = 5
# vLLM settles the sizes, and the steps' costs go to it before any run could be fitted.
_NOT_DRY = ("calibrate", "url", "gpu_kv_tokens", "host_kv_tokens", "kv_block_size")


def predict(
    context: typer.Context,
    config: Annotated[str, typer.Argument(metavar="CONFIG", help=options.CONFIG_HELP)],
    key: options.Key = None,
    runners: options.Runners = None,
    conc: options.Conc = None,
    tp: options.Tp = None,
    dcp: options.Dcp = None,
    offload: options.Offload = None,
    dram_gb: options.DramGb = None,
    draft_tokens: options.DraftTokens = None,
    acceptance_length: options.AcceptanceLength = None,
    model_prefix: options.ModelPrefix = None,
    thinking: options.Thinking = None,
    golden: options.Golden = None,
    scenario: options.Scenario = None,
    traces: options.Traces = None,
    duration: options.Duration = None,
    seed: options.Seed = options.DEFAULT_SEED,
    seeds: Annotated[
        int | None,
        Option(min=1, max=100, metavar="N", help="Trials of each point. Default: 5, or 1 with --dry."),
    ] = None,
    target_conc: Annotated[
        int | None, Option(min=1, max=2048, metavar="N", help="Size the DRAM for this. Default: the highest.")
    ] = None,
    no_search: Annotated[bool, Option("--no-search", help="Only the points: no band, and no DRAM.")] = False,
    profile: Annotated[str | None, Option(metavar="NAME|FILE", help="The machine's sizes and costs.")] = None,
    calibrate: Annotated[
        str | None, Option(metavar="RUN", help="Take times and capacities from a run.")
    ] = None,
    url: Annotated[str | None, Option("--url", metavar="URL", help="Take capacities from a server.")] = None,
    dry: Annotated[bool, Option("--dry", help="Take sizes and scheduling from the installed vLLM.")] = False,
    gpu: options.Gpu = None,
    model_config: options.ModelConfig = None,
    gpu_kv_tokens: Annotated[str | None, Option(metavar="N", help="One engine's GPU cache.")] = None,
    host_kv_tokens: Annotated[str | None, Option(metavar="N", help="One engine's host tier.")] = None,
    kv_block_size: options.KvBlockSize = None,
    as_json: options.Json = False,
) -> None:
    """Forecast where a config's prompt tokens will come from, and where offload matters. Needs no GPU."""
    import uvloop

    from agentbench.core.addresses import base_url
    from agentbench.predict.dry import dry_trials
    from agentbench.predict.evidence import ask_server
    from agentbench.predict.forecast import forecast
    from agentbench.predict.prepare import Asked, prepare_cases
    from agentbench.report.forecast import render
    from agentbench.results.summary import as_dict
    from agentbench.sweep.config import expand_config
    from agentbench.sweep.planned import Stated

    if no_search and target_conc:
        raise InputError("--target-conc does not go with --no-search. Leave one of them out.")
    if dry_options := options.read_dry(context.params):
        options.refuse_strays(context.params, dict.fromkeys(_NOT_DRY, ()), "--dry", [])
    planned, notes = expand_config(config, options.read_choices(context.params))
    tell(*notes)
    stated = Stated(
        profile=profile,
        model_config=model_config,
        gpu_tokens=_tokens("--gpu-kv-tokens", gpu_kv_tokens),
        host_tokens=_tokens("--host-kv-tokens", host_kv_tokens),
    )
    server = uvloop.run(ask_server(base_url(url))) if url else None
    asked = Asked(stated=stated, block_tokens=kv_block_size, server=server, calibrate=calibrate, seed=seed)
    seeds, trials = seeds or (1 if dry else _SEEDS), None
    if dry_options:
        found = uvloop.run(dry_trials(planned, asked, dry_options, seeds, tell))
        cases, trials = [case for case, _ in found], [figures for _, figures in found]
    else:
        cases, notes = prepare_cases(planned, asked)
        tell(*notes)
    summaries = forecast(cases, seeds, target_conc, search=not no_search, trials=trials)
    print(json_text(list(map(as_dict, summaries))) if as_json else render(summaries), flush=True)


def _tokens(flag: str, typed: str | None) -> int | None:
    """One number, so commas are thousands, as vLLM logs them."""
    if typed is None:
        return None
    tokens, *more = options.token_counts(flag, re.sub(r",(?=\d{3}\b)", "", typed))
    if more:
        raise InputError(f"{flag} takes one number of tokens, such as 1901888 or 1.9M.")
    return tokens
