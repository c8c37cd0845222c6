"""Proves a host tier: stores a prompt, gets it off the GPU, and requires its next turn to hit the host."""

import asyncio
import json
import random
import time
from dataclasses import replace

import msgspec

from agentbench.core.point import Point
from agentbench.core.records import BY_SOURCE, ENGINE, SOURCES, Account, Probe, Proof, hit_unit_tokens
from agentbench.core.secrets import mask
from agentbench.replay.stream import Reply, error_message
from agentbench.serving.endpoint import Endpoint, Unreachable
from agentbench.serving.scrape import scrape
from agentbench.workload.text import TextPool

BUDGET_S, SIMULATED_BUDGET_S = 300.0, 10.0

_UNITS = 3
# A server may report less than its hit unit: the smallest of a model's block sizes, or no chunk at all.
# So no proof fails before a probe of three times the largest unit known, 12,288, has missed too.
_LONG_TOKENS = 40_000
_SPARE_TOKENS = 200  # of the context, for the chat template, the later turns and the reply
_TURN_TOKENS, _TAG_TOKENS = 8, 8
# Stores drain in the background. These are the waits before each try with the short and the long probe.
_DRAIN_WAITS_S = ((0.0, 1.0), (3.0, 6.0))
_RESET_WAITS_S = (0.2, 0.5, 1.0, 2.0)
_COUNTER_WAITS_S = (0.05, 0.15, 0.3, 1.0)
_FILLERS_AT_ONCE = 4

Chat = list[dict[str, str]]


class _Undecided(Exception):
    """The message says why."""


class _Reset(msgspec.Struct):
    success: bool


