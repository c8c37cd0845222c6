"""A sweep on Slurm: a job for each launch, all writing to one run folder."""

from collections.abc import Callable
from dataclasses import replace

from agentbench.core.errors import InputError
from agentbench.core.groups import grouped
from agentbench.core.records import AbortEvent
from agentbench.core.text import tell
from agentbench.results.attempts import place_to_measure, read_outdated, replacement
from agentbench.results.folder import Recorder
from agentbench.results.summary import Summary
from agentbench.runner import resume as folders
from agentbench.runner.plan import launch_key
from agentbench.runner.prepare import Job, manifest_for
from agentbench.runner.sweep import SweepResult
from agentbench.slurm.jobs import run_jobs
from agentbench.slurm.order import Order
from agentbench.slurm.queue import Ticket
from agentbench.slurm.request import JobRequest, request_for
from agentbench.sweep.planned import Planned
from agentbench.sweep.runners import Runners
from agentbench.validity.verdict import write_summary


def run_on_slurm(
    job: Job,
    runners: Runners,
    live: list[Ticket],
    clear_way: Callable[[Job], dict[str, Summary]],
    *,
    fresh_server: bool,
    fail_fast: bool,
) -> SweepResult:
    """`clear_way` is given the points that no job has, and gives the summaries of those that stand."""
    by_name = {one.point.name: one for one in job.planned}
    digests = {name: folders.digest(job, one) for name, one in by_name.items()}
    adopted = [ticket for ticket in live if ticket.points.keys() & by_name.keys()]
    taken = {name: digest for ticket in adopted for name, digest in ticket.points.items() if name in by_name}
    for name, digest in taken.items():
        if digest != digests[name]:
            raise InputError(f"A job is still running {name} with other settings. Wait for it, or cancel it.")
    rest = replace(job, planned=[one for one in job.planned if one.point.name not in taken])
    # First for them all, so that a bad setting stops us before any point is moved aside.
    _requests(job, rest.planned, runners, fresh_server)
    outcome = SweepResult(clear_way(rest))
    to_run = [one for one in rest.planned if one.point.name not in outcome.summaries]

    def collect(names: list[str], ending: str) -> bool:
        ours = [name for name in names if name in by_name]
        outcome.summaries |= {name: _summary(job, by_name[name], ending) for name in ours}
        return not fail_fast or all(outcome.summaries[name].valid for name in ours)

    if adopted:
        tell(f"{len(taken)} more are in {len(adopted)} jobs that have not ended.")
    if to_run or adopted:
        tell(f"Ctrl-C cancels the jobs. If this terminal is lost they continue: run --resume --out {job.out}")
    order = Order(
        out=str(job.out.absolute()),
        host=job.target.host,
        seed=job.seed,
        proving=job.proving,
        invocation=job.invocation,
        fail_fast=fail_fast,
        client_procs=job.target.client_procs,
    )
    requests = _requests(job, to_run, runners, fresh_server)
    outcome.interrupted = run_jobs(order, requests, digests, adopted, collect)
    return outcome


def _requests(job: Job, planned: list[Planned], runners: Runners, fresh_server: bool) -> list[JobRequest]:
    def launch(one: Planned) -> object:
        p = one.point
        return p.name if fresh_server else (launch_key(p, job.target.services), p.repeat, p.runner, p.image)

    return [request_for(same, runners, job.out.absolute()) for same in grouped(planned, launch).values()]


def _summary(job: Job, planned: Planned, ending: str) -> Summary:
    """A point that its job never reached is recorded too, so that it shows as unfinished."""
    folder = place = job.out / planned.point.name
    if replacement(folder).exists():
        place = replacement(folder)
    elif not folder.exists() or read_outdated(folder):
        place = place_to_measure(folder)
        recorder = Recorder(place, manifest_for(job, planned, [], "", reused=False))
        recorder.add(AbortEvent(0.0, "error", f"It never began. {ending}"))
        recorder.close()
    folders.settle(folder, is_good=(summary := write_summary(place)).valid)
    return summary
