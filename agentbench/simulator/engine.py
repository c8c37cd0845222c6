"""A model of a continuously batching engine. It has no clock, and jumps from event to event.

Between two events every step has the same batch and so takes the same time. A stretch of such steps
is applied at once, however many tokens it yields.
"""

import math
from collections import deque
from dataclasses import dataclass, replace
from heapq import heapify, heappop, heappush
from itertools import count

from agentbench.core.blocks import Runs
from agentbench.core.point import Point
from agentbench.core.tiers import Tiers
from agentbench.simulator.cache import Cache
from agentbench.simulator.profile import Profile

_EPSILON = 1e-9


@dataclass(frozen=True, slots=True, kw_only=True)
class Setup:
    profile: Profile
    tp: int
    dcp: int = 1
    tiers: Tiers
    draft_tokens: int = 0
    acceptance_length: float = 1.0

    @property
    def gpu_blocks(self) -> int:
        return self.tiers.gpu_tokens // self.tiers.block_tokens

    @property
    def max_model_len(self) -> int:
        return min(self.profile.max_model_len, self.gpu_blocks * self.tiers.block_tokens)


def engine_setup(point: Point, profile: Profile, tp: int, tiers: Tiers) -> Setup:
    speculation = point.speculation
    return Setup(
        profile=profile,
        tp=tp,
        dcp=point.dcp or 1,
        tiers=tiers,
        draft_tokens=speculation.draft_tokens if speculation else 0,
        acceptance_length=(speculation and speculation.acceptance_length) or 1.0,
    )


@dataclass(eq=False, slots=True)
class Generation:
    blocks: Runs
    prompt_tokens: int
    output_tokens: int
    prefilled: bool = False  # by another engine, from which it loads what this GPU lacks
    gpu_tokens: int = 0
    host_tokens: int = 0
    to_compute_tokens: int = 0
    first_token_s: float | None = None
    end_s: float | None = None
    first_step: int = 0
    decode_steps: int = 0
    carry: float = 0.0  # the fraction of a token that it inherits, see Engine._start_decoding


@dataclass(slots=True)
class Counters:
    gpu_tokens: int = 0
    host_tokens: int = 0
    computed_tokens: int = 0
    generated_tokens: int = 0
    drafts: int = 0
    accepted_tokens: int = 0
    finished: int = 0


@dataclass(slots=True)
class _Stretch:
    steps: int
    step_s: float
    chunks: list[tuple[Generation, int]]  # prompt tokens computed in each step


