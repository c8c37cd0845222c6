"""Accuracy runs on Slurm: a job for each point."""

import json
from pathlib import Path

from agentbench.accuracy.evaluate import RESTORE_BUDGET_S, Result, unfinished
from agentbench.accuracy.task import Task
from agentbench.results.folder import EVALUATION
from agentbench.runner.prepare import CheckOptions
from agentbench.runner.target import Sweep
from agentbench.slurm.jobs import run_jobs
from agentbench.slurm.order import Order
from agentbench.slurm.request import request_for
from agentbench.sweep.runners import Runners

_TASK_S = 3600.0  # a guess, for the default time limit


def evaluate_on_slurm(
    sweep: Sweep, task: Task, out: Path, proving: CheckOptions, runners: Runners
) -> tuple[list[Result], bool]:
    points, results = {one.point.name: one.point for one in sweep.planned}, {}

    def collect(names: list[str], ending: str) -> bool:
        (name,) = names
        point, path = points[name], out / name / EVALUATION
        lost = unfinished(point, task, ending, simulated=sweep.target.simulates(point))
        results[name] = json.loads(path.read_bytes()) if path.exists() else lost
        return True

    requests = [
        request_for([one], runners, out.absolute(), _TASK_S + RESTORE_BUDGET_S) for one in sweep.planned
    ]
    order = Order(out=str(out.absolute()), host=sweep.target.host, proving=proving, invocation=[], task=task)
    interrupted = run_jobs(order, requests, {}, [], collect)
    return [results[name] for name in points if name in results], interrupted
