"""The messages between the main process and a sending one, over a socket that only those two hold."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

import msgspec

from agentbench.core.records import ClientEvent, Phase, Request
from agentbench.replay.client import Groundwork
from agentbench.workload.trace import Trace

_LENGTH_BYTES = 8


class Start(msgspec.Struct, frozen=True, tag=True):
    """A `Send`. Its trace travels only the first time, and is known by its id from then on."""

    number: int
    lane: int
    play: int
    trace: Trace | str
    stream: int
    turn: int
    phase: Phase
    due_s: float


class Cut(msgspec.Struct, frozen=True, tag=True):
    number: int


class Watch(msgspec.Struct, frozen=True, tag=True):
    on: bool


class Ready(msgspec.Struct, frozen=True, tag=True):
    """The answer to the setup, and to the groundwork."""


class Ended(msgspec.Struct, frozen=True, tag=True):
    number: int
    request: Request


class Load(msgspec.Struct, frozen=True, tag=True):
    event: ClientEvent
    heard_s: float


Order = Start | Cut | Watch | Groundwork
Report = Ready | Ended | Load

read_order = msgspec.msgpack.Decoder(Order).decode
read_report = msgspec.msgpack.Decoder(Report).decode


def write(writer: asyncio.StreamWriter, message: Order | Report | bytes) -> None:
    """It never waits: no more can pile up than there are requests in flight."""
    data = message if isinstance(message, bytes) else msgspec.msgpack.encode(message)
    if not writer.is_closing():
        writer.write(len(data).to_bytes(_LENGTH_BYTES) + data)


async def frames(reader: asyncio.StreamReader) -> AsyncIterator[bytes]:
    """Until the other side ends, for whatever reason."""
    with contextlib.suppress(asyncio.IncompleteReadError, ConnectionError):
        while True:
            yield await reader.readexactly(int.from_bytes(await reader.readexactly(_LENGTH_BYTES)))
