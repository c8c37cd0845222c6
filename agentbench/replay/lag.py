"""The client watches itself: a late event loop stamps tokens late, which would pass for a slow server."""

import asyncio
import time
from collections.abc import Callable

from agentbench.core.records import ClientEvent

TICK_S = 0.01
REPORT_EVERY_S = 1.0


async def watch_lag(clock: Callable[[], float], report: Callable[[ClientEvent], None]) -> None:
    while True:
        began_s = now_s = clock()
        began_cpu_s = time.process_time()
        lags_us = []
        try:
            while now_s - began_s < REPORT_EVERY_S:
                due_s = now_s + TICK_S
                await asyncio.sleep(TICK_S)
                now_s = clock()
                lags_us.append(max(0, round((now_s - due_s) * 1e6)))
        finally:
            cpu_s = time.process_time() - began_cpu_s
            now_s = clock()
            report(ClientEvent(round(now_s, 6), round(now_s - began_s, 6), round(cpu_s, 6), TICK_S, lags_us))
