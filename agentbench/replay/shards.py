"""Shares a point's lanes among sending processes, when one cannot read all their streams.

The one scheduler stays here and starts every request, so the calls are those of a single process.
"""

import asyncio
import contextlib
import math
import os
import pickle
import socket
import subprocess
import sys
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field
from itertools import count

from agentbench.core.cores import usable_cores
from agentbench.core.records import ClientEvent, Request
from agentbench.replay import link
from agentbench.replay.client import Client, Groundwork, Setup
from agentbench.replay.driver import Abort
from agentbench.replay.lag import freeze_heap, watch_lag
from agentbench.replay.scheduler import Send

# If all of them stream at 100 chunks a second, a process is about half busy.
LANES_A_PROCESS = 256
# Counted in our own reports of each second, so that a stall of ours is not taken for one of theirs.
_SILENT_REPORTS = 30
_STARTING_S, _ENDING_S = 120.0, 10.0


def processes_for(conc: int, asked: int | None, *, open_loop: bool) -> int:
    """Unasked, half of the cores are left to the server, which is often on this machine."""
    if asked:
        return asked if open_loop else min(asked, conc)
    return max(1, min(math.ceil(conc / LANES_A_PROCESS), usable_cores() // 2))


@dataclass(slots=True)
class _Shard:
    number: int
    process: asyncio.subprocess.Process
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter
    ready: asyncio.Event = field(default_factory=asyncio.Event)
    traces: set[str] = field(default_factory=set)  # those that it has been given
    heard_s: float = 0.0
    silent_reports: int = 0


class Shards:
    """Does what a `Client` does. Once a process is lost, all that waits or follows raises Abort."""

    def __init__(self, setup: Setup) -> None:
        self.clock = setup.clock
        self._setup = setup
        self._shards: list[_Shard] = []
        self._listeners: list[asyncio.Task[None]] = []
        self._numbers = count()
        self._pending: dict[int, tuple[asyncio.Future[Request | None], Callable[[Request], None]]] = {}
        self._report: Callable[[ClientEvent], None] = lambda _: None
        self._closing = False
        self._loss: str | None = None

    async def start(self, processes: int) -> None:
        for number in range(1, processes + 1):
            self._shards.append(shard := await _spawn(number))
            self._listeners.append(asyncio.create_task(self._listen(shard)))
        await self._ask_all(pickle.dumps(self._setup))  # it holds keys, so it is no argument

    async def get_ready(self, work: Groundwork) -> None:
        for shard in self._shards:
            shard.traces |= {work.open_loop.id} if work.open_loop else set()
        await self._ask_all(work)
        freeze_heap()

    async def send(self, send: Send, on_record: Callable[[Request], None]) -> Request:
        self.check()
        shard = self._shards[(send.stream if send.trace.open_loop else send.lane) % len(self._shards)]
        number, ended = next(self._numbers), asyncio.get_running_loop().create_future()
        self._pending[number] = ended, on_record
        trace = send.trace.id if send.trace.id in shard.traces else send.trace
        shard.traces.add(send.trace.id)
        order = link.Start(
            number, send.lane, send.play, trace, send.stream, send.turn, send.phase, send.due_s
        )
        link.write(shard.writer, order)
        try:
            record: Request | None = await ended
        except asyncio.CancelledError:
            link.write(shard.writer, link.Cut(number))  # its record still comes, by `close` at the latest
            raise
        if not record:
            raise Abort("error", self._loss or "")
        return record

    def heard_s(self) -> float:
        return max(shard.heard_s for shard in self._shards)

    async def watch(self, report: Callable[[ClientEvent], None]) -> None:
        def report_own(event: ClientEvent) -> None:
            report(event)
            for shard in self._shards:
                shard.silent_reports += 1
                if shard.silent_reports > _SILENT_REPORTS:
                    self._lose(shard, "stopped answering")

        self._report = report
        self._tell_all(link.Watch(True))
        try:
            await watch_lag(self.clock, report_own)
        finally:
            self._tell_all(link.Watch(False))

    async def close(self) -> None:
        """Takes in their last records."""
        self._closing = True
        for shard in self._shards:
            if not shard.writer.is_closing():
                shard.writer.write_eof()
        try:
            if self._listeners:
                await asyncio.wait(self._listeners, timeout=_ENDING_S)
        finally:
            for shard, listener in zip(self._shards, self._listeners, strict=True):
                if not listener.done():
                    self._lose(shard, "stopped answering")
                shard.writer.close()
        await asyncio.gather(*self._listeners)

    def check(self) -> None:
        if self._loss:
            raise Abort("error", self._loss)

    def _tell_all(self, order: link.Order | bytes) -> None:
        for shard in self._shards:
            link.write(shard.writer, order)

    async def _ask_all(self, order: link.Order | bytes) -> None:
        self.check()
        for shard in self._shards:
            shard.ready.clear()
        self._tell_all(order)
        for shard in self._shards:
            try:
                await asyncio.wait_for(shard.ready.wait(), _STARTING_S)
            except TimeoutError:
                self._lose(shard, "stopped answering")
            self.check()

    async def _listen(self, shard: _Shard) -> None:
        async for frame in link.frames(shard.reader):
            match link.read_report(frame):
                case link.Ended(number, request):
                    ended, on_record = self._pending.pop(number)
                    on_record(request)
                    if not ended.done():
                        ended.set_result(request)
                case link.Load(event, heard_s):
                    shard.heard_s, shard.silent_reports = heard_s, 0
                    self._report(event)
                case link.Ready():
                    shard.ready.set()
        if (status := await shard.process.wait()) or not self._closing:
            self._lose(shard, f"was killed by signal {-status}" if status < 0 else f"exited with {status}")

    def _lose(self, shard: _Shard, how: str) -> None:
        self._loss = self._loss or f"Client process {shard.number} {how}, so its requests are missing."
        if shard.process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                shard.process.kill()
        shard.ready.set()
        for ended, _ in self._pending.values():
            if not ended.done():
                ended.set_result(None)


async def _spawn(number: int) -> _Shard:
    ours, theirs = socket.socketpair()
    with theirs:
        # In a session of its own, so that Ctrl-C reaches only us, and its cut requests are still recorded.
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "agentbench.replay.sender", str(number)),
            stdin=theirs.fileno(),
            stdout=subprocess.DEVNULL,
            # With our path, or it could import another copy of agentbench.
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1", "PYTHONPATH": os.pathsep.join(sys.path)},
            start_new_session=True,
        )
    return _Shard(number, process, *await asyncio.open_unix_connection(sock=ours))


@contextlib.asynccontextmanager
async def open_client(setup: Setup, processes: int) -> AsyncIterator[Client | Shards]:
    if processes == 1:
        yield Client(setup)
        return
    shards = Shards(setup)
    try:
        try:
            await shards.start(processes)
            yield shards
        finally:
            await shards.close()
    except Abort:
        shards.check()  # a process that hangs looks like a server that does
        raise
    shards.check()
