"""Runs the replay scheduler against engines on a virtual clock: no HTTP, and no text."""

import math
from dataclasses import dataclass

from agentbench.core.errors import InputError
from agentbench.core.records import Request
from agentbench.core.scenario import Scenario
from agentbench.predict.engines import Engines, ModelEngines
from agentbench.replay.client import record_of
from agentbench.replay.scheduler import Scheduler, Send
from agentbench.simulator.calls import Strands
from agentbench.simulator.engine import Generation, Setup
from agentbench.workload.trace import Trace

MAX_REQUESTS = 2_000_000


@dataclass(frozen=True, slots=True)
class Trial:
    traces: list[Trace]
    scenario: Scenario
    conc: int
    seed: int
    setup: Setup
    engines: int


@dataclass(frozen=True, slots=True)
class TrialResult:
    open_s: float
    requests: list[Request]  # the measured ones
    prompt_tokens: tuple[int, int, int]  # from the GPU, from the host, and computed
    preemptions: int | None  # None: the fast model has none

    @property
    def shares(self) -> tuple[float, ...]:
        return tuple(tokens / max(1, sum(self.prompt_tokens)) for tokens in self.prompt_tokens)


def replay(trial: Trial, engines: Engines | None = None) -> TrialResult:
    """Against the fast model, unless other engines are given."""
    scenario, engines = trial.scenario, engines or ModelEngines(trial.setup, trial.engines)
    scheduler = Scheduler(trial.traces, scenario, trial.conc, trial.seed)
    strands, intake_token_s = Strands(engines.block_tokens), trial.setup.profile.intake_token_s
    sent: dict[Generation, Send] = {}
    measured: list[tuple[Generation, Send]] = []
    now_s, end_s = 0.0, math.inf

    def dispatch(send: Send) -> None:
        call, trace, play = send.call, send.trace, (send.lane, send.play)
        sizes = trace.block_tokens, send.system_tokens, call.input_tokens
        runs = strands.runs(trace.id, play, call.blocks, *sizes)
        sent[job := Generation(runs, call.input_tokens, send.output_tokens)] = send
        engine = (send.stream if trace.open_loop else send.lane) % trial.engines
        engines.submit(job, engine, now_s + call.input_tokens * intake_token_s)
        if send.phase == "measure":
            measured.append((job, send))
        if len(measured) > MAX_REQUESTS:
            raise InputError(f"A point would have over {MAX_REQUESTS:,} requests. Lower --duration.")

    while now_s < end_s + scenario.grace_s:
        if scheduler.warm and end_s == math.inf:
            scheduler.open(now_s)
            end_s = now_s + scenario.duration_s
        for send in scheduler.due(now_s):
            dispatch(send)
        due_s = scheduler.next_due_s()
        due_s = due_s if due_s is not None and max(due_s, now_s) < end_s else None
        if not (event := engines.advance(now_s, due_s, end_s + scenario.grace_s)):
            break
        now_s, ended = event
        for job in ended:
            scheduler.complete(sent.pop(job), now_s)

    cut = engines.cut()
    begun = [job for job, _ in measured if job.first_token_s is not None]
    gpu, host = sum(job.gpu_tokens for job in begun), sum(job.host_tokens for job in begun)
    return TrialResult(
        end_s - scenario.duration_s,
        [_record(send, job, cut.get(job, job.output_tokens), now_s) for job, send in measured],
        (gpu, host, sum(job.prompt_tokens for job in begun) - gpu - host),
        engines.preemptions,
    )


def _record(send: Send, job: Generation, output_tokens: int, cut_s: float) -> Request:
    end_s, begun = cut_s if job.end_s is None else job.end_s, job.first_token_s is not None
    return record_of(
        send,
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
    )
