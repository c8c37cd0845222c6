"""Runs the replay scheduler against the engine model on a virtual clock: no HTTP, and no text."""

import math
from dataclasses import dataclass
from heapq import heappop, heappush
from itertools import count

from agentbench.core.errors import InputError
from agentbench.core.records import Request
from agentbench.core.scenario import Scenario
from agentbench.replay.scheduler import Scheduler, Send
from agentbench.simulator.calls import Strands
from agentbench.simulator.engine import Engine, Job, Setup
from agentbench.workload.trace import Trace

MAX_REQUESTS = 2_000_000
_TICK_S = 1e-7  # so that rounding cannot stop the clock


@dataclass(frozen=True, slots=True, kw_only=True)
class Trial:
    traces: list[Trace]
    scenario: Scenario
    conc: int
    seed: int
    setup: Setup
    engines: int


@dataclass(frozen=True, slots=True)
class Outcome:
    open_s: float
    requests: list[Request]  # the measured ones
    prompt_tokens: tuple[int, int, int]  # from the GPU, from the host, and computed

    @property
    def shares(self) -> tuple[float, ...]:
        return tuple(tokens / max(1, sum(self.prompt_tokens)) for tokens in self.prompt_tokens)


def replay(trial: Trial) -> Outcome:
    scenario, setup = trial.scenario, trial.setup
    scheduler, strands = (
        Scheduler(trial.traces, scenario, trial.conc, trial.seed),
        Strands(setup.tiers.block_tokens),
    )
    engines = [Engine(setup) for _ in range(trial.engines)]
    arriving: list[tuple[float, int, Job, Engine]] = []
    sent: dict[Job, tuple[Send, Engine]] = {}
    measured: list[tuple[Job, Send, Engine]] = []
    numbers, now_s, end_s = count(), 0.0, math.inf

    def dispatch(send: Send) -> None:
        call, trace = send.call, send.trace
        runs = strands.runs(
            trace.id,
            (send.lane, send.play),
            call.blocks,
            trace.block_tokens,
            send.system_tokens,
            call.input_tokens,
        )
        job = Job(runs, call.input_tokens, send.output_tokens)
        engine = engines[(send.stream if trace.open_loop else send.lane) % len(engines)]
        sent[job] = send, engine
        heappush(
            arriving, (now_s + call.input_tokens * setup.profile.intake_token_s, next(numbers), job, engine)
        )
        if send.phase == "measure":
            measured.append((job, send, engine))
        if len(measured) > MAX_REQUESTS:
            raise InputError(f"A point would have over {MAX_REQUESTS:,} requests. Lower --duration.")

    while True:
        if scheduler.warm and end_s == math.inf:
            scheduler.open(now_s)
            end_s = now_s + scenario.duration_s
        for send in scheduler.due(now_s):
            dispatch(send)
        while arriving and arriving[0][0] <= now_s:
            _, _, job, engine = heappop(arriving)
            engine.submit(job)
        times_s = [time_s for engine in engines if (time_s := engine.next_event_s()) is not None]
        times_s += [arriving[0][0]] if arriving else []
        times_s += (
            [due_s] if (due_s := scheduler.next_due_s()) is not None and max(due_s, now_s) < end_s else []
        )
        if not times_s:
            break
        now_s = min(max(min(times_s), now_s + _TICK_S), end_s + scenario.grace_s)
        for engine in engines:
            for job in engine.advance(now_s):
                scheduler.complete(sent.pop(job)[0], now_s)
        if now_s >= end_s + scenario.grace_s:
            break

    begun = [job for job, _, _ in measured if job.first_token_s is not None]
    gpu, host = sum(job.gpu_tokens for job in begun), sum(job.host_tokens for job in begun)
    return Outcome(
        end_s - scenario.duration_s,
        [_record(send, job, engine.tokens_out(job), now_s) for job, send, engine in measured],
        (gpu, host, sum(job.prompt_tokens for job in begun) - gpu - host),
    )


def _record(send: Send, job: Job, output_tokens: int, cut_s: float) -> Request:
    end_s, begun = cut_s if job.end_s is None else job.end_s, job.first_token_s is not None
    return Request(
        lane=send.lane,
        play=send.play,
        trace=send.trace.id,
        stream=send.trace.streams[send.stream].name,
        turn=send.turn,
        phase=send.phase,
        status="cut" if job.end_s is None else "ok",
        start_s=send.due_s,
        end_s=end_s,
        ttft_s=None if job.first_token_s is None else job.first_token_s - send.due_s,
        e2e_s=end_s - send.due_s if begun else None,
        send_lag_s=0.0,
        input_tokens=job.prompt_tokens if begun else None,
        output_tokens=output_tokens if begun else None,
        cached_tokens=job.gpu_tokens + job.host_tokens,
        finish_reason=None,
        error=None,
        planned_input_tokens=job.prompt_tokens,
        planned_output_tokens=job.output_tokens,
        ideal_tokens=send.call.ideal_blocks * send.trace.block_tokens,
        blocks=send.call.blocks,
    )
