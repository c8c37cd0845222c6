"""agentbench, a bare socket reader and AIPerf, in turn, against timed_server.py.

    python benchmarks/side_by_side.py TRACES [--aiperf ENVIRONMENT] [--duration SECONDS]

Both tools replay the first 100 traces at concurrency 72, from the same instants, with primers and no
further warm-up. The bare reader sends requests of agentbench's sizes at agentbench's moments. A
request's error is the TTFT that the client measured, less the server's own time from the request's
beginning to its first token.
"""

import argparse
import asyncio
import re
import tempfile
import time
from pathlib import Path

import numpy as np
import uvloop
from clients import Call, copy_traces, notes, run_agentbench, run_aiperf, timed_server

CONC, TRACES, START_RANGE = 72, 100, (0.25, 0.75)
# Three times the recorded request rate: harder on a client, and 1,000 requests come sooner.
IDLE_CAP_S = 5
# The first run fills its cache.
AIPERF_RUNS = {
    "AIPerf cold, spread": (),
    "AIPerf cached, spread": (),
    "AIPerf cached, burst": ("--burst-phase-starts",),
}
COLUMNS = (
    "start s",
    "peak MB",
    "window µs/chunk",
    "whole µs/chunk",
    "error p50 ms",
    "error p99 ms",
    "requests",
)


class BareReader(asyncio.Protocol):
    def __init__(self, done):
        self.done, self.first_s, self.tail = done, None, b""

    def data_received(self, data):
        if self.first_s is None and b'"content"' in data:
            self.first_s = time.monotonic()
        self.tail = self.tail[-200:] + data
        if self.tail.endswith(b"\r\n0\r\n\r\n"):
            self.done.set_result(int(re.search(rb'"prompt_tokens":(\d+)', self.tail)[1]))


async def run_bare(url, plan):
    loop, began_s = asyncio.get_running_loop(), time.monotonic() - plan[0]["began_s"]
    padding = memoryview(b" " * max(note["bytes"] for note in plan))

    async def send(note):
        await asyncio.sleep(began_s + note["began_s"] - time.monotonic())
        body = b'{"continuous_usage_stats":true,"max_completion_tokens":%d}' % note["asked"]
        head = b"POST /v1/chat/completions HTTP/1.1\r\nContent-Length: %d\r\n\r\n" % (
            len(body) + note["bytes"]
        )
        start_s = time.monotonic()
        transport, reader = await loop.create_connection(
            lambda: BareReader(loop.create_future()), "127.0.0.1", int(url.rpartition(":")[2])
        )
        transport.writelines((head + body, padding[: note["bytes"]]))
        number = await reader.done
        transport.close()
        return Call(number, "", "", reader.first_s - start_s)

    return await asyncio.gather(*map(send, plan))


def errors(calls, log):
    errors_ms = [1e3 * abs(c.ttft_s - (log[c.note]["first_s"] - log[c.note]["began_s"])) for c in calls]
    return [*np.percentile(errors_ms, (50, 99)), len(calls)]


def figures(cost, calls, log):
    """The window is from the first measured request to the last one's beginning."""
    began_s = [log[call.note]["began_s"] for call in calls]
    start_s, end_s = min(began_s), max(began_s)
    in_window = 0.0
    for note in log.values():
        if note["sent"] > 1 and note["first_s"] < end_s:
            last_s = note.get("end_s", note["first_s"] + 0.02 * note["sent"])
            in_window += note["sent"] * min(1, (end_s - note["first_s"]) / (last_s - note["first_s"]))
    return [
        log[1]["began_s"] - cost.began_s,
        cost.peak_mb,
        1e6 * cost.cpu_between_s(start_s, end_s) / in_window,
        1e6 * cost.cpu_s[-1][1] / sum(note["sent"] for note in log.values()),
        *errors(calls, log),
    ]


def show(name, row):
    print(f"{name:34}", *(f"{'' if v is None else f'{v:,.2f}':>16}" for v in row), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("traces", type=Path, help="a folder of WEKA traces")
    parser.add_argument("--aiperf", type=Path, help="a virtual environment with AIPerf 0.13.0")
    parser.add_argument("--duration", type=float, default=180, help="enough for 1,000 requests")
    given = parser.parse_args()
    print(" " * 34, *(f"{name:>16}" for name in COLUMNS))

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        traces = copy_traces(sorted(given.traces.glob("*.json"))[:TRACES], folder / "traces", IDLE_CAP_S)
        with timed_server() as (url, _):
            cost, calls, _ = run_agentbench(url, traces, folder / "ours", CONC, given.duration)
            show("agentbench", ours := figures(cost, calls, log := notes(url)))
        with timed_server() as (url, _):
            plan = sorted((log[call.note] for call in calls), key=lambda note: note["began_s"])
            began_cpu_s = time.process_time()
            calls = uvloop.run(run_bare(url, plan))
            chunk_us = 1e6 * (time.process_time() - began_cpu_s) / sum(note["asked"] for note in plan)
            show("bare reader", [None, None, None, chunk_us, *errors(calls, notes(url))])
        for number, (title, more) in enumerate(AIPERF_RUNS.items() if given.aiperf else ()):
            with timed_server() as (url, _):
                load = (traces, folder / f"theirs{number}", CONC, given.duration, START_RANGE)
                cost, calls = run_aiperf(given.aiperf, url, *load, *more)
                show(title, theirs := figures(cost, calls, notes(url)))
                show("  over agentbench's", [a / b for a, b in zip(theirs, ours, strict=True)])


if __name__ == "__main__":
    main()
