"""A cheap server that knows its own timing, and keeps a note of each request.

Times are on the monotonic clock that all processes share. A reply's prompt count is really the number
of its note, from 1, so any client's record names the note. GET /log gives the notes. It prints its
port and serves until it is ended.
"""

import argparse
import asyncio
import functools
import json
import random
import re
import sys
import time

import uvloop

from agentbench.workload.text import rough_count

# As long as vLLM's.
HEAD = b'data: {"id":"chatcmpl-%032d","object":"chat.completion.chunk","created":1,"model":"timed",' % 0
TOKEN = HEAD + b'"choices":[{"index":0,"delta":{"content":" token"},"logprobs":null,"finish_reason":null}]'
FINISH = HEAD + b'"choices":[{"index":0,"delta":{},"finish_reason":"length"}]}\n\n' + HEAD + b'"choices":[]'
USAGE = b',"usage":{"prompt_tokens":%d,"total_tokens":%d,"completion_tokens":%d}'
EDGE_BYTES, IDLE_S = 4096, 3
FAULTS = {"5xx": 0.02, "dropped": 0.01, "broken": 0.02, "stalled": 0.02, "endless": 0.0005}
NOTES = []


class Connection(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport, self.loop, self.began_s = transport, asyncio.get_running_loop(), time.monotonic()
        self.forget()

    def forget(self):
        self.start, self.tail, self.parts, self.received, self.expected = b"", b"", [], 0, None

    def data_received(self, data):
        self.began_s = self.began_s or time.monotonic()  # on a connection that is used again
        self.received += len(data)
        self.start += data[: EDGE_BYTES - len(self.start)]
        self.tail = (self.tail + data[-EDGE_BYTES:])[-EDGE_BYTES:]
        if OPTIONS.tokenizer:  # else a prompt is only counted
            self.parts.append(data)
        if self.expected is None and (end := self.start.find(b"\r\n\r\n")) >= 0:
            length = re.search(rb"(?i)content-length: (\d+)", self.start[:end])
            self.expected = end + 4 + (int(length[1]) if length else 0)
        if self.expected is not None and self.received >= self.expected:
            head, _, body = (b"".join(self.parts) or self.start).partition(b"\r\n\r\n")
            path = head.split()[1]
            self.chat(body) if path == b"/v1/chat/completions" else self.page(path, body)
            self.began_s = None
            self.forget()

    def page(self, path, body):
        if path == b"/metrics" and OPTIONS.faults:
            page = b"vllm:num_requests_running 0\nvllm:request_success_total %d\n" % len(NOTES)
            self.loop.call_later(RNG.choice((0, 0, 0, 3, 15)), self.reply, 200, page)
        elif path == b"/tokenize":
            self.reply(200, json.dumps({"tokens": [0] * count(json.loads(body)["prompt"])}).encode())
        elif path == b"/idle":
            self.reply(
                200, json.dumps(not NOTES or time.monotonic() - NOTES[-1]["began_s"] > IDLE_S).encode()
            )
        elif path == b"/log":
            self.reply(200, json.dumps([counted(note) for note in NOTES]).encode())
        else:
            self.reply(*((200, b'{"data":[{"id":"timed"}]}') if path == b"/v1/models" else (404, b"")))

    def reply(self, status, page):
        if not self.transport.is_closing():
            head = b"HTTP/1.1 %d X\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"
            self.transport.write(head % (status, len(page)) + page)

    def chat(self, body):
        edges = self.start + self.tail
        if b"A trial of agentbench" in edges:  # sent before the traces load, and no part of the workload
            self.reply(200, b"")
            return
        asked = int(re.search(rb'"max_completion_tokens": ?(\d+)', edges)[1])
        self.note = note = {"began_s": self.began_s, "bytes": self.received, "asked": asked, "sent": 0}
        NOTES.append(note)
        self.number, self.each_usage = len(NOTES), b"continuous_usage_stats" in edges
        if OPTIONS.tokenizer:
            note["messages"] = [(m["role"], sys.intern(m["content"])) for m in json.loads(body)["messages"]]
        # A primer that fails would end the point.
        if OPTIONS.faults and asked > 1:
            note["fault"] = RNG.choices([*FAULTS, None], [*FAULTS.values(), 1 - sum(FAULTS.values())])[0]
            self.fault_at = RNG.randrange(asked)
        if note.get("fault") == "5xx":
            self.reply(RNG.choice((500, 502, 503)), b'{"error":{"message":"note %d"}}' % self.number)
        elif note.get("fault") == "dropped":
            self.transport.abort()
        else:
            kind = b"Content-Type: text/event-stream\r\nTransfer-Encoding: chunked"
            self.transport.write(b"HTTP/1.1 200 OK\r\n%b\r\n\r\n" % kind)
            self.loop.call_later(OPTIONS.first_s, self.send_token)

    def send_token(self):
        note = self.note
        if self.transport.is_closing():
            return
        if (fault := note.get("fault")) and note["sent"] == self.fault_at:
            self.fault_at = None
            if fault == "broken":
                self.transport.close()
            elif fault == "stalled":
                self.loop.call_later(RNG.uniform(1, 60), self.send_token)
            return
        note["sent"] += 1
        usage = USAGE % (self.number, self.number + note["sent"], note["sent"])
        if note["sent"] == 1:
            note["first_s"] = time.monotonic()
        self.chunk(TOKEN + usage * self.each_usage + b"}\n\n")
        if note["sent"] < note["asked"] and OPTIONS.token_s:
            self.loop.call_later(OPTIONS.token_s, self.send_token)
            return
        usage = USAGE % (self.number, self.number + note["asked"], note["asked"])
        self.chunk(FINISH + usage + b"}\n\ndata: [DONE]\n\n")
        self.chunk(b"")
        note["end_s"] = time.monotonic()

    def chunk(self, data):
        self.transport.write(b"%x\r\n%b\r\n" % (len(data), data))


@functools.cache
def count(text):
    return len(TOKENIZER.encode(text, add_special_tokens=False)) if TOKENIZER else rough_count(text)


def counted(note):
    return note | {"messages": [(role, count(text)) for role, text in note.get("messages", ())]}


async def serve():
    server = await asyncio.get_running_loop().create_server(Connection, "127.0.0.1", 0, backlog=4096)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--first-s", type=float, default=0.2, help="to the first token")
    parser.add_argument("--token-s", type=float, default=0.02, help="a token; 0 ends a reply at its first")
    parser.add_argument("--faults", action="store_true", help="fail, break and stall at random")
    parser.add_argument("--tokenizer", help="count each message with it; needs the package tokenizers")
    OPTIONS, RNG, TOKENIZER = parser.parse_args(), random.Random(1), None
    if OPTIONS.tokenizer:
        from tokenizers import Tokenizer

        TOKENIZER = Tokenizer.from_pretrained(OPTIONS.tokenizer)
    uvloop.run(serve())
