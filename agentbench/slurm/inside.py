"""What runs in a job, on its first node: the client, which starts the servers."""

import contextlib
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import uvloop

from agentbench.accuracy.evaluate import evaluate_points
from agentbench.core.errors import OUT_OF_MEMORY, InputError
from agentbench.core.secrets import mask, point_secrets
from agentbench.core.text import tell
from agentbench.runner.prepare import prepare
from agentbench.runner.sweep import run_points
from agentbench.runner.target import launch
from agentbench.slurm.order import unpack
from agentbench.slurm.request import CONTAINER

_REMOVAL_TIMEOUT_S = 600
# A node may never have started it. Under container_scope=job it has another name, and pyxis removes it.
_REMOVE = 'names=$(enroot list) || exit; if echo "$names" | grep -qxF "$0"; then enroot remove -f "$0"; fi'


def work() -> None:
    order = unpack()
    planned, out = [item.planned() for item in order.items], Path(order.out)
    try:
        container = tuple(word.replace("JOB_ID", os.environ["SLURM_JOB_ID"]) for word in order.container)
        # The last job may have been ended a moment ago, so a launch waits for memory and is not refused.
        sweep = launch(planned, order.host, [], resuming=True, container=container)
        tell(*sweep.notes)
        target = replace(
            sweep.target, submitted_with=frozenset(order.tuning), client_procs=order.client_procs
        )
        sweep = replace(sweep, target=target)
        if order.task:
            uvloop.run(evaluate_points(sweep, order.task, out, order.proving))
            return
        job = prepare(sweep, order.seed, out, order.proving, order.invocation)
        if error := uvloop.run(run_points(job, {}, fresh_server=False, fail_fast=order.fail_fast)).error:
            raise error
    except (InputError, OSError) as error:
        tell(f"error: {mask(str(error), point_secrets(one.point for one in planned))}")
        sys.exit(1)
    except MemoryError:
        tell(f"error: {OUT_OF_MEMORY}")
        sys.exit(1)
    finally:
        if order.container:
            _remove_container(f"pyxis_{CONTAINER.replace('JOB_ID', os.environ['SLURM_JOB_ID'])}")


def _remove_container(name: str) -> None:
    """pyxis keeps a named container, which is the whole image unpacked, after its job."""
    remove = ("sh", "-c", _REMOVE, name)
    everywhere = ("srun", "--overlap", "--ntasks-per-node=1", "--kill-on-bad-exit=0", "--export=ALL", *remove)
    # Ours first and without srun, since a job that is being ended gets no further step.
    commands = [remove, everywhere] if int(os.environ["SLURM_JOB_NUM_NODES"]) > 1 else [remove]
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        ends = [
            subprocess.run(words, stdin=subprocess.DEVNULL, timeout=_REMOVAL_TIMEOUT_S) for words in commands
        ]
        if not ends[-1].returncode:
            return
    nodes = os.environ["SLURM_JOB_NODELIST"]
    tell(f"warning: A container may be left on {nodes}. Run `enroot remove {name}` there.")
