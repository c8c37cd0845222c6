"""Runs a sweep's points one after another, and judges each."""

import asyncio
import signal
from dataclasses import dataclass, field

from agentbench.core.point import Point
from agentbench.core.text import tell
from agentbench.results.attempts import place_to_measure
from agentbench.results.summary import Summary
from agentbench.runner.launch import Launch
from agentbench.runner.plan import launch_key
from agentbench.runner.point import PointRun
from agentbench.runner.prepare import Job
from agentbench.runner.resume import settle, stands
from agentbench.runner.target import Target
from agentbench.sweep.planned import Planned
from agentbench.validity.verdict import write_summary


@dataclass(slots=True)
class SweepResult:
    summaries: dict[str, Summary] = field(default_factory=dict)  # by name
    interrupted: bool = False
    error: OSError | None = None  # a failed write, which ends the run: the next point's would fail too


class Session:
    """A context. It measures points in turn, on one launch for as long as that serves the next."""

    def __init__(self, job: Job, done: dict[str, Summary]) -> None:
        self.outcome, self.interrupted = SweepResult(dict(done)), watch_signals()
        self._job = job
        self._launch: Launch | None = None
        # A launch that failed is not tried again for the next concurrency, since each try can take hours.
        self._failures: dict[tuple[str, int], str | None] = {}

    async def __aenter__(self) -> "Session":
        return self

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> bool:
        await self._stop()
        self.outcome.interrupted = self.interrupted.is_set()
        self.outcome.error = error if isinstance(error, OSError) else None
        return bool(self.outcome.error)

    def is_up_for(self, point: Point) -> bool:
        return bool(self._launch and self._key(self._launch.point) == self._key(point))

    async def measure(self, one: Planned, count: str, *, keep: bool) -> Summary | None:
        """None if we were interrupted before it began. `keep`: the next point may use its launch."""
        job, point = self._job, one.point
        folder, key = place_to_measure(job.out / point.name), (self._key(point), point.repeat)
        if (launch := self._launch) and not (
            self.is_up_for(point) and (await launch.becomes_idle(self.interrupted) or not launch.services)
        ):
            await self._stop()
        if self.interrupted.is_set():
            return None
        launch = self._launch = self._launch or Launch(job.target, point, folder)
        point_run = PointRun(job, one, launch, folder, _title(one, count, job.target))
        try:
            if failure := self._failures.get(key):
                point_run.skip(failure)
            else:
                self._failures[key] = await _measure(point_run, launch, self.interrupted, keep)
        finally:
            summary = self.outcome.summaries[point.name] = write_summary(folder)
            if folder != launch.folder:
                settle(job.out / point.name, is_good=stands(job, summary))
        if not (keep and _is_reusable(launch, summary)):
            await self._stop()
        await asyncio.sleep(0.01)  # lets in a signal that came while we were busy
        return summary

    def _key(self, point: Point) -> str:
        return launch_key(point, self._job.target.services)

    async def _stop(self) -> None:
        """The folder of its first point holds its live logs, and so could not be moved before."""
        launch, self._launch = self._launch, None
        if launch:
            await launch.stop()
            if summary := self.outcome.summaries.get(launch.point.name):
                settle(self._job.out / launch.point.name, is_good=stands(self._job, summary))


async def run_points(
    job: Job, done: dict[str, Summary], *, fresh_server: bool, fail_fast: bool
) -> SweepResult:
    to_run = [one for one in job.planned if one.point.name not in done]
    keys = [launch_key(one.point, job.target.services) for one in to_run]
    async with Session(job, done) as session:
        for place, one in enumerate(to_run):
            keep = keys[place + 1 : place + 2] == [keys[place]] and not fresh_server
            summary = await session.measure(one, f"{place + 1}/{len(to_run)}", keep=keep)
            if not summary or (fail_fast and not summary.valid):
                break
    return session.outcome


async def _measure(point_run: PointRun, launch: Launch, interrupted: asyncio.Event, keep: bool) -> str | None:
    """Why the launch failed, if it did."""
    if failure := await point_run.run(interrupted, keep_server=keep):
        tell(f"error: {failure}")
    return None if launch.started else failure


def _is_reusable(launch: Launch, last: Summary) -> bool:
    """Whatever spoilt a point may have left its server in a state that no counter shows."""
    is_sound = last.valid or last.left_early or last.has_finding("stopped-early")
    return launch.started and (is_sound or not launch.services)


def watch_signals() -> asyncio.Event:
    interrupted = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if not (number == signal.SIGHUP and signal.getsignal(number) == signal.SIG_IGN):  # under nohup
            asyncio.get_running_loop().add_signal_handler(number, interrupted.set)
    return interrupted


def _title(one: Planned, count: str, target: Target) -> str:
    mark = " (simulated, dry)" if one.point.dry else " (simulated)" * target.simulates(one.point)
    return f"[{count}] {one.point.name}{mark}"
