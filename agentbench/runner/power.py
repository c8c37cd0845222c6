"""Records GPU power during a point, from DCGM exporters or else from this machine's meter."""

import asyncio
import contextlib
import os
import re
import shutil
import subprocess
import sys
import threading
from collections.abc import AsyncGenerator, Callable

import msgspec
from msgspec.structs import replace

from agentbench.core.endpoint import Endpoint, open_session
from agentbench.core.point import Point
from agentbench.core.records import PowerReading, PowerSource
from agentbench.core.service import Service
from agentbench.core.workers import node_count
from agentbench.replay.lag import Clock
from agentbench.runner.target import Target
from agentbench.serving.dcgm import read_exporter
from agentbench.serving.meter import INTERVAL_S

_BEFORE_LAUNCH_S = 15.0  # an idle driver first has to wake each GPU
_TOOLS: dict[str, PowerSource] = {"nvidia-smi": "nvml", "amd-smi": "amd-smi"}


def _local_source(target: Target, point: Point) -> PowerSource | None:
    if target.simulates(point) or target.exporter_urls:
        return None
    return next((source for tool, source in _TOOLS.items() if shutil.which(tool)), None)


async def read_before_launch(target: Target, point: Point, services: list[Service]) -> PowerReading | None:
    """Which GPUs others hold already. Without this reading, no GPU of this machine counts as a launch's."""
    if not (source := _local_source(target, point)):
        return None
    if not services or node_count(point) > 1:
        where = "on several nodes" if services else "attached"
        error = f"the server is {where}, so this machine's GPUs are not taken for its own"
        return PowerReading(t_s=0, source=source, before_launch=True, error=error)
    async with contextlib.aclosing(_metered(source, lambda: 0.0)) as readings:
        try:
            reading = await asyncio.wait_for(anext(readings), _BEFORE_LAUNCH_S)
        except TimeoutError:
            reading = PowerReading(t_s=0, source=source, error=f"no answer within {_BEFORE_LAUNCH_S:g} s")
    # amd-smi does not number GPUs as HIP does, and a container has its own numbers.
    is_numbered = source == "nvml" and not any(service.wrapped for service in services)
    return replace(reading, before_launch=True, devices=_devices(services) if is_numbered else [])


def _devices(services: list[Service]) -> list[str]:
    """An engine takes the first of those that it sees."""
    found = []
    for service in services:
        if service.point and (gpus := service.point.gpus):
            visible = (os.environ | service.env).get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(gpus))))
            found += re.findall(r"[^,\s]+", visible)[:gpus]
    return found


async def keep_reading(
    target: Target,
    point: Point,
    before: PowerReading | None,
    clock: Clock,
    record: Callable[[PowerReading], None],
) -> None:
    async def follow(endpoint: Endpoint) -> None:
        while True:
            record(await read_exporter(endpoint, clock))
            await asyncio.sleep(INTERVAL_S - clock() % INTERVAL_S + 0.002)

    if before:
        record(before)
    if before and not before.error:
        async with contextlib.aclosing(_metered(before.source, clock)) as readings:
            async for reading in readings:
                record(reading)
    elif target.exporter_urls:
        async with open_session() as session:  # an exporter gets none of the server's keys
            ca_file = point.request.ca_file
            await asyncio.gather(
                *(follow(Endpoint(session, u, ca_file=ca_file)) for u in target.exporter_urls)
            )


async def _metered(source: PowerSource, clock: Clock) -> AsyncGenerator[PowerReading, None]:
    """The last is an error, if the meter ends by itself."""
    meter = subprocess.Popen(
        [sys.executable, "-P", "-m", "agentbench.serving.meter", source],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    assert meter.stdin and meter.stdout
    lines, loop = asyncio.StreamReader(), asyncio.get_running_loop()
    try:
        pipe, _ = await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(lines), meter.stdout)
        with contextlib.closing(pipe):
            async for line in lines:
                with contextlib.suppress(msgspec.DecodeError):  # a driver may print too
                    yield replace(msgspec.json.decode(line, type=PowerReading), t_s=round(clock(), 6))
        yield PowerReading(t_s=round(clock(), 6), source=source, error="the process that read it has died")
    finally:
        meter.stdin.close()
        threading.Thread(target=meter.wait, daemon=True).start()  # one that hangs in a driver may never end
