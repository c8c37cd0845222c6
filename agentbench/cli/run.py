"""agentbench run"""

import json
import sys
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from agentbench.cli import options
from agentbench.core.addresses import LOOPBACK
from agentbench.core.errors import InputError

if TYPE_CHECKING:
    from agentbench.runner.sweep import Outcome


def run(
    context: typer.Context,
    url: Annotated[str | None, Option("--url", metavar="URL", help="Attach to this server.")] = None,
    model: Annotated[str | None, Option(metavar="NAME", help="Launch `vllm serve` with this model.")] = None,
    conc: Annotated[str, Option(metavar="N,...", help="Conversations that are live at once.")] = "1",
    tp: options.Tp = None,
    dcp: Annotated[str | None, Option(metavar="N,...", help="Decode-context-parallel sizes.")] = None,
    offload: Annotated[str | None, Option(metavar="NAME,...", help="none, vllm-simple, lmcache.")] = None,
    dram_gb: options.DramGb = None,
    lazy_offload: options.LazyOffload = False,
    chunk_size: Annotated[
        int | None, Option(min=1, metavar="TOKENS", help="LMCache's chunk. Default: from block size and DCP.")
    ] = None,
    draft_tokens: options.DraftTokens = None,
    spec_method: options.SpecMethod = None,
    draft_model: options.DraftModel = None,
    draft_sample_method: options.DraftSampleMethod = None,
    acceptance_length: options.AcceptanceLength = None,
    model_prefix: options.ModelPrefix = None,
    thinking: options.Thinking = "on",
    golden: options.Golden = None,
    scenario: options.Scenario = None,
    traces: Annotated[
        str | None, Option(metavar="PATH|hf://REPO", help="WEKA traces. Default: generated ones.")
    ] = None,
    duration: Annotated[float | None, Option(metavar="SECONDS", help="The measured window.")] = None,
    seed: options.Seed = options.DEFAULT_SEED,
    profile: options.Profile = None,
    host: Annotated[
        str | None, Option(metavar="ADDRESS", help=f"Where a launched server listens. Default: {LOOPBACK}.")
    ] = None,
    out: Annotated[str | None, Option(metavar="DIR", help="Default: results/<date and time>.")] = None,
    as_json: options.Json = False,
) -> None:
    """Measure TTFT, TPOT and throughput at each point.

    With --url it attaches to a server, and the geometry flags are claims for that server to confirm.
    With --model alone it launches vLLM for each point, and arguments after `--` go to the engine.
    With neither it uses the simulator.
    """
    import uvloop

    from agentbench.core.files import user_path
    from agentbench.runner import job
    from agentbench.runner.sweep import prepare, run_points
    from agentbench.sweep.scenarios import load_scenario

    engine_args: list[str] = context.obj
    # An unset shell variable must not turn a real run into a simulated one, or pick a default.
    for flag, value in (
        ("--url", url),
        ("--model", model),
        ("--scenario", scenario),
        ("--host", host),
        ("--out", out),
    ):
        if value is not None and not value.strip():
            raise InputError(f"{flag} is empty.")
    if (engine_args or chunk_size) and (url or not model):
        given = "Arguments after `--` are" if engine_args else "--chunk-size is"
        raise InputError(f"{given} for a vLLM that agentbench launches. Give --model, and no --url.")
    if profile and (url or model):
        raise InputError("--profile is for the simulator, which runs with neither --url nor --model.")
    if host and url:
        raise InputError("--host is for a server that agentbench starts. Put the address in --url.")

    grid = replace(options.read_grid(conc, tp, dcp, offload, dram_gb, lazy_offload), chunk_tokens=chunk_size)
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
    scenario_for = partial(load_scenario, scenario, traces=traces, duration_s=duration)
    if url:
        sweep = uvloop.run(job.attach(url, model, grid, drafting, scenario_for))
    elif model:
        sweep = job.launch(model, host or LOOPBACK, engine_args, grid, drafting, scenario_for)
    else:
        sweep = job.simulate(profile, host or LOOPBACK, grid, drafting, scenario_for)
    folder = user_path(out) if out else Path("results", time.strftime("%Y%m%d-%H%M%S"))
    prepared = prepare(sweep, seed, folder, engine_args)
    if not (url or model):
        print("Neither --url nor --model is given, so this run uses the simulator.", file=sys.stderr)
    _finish(uvloop.run(run_points(prepared)), folder, as_json)


def _finish(outcome: "Outcome", out: Path, as_json: bool) -> None:
    from agentbench.report.table import render
    from agentbench.report.text import printable

    summaries = outcome.summaries
    if as_json:
        print(json.dumps(summaries, indent=2))
    # The error says all there is to say of a point that never had a window.
    elif shown := [summary for summary in summaries if summary["window_s"] or not outcome.error]:
        print(render(shown))
    if outcome.error:
        raise outcome.error
    print(f"\nResults are in {printable(str(out))}", file=sys.stderr)
    raise typer.Exit(130 if outcome.interrupted else 0 if all(s["valid"] for s in summaries) else 1)