class Prover:
    def __init__(self, engine: Endpoint, point: Point, account: Account, pool: TextPool, nonce: str) -> None:
        # Every request must reach one cache, whether vLLM or a router chooses among several.
        pins = dict.fromkeys(("X-Session-ID", "X-Correlation-ID", "X-Session-Affinity"), nonce)
        if max(point.engines, account.engines or 1) > 1:
            pins["X-data-parallel-rank"] = "0"
        self._engine = replace(engine, headers=engine.headers | pins)
        self._account, self._pool, self._rng = account, pool, random.Random(f"proof:{nonce}")
        self._lazy = bool(point.lazy_offload or account.lazy_offload)
        self._unit = hit_unit_tokens(point, account)
        self._room = (account.max_model_len or _LONG_TOKENS + _UNITS * self._unit) - _SPARE_TOKENS
        self._short = min(self._room, _UNITS * self._unit + self._unit // 2)
        self._long = min(self._room, max(self._short, _LONG_TOKENS))
        self._probes: list[Probe] = []
        self._deadline_s = 0.0

    async def prove(self, budget_s: float, *, may_reset: bool, secrets: tuple[str, ...]) -> Proof:
        began_s = time.monotonic()
        self._deadline_s = began_s + budget_s
        served: bool | None = None
        try:
            if self._room < _UNITS * self._unit:
                raise _Undecided(f"The context cannot hold {_UNITS} hit units of {self._unit:,} tokens.")
            async with asyncio.timeout(budget_s):
                # A lazy tier stores only what the GPU is about to evict, which a reset passes by.
                served = await self._by_reset() if may_reset and not self._lazy else None
                served = await self._by_pressure() if served is None else served
            detail = self._describe()
        except _Undecided as reason:
            detail = mask(str(reason), secrets)[:500]
        except TimeoutError:
            detail = f"The proof ran out of its {budget_s:g} s."
        return Proof(
            served=served,
            detail=detail,
            unit_tokens=self._unit,
            took_s=round(time.monotonic() - began_s, 3),
            probes=self._probes,
        )

    def _describe(self) -> str:
        last = self._probes[-1]
        how = "a reset of the GPU's cache" if last.after == "reset" else "other prompts had filled the GPU"
        seen = f"After {how}, {last.host_tokens:,} of a stored prompt's {last.prompt_tokens:,} tokens"
        tries = f" (try {len(self._probes)}, hit unit {self._unit:,})"
        cause = "" if last.host_tokens or last.after == "reset" else " It may hold no more than the GPU does."
        return f"{seen} came from the host tier{tries}.{cause}"

    async def _by_reset(self) -> bool | None:
        """None if resets do not clear this server's GPU."""
        for tokens, waits_s in zip((self._short, self._long), _DRAIN_WAITS_S, strict=True):
            chat = await self._store(tokens)
            for wait_s in waits_s:
                await asyncio.sleep(wait_s)
                if not await self._reset():
                    return None
                probe = await self._next_turn(chat, "reset")
                if probe.host_tokens or self._stayed(probe):
                    return True if probe.host_tokens else None
        return False

    async def _by_pressure(self) -> bool:
        gpu_tokens, host_tokens = self._account.gpu_kv_tokens, self._account.host_kv_tokens
        modest = min(self._long, max(self._short, (gpu_tokens or 0) // 8))
        # An eager tier takes in the fillers too, and they would push the probe out of it as well.
        if gpu_tokens and host_tokens and not self._lazy and host_tokens < gpu_tokens + 2 * self._long:
            raise _Undecided(
                f"The host tier holds {host_tokens:,} tokens, too few beside the GPU's {gpu_tokens:,} to "
                "keep a prompt that has been pushed out there."
            )
        pressure_tokens = gpu_tokens or _FILLERS_AT_ONCE * self._long
        for tokens, waits_s in zip((modest, self._long), _DRAIN_WAITS_S, strict=True):
            chat = await self._store(tokens)
            while True:
                await self._press(pressure_tokens)
                await asyncio.sleep(waits_s[0])
                probe = await self._next_turn(chat, "pressure")
                if probe.host_tokens:
                    return True
                if not self._stayed(probe):
                    break
                pressure_tokens *= 2
        if pressure_tokens != gpu_tokens:
            raise _Undecided("The GPU's capacity is uncertain, so the probe may have left the host tier too.")
        return False

    def _stayed(self, probe: Probe) -> bool:
        """So much of it was on the GPU that the host had nothing to give. Drafting can cost a unit."""
        return probe.computed_tokens < 2 * self._unit or probe.gpu_tokens > probe.computed_tokens

    async def _reset(self) -> bool:
        """Of the GPU tier alone. vLLM answers 200 whether or not it has done so."""
        for wait_s in _RESET_WAITS_S:
            reply = await self._engine.ask("/reset_prefix_cache", _Reset, {})
            if reply is None or reply.success:
                return reply is not None
            # A store holds its blocks until the engine sees that it has ended, which takes a step.
            await asyncio.sleep(wait_s)
            await self._send(self._opening(_TAG_TOKENS), 1)
        return False

    async def _press(self, tokens: int) -> None:
        began_s, sent = time.monotonic(), 0
        kept = self._long - self._unit  # the last part of a block is not cached
        while sent < tokens:
            starts = range(sent, tokens, kept)[:_FILLERS_AT_ONCE]
            sizes = [min(kept, tokens - start) for start in starts]
            sends = (self._send(self._opening(size + self._unit), 1) for size in sizes)
            for ending in await asyncio.gather(*sends, return_exceptions=True):
                if isinstance(ending, BaseException):
                    raise ending
            sent += sum(sizes)
            needed_s = (time.monotonic() - began_s) * tokens / sent
            # Not on the first batch alone, which may have paid for compiling kernels.
            if starts[0] and sent < tokens and began_s + needed_s > self._deadline_s:
                raise _Undecided(
                    f"Filling the GPU's cache with {tokens:,} tokens would take about {needed_s:,.0f} s, "
                    "which is beyond the proof's time."
                )

    async def _store(self, tokens: int) -> Chat:
        chat = self._opening(tokens)
        await self._counted(chat)
        return chat

    async def _next_turn(self, chat: Chat, after: str) -> Probe:
        # Not the same prompt again: a hybrid model keeps its state only where a next turn would resume.
        chat += ({"role": role, "content": self._text(_TURN_TOKENS)} for role in ("assistant", "user"))
        tokens = await self._counted(chat)
        self._probes.append(Probe(after, sum(tokens.values()), *(tokens[s] for s in SOURCES)))
        return self._probes[-1]

    async def _counted(self, chat: Chat) -> dict[str, int]:
        """Sends it, and gives its prompt tokens by source. `usage` does not tell the tiers apart."""
        before = await self._by_source()
        prompt_tokens = await self._send(chat, _TURN_TOKENS)
        for wait_s in _COUNTER_WAITS_S:
            await asyncio.sleep(wait_s)
            grown = {source: count - before[source] for source, count in (await self._by_source()).items()}
            if (total := sum(grown.values())) >= prompt_tokens:
                break
        if total != prompt_tokens or min(grown.values()) < 0:
            raise _Undecided(
                f"The server counted {total:,} prompt tokens while the probe sent {prompt_tokens:,}, so "
                "its counters are not the probe's alone."
            )
        return grown

    async def _by_source(self) -> dict[str, int]:
        values = (await scrape(self._engine, ENGINE, time.monotonic)).values
        series = {
            s: [n for key, n in values.items() if key.startswith(BY_SOURCE) and s in key] for s in SOURCES
        }
        if not all(series.values()):
            raise _Undecided("The server does not count prompt tokens by source.")
        return {source: round(sum(counts)) for source, counts in series.items()}

    async def _send(self, chat: Chat, output_tokens: int) -> int:
        body = {
            "model": self._account.model,
            "messages": chat,
            "stream": True,
            "stream_options": {"include_usage": True},
            "max_completion_tokens": output_tokens,
            "ignore_eos": True,
        }
        try:
            # The budget ends it first.
            timeout_s = self._deadline_s - time.monotonic() + 1
            answer = await self._engine.fetch("/v1/chat/completions", body, timeout_s=timeout_s)
        except Unreachable as problem:
            raise _Undecided(f"A probe got no reply: {problem}.") from None
        reply = Reply(error=None if answer.status == 200 else error_message(answer.body) or "no message")
        reply.feed(answer.body, 0.0)
        reply.close()
        if reply.error or not reply.input_tokens:
            raise _Undecided(f"A probe failed: {(reply.error or 'the reply has no usage').rstrip('.')}.")
        return reply.input_tokens

    def _opening(self, tokens: int) -> Chat:
        """A conversation that shares no prefix with any other."""
        tag = b"".join(self._rng.choices(self._pool.tag_words, k=_TAG_TOKENS)).decode()
        return [{"role": "user", "content": tag + self._text(max(0, tokens - _TAG_TOKENS))}]

    def _text(self, tokens: int) -> str:
        return str(json.loads(b'"%b"' % self._pool.fill(self._rng, tokens)))
