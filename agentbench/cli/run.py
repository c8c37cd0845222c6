"""agentbench run"""

import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from agentbench.cli import options, values
from agentbench.cli.options import Given, flag, takes
from agentbench.core.errors import InputError
from agentbench.core.text import json_text, tell

if TYPE_CHECKING:
    from agentbench.runner.prepare import Job
    from agentbench.runner.sweep import SweepResult


_SESSION = (flag("--session-header", "NAME", "One more header that carries each conversation's id."),)


@takes(options.ATTACHING, _SESSION, options.LAUNCHES, options.DRY, options.PROFILE, options.EXECUTION)
def run(
    given: Given,
    config: options.OptionalConfig = None,
    seed: options.Seed = options.DEFAULT_SEED,
    repeats: options.Repeats = 1,
    fresh_server: options.FreshServer = False,
    fail_fast: Annotated[bool, Option("--fail-fast", help="Stop at the first invalid point.")] = False,
    resume: Annotated[bool, Option("--resume", help="Run only what is missing, invalid or changed.")] = False,
    as_json: options.Json = False,
) -> None:
    """Measure TTFT, TPOT and throughput at each point.

    With a CONFIG or --model it launches servers, and arguments after `--` go to the engine; with a CONFIG,
    the geometry flags pick its rows. With --url it attaches to a server, and they, or the rows, are claims
    for that server to confirm. With none of these it uses the simulator. With --dry, a launch needs no GPU.
    """
    from agentbench.core.cores import import_numpy_on_one_core

    import_numpy_on_one_core()
    import uvloop

    from agentbench.cli.target import read_sweep
    from agentbench.results.lock import claim
    from agentbench.runner.plan import in_order
    from agentbench.runner.prepare import prepare
    from agentbench.runner.resume import clear_way
    from agentbench.runner.sweep import run_points
    from agentbench.slurm import jobs, queue
    from agentbench.slurm.sweep import run_on_slurm
    from agentbench.sweep.config import runners_for

    if resume and not given["out"]:
        raise InputError("--resume needs --out, the folder of the run to go on with.")
    choices, proving, slurm = values.read_choices(given), values.read_proving(given), given["slurm"]
    sweep, folder = read_sweep(given, choices), values.out_folder(given["out"])
    if slurm:
        jobs.check_ready(folder.absolute())
    tell(*sweep.notes)
    sweep = replace(sweep, planned=in_order(sweep.planned, repeats, sweep.target.services))
    job = prepare(sweep, seed, folder, proving, _invocation())
    with claim(job.out):
        if (live := queue.live_tickets(job.out)) and not (slurm and resume):
            raise InputError(
                f"{len(live)} Slurm jobs still write to {job.out}. Follow them with --slurm --resume."
            )
        if slurm and config:
            runners = runners_for(config, choices)
            outcome = run_on_slurm(
                job, runners, live, resuming=resume, fresh_server=fresh_server, fail_fast=fail_fast
            )
        else:
            done = clear_way(job, resuming=resume)
            outcome = uvloop.run(run_points(job, done, fresh_server=fresh_server, fail_fast=fail_fast))
    _finish(job, outcome, as_json)


def _invocation() -> list[str]:
    """As it would be typed to measure the same again, in a new folder."""
    words = sys.argv[1:]
    end = words.index("--") if "--" in words else len(words)
    ours = [
        word
        for before, word in zip(["", *words], words[:end], strict=False)
        if before != "--out" and word.partition("=")[0] not in ("--out", "--resume", "--json")
    ]
    return ours + words[end:]


def _finish(job: "Job", outcome: "SweepResult", as_json: bool) -> None:
    from agentbench.report.table import render
    from agentbench.results.summary import as_dict

    names = [one.point.name for one in job.planned]
    summaries = [outcome.summaries[name] for name in names if name in outcome.summaries]
    # Where no server came up, the errors have said all there is to say.
    measured = not all(summary.has_finding("launch-failed") for summary in summaries)
    if as_json or measured:
        print(json_text(list(map(as_dict, summaries))) if as_json else render(summaries), flush=True)
    left = len(names) - sum(summary.valid for summary in summaries)
    if measured:
        _report(job.out, tell if as_json else lambda *lines: print(*lines, sep="\n", flush=True))
        again = f" {left} of {len(names)} points are not done: add --resume --out {job.out} to run them."
        tell(f"Results are in {job.out}{'.' + again if left else ''}")
    if outcome.error:
        cause = outcome.error.strerror or outcome.error
        raise OSError(f"The run in {job.out} cannot go on: {cause}. Mend that, then add --resume.")
    raise typer.Exit(130 if outcome.interrupted else 1 if left else 0)


def _report(out: Path, say: Callable[..., None]) -> None:
    """Of all the points in the folder. The records are safe by now, so a failure here is only a warning."""
    from agentbench.core.text import wrapped
    from agentbench.inputs.load import find_inputs, load
    from agentbench.report.output import write_output
    from agentbench.report.page.page import build_page
    from agentbench.results.folder import REPORT

    try:
        page = build_page(load(find_inputs([str(out)]), detail=True))
        write_output(out / REPORT, page.html)
    except (InputError, OSError) as error:
        tell(f"warning: no report was written: {error}")
        return
    if page.answer:
        say("", *(line for sentence in page.left_out + page.answer for line in wrapped(sentence)))
    more = f", and `agentbench compare {out}` has the intervals" if page.answer and not page.left_out else ""
    tell(f"\nThe report is {out / REPORT}{more}.")
