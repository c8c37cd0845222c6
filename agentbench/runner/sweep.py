"""Runs a sweep's points one after another, and judges each."""

import asyncio
import contextlib
import resource
import signal
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from agentbench.audit.verdict import summarize
from agentbench.core.errors import InputError, LaunchError
from agentbench.core.secrets import find_secrets
from agentbench.report.text import printable
from agentbench.results.folder import SUMMARY, read_run, write_json
from agentbench.runner.job import Job, Sweep
from agentbench.runner.point import PointRun
from agentbench.workload.corpus import load_traces, select_traces

_DESCRIPTORS_PER_LANE, _SPARE_DESCRIPTORS = 4, 256


@dataclass(slots=True)
class Outcome:
    summaries: list[dict[str, Any]] = field(default_factory=list)
    interrupted: bool = False
    error: Exception | None = None  # what ended the run early; the points before it stand


def prepare(sweep: Sweep, seed: int, out: Path, engine_args: list[str]) -> Job:
    """Everything that can be refused is, before a server starts or a folder is made."""
    for point in sweep.points:
        if (out / point.name).exists():
            raise InputError(
                f"{out / point.name} exists, and a result is never overwritten. Choose another --out."
            )
    _allow_connections(max(point.conc for point in sweep.points))
    if sweep.scenario.traces:
        print(f"Loading traces from {printable(sweep.scenario.traces)}", file=sys.stderr)
    traces = load_traces(sweep.scenario, seed)
    select_traces(traces, sweep.scenario, sweep.target.max_model_len)
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{out}: cannot be made: {error.strerror}. Choose another --out.") from None
    return Job(sweep=sweep, traces=traces, seed=seed, out=out, secrets=find_secrets(engine_args))


async def run_points(job: Job) -> Outcome:
    outcome, interrupted, points = Outcome(), asyncio.Event(), job.sweep.points
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if not (number == signal.SIGHUP and signal.getsignal(number) == signal.SIG_IGN):  # under nohup
            asyncio.get_running_loop().add_signal_handler(number, interrupted.set)
    for place, point in enumerate(points, 1):
        title = f"[{place}/{len(points)}] {point.name}{' (simulated)' if job.sweep.target.simulated else ''}"
        try:
            point_run = PointRun(job, point, title)
            try:
                await point_run.run(interrupted)
            finally:
                outcome.summaries.append(summarize(read_run(job.out / point.name)))
                write_json(job.out / point.name / SUMMARY, outcome.summaries[-1])
        except (InputError, LaunchError, OSError) as error:
            outcome.error = error
        await asyncio.sleep(0.01)  # lets in a signal that came while we were busy
        outcome.interrupted = interrupted.is_set()
        if outcome.error or outcome.interrupted:
            break
    return outcome


def _allow_connections(conc: int) -> None:
    """Else a common limit of 1,024 open files would pass for a server that fails under load."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _DESCRIPTORS_PER_LANE * conc + _SPARE_DESCRIPTORS
    if hard != resource.RLIM_INFINITY:
        if hard < conc + _SPARE_DESCRIPTORS:
            raise InputError(
                f"--conc {conc} needs more open files than the limit of {hard}. Raise `ulimit -Hn`."
            )
        wanted = min(wanted, hard)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        with contextlib.suppress(ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
