"""Stores prompts in one engine, gets them off its GPU, and tells where their tokens come from afterwards."""

import asyncio
import json
import random
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any, TypeVar

import msgspec

from agentbench.core.endpoint import Answer, Endpoint, Unreachable
from agentbench.core.point import Point
from agentbench.core.prometheus import series
from agentbench.core.records import BY_SOURCE, ENGINE, SOURCES, Probe, ServerInfo, hit_unit_tokens
from agentbench.engines import monitor_of, translated
from agentbench.replay.client import rank_pins, session_headers
from agentbench.replay.stream import Reply, error_message
from agentbench.serving.scrape import scrape
from agentbench.workload.text import TextPool

FILLERS_AT_ONCE = 4

_UNITS = 3
# A server may report less than its hit unit: the smallest of a model's block sizes, or no chunk at all.
# So no proof fails before a probe of three times the largest unit known, 12,288, has missed too.
_LONG_TOKENS = 40_000
_SPARE_TOKENS = 200  # of the context, for the chat template, the later turns and the reply
_TURN_TOKENS, _TAG_TOKENS = 8, 8
_RESET_WAITS_S = (0.2, 0.5, 1.0, 2.0)
_COUNTER_WAITS_S = (0.05, 0.15, 0.3, 1.0)

Chat = list[dict[str, str]]
T = TypeVar("T")


class Undecided(Exception):
    """The message says why."""


class _Reset(msgspec.Struct):
    success: bool


