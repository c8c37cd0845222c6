"""Runs the scheduler against a live server, on the real clock."""

import asyncio
import math
from collections.abc import Callable
from typing import Protocol

from agentbench.core.records import AbortReason, Request
from agentbench.core.scenario import Scenario
from agentbench.replay.lag import Clock
from agentbench.replay.scheduler import Scheduler, Send

# Far above any validity limit, so that a bad first minute does not end a run that would be valid.
HOPELESS_SHARE = 0.5
HOPELESS_AFTER_REQUESTS = 20
# A silence of the whole server ends the point once it is above all three: a floor, a share of the window,
# and so many times what the longest prompt that waits could take. A kernel may be compiled at any time.
_HUNG_FLOOR_S, _HUNG_SHARE, _HUNG_PREFILLS = 30.0, 0.1, 4
_WATCH_S, _FEWEST_WATCHES = 1.0, 20


class Abort(Exception):
    """The point cannot go on."""

    def __init__(self, reason: AbortReason, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class Sender(Protocol):
    clock: Clock

    async def send(self, send: Send, on_record: Callable[[Request], None]) -> Request: ...

    def heard_s(self) -> float: ...


class Driver:
    """Use as a context: on leaving it, whatever is still in flight is cut and recorded."""

    def __init__(
        self,
        scheduler: Scheduler,
        client: Sender,
        scenario: Scenario,
        conc: int,
        on_record: Callable[[Request], None],
    ) -> None:
        self._on_record = on_record
        self._scheduler = scheduler
        self._client = client
        self._scenario = scenario
        self._clock = client.clock
        self._judge_after = max(conc, HOPELESS_AFTER_REQUESTS)
        self._tasks: set[asyncio.Task[None]] = set()
        self._wake = asyncio.Event()
        self._problem: Exception | None = None
        self._last_reply_s = self._clock()
        self._measured = self._lost = 0
        self._waiting: dict[int, Send] = {}
        self._slowest = (0.0, 0)  # the longest TTFT so far, and its prompt's tokens

    async def __aenter__(self) -> "Driver":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._cut()

    async def warm_up(self) -> None:
        stall_s, self._last_reply_s = self._scenario.warmup_stall_s, self._clock()
        await self._run(lambda: self._scheduler.warm, lambda: self._last_reply_s + stall_s)
        if not self._scheduler.warm:
            raise Abort("warmup", f"No primer or warm-up request was answered for {stall_s:g} s.")

    async def measure(
        self, window_end_s: float, why_leave: Callable[[float], str | None] = lambda _: None
    ) -> None:
        """A point that is left early drains too: vLLM can die of a request that is cut while its KV moves."""
        why, watch_s = None, min(_WATCH_S, self._scenario.duration_s / _FEWEST_WATCHES)
        while (now_s := self._clock()) < window_end_s:
            self._check_alive(now_s)
            if why := why_leave(now_s):
                window_end_s = self._scheduler.window_end_s = now_s
            until_s = min(now_s + watch_s, window_end_s)
            await self._run(lambda: False, lambda: until_s)  # noqa: B023
        drain_end_s = window_end_s + self._scenario.grace_s
        await self._run(lambda: not self._scheduler.in_flight, lambda: drain_end_s)
        await self._cut()
        if why:
            raise Abort("target", why)

    def _check_alive(self, now_s: float) -> None:
        (slowest_s, its_tokens), scenario = self._slowest, self._scenario
        if not self._waiting:
            return
        # Attention's cost grows with the square of the length. With no reply yet, nothing is known.
        longest = max(send.call.input_tokens for send in self._waiting.values())
        prefill_s = slowest_s * max(1, longest / its_tokens) ** 2 if its_tokens else math.inf
        patience_s = max(_HUNG_FLOOR_S, _HUNG_SHARE * scenario.duration_s, _HUNG_PREFILLS * prefill_s)
        first_s = min(send.due_s for send in self._waiting.values())
        silent_s = now_s - max(first_s, self._last_reply_s, self._client.heard_s())
        if silent_s > min(patience_s, scenario.warmup_stall_s):
            seen = f"No token came for {silent_s:.0f} s while {len(self._waiting)} requests waited"
            raise Abort("stalled", f"{seen}, so the point was stopped.")

    async def _run(self, finished: Callable[[], bool], deadline_s: Callable[[], float]) -> None:
        loop = asyncio.get_running_loop()
        window_end_s = self._scheduler.window_end_s
        while not self._problem and not finished() and self._clock() < deadline_s():
            self._wake.clear()
            for send in self._scheduler.due(self._clock()):
                task = loop.create_task(self._call(send))
                self._tasks.add(task)
                task.add_done_callback(self._tasks.discard)
                # Let this one connect before the next prompt is built on its time.
                await asyncio.sleep(0)
            wake_s, due_s = deadline_s(), self._scheduler.next_due_s()
            if due_s is not None and window_end_s is not None and self._clock() < window_end_s:
                wake_s = min(wake_s, due_s)
            # uvloop's timers count whole milliseconds, and a shorter one would spin.
            timer = loop.call_later(max(wake_s - self._clock(), 0.001), self._wake.set)
            await self._wake.wait()
            timer.cancel()
        if self._problem:
            raise self._problem

    async def _call(self, send: Send) -> None:
        self._waiting[id(send)] = send
        try:
            record = await self._client.send(send, self._on_record)
            del self._waiting[id(send)]
            if record.ttft_s:
                self._slowest = max(self._slowest, (record.ttft_s, send.call.input_tokens))
            self._last_reply_s = record.end_s
            self._scheduler.complete(send, record.end_s, overflowed=record.status == "overflow")
            self._judge(record)
        except Exception as problem:
            self._problem = self._problem or problem
        self._wake.set()

    def _judge(self, record: Request) -> None:
        if record.phase == "primer" and record.status == "failed":
            raise Abort("warmup", f"A primer failed: {record.error}.")
        if record.phase == "measure":
            self._measured += 1
            self._lost += record.status in ("failed", "overflow")
            if self._measured >= self._judge_after and self._lost > HOPELESS_SHARE * self._measured:
                raise Abort("failures", f"{self._lost} of {self._measured} requests failed or overflowed.")

    async def _cut(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
