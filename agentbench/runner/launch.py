"""The servers of one launch, which may outlive a point. An attached server is a launch of no processes."""

import asyncio
import contextlib
import re
import shutil
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import aiohttp

from agentbench.core.addresses import local_url
from agentbench.core.errors import LaunchError
from agentbench.core.point import Point
from agentbench.core.records import ENGINE, Proof
from agentbench.replay.client import open_session
from agentbench.results.counters import RUNNING, WAITING, Growth
from agentbench.runner.job import Target
from agentbench.runner.plan import launch_key
from agentbench.serving.endpoint import Endpoint, key_headers
from agentbench.serving.machine import Machine, gpu_shortage, host_shortage, read_machine
from agentbench.serving.processes import Process, free_site, wait_until_healthy
from agentbench.serving.scrape import scrape

MEMORY_WAIT_S, IDLE_WAIT_S = 900.0, 30.0
_MEMORY_POLL_S, _IDLE_POLL_S = 2.0, 0.2


class Launch:
    def __init__(self, target: Target, point: Point, folder: Path) -> None:
        self.key = launch_key(point, target.services)
        self.services = []
        if target.host:
            self.services = target.services(point, replace(free_site(target.host), folder=folder.absolute()))
        self.urls = {s.name: local_url(s.host, s.port) for s in self.services} or {ENGINE: target.url}
        self.started = False
        self.proof: Proof | None = None
        self.log = folder / f"{ENGINE}.log" if self.services else None
        self._target, self._point, self._folder = target, point, folder
        self._processes: list[Process] = []

    def endpoints(self, session: aiohttp.ClientSession) -> dict[str, Endpoint]:
        headers = key_headers(self._point if self.services else None)
        return {
            name: Endpoint(session, url, headers if name == ENGINE else {}) for name, url in self.urls.items()
        }

    async def start(self, session: aiohttp.ClientSession, say: Callable[[str], None]) -> None:
        server = self._point.server
        if self.services and not self._target.simulated:
            await wait_for_memory(self._point, self._target.machine(self._point), say)
        for service in self.services:
            say(f"starting {service.name}")
            self._processes.append(Process(service, self._folder))
            await wait_until_healthy(
                self._processes,
                self.endpoints(session)[service.name],
                server.ready_timeout_s,
                # A container's processes are its runtime's children, not ours.
                own_child=not server.command_prefix,
            )
        if server.expect_log:
            await asyncio.sleep(_IDLE_POLL_S)  # the guard writes the log a moment behind
            log = "\n".join(process.log.read_text(errors="replace") for process in self._processes)
            for pattern in server.expect_log:
                if not re.search(pattern, log, re.MULTILINE):
                    raise self._processes[-1].failure(f"started, but no log has `{pattern}` (expect-log)")
        self.started = True

    def deaths(self) -> dict[str, int]:
        statuses = {process.service.name: process.died_with() for process in self._processes}
        return {name: status for name, status in statuses.items() if status is not None}

    async def becomes_idle(self, interrupted: asyncio.Event) -> bool:
        """A cut request may run on in the server, and would take its time from the next point."""
        deadline_s = time.monotonic() + IDLE_WAIT_S
        async with open_session({}) as session:
            while not (self.deaths() or interrupted.is_set()) and time.monotonic() < deadline_s:
                now = Growth(
                    {}, (await scrape(self.endpoints(session)[ENGINE], ENGINE, time.monotonic)).values
                )
                running, waiting = now.of(RUNNING), now.of(WAITING)
                if running is None or not (running or waiting):
                    return running is not None
                await asyncio.sleep(_IDLE_POLL_S)
        return False

    async def stop(self) -> dict[str, int]:
        """Each one's exit status. It may be asked again."""
        return {process.service.name: await process.stop() for process in reversed(self._processes)}

    def copy_logs(self, folder: Path) -> None:
        """The live logs are in the first point's folder. Each later one gets them as they then stand."""
        if folder != self._folder:
            for name in (
                *(p.log.name for p in self._processes),
                *(n for s in self.services for n in s.files),
            ):
                with contextlib.suppress(OSError):
                    shutil.copyfile(self._folder / name, folder / name)


async def wait_for_memory(
    point: Point, at_start: Machine | None, say: Callable[[str], None], timeout_s: float = MEMORY_WAIT_S
) -> None:
    """An engine that has ended can hold its memory for minutes. So can a neighbour, whom we leave alone."""
    deadline_s = time.monotonic() + timeout_s
    while machine := await _look(point):
        shortage = gpu_shortage(point, machine) or host_shortage(point, machine)
        if machine.gpus is None and at_start and at_start.gpus:
            shortage = "The GPUs no longer answer. Check nvidia-smi or rocm-smi."
        if not shortage:
            return
        if time.monotonic() > deadline_s:
            raise LaunchError(f"Memory did not come free in {timeout_s / 60:g} minutes. {shortage}")
        say(f"waiting for memory ({shortage.partition('. ')[0]})")
        await asyncio.sleep(_MEMORY_POLL_S)


async def _look(point: Point) -> Machine | None:
    # A daemon thread, not the loop's executor: a hung nvidia-smi must not hold up Ctrl-C.
    found: list[Machine | None] = []
    looker = threading.Thread(target=lambda: found.append(read_machine(point)), daemon=True)
    looker.start()
    while looker.is_alive():
        await asyncio.sleep(_IDLE_POLL_S / 10)
    return found[0] if found else None
