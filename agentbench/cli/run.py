"""agentbench run"""

import contextlib
import shlex
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer
from typer import Option

from agentbench.cli import options, values
from agentbench.cli.options import Given, flag, takes
from agentbench.core.errors import InputError
from agentbench.core.text import json_text, listed, tell

if TYPE_CHECKING:
    from agentbench.results.summary import Summary
    from agentbench.runner.prepare import Job
    from agentbench.runner.sweep import SweepResult
    from agentbench.slurm.queue import Ticket
    from agentbench.sweep.runners import Runners
    from agentbench.workload.reading import Reading


_CLIENT_PROCS = "Processes that send requests. Default: one for every 256 agents, up to half of the cores."
_RESUME = "Run only missing, invalid or changed points. With --out alone, reuse that folder's command."
_OWN = (
    flag("--session-header", "NAME", "One more header that carries each conversation's id."),
    flag("--client-procs", "N", _CLIENT_PROCS, int, min=1, max=64),
    flag("--max-gpu-hours", "HOURS", "The most that --conc auto or --repeats auto may spend in all.", float),
)


@takes(options.ATTACHING, options.LAUNCHES, _OWN, options.DRY, options.PROFILE, options.EXECUTION)
def run(
    given: Given,
    config: options.OptionalConfig = None,
    seed: options.Seed = options.DEFAULT_SEED,
    repeats: options.Repeats = "1",
    fresh_server: options.FreshServer = False,
    fail_fast: Annotated[bool, Option("--fail-fast", help="Stop at the first invalid point.")] = False,
    resume: Annotated[bool, Option("--resume", help=_RESUME)] = False,
    as_json: options.Json = False,
) -> None:
    """Measure latency and throughput under agent load.

    Each point (one configuration at one concurrency) records time to first token (TTFT), time per output
    token (TPOT), throughput and cache hit rates. A sweep can vary the concurrency, the offload backend and
    the decode context parallel (DCP) size.

    With a CONFIG or --model, it launches the servers, and arguments after `--` go to the engine. With a
    CONFIG, flags such as --tp, --dcp and --offload select its rows. With --dry, a launch needs no GPU. With
    --url, it uses a running server, and checks that the server's settings match those flags or rows. With no
    CONFIG, --model or --url, it uses the simulator.

    Exit status: 0 if every point is valid, even with warnings or unknowns; 1 if a point is invalid, a launch
    failed, a capacity search is unfinished or a result could not be written; 2 for bad input; 130 if
    interrupted, in which case finished requests are kept.
    """
    from agentbench.core import cores

    with cores.importing():
        begun = _begin_reading(given)
        cores.import_numpy_on_one_core()
        cores.import_aiohttp_without_certificates()
        from agentbench.cli.command import invocation
        from agentbench.cli.target import read_sweep
        from agentbench.results.lock import claim
        from agentbench.runner.plan import in_order
        from agentbench.runner.prepare import prepare
        from agentbench.runner.resume import as_stored, stored_points
        from agentbench.sweep.config import runners_for

    if resume and not given["out"]:
        raise InputError("--resume needs --out, the folder of the run to continue.")
    rounds, budget_hours = values.read_repeats(repeats), given["max_gpu_hours"]
    if searching := values.is_auto(given["conc"]):
        values.refuse_strays(given | {"repeats": rounds != 1}, {"slurm": (), "repeats": ()}, "--conc auto")
    if budget_hours is not None and ((rounds and not searching) or not budget_hours > 0):
        raise InputError("--max-gpu-hours is above 0, and goes only with --repeats auto or --conc auto.")
    choices, proving, slurm = values.read_choices(given), values.read_proving(given), given["slurm"]
    sweep, folder = read_sweep(given, choices), values.out_folder(given["out"])
    if slurm:
        from agentbench.slurm import jobs

        jobs.check_ready(folder.absolute())
    tell(*sweep.notes)
    sweep = replace(
        sweep, planned=in_order(as_stored(sweep.planned, folder), rounds or 1, sweep.target.services)
    )
    # Elsewhere a bad file must be found before it costs a launch, and a stored point needs the fingerprint.
    early = bool(given["url"]) and not (searching or slurm or resume or stored_points(folder))
    job = prepare(sweep, seed, folder, proving, invocation(sys.argv[1:]), begun=begun, early=early)
    if searching:
        from agentbench.cli.search import search_capacities

        limits = {"gpu_hours": budget_hours, "fresh_server": fresh_server, "fail_fast": fail_fast}
        with claim(job.out):
            _live_jobs(job.out, following=False)
            found = search_capacities(sweep, job, partial(_clear_way, resuming=resume), limits)
        how = "the same command with --resume and a higher --max-gpu-hours" if found.is_over_budget else "{}"
        arms = f"{found.open_arms} arm{'s' * (found.open_arms > 1)}"
        said = f"The capacity of {arms} is not found yet: {how} continues the search."
        _finish(found.job, found.outcome, said * bool(found.open_arms), as_json)
    runners = runners_for(config, choices) if slurm and config else None
    measure = partial(
        _measure, runners=runners, resuming=resume, fresh_server=fresh_server, fail_fast=fail_fast
    )
    with claim(job.out):
        outcome = measure(job)
        if not rounds:
            from agentbench.cli.rounds import repeat_open_pairs

            job, outcome = repeat_open_pairs(job, outcome, measure, budget_hours, fail_fast=fail_fast)
    left = len(job.planned) - sum(summary.valid for summary in outcome.summaries.values())
    _finish(
        job,
        outcome,
        f"{left} of {len(job.planned)} points are not done: {{}} runs them." * bool(left),
        as_json,
    )


