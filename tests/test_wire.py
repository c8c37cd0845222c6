"""The timed request's own HTTP, against servers that answer in raw bytes."""

import asyncio
import gzip
import time

import pytest
from scripted import DONE, delta, private_ca, usage

from agentbench.replay.stream import Reply
from agentbench.replay.wire import find_route, post

EVENTS = delta(content="a") + delta(finish="length") + usage(3, 1)
OK, CHUNKED = b"HTTP/1.1 200 OK\r\n", b"Transfer-Encoding: chunked\r\n\r\n"
PROMPT = b"x" * 3_000_000


def chunk(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


async def exchange(answer, *, url="http://127.0.0.1:{}/v1", tls=None, ca_file=None, reply=None):
    """The reply's status and error, and the request's head."""
    heads, reply = [], reply or Reply()

    async def serve(reader, writer):
        try:
            heads.append(await reader.readuntil(b"\r\n\r\n"))
            assert await reader.readexactly(len(PROMPT)) == PROMPT
            writer.write(answer)
            await writer.drain()
        except (asyncio.IncompleteReadError, OSError):
            pass
        writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1", 0, ssl=tls) as server:
        route = await find_route(url.format(server.sockets[0].getsockname()[1]), {"A": "b"}, ca_file)
        await asyncio.wait_for(post(route, {"C": "d"}, [PROMPT], reply, time.monotonic), 30)
    return reply.status(1), reply.error or "", b"".join(heads)


@pytest.mark.parametrize(
    ("answer", "status", "words"),
    [
        (OK + CHUNKED + chunk(EVENTS + DONE), "ok", ""),
        (OK + CHUNKED + chunk(EVENTS.rstrip()) + chunk(b""), "ok", ""),
        (b"HTTP/1.0 200 OK\r\n\r\n" + EVENTS, "ok", ""),
        (
            b"HTTP/1.1 100 Continue\r\n\r\n" + OK + b"Content-Length: %d\r\n\r\n" % len(EVENTS) + EVENTS,
            "ok",
            "",
        ),
        (OK + CHUNKED + chunk(EVENTS), "failed", "closed the connection during its reply"),
        (OK + CHUNKED + b"zz\r\n", "failed", "not HTTP"),
        (b"", "failed", "closed the connection before its reply"),
        (b"SSH-2.0\r\n", "failed", "not HTTP"),
        (OK + b"A: " + b"b" * 10**6, "failed", "headers are larger"),
        (b"HTTP/1.1 400 Bad\r\n\r\nprompt is too long", "overflow", "HTTP 400: prompt"),
        (b"HTTP/1.1 307 Go\r\nLocation: /\r\nContent-Length: 0\r\n\r\n", "failed", "307: a redirect"),
        (OK + b"A: " + b"b" * 70_000 + b"\r\n\r\n" + EVENTS, "failed", "headers are larger"),
        (OK + b"Content-Encoding: gzip\r\n\r\n" + gzip.compress(EVENTS), "failed", "compression"),
    ],
    ids=lambda value: str(value)[-30:],
)
async def test_each_way_that_a_reply_can_end(answer, status, words):
    got, error, _ = await exchange(answer)
    assert (got, words in error) == (status, True), error


async def test_chunks_that_arrive_together_have_no_pace():
    chunks = chunk(delta(content="a")) * 9 + chunk(EVENTS + DONE)
    assert (await exchange(OK + CHUNKED + chunks, reply=(reply := Reply())))[0] == "ok"
    assert reply.first_text_s == reply.last_text_s > 0


async def test_tls_is_verified_by_the_server_s_name(tmp_path):
    tls, certificate = private_ca(tmp_path, "DNS:localhost")
    answer, url = OK + CHUNKED + chunk(EVENTS + DONE), "https://localhost:{}/a b"
    assert "CERTIFICATE_VERIFY_FAILED" in (await exchange(answer, url=url, tls=tls))[1]
    status, _, head = await exchange(answer, url=url, tls=tls, ca_file=str(certificate))
    assert (status, head.split(b"\r\n")[0]) == ("ok", b"POST /a%20b HTTP/1.1")
    assert all(line in head for line in (b"\r\nHost: localhost:", b"\r\nA: b\r\n", b"\r\nC: d\r\n"))
