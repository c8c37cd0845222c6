"""Replays the workload against a server that is up: primers, warm-up, the window and the drain."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from functools import partial
from typing import Any

from msgspec.structs import replace

from agentbench.core.endpoint import CHAT, Endpoint
from agentbench.core.records import HOST_HIT, ROUTER, Manifest, Request, Sample, ServerInfo, WindowEvent
from agentbench.core.secrets import maskable
from agentbench.engines import monitor_of
from agentbench.replay.client import Groundwork, Setup
from agentbench.replay.driver import Abort, Driver
from agentbench.replay.scheduler import Scheduler
from agentbench.replay.shards import open_client, processes_for
from agentbench.replay.wire import find_route
from agentbench.results.folder import Recorder
from agentbench.results.pool import SamplePool
from agentbench.runner.launch import Launch
from agentbench.runner.miss import MissWatch
from agentbench.runner.power import keep_reading
from agentbench.runner.progress import Progress
from agentbench.runner.sampler import Sampler
from agentbench.serving.info import combined
from agentbench.workload.text import TextPool
from agentbench.workload.trace import Trace


async def measure(
    manifest: Manifest,
    launch: Launch,
    endpoints: dict[str, Endpoint],
    infos: dict[str, ServerInfo],
    traces: list[Trace],
    pool: TextPool,
    recorder: Recorder,
    progress: Progress,
    *,
    searching: bool,
    client_procs: int | None,
    all_traces: Callable[[], Awaitable[list[Trace]]] | None,
) -> tuple[list[Sample], WindowEvent]:
    """Returns the pooled samples, with only their host hits, and the window.

    With `all_traces`, the `traces` are only the first ones, which are enough for the primers.
    """
    scenario, conc, info = manifest.scenario, manifest.point.conc, combined(infos)
    clock, samples, front = progress.clock, SamplePool(infos), endpoints[launch.front]
    sampled = {name: endpoint for name, endpoint in endpoints.items() if name != ROUTER}
    engines = manifest.point.engines if launch.services else info.engines or 1
    host_hits: list[Sample] = []
    miss = MissWatch(manifest.terms.slo, conc) if searching and manifest.terms.slo else None

    def record(request: Request) -> None:
        recorder.add(request)
        progress.see(request)
        if miss:
            miss.see(request)

    def record_sample(sample: Sample) -> None:
        recorder.add(sample)
        if pooled := samples.add(sample):
            progress.see(pooled)
            hits = {key: count for key, count in pooled.values.items() if HOST_HIT in key}
            host_hits.append(replace(pooled, values=hits))

    def phase() -> str:
        if scheduler.window_end_s is None:
            return f"{scheduler.phase} ({scheduler.unmeasured_left} requests before the window)"
        return "measure" if clock() < scheduler.window_end_s else "drain"

    scheduler = Scheduler(traces, scenario, conc, manifest.seed, is_whole=not all_traces)
    progress.phase, progress.in_flight = phase, lambda: scheduler.in_flight
    sampler = Sampler(sampled, clock, record_sample, monitor_of(info).counter_delay_s)
    try:
        route = await find_route(front.url + CHAT, front.headers, front.ca_file)
    except OSError as error:
        raise Abort("warmup", f"Cannot reach {front.url}: {error}.") from None
    power = partial(keep_reading, launch.target, launch.point, launch.gpus_before, clock, recorder.add)
    setup = Setup(
        route=route,
        model=info.model,
        session_header=manifest.session_header,
        extra_body=front.extra_body,
        continuous_usage=manifest.continuous_usage,
        engines=1 if len(infos) > 1 else engines,  # a router chooses among them
        rank_key=monitor_of(info).rank_key,
        pool=pool,
        seed=manifest.seed,
        nonce=manifest.nonce,
        secrets=maskable((*launch.secrets, *front.secrets)),
        clock=clock,
    )
    clients = open_client(setup, processes_for(conc, client_procs, open_loop=manifest.open_loop))
    async with _beside(sampler.keep_sampling()), _beside(power()):
        async with clients as client, Driver(scheduler, client, scenario, conc, record) as driver:
            await driver.warm_up()
            if all_traces:
                scheduler.take_all(traces := await all_traces())
                await driver.warm_up()
            await client.get_ready(Groundwork.of(traces))
            await sampler.mark("open")
            async with _beside(client.watch(recorder.add)):
                open_s = round(clock(), 6)
                progress.window_s = open_s, open_s + scenario.duration_s
                recorder.add(window := WindowEvent(*progress.window_s))
                scheduler.open(open_s)
                await driver.measure(
                    window.end_s,
                    lambda now_s: miss.certain_miss(now_s, (open_s, window.end_s)) if miss else None,
                )
        await sampler.mark("drained")
    return host_hits, window


@contextlib.asynccontextmanager
async def _beside(endless: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    task = asyncio.create_task(endless)
    await asyncio.sleep(0)
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])
        if not task.cancelled():
            task.result()
