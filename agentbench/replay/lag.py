"""The client's clock, and its watch on itself.

A late event loop stamps tokens late, which would pass for a slow server.
"""

import asyncio
import gc
import time
from collections.abc import Callable
from functools import partial

from agentbench.core.records import ClientEvent

TICK_S = 0.01
REPORT_EVERY_S = 1.0

Clock = Callable[[], float]


def start_clock() -> Clock:
    """Seconds from now. It can be pickled, and reads the same in every process of the machine."""
    return partial(_since_s, time.perf_counter())


def _since_s(began_s: float) -> float:
    return time.perf_counter() - began_s


def freeze_heap() -> None:
    """A full collection that walked the traces would stall the loop for tens of milliseconds."""
    gc.collect()
    gc.freeze()


async def watch_lag(clock: Clock, report: Callable[[ClientEvent], None], process: int = 0) -> None:
    loop = asyncio.get_running_loop()
    lags_us: list[int] = []
    timer: asyncio.TimerHandle

    # A callback, since waking a task so often would cost as much as reading a few streams.
    def tick(due_s: float) -> None:
        nonlocal timer
        now_s = clock()
        lags_us.append(max(0, round((now_s - due_s) * 1e6)))
        timer = loop.call_later(TICK_S, tick, now_s + TICK_S)

    began_s, began_cpu_s = clock(), time.process_time()
    timer = loop.call_later(TICK_S, tick, began_s + TICK_S)
    try:
        while True:
            try:
                await asyncio.sleep(REPORT_EVERY_S)
            finally:
                now_s, cpu_s = clock(), time.process_time()
                spent = round(now_s - began_s, 6), round(cpu_s - began_cpu_s, 6)
                report(ClientEvent(round(now_s, 6), *spent, TICK_S, lags_us, process))
                began_s, began_cpu_s, lags_us = now_s, cpu_s, []
    finally:
        timer.cancel()
