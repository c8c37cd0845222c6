"""One timed request on a connection of its own.

A chunk is stamped and read in the callback that receives it. An HTTP library would first wake a task for
each, which doubles the CPU and stamps it later. Parsing in batches saves nothing under load, and adds lag.
A pooled connection may be closed by the server just as we write to it, and we could not know whether the
request was read, so could neither fail nor repeat it.
"""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from urllib.parse import quote, urlsplit

import httptools

from agentbench.core.addresses import without_query
from agentbench.core.endpoint import trusting, why_unconnected
from agentbench.replay.stream import Reply, error_message

_MAX_HEAD_BYTES = _ERROR_BODY_BYTES = 65_536


@dataclass(frozen=True, slots=True)
class Route:
    address: str  # looked up once, so that no request waits for DNS
    port: int
    secure: bool
    ca_file: str | None
    name: str
    head: str  # the lines that all requests share


async def find_route(url: str, headers: dict[str, str], ca_file: str | None) -> Route:
    """Raises OSError if nothing listens there."""
    parts = urlsplit(url)
    secure = parts.scheme == "https"
    name, port = parts.hostname or "", parts.port or (443 if secure else 80)
    # By connecting, since a name such as localhost has several addresses, and a server may take only one.
    transport, _ = await asyncio.get_running_loop().create_connection(asyncio.Protocol, name, port)
    address = transport.get_extra_info("peername")[0]
    transport.close()
    host = parts.netloc if parts.netloc.isascii() else f"{name.encode('idna').decode()}:{port}"
    fixed = {
        "Host": host,
        "Content-Type": "application/json",
        "Accept-Encoding": "identity",
        "Connection": "close",
        "User-Agent": "agentbench",
    }
    fixed = {key: value for key, value in fixed.items() if key.lower() not in map(str.lower, headers)}
    head = f"POST {quote(parts.path, safe='/%:@')} HTTP/1.1\r\n{_lines(fixed | headers)}"
    return Route(address, port, secure, ca_file, name, head)


async def post(
    route: Route, headers: dict[str, str], body: list[bytes], reply: Reply, clock: Callable[[], float]
) -> None:
    """Fills `reply`. It empties `body`, so that a prompt is freed once sent, however long its reply takes."""
    loop = asyncio.get_running_loop()
    reader = _Reader(reply, clock, loop.create_future())
    head = f"{route.head}{_lines(headers)}Content-Length: {sum(map(len, body))}\r\n\r\n"
    try:
        transport, _ = await loop.create_connection(
            lambda: reader,
            route.address,
            route.port,
            ssl=trusting(route.ca_file) if route.secure else None,
            server_hostname=route.name if route.secure else None,
        )
    except OSError as error:
        reply.error = f"cannot connect: {why_unconnected(error)}"
        return
    try:
        transport.writelines((head.encode(), *body))
        body.clear()
        await reader.ended
    finally:
        transport.abort()


def why_refused(status: int, body: bytes, location: str = "") -> str:
    """In the server's own words, on one line."""
    if 300 <= status < 400:
        where = f" to {without_query(location)}" * bool(location)
        return f"HTTP {status}: a redirect{where}, which would be timed too. Give --url the final address"
    kind = "HTTP 200, but not a stream" if status == 200 else f"HTTP {status}"
    return ": ".join(filter(None, (kind, " ".join(error_message(body).split()))))


def _lines(headers: dict[str, str]) -> str:
    return "".join(f"{name}: {value}\r\n" for name, value in headers.items())


class _Reader(asyncio.Protocol):
    """The `on_` methods are called by the parser."""

    def __init__(self, reply: Reply, clock: Callable[[], float], ended: "asyncio.Future[None]") -> None:
        self.ended = ended
        self._reply, self._clock = reply, clock
        self._parser: httptools.HttpResponseParser | None = httptools.HttpResponseParser(self)
        self._headers: dict[bytes, bytes] = {}
        self._head_bytes = 0
        self._read_s = 0.0
        self._status = 0  # until the head is whole
        self._begun = False
        self._refusal: bytearray | None = None  # the body, if it is no stream

    def data_received(self, data: bytes) -> None:
        if (parser := self._parser) is None:
            return
        # Once a read: between chunks that came together, only our own parsing would be timed.
        self._read_s = self._clock()
        try:
            parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self._end(f"the reply is not HTTP: {error}")
        if not self._status:
            self._head_bytes += len(data)
            self._limit_head(self._head_bytes)

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers[name.lower()] = value

    def on_headers_complete(self) -> None:
        if self._parser and (status := self._parser.get_status_code()) >= 200:  # else another head follows
            self._status = status
            self._limit_head(sum(len(name) + len(value) for name, value in self._headers.items()))
            if 300 <= status < 400:
                location = self._headers.get(b"location", b"").decode(errors="replace")
                self._end(why_refused(status, b"", location))
            elif self._headers.get(b"content-encoding", b"identity").lower() != b"identity":
                self._end(f"HTTP {status}, with a Content-Encoding. Turn off the proxy's compression")
            elif status != 200:
                self._refusal = bytearray()

    def on_body(self, received: bytes) -> None:
        if not self._begun and (start := received.lstrip()):
            self._begun = True
            # Not by Content-Type, which a proxy may set wrongly either way.
            if self._refusal is None and start[0] in b"{[<":
                self._refusal = bytearray()
        if self._refusal is None:
            self._reply.feed(received, self._read_s)
            if self._reply.over:
                self._end(None)
        else:
            self._refusal += received
            if len(self._refusal) >= _ERROR_BODY_BYTES:
                self._end(None)

    def on_message_complete(self) -> None:
        if self._status:
            self._end(None)

    def connection_lost(self, error: Exception | None) -> None:
        runs_to_close = self._status and not self._headers.keys() & {b"content-length", b"transfer-encoding"}
        how = f"{type(error).__name__}: {error}" if error else "the server closed the connection"
        when = "during" if self._status else "before"
        self._end(None if runs_to_close and not error else f"{how} {when} its reply")

    def _limit_head(self, size_bytes: int) -> None:
        if size_bytes > _MAX_HEAD_BYTES:
            self._end(f"the reply's headers are larger than the limit of {_MAX_HEAD_BYTES:,} bytes")

    def _end(self, problem: str | None) -> None:
        self._parser = None  # it holds us, and a cycle would wait for the collector
        if self.ended.done():
            return
        if self._refusal is not None:
            self._reply.error = why_refused(self._status, bytes(self._refusal))
        elif problem:
            self._reply.error = problem
        elif not self._reply.over:
            self._reply.close()
        self.ended.set_result(None)
