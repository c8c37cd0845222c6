"""Where the search of an arm begins: at its forecast, if there can be one."""

import asyncio
import contextlib
from dataclasses import dataclass

from agentbench.core.errors import InputError
from agentbench.predict.capacity import capacity
from agentbench.predict.evidence import ask_server
from agentbench.predict.prepare import Asked, prepare_cases
from agentbench.predict.virtual import Trial
from agentbench.runner.prepare import Job
from agentbench.simulator.server import setup_for
from agentbench.sweep.planned import Planned, Stated
from agentbench.workload.corpus import select_traces


@dataclass(frozen=True, slots=True)
class Forecast:
    conc: int
    is_timed: bool  # by this machine's own step times, and not by generic ones


async def forecast(job: Job, one: Planned, measured: tuple[str, ...]) -> Forecast | None:
    """`measured` are valid points to fit. None where a cache's size is unknown, or the model unfit."""
    with contextlib.suppress(InputError):
        server = await ask_server(job.target.url, one.point.request) if job.target.url else None
        asked = Asked(Stated(), None, server, measured, job.seed)
        return await asyncio.to_thread(_forecast, job, one, asked)
    return None


def _forecast(job: Job, one: Planned, asked: Asked) -> Forecast:
    point, profile = one.point, job.target.profile
    assert one.terms.slo
    if not profile:
        case = prepare_cases([one], asked)[0][0]
        return Forecast(
            capacity(lambda conc: case.at(conc).trial, one.terms.slo),
            bool(asked.calibrate or one.stated.profile),
        )
    setup = setup_for(point, profile)
    traces, _ = select_traces(job.traces[one.scenario], one.scenario, setup.max_model_len)
    return Forecast(
        capacity(
            lambda conc: Trial(traces, one.scenario, conc, job.seed, setup, point.engines), one.terms.slo
        ),
        True,
    )