class EngineModel:
    """Call `advance` up to the present before `submit` or `abort`."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.cache = Cache(setup.tiers)
        self._costs = setup.profile.costs(setup.tp, setup.dcp)
        self.waiting: deque[Generation] = deque()
        self._loading: deque[tuple[float, Generation]] = deque()  # with the time at which each is on the GPU
        self._prefilling: list[Generation] = []
        self._decoding: list[tuple[int, int, Generation]] = []  # a heap, by last step
        self._ties = count()
        self._now_s = 0.0  # when the step in progress began
        self._step = 0
        self._stretch: _Stretch | None = None
        self._context_tokens = 0
        self._carry = 0.0
        self._counters = Counters()

    @property
    def running(self) -> int:
        return len(self._loading) + len(self._prefilling) + len(self._decoding)

    def submit(self, job: Generation) -> None:
        if job.prompt_tokens + job.output_tokens > self.setup.max_model_len:
            raise ValueError("the job is longer than the model's context")
        self.waiting.append(job)
        if self._stretch:
            self._stretch.steps = 1

    def abort(self, job: Generation) -> None:
        if job.end_s is not None:
            return
        if job in self.waiting:
            self.waiting.remove(job)
            return
        valid_tokens = job.prompt_tokens - job.to_compute_tokens
        if job.first_token_s is not None:
            self._decoding = [entry for entry in self._decoding if entry[2] is not job]
            heapify(self._decoding)
            self._stop_decoding(job)
        elif job in self._prefilling:
            self._prefilling.remove(job)
        else:
            self._loading = deque(entry for entry in self._loading if entry[1] is not job)
            valid_tokens = job.gpu_tokens
        self._release(job, valid_tokens)
        if self._stretch:
            self._stretch.steps = 1
            self._stretch.chunks = [chunk for chunk in self._stretch.chunks if chunk[0] is not job]

    def advance(self, until_s: float) -> list[Generation]:
        """Apply every step that ends by then. Returns the jobs that finished."""
        finished: list[Generation] = []
        while True:
            if stretch := self._plan():
                steps = min(stretch.steps, int((until_s - self._now_s + _EPSILON) / stretch.step_s))
                if steps <= 0:
                    return finished
                finished += self._apply(stretch, steps)
            elif self._loading and self._loading[0][0] <= until_s:
                self._now_s = self._loading[0][0]
            else:
                self._now_s = max(self._now_s, until_s)
                return finished

    def next_event_s(self, *, every_step: bool = False) -> float | None:
        """When the batch next changes or, for a caller that streams tokens, when the step ends."""
        if stretch := self._plan():
            return self._now_s + stretch.step_s * (1 if every_step else stretch.steps)
        return self._loading[0][0] if self._loading else None

    def tokens_out(self, job: Generation) -> int:
        if job.first_token_s is None:
            return 0
        return min(job.output_tokens, 1 + self._yield(job, self._steps_taken(job)))

    def counters(self) -> Counters:
        totals = replace(self._counters)
        for _, _, job in self._decoding:
            self._count_output(totals, job)
        return totals

    def _plan(self) -> _Stretch | None:
        if self._stretch:
            return self._stretch
        setup, profile, costs = self.setup, self.setup.profile, self._costs
        while self._loading and self._loading[0][0] <= self._now_s + _EPSILON:
            self._prefilling.append(self._loading.popleft()[1])
        positions = len(self._decoding) * (setup.draft_tokens + 1)
        budget = profile.max_batched_tokens - positions
        chunks: list[tuple[Generation, int]] = []
        while budget > 0 and (len(chunks) < len(self._prefilling) or self._admit()):
            if len(chunks) < len(self._prefilling):
                job = self._prefilling[len(chunks)]
                chunks.append((job, min(budget, job.to_compute_tokens)))
                budget -= chunks[-1][1]
        if not chunks and not self._decoding:
            return None

        prefill_tokens = sum(tokens for _, tokens in chunks)
        compute_s = prefill_tokens * costs["prefill_token_s"] + positions * costs["decode_token_s"]
        step_s = costs["step_s"] + compute_s + self._context_tokens * costs["context_token_s"]
        limits = [job.to_compute_tokens // tokens for job, tokens in chunks]
        if self._decoding:
            limits.append(self._decoding[0][0] - self._step)
        if self._loading:
            limits.append(max(1, math.ceil((self._loading[0][0] - self._now_s) / step_s)))
        self._stretch = _Stretch(min(limits), step_s, chunks)
        return self._stretch

    def _admit(self) -> bool:
        """Start the first waiting job. Its whole output is reserved now, so none is ever preempted."""
        setup, profile = self.setup, self.setup.profile
        if not self.waiting or self.running >= profile.max_num_seqs:
            return False
        job = self.waiting[0]
        if setup.tiers.looks_ahead and job not in self.cache.locked:
            for waiting in self.waiting:
                self.cache.look_up(waiting, waiting.blocks)
        hits = self.cache.acquire(job.blocks, job.prompt_tokens, job.output_tokens, job)
        if hits is None:
            return False
        self.waiting.popleft()
        job.gpu_tokens, job.host_tokens = hits
        if job.prefilled:
            job.host_tokens = job.prompt_tokens - job.gpu_tokens
        # Even then it takes a step to sample its first token.
        job.to_compute_tokens = max(1, job.prompt_tokens - job.gpu_tokens - job.host_tokens)
        if job.host_tokens:
            rank_bytes = job.host_tokens * profile.rank_bytes_per_token(setup.tp, setup.dcp)
            link_free_s = self._loading[-1][0] if self._loading else self._now_s
            self._loading.append((link_free_s + rank_bytes / self._costs["link_bytes_s"], job))
        else:
            self._prefilling.append(job)
        return True

    def _apply(self, stretch: _Stretch, steps: int) -> list[Generation]:
        self._now_s += steps * stretch.step_s
        self._step += steps
        stretch.steps -= steps
        if not stretch.steps:
            self._stretch = None
        for job, tokens in stretch.chunks:
            job.to_compute_tokens -= steps * tokens
            if not job.to_compute_tokens:
                self._start_decoding(job)
        finished = []
        while self._decoding and self._decoding[0][0] <= self._step:
            job = heappop(self._decoding)[2]
            job.end_s = self._now_s
            self._stop_decoding(job)
            self._release(job, job.prompt_tokens + job.output_tokens - 1)
            self._counters.finished += 1
            finished.append(job)
        return finished

    def _start_decoding(self, job: Generation) -> None:
        self._prefilling.remove(job)
        self.cache.computed(job.blocks, job.prompt_tokens, job.output_tokens)
        self._counters.gpu_tokens += job.gpu_tokens
        self._counters.host_tokens += job.host_tokens
        self._counters.computed_tokens += job.prompt_tokens - job.gpu_tokens - job.host_tokens
        job.first_token_s, job.first_step = self._now_s, self._step
        # As in vLLM, a step yields the floor or the ceiling of the acceptance length. vLLM draws
        # which; here the fraction is carried from step to step and from job to job.
        length, job.carry = self.setup.acceptance_length, self._carry
        job.decode_steps = max(0, math.ceil((job.output_tokens - 1 - job.carry - _EPSILON) / length))
        self._carry = max(0.0, job.carry + job.decode_steps * length - self._yield(job, job.decode_steps))
        self._context_tokens += job.prompt_tokens + job.output_tokens // 2
        heappush(self._decoding, (self._step + job.decode_steps, next(self._ties), job))

    def _stop_decoding(self, job: Generation) -> None:
        self._context_tokens -= job.prompt_tokens + job.output_tokens // 2
        self._count_output(self._counters, job)

    def _count_output(self, counters: Counters, job: Generation) -> None:
        counters.generated_tokens += self.tokens_out(job)
        if self.setup.draft_tokens:
            steps = self._steps_taken(job)
            counters.drafts += steps
            counters.accepted_tokens += self._yield(job, steps) - steps

    def _steps_taken(self, job: Generation) -> int:
        return min(self._step - job.first_step, job.decode_steps)

    def _yield(self, job: Generation, steps: int) -> int:
        return int(job.carry + steps * self.setup.acceptance_length + 2 * _EPSILON)

    def _release(self, job: Generation, valid_tokens: int) -> None:
        self.cache.release(job.blocks, job.prompt_tokens + job.output_tokens, valid_tokens)
