"""agentbench predict"""

import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from agentbench.cli import options, values
from agentbench.cli.options import Given, flag, takes
from agentbench.core.errors import InputError
from agentbench.core.text import json_text, printable, tell

if TYPE_CHECKING:
    from agentbench.predict.forecast import Prediction
    from agentbench.sweep.planned import Planned, Stated

_SEEDS = 5
_ONLY_MODEL = ("model", "lazy_offload", "chunk_size")
# vLLM settles the sizes, and the steps' costs go to it before any run could be fitted.
_NOT_DRY = ("calibrate", "url", "gpu_kv_tokens", "host_kv_tokens", "kv_block_size")
_OWN = (
    flag(
        "--seeds",
        "N",
        "The number of simulated trials of each point. Default: 5, or 1 with --dry.",
        int,
        min=1,
        max=100,
    ),
    flag(
        "--target-conc", "N", "The concurrency to size DRAM for. Default: the highest.", int, min=1, max=2048
    ),
    flag("--calibrate", "RUN", "Take step times and cache sizes from a measured run."),
    flag("--out", "FILE", "Save the forecast as JSON, for `report`."),
)
# What the command that measures a forecast's points leaves out.
_NOT_OF_RUN = (
    "--dry",
    "--no-search",
    "--seeds",
    "--target-conc",
    "--calibrate",
    "--url",
    "--gpu",
    "--model-config",
    "--profile",
    "--gpu-kv-tokens",
    "--host-kv-tokens",
    "--ca-file",
)


@takes(options.LAUNCHES, options.DRY, options.PROFILE, options.REQUESTS, _OWN)
def predict(
    given: Given,
    config: options.OptionalConfig = None,
    seed: options.Seed = options.DEFAULT_SEED,
    no_search: Annotated[
        bool,
        Option(
            "--no-search",
            help="Forecast only the given points. Do not search for capacity, DRAM size or the range of "
            "concurrency where offload matters.",
        ),
    ] = False,
    url: Annotated[
        str | None, Option("--url", metavar="URL", help="Take the cache sizes from this running server.")
    ] = None,
    gpu_kv_tokens: Annotated[
        str | None, Option(metavar="N", help="The size of one engine's GPU KV cache, in tokens.")
    ] = None,
    host_kv_tokens: Annotated[
        str | None, Option(metavar="N", help="The size of one engine's KV cache in host memory, in tokens.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Forecast cache hit rates and capacity, without a GPU.

    It simulates the points of a CONFIG or of --model, and finds the range of concurrency where offload
    matters. With --dry, cache sizes and scheduling come from the installed vLLM.
    """
    import uvloop

    from agentbench.core.addresses import base_url
    from agentbench.dry.gpus import known_gpu
    from agentbench.predict.dry import dry_trials
    from agentbench.predict.evidence import ask_server
    from agentbench.predict.forecast import forecast
    from agentbench.predict.prepare import Asked, chosen, prepare_cases
    from agentbench.runner.plan import check_launches
    from agentbench.sweep.planned import Stated

    if no_search and given["target_conc"]:
        raise InputError("--target-conc does not go with --no-search. Leave one of them out.")
    if values.is_auto(given["conc"]):
        values.refuse_strays(given, {"dry": (), "no_search": ()}, "--conc auto")
    if given["dry"]:
        values.refuse_strays(given, dict.fromkeys(_NOT_DRY, ()), "--dry")
    if not url:
        unused = [one.name for one in options.REQUESTS]
        values.refuse_strays(
            given | {"engine_args": ()}, dict.fromkeys(unused, ()), "a forecast without --url"
        )
    stated = Stated(
        profile=given["profile"],
        model_config=given["model_config"],
        gpu=known_gpu(given["gpu"], None),
        gpu_tokens=_tokens("--gpu-kv-tokens", gpu_kv_tokens),
        host_tokens=_tokens("--host-kv-tokens", host_kv_tokens),
    )
    planned = _planned(given, stated)
    server = uvloop.run(ask_server(base_url(url), planned[0].point.request)) if url else None
    asked = Asked(stated, given["kv_block_size"], server, tuple(filter(None, [given["calibrate"]])), seed)
    seeds, trials = given["seeds"] or (1 if given["dry"] else _SEEDS), None
    if dry_options := given["dry"] and values.read_dry(given):
        found = uvloop.run(dry_trials(planned, asked, dry_options, seeds))
        cases, trials = [case for case, _ in found], [figures for _, figures in found]
    else:
        check_launches(chosen(planned, asked)[0], (), download=not stated.model_config)
        cases, notes = prepare_cases(planned, asked)
        tell(*notes)
    summaries = forecast(cases, seeds, given["target_conc"], search=not no_search, trials=trials)
    _show(summaries, given["out"], as_json)


def _show(summaries: "list[Prediction]", out: str | None, as_json: bool) -> None:
    """The answer is made from the JSON, as `report` makes it."""
    from msgspec import structs

    from agentbench.cli.command import invocation
    from agentbench.compare.arms import find_arms
    from agentbench.compare.comparison import carry_out, plan_comparison, without_objections
    from agentbench.core.secrets import mask_invocation, point_secrets
    from agentbench.inputs.predicted import predicted_result
    from agentbench.report.answer import as_lines
    from agentbench.report.forecast import render
    from agentbench.report.output import output_path, write_output
    from agentbench.report.words import without_flags
    from agentbench.results.summary import as_dict

    rows = list(map(as_dict, summaries))
    words = without_flags(invocation(sys.argv[2:]), _NOT_OF_RUN)
    run = ("run", *mask_invocation(words, point_secrets(summary.point for summary in summaries)))
    results = [structs.replace(predicted_result(row, Path(), "", ""), invocation=run) for row in rows]
    comparison = carry_out(without_objections(plan_comparison(find_arms(results), None)))
    answer = [*comparison.plan.left_out, *as_lines(comparison.answer)]
    print(json_text(rows) if as_json else printable("\n".join((render(summaries), *answer))), flush=True)
    tell(*answer if as_json else ())
    if out:
        write_output(path := output_path(out, "forecast.json", []), json_text(rows) + "\n")
        tell(f"The forecast is {path}. `agentbench report` turns it into a page.")


def _planned(given: Given, stated: "Stated") -> "list[Planned]":
    from agentbench.runner.plan import check_launches
    from agentbench.runner.target import expand
    from agentbench.runner.terms import with_terms

    config, more_args = given["config"], given["engine_args"]
    if not (config or given["model"]):
        raise InputError("Give a CONFIG, or a --model and its --gpu.")
    unused = _ONLY_MODEL if config else ("key", "runners")
    values.refuse_strays(given, dict.fromkeys(unused, ()), "CONFIG" if config else "--model")
    planned, notes = expand(config, given["model"], values.read_choices(given), more_args, stated)
    tell(*notes)
    planned = with_terms(planned, values.read_terms(given), searching=values.is_auto(given["conc"]))
    if config and not more_args:  # its rows may lack what only a launch needs
        return planned
    return check_launches(planned, more_args, download=not (given["dry"] or stated.model_config))[0]


def _tokens(name: str, typed: str | None) -> int | None:
    """One number, so commas are thousands, as vLLM logs them."""
    if typed is None:
        return None
    tokens, *more = values.token_counts(name, re.sub(r",(?=\d{3}\b)", "", typed))
    if more:
        raise InputError(f"{name} takes one number of tokens, such as 1901888 or 1.9M.")
    return tokens
