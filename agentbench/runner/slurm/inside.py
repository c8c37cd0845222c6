"""What runs in a job, on its first node: the client, which starts the servers."""

import os
import sys
from dataclasses import replace
from pathlib import Path

import uvloop

from agentbench.core.errors import InputError
from agentbench.core.secrets import mask, point_secrets
from agentbench.report.text import tell
from agentbench.runner.accuracy.evaluate import evaluate_points
from agentbench.runner.prepare import prepare
from agentbench.runner.slurm.order import unpack
from agentbench.runner.sweep import run_points
from agentbench.runner.target import launch


def work() -> None:
    order = unpack()
    planned, out = [item.planned() for item in order.items], Path(order.out)
    try:
        container = tuple(word.replace("JOB_ID", os.environ["SLURM_JOB_ID"]) for word in order.container)
        # The last job may have been ended a moment ago, so a launch waits for memory and is not refused.
        sweep = launch(planned, order.host, [], resuming=True, container=container)
        tell(*sweep.notes)
        sweep = replace(sweep, target=replace(sweep.target, submitted_with=frozenset(order.tuning)))
        if order.task:
            uvloop.run(evaluate_points(sweep, order.task, out, order.proving))
            return
        job = prepare(sweep, order.seed, out, order.proving, order.invocation)
        if error := uvloop.run(run_points(job, {}, fresh_server=False, fail_fast=order.fail_fast)).error:
            raise error
    except (InputError, OSError) as error:
        tell(f"error: {mask(str(error), point_secrets(one.point for one in planned))}")
        sys.exit(1)
