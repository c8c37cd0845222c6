"""The least that a client can do: it looks for a reply's first text and its end, and parses nothing.

    python benchmarks/bare_reader.py URL PLAN

PLAN is a JSON list of timed_server.py's notes, whose sizes and moments it repeats. It prints each request's
note and TTFT, as JSON.
"""

import asyncio
import json
import re
import sys
import time
from pathlib import Path

import uvloop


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
        return number, reader.first_s - start_s

    return await asyncio.gather(*map(send, plan))


if __name__ == "__main__":
    print(json.dumps(uvloop.run(run_bare(sys.argv[1], json.loads(Path(sys.argv[2]).read_text())))))
