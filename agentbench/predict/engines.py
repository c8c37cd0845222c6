"""What a trial runs against on the virtual clock: the fast engine model, or vLLM's own scheduler."""

import http.client
from heapq import heappop, heappush
from itertools import count
from typing import Protocol, TypeVar
from urllib.parse import urlsplit

import msgspec

from agentbench.core.errors import LaunchError
from agentbench.dry.plugin.protocol import Advance, Advanced, RequestState, VirtualRequest
from agentbench.simulator.engine import EngineModel, Generation, Setup

_TICK_S = 1e-7  # so that rounding cannot stop the clock

T = TypeVar("T")
Step = tuple[float, list[Generation]]  # its time, and the jobs that end


class Engines(Protocol):
    block_tokens: int  # of a job's blocks
    preemptions: int | None

    def submit(self, job: Generation, engine: int, arrival_s: float) -> None: ...

    def advance(self, now_s: float, due_s: float | None, end_s: float) -> Step | None:
        """To the next event, or `due_s`. None if there is no event."""

    def cut(self) -> dict[Generation, int]:
        """Ends the trial, and gives the tokens of each job that has not ended."""


class ModelEngines:
    preemptions: int | None = None

    def __init__(self, setup: Setup, engines: int) -> None:
        self.block_tokens = setup.tiers.block_tokens
        self._engines = [EngineModel(setup) for _ in range(engines)]
        self._arriving: list[tuple[float, int, Generation]] = []
        self._homes: dict[Generation, EngineModel] = {}
        self._numbers = count()

    def submit(self, job: Generation, engine: int, arrival_s: float) -> None:
        self._homes[job] = self._engines[engine]
        heappush(self._arriving, (arrival_s, next(self._numbers), job))

    def advance(self, now_s: float, due_s: float | None, end_s: float) -> Step | None:
        while self._arriving and self._arriving[0][0] <= now_s:
            job = heappop(self._arriving)[2]
            self._homes[job].submit(job)
        events_s = (*(e.next_event_s() for e in self._engines), *(at[0] for at in self._arriving[:1]), due_s)
        if not (times_s := [time_s for time_s in events_s if time_s is not None]):
            return None
        now_s = min(max(min(times_s), now_s + _TICK_S), end_s)
        ended = [job for engine in self._engines for job in engine.advance(now_s)]
        for job in ended:
            del self._homes[job]
        return now_s, ended

    def cut(self) -> dict[Generation, int]:
        return {job: engine.tokens_out(job) for job, engine in self._homes.items()}


class DryEngines:
    """Those of the plugin's `virtual`, which listens at `url`."""

    block_tokens = 1

    def __init__(self, url: str) -> None:
        self.preemptions: int | None = 0
        self._address = urlsplit(url).netloc
        self._jobs: dict[int, Generation] = {}
        self._unsent: list[VirtualRequest] = []
        self._numbers = count()

    def submit(self, job: Generation, engine: int, arrival_s: float) -> None:
        self._jobs[number := next(self._numbers)] = job
        self._unsent.append(
            VirtualRequest(number, engine, arrival_s, job.blocks, job.prompt_tokens, job.output_tokens)
        )

    def advance(self, now_s: float, due_s: float | None, end_s: float) -> Step | None:
        if due_s is None and not self._jobs:
            return None
        until_s = end_s if due_s is None else min(max(due_s, now_s + _TICK_S), end_s)
        asked, self._unsent = Advance(self._unsent, None if until_s == float("inf") else until_s), []
        reply = self._post("/advance", asked, Advanced)
        assert reply.now_s is not None
        # Its clock has another origin, so it may round to just before the time that was asked for.
        return reply.now_s if reply.ended else until_s, list(map(self._settled, reply.ended))

    def cut(self) -> dict[Generation, int]:
        left = self._post("/end", None, list[RequestState])
        return {self._settled(progress): progress.output_tokens for progress in left}

    def _settled(self, progress: RequestState) -> Generation:
        job = self._jobs.pop(progress.number)
        job.first_token_s, job.end_s = progress.first_token_s, progress.end_s
        job.gpu_tokens, job.host_tokens = progress.gpu_tokens, progress.host_tokens
        self.preemptions = (self.preemptions or 0) + progress.preemptions
        return job

    def _post(self, path: str, value: object, shape: type[T]) -> T:
        connection = http.client.HTTPConnection(self._address)
        try:
            connection.request("POST", path, msgspec.json.encode(value))
            return msgspec.json.decode(connection.getresponse().read(), type=shape)
        except (OSError, http.client.HTTPException, msgspec.DecodeError):
            raise LaunchError("vLLM's scheduler ended in the middle of a trial.") from None
        finally:
            connection.close()
