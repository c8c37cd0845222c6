"""agentbench predict"""

import re
from typing import Annotated

from typer import Option

from agentbench.cli import options, values
from agentbench.cli.options import Given, flag, takes
from agentbench.cli.plan import read_stated
from agentbench.core.errors import InputError
from agentbench.core.text import json_text, tell

_SEEDS = 5
# vLLM settles the sizes, and the steps' costs go to it before any run could be fitted.
_NOT_DRY = ("calibrate", "url", "gpu_kv_tokens", "host_kv_tokens", "kv_block_size")
_OWN = (
    flag("--seeds", "N", "Trials of each point. Default: 5, or 1 with --dry.", int, min=1, max=100),
    flag("--target-conc", "N", "Size the DRAM for this. Default: the highest.", int, min=1, max=2048),
    flag("--calibrate", "RUN", "Take times and capacities from a run."),
)


@takes(options.POINTS, options.DRY, options.PROFILE, options.REQUESTS, _OWN)
def predict(
    given: Given,
    config: options.Config,
    seed: options.Seed = options.DEFAULT_SEED,
    no_search: Annotated[bool, Option("--no-search", help="Only the points: no band, and no DRAM.")] = False,
    url: Annotated[str | None, Option("--url", metavar="URL", help="Take capacities from a server.")] = None,
    gpu_kv_tokens: Annotated[str | None, Option(metavar="N", help="One engine's GPU cache.")] = None,
    host_kv_tokens: Annotated[str | None, Option(metavar="N", help="One engine's host tier.")] = None,
    as_json: options.Json = False,
) -> None:
    """Forecast where a config's prompt tokens will come from, and where offload matters. Needs no GPU.

    With --dry, sizes and scheduling are those of the installed vLLM.
    """
    import uvloop

    from agentbench.core.addresses import base_url
    from agentbench.predict.dry import dry_trials
    from agentbench.predict.evidence import ask_server
    from agentbench.predict.forecast import forecast
    from agentbench.predict.prepare import Asked, chosen, prepare_cases
    from agentbench.report.forecast import render
    from agentbench.results.summary import as_dict
    from agentbench.runner.plan import check_launches
    from agentbench.runner.target import expand
    from agentbench.sweep.planned import Stated

    if no_search and given["target_conc"]:
        raise InputError("--target-conc does not go with --no-search. Leave one of them out.")
    if dry_options := values.read_dry(given):
        values.refuse_strays(given, dict.fromkeys(_NOT_DRY, ()), "--dry")
    if not url:
        values.refuse_strays(given, {one.name: () for one in options.REQUESTS}, "a forecast without --url")
    planned, notes = expand(config, "", values.read_choices(given), (), read_stated(given))
    tell(*notes)
    stated = Stated(
        profile=given["profile"],
        model_config=given["model_config"],
        gpu_tokens=_tokens("--gpu-kv-tokens", gpu_kv_tokens),
        host_tokens=_tokens("--host-kv-tokens", host_kv_tokens),
    )
    server = uvloop.run(ask_server(base_url(url), planned[0].point.request)) if url else None
    asked = Asked(stated, given["kv_block_size"], server, given["calibrate"], seed)
    seeds, trials = given["seeds"] or (1 if dry_options else _SEEDS), None
    if dry_options:
        found = uvloop.run(dry_trials(planned, asked, dry_options, seeds))
        cases, trials = [case for case, _ in found], [figures for _, figures in found]
    else:
        check_launches(chosen(planned, asked)[0], (), download=True)
        cases, notes = prepare_cases(planned, asked)
        tell(*notes)
    summaries = forecast(cases, seeds, given["target_conc"], search=not no_search, trials=trials)
    print(json_text(list(map(as_dict, summaries))) if as_json else render(summaries), flush=True)


def _tokens(name: str, typed: str | None) -> int | None:
    """One number, so commas are thousands, as vLLM logs them."""
    if typed is None:
        return None
    tokens, *more = values.token_counts(name, re.sub(r",(?=\d{3}\b)", "", typed))
    if more:
        raise InputError(f"{name} takes one number of tokens, such as 1901888 or 1.9M.")
    return tokens