def _begin_reading(given: Given) -> "Reading | None":
    """The likely scenario's traces, so that they are read during the imports. `prepare` has the last word."""
    if not given["url"] or given["config"]:
        return None
    from agentbench.core.scenario import AGENTIC
    from agentbench.sweep.scenarios import load_scenario
    from agentbench.workload.corpus import begin_reading
    from agentbench.workload.source import HUB

    with contextlib.suppress(InputError):  # it comes again in its turn
        scenario = load_scenario(
            given["scenario"], AGENTIC, traces=given["traces"], duration_s=given["duration"]
        )
        if scenario.traces and not scenario.traces.startswith(HUB):
            return begin_reading(scenario)
    return None


def _measure(
    job: "Job", runners: "Runners | None", *, resuming: bool, fresh_server: bool, fail_fast: bool
) -> "SweepResult":
    """Runs those of the job's points that do not stand in its folder: with `runners`, as Slurm jobs."""
    import shutil

    import uvloop

    from agentbench.runner.point import LateRefusal
    from agentbench.runner.sweep import run_points

    live = _live_jobs(job.out, following=bool(runners and resuming))
    clear_way = partial(_clear_way, job, resuming=resuming)
    if runners:
        from agentbench.slurm.sweep import run_on_slurm

        return run_on_slurm(job, runners, live, clear_way, fresh_server=fresh_server, fail_fast=fail_fast)
    try:
        return uvloop.run(run_points(job, clear_way(job), fresh_server=fresh_server, fail_fast=fail_fast))
    except LateRefusal:
        # This command made it, and it holds no measurement. It would bar the same command's next try.
        shutil.rmtree(job.out / job.planned[0].point.name)
        raise


def _live_jobs(out: Path, *, following: bool) -> "list[Ticket]":
    from agentbench.slurm import queue

    if (live := queue.live_tickets(out)) and not following:
        raise InputError(f"{len(live)} Slurm jobs still write to {out}. Follow them with --slurm --resume.")
    return live


