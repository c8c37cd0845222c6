"""Samples each server's /metrics once a second, and at the edges of the window."""

import asyncio
from collections.abc import Callable

from msgspec.structs import replace

from agentbench.core.endpoint import Endpoint
from agentbench.core.records import Mark, Sample
from agentbench.serving.scrape import scrape

INTERVAL_S = 1.0
# vLLM updates its counters just after it hands out the tokens.
_SETTLE_S = 0.1
# The shares of a whole window rest on its two edges, so those are tried again.
_RETRY_AFTER_S = (0.2, 0.5, 1.0, 3.0)


class Sampler:
    def __init__(
        self,
        endpoints: dict[str, Endpoint],
        clock: Callable[[], float],
        record: Callable[[Sample], None],
        counter_delay_s: float,
    ) -> None:
        self._settle_s = _SETTLE_S + counter_delay_s
        self._endpoints, self._clock, self._record = endpoints, clock, record
        self._answered: set[str] = set()
        # One reading at a time: out of order, two would look like counters that went back.
        self._turns = {source: asyncio.Lock() for source in endpoints}

    async def keep_sampling(self) -> None:
        await asyncio.gather(*map(self._every_second, self._endpoints))

    async def mark(self, mark: Mark) -> None:
        await asyncio.gather(*(self._mark(source, mark) for source in self._endpoints))

    async def _mark(self, source: str, mark: Mark) -> None:
        for wait_s in (self._settle_s, *_RETRY_AFTER_S):
            await asyncio.sleep(wait_s)
            if not (await self._read(source, mark)).error or source not in self._answered:
                break

    async def _every_second(self, source: str) -> None:
        while True:
            await self._read(source, None)
            await asyncio.sleep(INTERVAL_S - self._clock() % INTERVAL_S + 0.002)

    async def _read(self, source: str, mark: Mark | None) -> Sample:
        async with self._turns[source]:
            sample = replace(await scrape(self._endpoints[source], source, self._clock), mark=mark)
            self._record(sample)
            if not sample.error:
                self._answered.add(source)
            return sample
