"""agentbench eval"""

from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import mkdtemp
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from agentbench.cli import options
from agentbench.core.addresses import LOOPBACK
from agentbench.core.errors import InputError, choice
from agentbench.core.text import json_text, tell

if TYPE_CHECKING:
    from agentbench.runner.target import Sweep
    from agentbench.sweep.config import Choices

_ATTACHED_CONC = 32
_ONLY_WITH: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("key", "runners", "verification", "slurm", "host"), ("CONFIG",)),
    **dict.fromkeys(("url", "model", "metrics_url", "reset_cache"), ("--url",)),
}


def evaluate(
    context: typer.Context,
    config: Annotated[str | None, typer.Argument(metavar="[CONFIG]", help=options.CONFIG_HELP)] = None,
    url: options.Url = None,
    model: Annotated[str | None, Option(metavar="NAME", help="Which of the server's models.")] = None,
    metrics_url: options.MetricsUrl = None,
    task: Annotated[str, Option(metavar="NAME|FILE", help="An lm-eval task, or its YAML file.")] = "gsm8k",
    threshold: Annotated[
        float | None, Option(metavar="SCORE", help="The least that passes. Default: InferenceX's.")
    ] = None,
    metric: Annotated[
        str | None, Option(metavar="NAME[,FILTER]", help="Default: the task's first, under its worst filter.")
    ] = None,
    limit: Annotated[int | None, Option(min=1, metavar="N", help="Ask only the first N questions.")] = None,
    fewshot: Annotated[int | None, Option(min=0, metavar="N", help="Examples. Default: the task's.")] = None,
    max_tokens: Annotated[
        int | None, Option(min=1, metavar="N", help="For a reply. Default: 16,384, or half the context.")
    ] = None,
    verification: Annotated[
        str | None, Option(metavar="standard|block", help="How vLLM verifies drafts. Default: standard.")
    ] = None,
    key: options.Key = None,
    runners: options.Runners = None,
    conc: Annotated[
        str | None, Option(metavar="N,...", help="Default: each arm's highest, or 32 with --url.")
    ] = None,
    tp: options.Tp = None,
    dcp: options.Dcp = None,
    offload: options.Offload = None,
    dram_gb: options.DramGb = None,
    draft_tokens: Annotated[
        int | None, Option(min=0, max=options.MAX_DRAFT_TOKENS, metavar="K", help="The draft length.")
    ] = None,
    model_prefix: Annotated[str | None, Option(metavar="NAME", help="Whose threshold, such as dsv4.")] = None,
    scenario: Annotated[
        str | None, Option(metavar="KIND", help="Only the rows of agentic-coding or fixed-seq-len.")
    ] = None,
    proof_budget: Annotated[
        float | None, Option(metavar="SECONDS", help="Time for the restore check. Default: 900.")
    ] = None,
    reset_cache: options.ResetCache = False,
    slurm: options.Slurm = False,
    host: options.Host = None,
    out: options.Out = None,
    as_json: options.Json = False,
) -> None:
    """Score a point with lm-eval under real verification, and check a restore from its host tier.

    With a CONFIG it launches the servers, and arguments after `--` go to the engine. Exit status:
    0 passed, 1 failed, 2 bad input, 3 undecided.
    """
    import shutil

    import uvloop

    from agentbench.accuracy.evaluate import evaluate_points
    from agentbench.accuracy.task import Task, rehearse
    from agentbench.core.files import user_path
    from agentbench.report.accuracy import render
    from agentbench.results.lock import claim
    from agentbench.slurm import accuracy, jobs, queue
    from agentbench.sweep.config import runners_for

    if not (config or url):
        raise InputError("Give a CONFIG to launch, or the --url of a running server.")
    if threshold is not None and not 0 <= threshold <= 1:
        raise InputError("--threshold is a score from 0 to 1, such as 0.9.")
    options.refuse_strays(context.params, _ONLY_WITH, "CONFIG" if config else "--url", context.obj)
    choices, proving = options.read_choices(context.params), options.read_proving(context.params)
    folder, path = options.out_folder(out), user_path(task.strip())
    if slurm:
        jobs.check_ready(folder.absolute())
    sweep = _sweep(context.params, replace(choices, verified=True), context.obj)
    tell(*sweep.notes)
    asked = Task(
        name=str(path.absolute()) if path.is_file() else task.strip(),
        metric=metric and metric.replace(" ", ""),
        threshold=threshold,
        limit=limit,
        fewshot=fewshot,
        max_tokens=max_tokens,
    )
    for one in sweep.planned:
        if (folder / one.point.name).exists():
            raise InputError(
                f"{folder / one.point.name} exists, and a result is never overwritten. Change --out."
            )
    tell(f"Trying the task {task} without a model")
    # Kept if it fails, since the message names the log in it.
    uvloop.run(rehearse(asked, scratch := Path(mkdtemp(prefix="agentbench-"))))
    shutil.rmtree(scratch)
    with claim(folder):
        if queue.live_tickets(folder):
            raise InputError(f"Slurm jobs still write to {folder}. Wait for them, or choose another --out.")
        if slurm and config:
            results, stopped = accuracy.evaluate_on_slurm(
                sweep, asked, folder, proving, runners_for(config, choices)
            )
        else:
            results, stopped = uvloop.run(evaluate_points(sweep, asked, folder, proving))
    print(json_text(results) if as_json else render(results), flush=True)
    tell(f"Results are in {folder}")
    verdicts = {result["passed"] for result in results}
    raise typer.Exit(130 if stopped else 1 if False in verdicts else 3 if None in verdicts else 0)


def _sweep(given: dict[str, Any], choices: "Choices", engine_args: list[str]) -> "Sweep":
    import uvloop
    from msgspec import structs

    from agentbench.accuracy.evaluate import refuse_synthetic
    from agentbench.accuracy.points import highest, verifying
    from agentbench.runner import target
    from agentbench.runner.attach import attach
    from agentbench.sweep.config import expand_config
    from agentbench.sweep.scenarios import load_scenario

    if given["config"]:
        verification = given["verification"] and choice(
            given["verification"], ("standard", "block"), "--verification"
        )
        planned, notes = expand_config(given["config"], choices)
        tell(*notes)
        planned = [
            verifying(one, verification) for one in (planned if choices.grid.conc else highest(planned))
        ]
        sweep = target.launch(planned, given["host"] or LOOPBACK, engine_args, submitting=given["slurm"])
    else:
        grid = replace(choices.grid, conc=choices.grid.conc or (_ATTACHED_CONC,))
        scenario_for, urls = partial(load_scenario, None), given["metrics_url"] or ()
        asked = choices.drafting
        sweep = uvloop.run(
            attach(given["url"], given["model"], grid, asked, scenario_for, metrics_urls=urls, verified=True)
        )
        uvloop.run(refuse_synthetic(sweep.target, sweep.planned[0].point))
    prefix = choices.drafting.model_prefix
    named = [replace(one, point=structs.replace(one.point, model_prefix=prefix)) for one in sweep.planned]
    return replace(sweep, planned=named) if prefix else sweep