def _clear_way(job: "Job", rest: "Job", *, resuming: bool) -> "dict[str, Summary]":
    """Says first what has changed, and asks if it can. `rest` lacks the points that Slurm jobs still have."""
    from agentbench.cli import command
    from agentbench.core.groups import grouped
    from agentbench.runner import resume

    found = resume.survey(rest, resuming=resuming)
    if job.planned[0].position:  # a later round, whose settings the first has settled
        return resume.clear_way(rest, found)
    again = [
        (change, name)
        for name in found.changed
        if name not in found.standing
        for change in found.changed[name]
    ]
    doubts = [
        f"Changed for {same[0][1]}{f' and {len(same) - 1} more' * (len(same) > 1)}: {change}."
        for change, same in grouped(again, lambda one: one[0]).items()
    ]
    if resuming:
        # A flag that names a point changes no stored one: it brings new points in their stead.
        left = max(len(rest.planned) - len(found.standing), job.searching)
        if left and (flags := command.flags_left_out(job.out, job.invocation)):
            doubts.append(f"The last command in {job.out} had {listed(flags)}, which this one lacks.")
        planned = "" if job.searching else f" of {len(rest.planned)}"
        tell(*doubts, f"{len(found.standing)}{planned} points are done already.")
        if doubts and command.can_ask():
            what = "Search" if job.searching else f"Measure {left} point{'s' * (left > 1)}"
            command.confirm(f"{what} with these settings?")
    # A search is no part of an earlier command that listed the same points.
    digests = {one.point.name + " auto" * job.searching: resume.digest(job, one) for one in job.planned}
    command.keep_command(job.out, resume.masked_invocation(job), digests)
    return resume.clear_way(rest, found)


def _finish(job: "Job", outcome: "SweepResult", left: str, as_json: bool) -> NoReturn:
    """`left` says what is not done, if anything, with a place for the command that does it."""
    from agentbench.report.table import render
    from agentbench.results.summary import as_dict
    from agentbench.runner.resume import masked_invocation

    names = [one.point.name for one in job.planned]
    summaries = [outcome.summaries[name] for name in names if name in outcome.summaries]
    # Where no server came up, the errors have said all there is to say.
    measured = not all(summary.has_finding("launch-failed") for summary in summaries)
    if as_json or measured:
        print(json_text(list(map(as_dict, summaries))) if as_json else render(summaries), flush=True)
    if summaries:
        say = tell if as_json else partial(print, sep="\n", flush=True)
        _report(job, say, is_done=not left)
        command = shlex.join(("agentbench", "run", "--resume", "--out", str(job.out)))
        # A bare --resume cannot put a secret back.
        how = "the same command with --resume" if "***" in str(masked_invocation(job)) else f"`{command}`"
        tell(f"Results are in {job.out}{left and '. ' + left.format(how)}")
    if outcome.error:
        cause = outcome.error.strerror or outcome.error
        raise OSError(f"The run in {job.out} cannot continue: {cause}. Fix that, then add --resume.")
    raise typer.Exit(130 if outcome.interrupted else 1 if left else 0)


def _report(job: "Job", say: Callable[..., None], *, is_done: bool) -> None:
    """Of all the points in the folder. The records are safe by now, so a failure here is only a warning."""
    from agentbench.core.terms import Terms
    from agentbench.core.text import wrapped
    from agentbench.inputs.load import find_inputs, load
    from agentbench.report.answer import as_lines
    from agentbench.report.output import write_output
    from agentbench.report.page.page import build_page
    from agentbench.results.folder import REPORT

    # The folder's other points are held against this command's target too.
    out, (slo, *others) = job.out, {one.terms.slo for one in job.planned}
    try:
        page = build_page(
            load(find_inputs([str(out)]), detail=True, terms=Terms(slo=None if others else slo))
        )
        write_output(out / REPORT, page.html)
    except (InputError, OSError, MemoryError) as error:
        tell(f"warning: no report was written: {str(error) or 'memory ran out.'}")
        return
    if answered := bool(page.answer.tables):
        say(
            *(line for said in page.left_out for line in ("", *wrapped(said))),
            *as_lines(page.answer, with_next=is_done),
        )
    more = f", and `agentbench compare {out}` has the intervals" if answered and not page.left_out else ""
    tell(f"\nThe report is {out / REPORT}{more}.")
