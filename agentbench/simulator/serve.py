"""Serves the simulator until it is told to stop."""

import asyncio
import gc
import signal
import sys

from aiohttp import web

from agentbench.core.addresses import is_loopback, listen, local_url
from agentbench.core.point import Point
from agentbench.simulator.profile import Profile
from agentbench.simulator.server import make_app


async def serve(point: Point, profile: Profile, host: str, port: int, role: str | None = None) -> None:
    app = make_app(point, profile, dev_mode=is_loopback(host), role=role)
    listener = listen(host, port)
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    # Cancellation is how a request whose client has gone leaves the queue.
    runner = web.AppRunner(app, handler_cancellation=True, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    await web.SockSite(runner, listener, backlog=4096).start()
    gc.freeze()
    url = local_url(host, listener.getsockname()[1])
    print(f"Simulated server at {url} (its figures rank no real backends)", file=sys.stderr, flush=True)
    await stop.wait()
    await runner.cleanup()
