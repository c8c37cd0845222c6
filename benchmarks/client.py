"""How much of a measured TTFT is the client's own, beside a bare socket reader.

    python benchmarks/client.py TRACES [--duration SECONDS]

agentbench replays the first 100 traces at concurrency 72 against timed_server.py. A bare reader then
sends requests of the same sizes and output lengths at the same moments. A request's error is the
TTFT that the client measured, less the server's own time from accepting the connection to writing
the first token.
"""

import argparse
import asyncio
import contextlib
import json
import os
import re
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

import numpy as np
import uvloop

import agentbench

CONC, TRACES = 72, 100
# Three times the recorded request rate: harder on the client, and 1,000 requests come sooner.
PAUSE_CAP_S = 5


@contextlib.contextmanager
def timed_server():
    script = Path(__file__).with_name("timed_server.py")
    with subprocess.Popen([sys.executable, script], stdout=subprocess.PIPE) as server:
        try:
            yield int(server.stdout.readline())
        finally:
            server.terminate()


def notes(port):
    return json.load(urllib.request.urlopen(f"http://127.0.0.1:{port}/log"))


def errors_ms(ttfts_s, log):
    return [1e3 * (ttft_s - (log[n]["first_s"] - log[n]["accepted_s"])) for n, ttft_s in ttfts_s.items()]


def run_agentbench(traces, duration_s, port, folder):
    scenario = folder / "scenario.yaml"
    scenario.write_text(f"pause-cap-s: {PAUSE_CAP_S}")  # other keys keep InferenceX's settings
    flags = {"scenario": scenario, "url": f"127.0.0.1:{port}", "traces": traces, "conc": CONC}
    flags |= {"duration": duration_s, "out": folder / "out"}
    command = [sys.executable, "-m", "agentbench", "run", *(f"--{k}={v}" for k, v in flags.items())]
    began_s = time.monotonic()
    client = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    peak_mb = os.wait4(client.pid, 0)[2].ru_maxrss * 1024 / 1e6
    (point,) = (folder / "out").iterdir()
    records = agentbench.read_requests(point)
    ttfts_s = {
        r["input_tokens"]: r["ttft_s"] for r in records if (r["phase"], r["status"]) == ("measure", "ok")
    }
    return began_s, peak_mb, ttfts_s, agentbench.read_summary(point)


class BareReader(asyncio.Protocol):
    def __init__(self, done):
        self.done, self.first_s, self.tail = done, None, b""

    def data_received(self, data):
        if self.first_s is None and b'"content"' in data:
            self.first_s = time.monotonic()
        self.tail = self.tail[-200:] + data

    def connection_lost(self, _):
        self.done.set_result(int(re.search(rb'"prompt_tokens":(\d+)', self.tail)[1]))


async def run_bare(port, plan):
    loop, began_s, ttfts_s = asyncio.get_running_loop(), time.monotonic() - plan[0]["accepted_s"], {}
    padding = memoryview(b" " * max(note["bytes"] for note in plan))

    async def send(note):
        await asyncio.sleep(began_s + note["accepted_s"] - time.monotonic())
        body = b'{"max_completion_tokens":%d}' % note["asked"]
        head = b"POST /v1/chat/completions HTTP/1.1\r\nContent-Length: %d\r\n\r\n" % (
            len(body) + note["bytes"]
        )
        start_s = time.monotonic()
        transport, reader = await loop.create_connection(
            lambda: BareReader(loop.create_future()), "127.0.0.1", port
        )
        transport.writelines((head + body, padding[: note["bytes"]]))
        number = await reader.done
        ttfts_s[number] = reader.first_s - start_s

    await asyncio.gather(*map(send, plan))
    return ttfts_s


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("traces", type=Path, help="a folder of WEKA traces")
    parser.add_argument("--duration", type=float, default=270, help="enough for 1,000 requests")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder, timed_server() as port:
        first = Path(folder, "traces")
        first.mkdir()
        for path in sorted(arguments.traces.glob("*.json"))[:TRACES]:
            (first / path.name).symlink_to(path.resolve())
        began_s, peak_mb, ours, summary = run_agentbench(first, arguments.duration, port, Path(folder))
        log = notes(port)
    with timed_server() as port:
        plan = sorted((log[number] for number in ours), key=lambda note: note["accepted_s"])
        bare = errors_ms(uvloop.run(run_bare(port, plan)), notes(port))

    print(f"first request after {min(note['accepted_s'] for note in log) - began_s:.2f} s")
    print(f"peak memory {peak_mb:.0f} MB; CPU {summary['client']['cpu_share']:.1%} of a core")
    p99s = []
    for name, errors in (("agentbench", errors_ms(ours, log)), ("bare reader", bare)):
        p50, p99 = np.percentile(np.abs(errors), (50, 99))
        p99s.append(p99)
        print(f"{name}: TTFT error over {len(errors)} requests: p50 {p50:.2f} ms, p99 {p99:.2f} ms")
    print(f"at p99: {p99s[0] / p99s[1]:.2f} times the bare reader's, {p99s[0] - p99s[1]:+.2f} ms")


if __name__ == "__main__":
    main()
