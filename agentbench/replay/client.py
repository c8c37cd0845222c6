"""Sends one call as a streamed chat completion and makes its record."""

import asyncio
import hashlib
import json
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import msgspec

from agentbench.core.endpoint import trusting
from agentbench.core.point import SESSION_HEADERS
from agentbench.core.records import ClientEvent, Request, Status
from agentbench.core.secrets import mask
from agentbench.replay.lag import Clock, freeze_heap, watch_lag
from agentbench.replay.scheduler import Send
from agentbench.replay.stream import Reply
from agentbench.replay.wire import Route, post
from agentbench.workload.prompts import Prompts
from agentbench.workload.text import TextPool
from agentbench.workload.trace import Trace

_ERROR_CHARACTERS = 500


def session_headers(session: str, own_name: str | None) -> dict[str, str]:
    """By which a router keeps a conversation with one worker."""
    own = [own_name] if own_name and own_name.lower() not in map(str.lower, SESSION_HEADERS) else []
    return dict.fromkeys((*SESSION_HEADERS, *own), session)


def rank_pins(rank: int | None, key: str | None) -> tuple[dict[str, str], dict[str, int]]:
    """The headers, and the keys of the body, that choose a data-parallel engine."""
    if rank is None:
        return {}, {}
    return {"X-data-parallel-rank": str(rank)}, {key: rank} if key else {}


def chat_settings(model: str, output_tokens: int, *, continuous_usage: bool) -> dict[str, Any]:
    # Usage in every chunk tells how far a request had come when it was cut.
    in_every_chunk = {"continuous_usage_stats": True} if continuous_usage else {}
    return {
        "model": model,
        "stream": True,
        "stream_options": {"include_usage": True, **in_every_chunk},
        "max_completion_tokens": output_tokens,
        "ignore_eos": True,
    }


def record_of(send: Send, **observed: Any) -> Request:
    return Request(
        lane=send.lane,
        play=send.play,
        trace=send.trace.id,
        stream=send.trace.streams[send.stream].name,
        turn=send.turn,
        phase=send.phase,
        planned_input_tokens=send.call.input_tokens,
        planned_output_tokens=send.output_tokens,
        ideal_tokens=send.call.ideal_blocks * send.trace.block_tokens,
        blocks=send.call.blocks,
        **observed,
    )


@dataclass(frozen=True, slots=True, kw_only=True)
class Setup:
    """All that a point's requests are made from, whichever process sends them."""

    route: Route = field(repr=False)
    model: str
    pool: TextPool
    seed: int
    nonce: str
    secrets: tuple[str, ...] = field(repr=False)
    engines: int
    rank_key: str | None
    session_header: str | None
    extra_body: dict[str, Any] = field(repr=False)
    continuous_usage: bool
    clock: Clock


class Groundwork(msgspec.Struct, frozen=True, tag=True):
    """What is too slow to be done on a timed request's time."""

    block_sizes: set[int]
    open_loop: Trace | None  # whose prompts go through the whole file

    @classmethod
    def of(cls, traces: list[Trace]) -> "Groundwork":
        return cls({trace.block_tokens for trace in traces}, traces[0] if traces[0].open_loop else None)


class Client:
    """Sends from this process."""

    def __init__(self, setup: Setup, process: int = 0) -> None:
        self.clock = setup.clock
        self._setup, self._process = setup, process
        self._prompts: dict[int, tuple[int, Prompts]] = {}  # each lane's latest play
        self._replies: dict[int, Reply] = {}  # those under way

    async def get_ready(self, work: Groundwork) -> None:
        for block_tokens in work.block_sizes:
            self._setup.pool.blocks(block_tokens)
        if work.open_loop:
            self._prompts_for(0, 0, work.open_loop)
        if self._setup.route.secure:
            trusting(self._setup.route.ca_file)
        freeze_heap()

    async def watch(self, report: Callable[[ClientEvent], None]) -> None:
        await watch_lag(self.clock, report, self._process)

    async def send(self, send: Send, on_record: Callable[[Request], None]) -> Request:
        """The record also goes to `on_record`, even when this task is cancelled: then it is `cut`."""
        # Each data-parallel engine has a cache of its own, and the server would pick one by load.
        engines = self._setup.engines
        pinned = engines > 1 and not send.trace.open_loop  # or its one lane would use one engine
        in_headers, in_body = rank_pins(send.lane % engines if pinned else None, self._setup.rank_key)
        reply, body, headers = Reply(), [self._body(send, in_body)], in_headers | self._headers(send)
        start_s = self.clock()
        self._replies[id(reply)] = reply
        try:
            await post(self._setup.route, headers, body, reply, self.clock)
        except asyncio.CancelledError:
            on_record(self._record(send, reply, "cut", start_s))
            raise
        finally:
            del self._replies[id(reply)]
        on_record(record := self._record(send, reply, reply.status(send.output_tokens), start_s))
        return record

    def heard_s(self) -> float:
        """When a reply that is under way last grew."""
        return max((reply.last_text_s or 0.0 for reply in self._replies.values()), default=0.0)

    def _prompts_for(self, lane: int, play: int, trace: Trace) -> Prompts:
        if self._prompts.get(lane, (-1,))[0] != play:
            setup = self._setup
            prompts = Prompts(setup.pool, trace, seed=setup.seed, nonce=setup.nonce, play=f"{lane}:{play}")
            self._prompts[lane] = play, prompts
        return self._prompts[lane][1]

    def _body(self, send: Send, pin: dict[str, int]) -> bytes:
        setup, prompts = self._setup, self._prompts_for(send.lane, send.play, send.trace)
        ours = chat_settings(setup.model, send.output_tokens, continuous_usage=setup.continuous_usage)
        settings = setup.extra_body | ours | pin
        parts = prompts.messages(send.stream, send.turn)
        return b"".join((json.dumps(settings)[:-1].encode(), b', "messages":', *parts, b"}"))

    def _headers(self, send: Send) -> dict[str, str]:
        digest = hashlib.sha256(f"{self._setup.nonce}:{send.lane}:{send.play}:{send.stream}".encode())
        session = str(uuid.UUID(bytes=digest.digest()[:16], version=4))
        return {"X-Request-ID": str(uuid.uuid4()), **session_headers(session, self._setup.session_header)}

    def _record(self, send: Send, reply: Reply, status: Status, start_s: float) -> Request:
        lag_s, end_s = max(0.0, start_s - send.due_s), self.clock()
        if send.trace.open_loop:  # a late client must not hide the wait that its user would have had
            start_s -= lag_s

        def since_start(time_s: float | None) -> float | None:
            return None if time_s is None else round(time_s - start_s, 6)

        return record_of(
            send,
            status=status,
            start_s=round(start_s, 6),
            end_s=round(end_s, 6),
            ttft_s=since_start(reply.first_text_s),
            e2e_s=since_start(reply.last_text_s),
            send_lag_s=round(lag_s, 6),
            input_tokens=reply.input_tokens,
            output_tokens=reply.output_tokens,
            cached_tokens=reply.cached_tokens,
            finish_reason=reply.finish_reason,
            error=reply.error and mask(reply.error, self._setup.secrets)[:_ERROR_CHARACTERS],
            system_tokens=send.system_tokens,
            first_tokens=reply.first_tokens(),
            opens_silently=reply.opens_silently(),
            untimed_s=reply.untimed_s(),
            stall_s=reply.stall_s(send.output_tokens, end_s),
        )
