"""The engine model on the real clock, taking text."""

import asyncio
import re
import time
from collections.abc import AsyncGenerator

from agentbench.core.blocks import BlockIndex
from agentbench.simulator.engine import EngineModel, Generation, Setup
from agentbench.workload.text import ROUGH_TOKEN, rough_count

_FEWEST_STRANDS_TO_PRUNE = 1024


class LiveEngine:
    def __init__(self, setup: Setup) -> None:
        self.engine = EngineModel(setup)
        self._block = re.compile(f"(?>{ROUGH_TOKEN}){{{setup.tiers.block_tokens}}}")
        self._index = BlockIndex(room=setup.max_model_len)
        self._prune_at = _FEWEST_STRANDS_TO_PRUNE
        self._listeners: dict[Generation, asyncio.Event] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._began_s = time.perf_counter()

    def tokenize(self, prompt: str) -> tuple[list[int], int]:
        """A hash of each whole block, and the token count."""
        keys, position = [], 0
        while block := self._block.match(prompt, position):
            keys.append(hash(block[0]))
            position = block.end()
        return keys, len(keys) * self.engine.setup.tiers.block_tokens + rough_count(prompt[position:])

    def job(self, keys: list[int], prompt_tokens: int, output_tokens: int) -> Generation:
        if len(self._index) >= self._prune_at:
            queued = {first for job in self.engine.waiting for first, _ in job.blocks}
            self._index.keep_only(lambda first: first in queued or self.engine.cache.holds(first))
            self._prune_at = max(_FEWEST_STRANDS_TO_PRUNE, 2 * len(self._index))
        return Generation(self._index.runs(keys), prompt_tokens, output_tokens)

    async def generate(self, job: Generation) -> AsyncGenerator[int]:
        """Yields the count of output tokens whenever it has grown. Closing it aborts the job."""
        self._advance()
        self.engine.submit(job)
        stepped = self._listeners[job] = asyncio.Event()
        self._set_timer()
        try:
            sent = 0
            while sent < job.output_tokens:
                await stepped.wait()
                stepped.clear()
                if (tokens := self.engine.tokens_out(job)) > sent:
                    sent = tokens
                    yield tokens
        finally:
            del self._listeners[job]
            if job.end_s is None:
                self._advance()
                self.engine.abort(job)
                self._set_timer()

    def _now_s(self) -> float:
        return time.perf_counter() - self._began_s

    def _advance(self) -> None:
        self.engine.advance(self._now_s())
        for job, stepped in self._listeners.items():
            if job.first_token_s is not None:
                stepped.set()

    def _set_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        if (step_end_s := self.engine.next_event_s(every_step=True)) is not None:
            delay_s = max(step_end_s - self._now_s(), 0.001)
            self._timer = asyncio.get_running_loop().call_later(delay_s, self._tick)

    def _tick(self) -> None:
        self._advance()
        self._set_timer()
