"""Runs a sweep's points one after another, and judges each."""

import asyncio
import signal
from dataclasses import dataclass, field

from agentbench.core.text import tell
from agentbench.results.attempts import place_to_measure
from agentbench.results.summary import Summary
from agentbench.runner.launch import Launch
from agentbench.runner.plan import launch_key
from agentbench.runner.point import PointRun
from agentbench.runner.prepare import Job
from agentbench.runner.resume import settle
from agentbench.runner.target import Target
from agentbench.sweep.planned import Planned
from agentbench.validity.verdict import write_summary


@dataclass(slots=True)
class SweepResult:
    summaries: dict[str, Summary] = field(default_factory=dict)  # by name
    interrupted: bool = False
    error: OSError | None = None  # a failed write, which ends the run: the next point's would fail too


async def run_points(
    job: Job, done: dict[str, Summary], *, fresh_server: bool, fail_fast: bool
) -> SweepResult:
    outcome, interrupted = SweepResult(dict(done)), watch_signals()
    to_run = [one for one in job.planned if one.point.name not in done]
    keys = [launch_key(one.point, job.target.services) for one in to_run]
    # A launch that failed is not tried again for the next concurrency, since each try can take hours.
    failures: dict[tuple[str, int], str | None] = {}
    launch: Launch | None = None
    try:
        for place, (one, key) in enumerate(zip(to_run, keys, strict=True)):
            point, folder = one.point, place_to_measure(job.out / one.point.name)
            if launch and not await launch.becomes_idle(interrupted) and launch.services:
                await _stop(launch, job, outcome)
                launch = None
            if interrupted.is_set():
                break
            launch = launch or Launch(job.target, point, folder)
            keep = keys[place + 1 : place + 2] == [key] and not fresh_server
            point_run = PointRun(job, one, launch, folder, _title(one, place, len(to_run), job.target))
            try:
                if failure := failures.get((key, point.repeat)):
                    point_run.skip(failure)
                else:
                    failures[key, point.repeat] = await _measure(point_run, launch, interrupted, keep)
            finally:
                summary = outcome.summaries[point.name] = write_summary(folder)
                if folder != launch.folder:
                    settle(job.out / point.name, summary)
            if not (keep and _is_reusable(launch, summary)):
                await _stop(launch, job, outcome)
                launch = None
            if fail_fast and not summary.valid:
                break
            await asyncio.sleep(0.01)  # lets in a signal that came while we were busy
    except OSError as error:
        outcome.error = error
    finally:
        if launch:
            await _stop(launch, job, outcome)
    outcome.interrupted = interrupted.is_set()
    return outcome


async def _stop(launch: Launch, job: Job, outcome: SweepResult) -> None:
    """The folder of its first point holds its live logs, and so could not be moved before."""
    await launch.stop()
    if summary := outcome.summaries.get(launch.point.name):
        settle(job.out / launch.point.name, summary)


async def _measure(point_run: PointRun, launch: Launch, interrupted: asyncio.Event, keep: bool) -> str | None:
    """Why the launch failed, if it did."""
    if failure := await point_run.run(interrupted, keep_server=keep):
        tell(f"error: {failure}")
    return None if launch.started else failure


def _is_reusable(launch: Launch, last: Summary) -> bool:
    """Whatever spoilt a point may have left its server in a state that no counter shows."""
    return launch.started and (last.valid or last.has_finding("stopped-early") or not launch.services)


def watch_signals() -> asyncio.Event:
    interrupted = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if not (number == signal.SIGHUP and signal.getsignal(number) == signal.SIG_IGN):  # under nohup
            asyncio.get_running_loop().add_signal_handler(number, interrupted.set)
    return interrupted


def _title(one: Planned, place: int, total: int, target: Target) -> str:
    mark = " (simulated, dry)" if one.point.dry else " (simulated)" * target.simulates(one.point)
    return f"[{place + 1}/{total}] {one.point.name}{mark}"
