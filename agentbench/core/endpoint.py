"""Untimed requests to a server."""

import errno
import json
import os
from dataclasses import dataclass, field
from typing import Any, TypeVar

import aiohttp
import msgspec

from agentbench.core.arguments import argument_value
from agentbench.core.errors import InputError
from agentbench.core.point import Point
from agentbench.core.records import REFUSED

MAX_REPLY_BYTES = 32 * 2**20

T = TypeVar("T")


def open_session() -> aiohttp.ClientSession:
    """With no pool, since a server may close an idle connection just as we write to it."""
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, force_close=True, ttl_dns_cache=None),
        cookie_jar=aiohttp.DummyCookieJar(),
        headers={"Accept-Encoding": "identity"},
    )


class Unreachable(Exception):
    """No reply came. The message says why."""


@dataclass(frozen=True, slots=True)
class Answer:
    status: int
    body: bytes

    def parsed(self, shape: type[T]) -> T | None:
        """None unless it is a success of that shape."""
        try:
            # The standard parser, since vLLM's config holds Infinity, which strict JSON lacks.
            return msgspec.convert(json.loads(self.body), shape) if self.status == 200 else None
        except (ValueError, RecursionError):
            return None


@dataclass(frozen=True, slots=True)
class Endpoint:
    session: aiohttp.ClientSession
    url: str
    headers: dict[str, str] = field(default_factory=dict, repr=False)

    async def fetch(self, path: str, post: Any = None, *, timeout_s: float = 30.0) -> Answer:
        try:
            async with self.session.request(
                "GET" if post is None else "POST",
                self.url + path,
                json=post,
                headers=self.headers,
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(total=timeout_s),
            ) as response:
                body = bytearray()
                async for received in response.content.iter_any():
                    body += received
                    if len(body) > MAX_REPLY_BYTES:
                        raise Unreachable(f"the reply is larger than {MAX_REPLY_BYTES:,} bytes")
                return Answer(response.status, bytes(body))
        except TimeoutError:
            raise Unreachable(f"no reply within {timeout_s:g} s") from None
        except aiohttp.ClientConnectorError as error:
            refused = error.os_error.errno == errno.ECONNREFUSED
            raise Unreachable(
                REFUSED if refused else str(error.os_error.strerror or error.os_error)
            ) from None
        except aiohttp.ClientResponseError:  # its text would repeat the request's headers
            raise Unreachable("the reply is not HTTP") from None
        except (aiohttp.ClientError, OSError, UnicodeError) as error:
            raise Unreachable(f"{type(error).__name__}: {error}") from None

    async def ask(self, path: str, shape: type[T], post: Any = None, *, timeout_s: float = 30.0) -> T | None:
        """For evidence that a server may lack."""
        try:
            return (await self.fetch(path, post, timeout_s=timeout_s)).parsed(shape)
        except Unreachable:
            return None


def key_headers(launched: Point | None) -> dict[str, str]:
    """A vLLM that we start wants the key that it was given."""
    own = launched and (
        argument_value(launched.engine_args, "--api-key")
        or (os.environ | launched.server.env).get("VLLM_API_KEY")
    )
    key = (own or os.getenv("OPENAI_API_KEY") or "").strip()
    if not (key.isascii() and key.isprintable()):
        raise InputError("The API key holds a character that no HTTP header can. Check OPENAI_API_KEY.")
    return {"Authorization": f"Bearer {key}"} if key else {}
