"""A sending process: it builds and times the requests that it is told to, and decides nothing.

Its standard input is its link. It ends when that closes, so it cannot outlive the main process.
"""

import asyncio
import contextlib
import pickle
import socket
import sys
from functools import partial

import uvloop

from agentbench.core.records import ClientEvent, Request
from agentbench.replay import link
from agentbench.replay.client import Client, Groundwork, Setup
from agentbench.replay.scheduler import Send
from agentbench.workload.trace import Trace


class _Sender:
    def __init__(self, setup: Setup, process: int, writer: asyncio.StreamWriter, group: asyncio.TaskGroup):
        self._client, self._writer, self._group = Client(setup, process), writer, group
        self._traces: dict[str, Trace] = {}
        self._requests: dict[int, asyncio.Task[Request]] = {}
        self._watching: asyncio.Task[None] | None = None

    async def obey(self, order: link.Order) -> None:
        match order:
            case link.Start():
                self._start(order)
                await asyncio.sleep(0)  # let it connect before the next prompt is built on its time
            case link.Cut(number) if number in self._requests:
                self._requests[number].cancel()
            case link.Watch(on=True):
                self._watching = self._group.create_task(self._client.watch(self._report))
                await asyncio.sleep(0)
            case link.Watch() if self._watching:
                self._watching.cancel()
            case Groundwork(open_loop=trace):
                self._traces |= {trace.id: trace} if trace else {}
                await self._client.get_ready(order)
                link.write(self._writer, link.Ready())

    def stop(self) -> None:
        for task in filter(None, (*self._requests.values(), self._watching)):
            task.cancel()

    def _start(self, order: link.Start) -> None:
        if isinstance(order.trace, Trace):
            trace = self._traces[order.trace.id] = order.trace
        else:
            trace = self._traces[order.trace]
        send = Send(order.lane, order.play, trace, order.stream, order.turn, order.phase, order.due_s)
        sending = self._client.send(send, partial(self._end, order.number))
        self._requests[order.number] = self._group.create_task(sending)

    def _end(self, number: int, request: Request) -> None:
        del self._requests[number]
        link.write(self._writer, link.Ended(number, request))

    def _report(self, event: ClientEvent) -> None:
        link.write(self._writer, link.Load(event, self._client.heard_s()))


async def _serve(process: int) -> None:
    reader, writer = await asyncio.open_unix_connection(sock=socket.socket(fileno=sys.stdin.fileno()))
    frames = link.frames(reader)
    if not (first := await anext(frames, None)):
        return
    async with asyncio.TaskGroup() as group:  # a fault in any task ends the process, and so the point
        sender = _Sender(pickle.loads(first), process, writer, group)
        link.write(writer, link.Ready())
        async for frame in frames:
            await sender.obey(link.read_order(frame))
        sender.stop()
    writer.close()
    with contextlib.suppress(ConnectionError):
        await writer.wait_closed()


if __name__ == "__main__":
    uvloop.run(_serve(int(sys.argv[1])))
