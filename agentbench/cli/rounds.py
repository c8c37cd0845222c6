"""`run --repeats auto`: further rounds of the points that could still change the answer."""

from collections.abc import Callable
from dataclasses import replace

from msgspec import structs

from agentbench.compare.repeats import worth_repeating
from agentbench.core.groups import grouped
from agentbench.core.point import MOST_ROUNDS
from agentbench.core.text import number, tell
from agentbench.inputs.load import Input, load
from agentbench.results.folder import read_run
from agentbench.runner.prepare import Job
from agentbench.runner.sweep import SweepResult
from agentbench.sweep.planned import Planned

_Runs = dict[str, list[Planned]]  # of each point, by the name of its first


def repeat_open_pairs(
    job: Job,
    outcome: SweepResult,
    measure: Callable[[Job], SweepResult],
    budget_hours: float | None,
    *,
    fail_fast: bool,
) -> tuple[Job, SweepResult]:
    """The job with all its rounds. Each follows from the results before it, so --resume retraces them."""
    for round_number in range(2, MOST_ROUNDS + 2):
        has_failed = fail_fast and not all(summary.valid for summary in outcome.summaries.values())
        if outcome.interrupted or outcome.error or has_failed:
            break
        runs: _Runs = grouped(job.planned, lambda one: structs.replace(one.point, repeat=1).name)
        if not (wanted := _open(job, runs)):
            invalid = sum(not summary.valid for summary in outcome.summaries.values())
            aside = f" {invalid} invalid points are in no pair, and were not repeated." * bool(invalid)
            tell(f"No pair that could change the answer is undecided after round {round_number - 1}.{aside}")
            break
        hours = {
            name: [read_run(job.out / one.point.name).gpu_hours for one in same]
            for name, same in runs.items()
        }
        spent, due = sum(map(sum, hours.values())), sum(max(hours[name]) for name in wanted)
        seen = f"{len(wanted)} points are in open pairs, and another round takes {number(due)} GPU-hours."
        if round_number > MOST_ROUNDS:
            tell(f"{seen} It stops at {MOST_ROUNDS} rounds.")
            break
        if budget_hours is not None and spent + due > budget_hours:
            tell(f"{seen} It stops, since {number(spent)} of --max-gpu-hours {budget_hours:g} are spent.")
            break
        tell(f"Round {round_number}: {seen}")
        more = [_again(runs[name], len(job.planned) + place) for place, name in enumerate(wanted)]
        latest = measure(replace(job, planned=more))
        job = replace(job, planned=job.planned + more)
        outcome = replace(latest, summaries=outcome.summaries | latest.summaries)
    return job, outcome


def _open(job: Job, runs: _Runs) -> list[str]:
    """In the order of the first round, which keeps the points of one launch together."""
    results = load([Input(job.out.name, job.out / one.point.name, False) for one in job.planned])
    places = {result.place for result in worth_repeating(results)}
    return [name for name, same in runs.items() if any(one.point.name in places for one in same)]


def _again(runs: list[Planned], position: int) -> Planned:
    return replace(runs[0], point=structs.replace(runs[0].point, repeat=len(runs) + 1), position=position)
