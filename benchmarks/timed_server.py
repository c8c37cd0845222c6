"""A cheap server that knows its own timing: 200 ms to the first token, then 20 ms a token.

It notes when it really wrote each first token, on the monotonic clock that all processes share.
GET /log gives those notes. It prints its port and serves until it is ended.
"""

import asyncio
import json
import re
import time

import uvloop

from agentbench.workload.text import rough_count

FIRST_TOKEN_S, TOKEN_S = 0.2, 0.02
TOKEN = b'data: {"choices":[{"index":0,"delta":{"content":" token"},"finish_reason":null}]}\n\n'
ENDING = (
    b'data: {"choices":[{"index":0,"delta":{},"finish_reason":"length"}]}\n\n'
    b'data: {"choices":[],"usage":{"prompt_tokens":%d,"completion_tokens":%d}}\n\ndata: [DONE]\n\n'
)
LOG = []


class Connection(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport, self.start, self.received, self.expected = transport, b"", 0, None
        self.accepted_s = time.monotonic()

    def data_received(self, data):
        self.received += len(data)
        self.start += data[: 4096 - len(self.start)]  # a prompt is only counted, never kept
        if self.expected is None and (end := self.start.find(b"\r\n\r\n")) >= 0:
            length = re.search(rb"(?i)content-length: (\d+)", self.start[:end])
            self.expected = end + 4 + (int(length[1]) if length else 0)
        if self.expected is not None and self.received >= self.expected:
            head, _, body = self.start.partition(b"\r\n\r\n")
            self.answer(head.split()[1], body)

    def answer(self, path, body):
        if path == b"/v1/chat/completions":
            self.asked = self.left = int(re.search(rb'"max_completion_tokens": ?(\d+)', body)[1])
            self.write(
                b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
            )
            asyncio.get_running_loop().call_later(FIRST_TOKEN_S, self.send_token)
            return
        pages = {b"/v1/models": {"data": [{"id": "timed"}]}, b"/log": LOG}
        if path == b"/tokenize":
            pages[path] = {"tokens": [0] * rough_count(json.loads(body)["prompt"])}
        status, page = b"200 OK" if path in pages else b"404 Not Found", json.dumps(pages.get(path)).encode()
        self.write(b"HTTP/1.1 %b\r\nContent-Length: %d\r\n\r\n%b" % (status, len(page), page))
        self.transport.close()

    def send_token(self):
        if self.transport.is_closing():
            return
        if self.left == self.asked:
            LOG.append(
                {
                    "accepted_s": self.accepted_s,
                    "first_s": time.monotonic(),
                    "bytes": self.received,
                    "asked": self.asked,
                }
            )
            self.number = len(LOG) - 1
        self.left -= 1
        self.chunk(TOKEN)
        if self.left:
            asyncio.get_running_loop().call_later(TOKEN_S, self.send_token)
        else:
            # The prompt count is really the note's number: the client's record then names its note.
            self.chunk(ENDING % (self.number, self.asked))
            self.chunk(b"")
            self.transport.close()

    def chunk(self, data):
        self.write(b"%x\r\n%b\r\n" % (len(data), data))

    def write(self, data):
        self.transport.write(data)


async def main():
    server = await asyncio.get_running_loop().create_server(Connection, "127.0.0.1", 0, backlog=4096)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(main())
