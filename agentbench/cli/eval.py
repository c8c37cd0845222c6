"""agentbench eval"""

from dataclasses import replace
from pathlib import Path
from tempfile import mkdtemp
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from agentbench.cli import options, values
from agentbench.cli.options import ATTACHING, DRAFTS, EXECUTION, GEOMETRY, MODEL, ROWS, Given, flag, takes
from agentbench.core.addresses import LOOPBACK
from agentbench.core.errors import InputError, choice
from agentbench.core.text import json_text, tell

if TYPE_CHECKING:
    from agentbench.runner.target import Sweep
    from agentbench.sweep.choices import Choices

_ATTACHED_CONC = 32
_OWN = (
    flag("--threshold", "SCORE", "The lowest score that passes. Default: InferenceX's threshold.", float),
    flag(
        "--metric",
        "NAME[,FILTER]",
        "The lm-eval metric to judge. Default: the task's first metric, with its lowest-scoring filter.",
    ),
    flag("--limit", "N", "Ask only the first N questions.", int, min=1),
    flag("--fewshot", "N", "The number of few-shot examples. Default: the task's.", int, min=0),
    flag(
        "--max-tokens", "N", "The token limit for a reply. Default: 16,384, or half the context.", int, min=1
    ),
    flag("--verification", "standard|block", "How vLLM verifies drafts. Default: standard."),
    flag("--conc", "N,...", "The concurrency. Default: each configuration's highest, or 32 with --url."),
    flag("--model-prefix", "NAME", "The model whose threshold to use, such as dsv4."),
    flag("--scenario", "KIND", "Use only the config's agentic-coding rows, or only its fixed-seq-len rows."),
    flag("--traces", "PATH|hf://REPO", "The workload whose prompt lengths the restore check uses."),
)


@takes(_OWN, ATTACHING, MODEL, ROWS, GEOMETRY, DRAFTS, EXECUTION)
def evaluate(
    given: Given,
    config: options.OptionalConfig = None,
    task: Annotated[str, Option(metavar="NAME|FILE", help="An lm-eval task, or its YAML file.")] = "gsm8k",
    as_json: options.Json = False,
) -> None:
    """Measure accuracy, and check that offload preserves output.

    lm-eval computes the score. Draft tokens are really verified, with no synthetic acceptance. The restore
    check compares greedy output before and after a prompt's KV cache is restored from host memory. With a
    CONFIG and no --url, it launches the servers, and arguments after `--` go to the engine.

    Exit status: 0 if every point passed; 1 if a finding is an error, such as a low score or changed output; 2
    for bad input, or a server at --url with synthetic or lossy acceptance; 3 if a restore could not be
    checked, or the server does not report how it accepts drafts; 130 if interrupted.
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

    if not (config or given["url"]):
        raise InputError("Give a CONFIG to launch, or the --url of a running server.")
    if not 0 <= (given["threshold"] or 0) <= 1:
        raise InputError("--threshold is a score from 0 to 1, such as 0.9.")
    values.refuse_strays(given, values.ONLY_WITH, values.way_of(given))
    choices, proving, slurm = values.read_choices(given), values.read_proving(given), given["slurm"]
    folder, path = values.out_folder(given["out"]), user_path(task.strip())
    if slurm:
        jobs.check_ready(folder.absolute())
    sweep = _sweep(given, replace(choices, verified=True))
    tell(*sweep.notes)
    asked = Task(
        name=str(path.absolute()) if path.is_file() else task.strip(),
        metric=given["metric"] and given["metric"].replace(" ", ""),
        **{name: given[name] for name in ("threshold", "limit", "fewshot", "max_tokens")},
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


def _sweep(given: Given, choices: "Choices") -> "Sweep":
    import uvloop
    from msgspec import structs

    from agentbench.accuracy.evaluate import refuse_synthetic
    from agentbench.accuracy.points import highest, verifying
    from agentbench.runner import target
    from agentbench.runner.attach import attach
    from agentbench.sweep.config import expand_config

    planned, notes = expand_config(given["config"], choices) if given["config"] else ([], [])
    planned = planned if choices.grid.conc else highest(planned)
    tell(*notes)
    if not given["url"]:
        typed, host = given["verification"], given["host"] or LOOPBACK
        verifier = typed and choice(typed, ("standard", "block"), "--verification")
        planned = [verifying(one, verifier) for one in planned]
        sweep = target.launch(planned, host, given["engine_args"], submitting=given["slurm"])
    else:
        grid = replace(choices.grid, conc=choices.grid.conc or (_ATTACHED_CONC,))
        claims = replace(choices, grid=grid, scenario=None)
        sweep = uvloop.run(
            attach(given["url"], given["model"], claims, planned, given["metrics_url"] or (), None)
        )
        uvloop.run(refuse_synthetic(sweep.target, sweep.planned[0].point))
    prefix = choices.drafting.model_prefix
    named = [replace(one, point=structs.replace(one.point, model_prefix=prefix)) for one in sweep.planned]
    return replace(sweep, planned=named) if prefix else sweep