class Prober:
    def __init__(
        self,
        engine: Endpoint,
        metrics: Endpoint,
        point: Point,
        info: ServerInfo,
        pool: TextPool,
        nonce: str,
        session_header: str | None,
    ) -> None:
        # Every request must reach one cache, whether the server or a router chooses among several.
        rank = 0 if max(point.engines, info.engines or 1) > 1 else None
        pins, self._body_pin = rank_pins(rank, monitor_of(info).rank_key)
        pins |= session_headers(nonce, session_header)
        self._engine, self._metrics = replace(engine, headers=engine.headers | pins), metrics
        self.info, self._pool, self._rng = info, pool, random.Random(f"proof:{nonce}")
        self.lazy = bool(point.lazy_offload or info.lazy_offload)
        self.unit = hit_unit_tokens(point, info)
        self.room = (info.max_model_len or _LONG_TOKENS + _UNITS * self.unit) - _SPARE_TOKENS
        self.short = min(self.room, _UNITS * self.unit + self.unit // 2)
        self.long = min(self.room, max(self.short, _LONG_TOKENS))
        self._deadline_s = 0.0

    async def within(self, budget_s: float, work: Callable[[], Awaitable[T]]) -> T:
        if self.room < _UNITS * self.unit:
            raise Undecided(f"The context cannot hold {_UNITS} hit units of {self.unit:,} tokens.")
        self._deadline_s = time.monotonic() + budget_s
        try:
            async with asyncio.timeout(budget_s):
                return await work()
        except TimeoutError:
            raise Undecided(f"The proof ran out of its {budget_s:g} s.") from None

    def stayed(self, probe: Probe) -> bool:
        """So much of it was on the GPU that the host had nothing to give. Drafting can cost a unit."""
        return probe.computed_tokens < 2 * self.unit or probe.gpu_tokens > probe.computed_tokens

    async def reset(self) -> bool:
        """Of the GPU tier alone. vLLM answers 200 whether or not it has done so."""
        for wait_s in _RESET_WAITS_S:
            try:
                answer = await self._metrics.fetch("/reset_prefix_cache", {})
            except Unreachable:
                return False
            # Up to 0.23 the body is empty. The next probe then shows whether the prompt has stayed.
            if (reply := answer.parsed(_Reset)) is None or reply.success:
                return reply is not None or (answer.status, answer.body) == (200, b"")
            # A store holds its blocks until the engine sees that it has ended, which takes a step.
            await asyncio.sleep(wait_s)
            await self._send(self.opening(_TAG_TOKENS), 1)
        return False

    async def press(self, tokens: int) -> None:
        began_s, sent = time.monotonic(), 0
        kept = self.long - self.unit  # the last part of a block is not cached
        while sent < tokens:
            starts = range(sent, tokens, kept)[:FILLERS_AT_ONCE]
            sizes = [min(kept, tokens - start) for start in starts]
            sends = (self._send(self.opening(size + self.unit), 1) for size in sizes)
            for ending in await asyncio.gather(*sends, return_exceptions=True):
                if isinstance(ending, BaseException):
                    raise ending
            sent += sum(sizes)
            needed_s = (time.monotonic() - began_s) * tokens / sent
            # Not on the first batch alone, which may have paid for compiling kernels.
            if starts[0] and sent < tokens and began_s + needed_s > self._deadline_s:
                raise Undecided(
                    f"Filling the GPU's cache with {tokens:,} tokens would take about {needed_s:,.0f} s, "
                    "which is beyond the proof's time."
                )

    async def store(self, chat: Chat) -> Chat:
        await self.counted(lambda: self._send(chat, _TURN_TOKENS), "")
        return chat

    async def next_turn(self, chat: Chat, after: str) -> Probe:
        # Not the same prompt again: a hybrid model keeps its state only where a next turn would resume.
        chat += ({"role": role, "content": self._text(_TURN_TOKENS)} for role in ("assistant", "user"))
        return await self.counted(lambda: self._send(chat, _TURN_TOKENS), after)

    async def counted(self, send: Callable[[], Awaitable[int]], after: str) -> Probe:
        """`send` gives its prompt tokens, and this where they came from: `usage` does not tell the tiers."""
        delay_s = monitor_of(self.info).counter_delay_s
        await asyncio.sleep(delay_s)
        before = await self._by_source()
        prompt_tokens = await send()
        for wait_s in (*_COUNTER_WAITS_S, delay_s):
            await asyncio.sleep(wait_s)
            grown = [now - earlier for now, earlier in zip(await self._by_source(), before, strict=True)]
            if (total := sum(grown)) >= prompt_tokens:
                break
        if total != prompt_tokens or min(grown) < 0:
            raise Undecided(
                f"The server counted {total:,} prompt tokens while the probe sent {prompt_tokens:,}, so "
                "its counters are not the probe's alone."
            )
        return Probe(after, total, *grown)

    async def post(self, chat: Chat, **settings: Any) -> Answer:
        body = {"model": self.info.model, "messages": chat, **self._body_pin, **settings}
        try:
            # The budget ends it first.
            timeout_s = self._deadline_s - time.monotonic() + 1
            answer = await self._engine.fetch("/v1/chat/completions", body, timeout_s=timeout_s)
        except Unreachable as problem:
            raise Undecided(f"A probe got no reply: {problem}.") from None
        if answer.status != 200:
            raise Undecided(f"A probe failed: {(error_message(answer.body) or 'no message').rstrip('.')}.")
        return answer

    def opening(self, tokens: int) -> Chat:
        """A conversation that shares no prefix with any other."""
        tag = b"".join(self._rng.choices(self._pool.tag_words, k=_TAG_TOKENS)).decode()
        return [{"role": "user", "content": tag + self._text(max(0, tokens - _TAG_TOKENS))}]

    async def _by_source(self) -> list[int]:
        values = translated((await scrape(self._metrics, ENGINE, time.monotonic)).values)
        counts = [series(values, BY_SOURCE, source) for source in SOURCES]
        if not all(counts):
            raise Undecided("The server does not count prompt tokens by source.")
        return [round(sum(each)) for each in counts]

    async def _send(self, chat: Chat, output_tokens: int) -> int:
        streamed = {"stream": True, "stream_options": {"include_usage": True}}
        answer = await self.post(chat, **streamed, max_completion_tokens=output_tokens, ignore_eos=True)
        reply = Reply()
        reply.feed(answer.body, 0.0)
        reply.close()
        if reply.error or not reply.input_tokens:
            raise Undecided(f"A probe failed: {(reply.error or 'the reply has no usage').rstrip('.')}.")
        return reply.input_tokens

    def _text(self, tokens: int) -> str:
        return str(json.loads(b'"%b"' % self._pool.fill(self._rng, tokens)))
