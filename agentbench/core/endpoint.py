"""Untimed requests to a server."""

import errno
import json
import os
import ssl
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, TypeVar

import aiohttp
import msgspec

from agentbench.core.arguments import argument_value
from agentbench.core.errors import InputError
from agentbench.core.files import user_path
from agentbench.core.point import Point, RequestOptions
from agentbench.core.records import REFUSED
from agentbench.core.secrets import REFERENCE, filled, mask, request_secrets

MAX_REPLY_BYTES = 32 * 2**20
CHAT = "/v1/chat/completions"

_ERROR_BYTES = 65_536
_UNKNOWN_ISSUER = (2, 18, 19, 20, 21)  # OpenSSL's X509_V_ERR codes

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
    location: str = ""  # of a redirect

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
    extra_body: dict[str, Any] = field(default_factory=dict, repr=False)
    ca_file: str | None = None

    @property
    def secrets(self) -> tuple[str, ...]:
        return request_secrets(self.headers, self.extra_body)

    @property
    def tls(self) -> ssl.SSLContext | None:
        return trusting(self.ca_file) if self.url.startswith("https:") else None

    def beside(self, url: str) -> "Endpoint":
        """A worker behind this one. With the same Host, an ingress would answer for the router."""
        headers = {name: value for name, value in self.headers.items() if name.lower() != "host"}
        return replace(self, url=url, headers=headers)

    async def fetch(self, path: str, post: Any = None, *, timeout_s: float = 30.0) -> Answer:
        """A failure's words come masked, since a gateway may repeat the key that it refuses."""
        try:
            async with self.session.request(
                "GET" if post is None else "POST",
                self.url + path,
                json=post and self.extra_body | post,
                headers=self.headers,
                ssl=self.tls or True,
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(total=timeout_s),
            ) as response:
                body = bytearray()
                async for received in response.content.iter_any():
                    body += received
                    if len(body) > MAX_REPLY_BYTES:
                        raise Unreachable(f"the reply is larger than {MAX_REPLY_BYTES:,} bytes")
                if response.status == 200:
                    return Answer(200, bytes(body))
                said, location = (
                    body[:_ERROR_BYTES].decode(errors="replace"),
                    response.headers.get("Location", ""),
                )
                return Answer(
                    response.status, mask(said, self.secrets).encode(), mask(location, self.secrets)
                )
        except TimeoutError:
            raise Unreachable(f"no reply within {timeout_s:g} s") from None
        except aiohttp.ClientConnectorCertificateError as error:
            raise Unreachable(why_unconnected(error.certificate_error)) from None
        except aiohttp.ClientConnectorError as error:
            raise Unreachable(why_unconnected(error.os_error)) from None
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


def endpoint_for(
    session: aiohttp.ClientSession, url: str, asked: RequestOptions, launched: Point | None = None
) -> Endpoint:
    return Endpoint(session, url, headers_for(asked, launched), asked.extra_body, asked.ca_file)


def headers_for(asked: RequestOptions, launched: Point | None) -> dict[str, str]:
    """An Authorization among the user's own takes the API key's place."""
    headers = {name: filled(value) for name, value in asked.headers.items()}
    for name, value in headers.items():
        if unset := REFERENCE.search(value):
            raise InputError(f"The header {name} needs the variable {unset[1]}, which is empty. Export it.")
        if not (value.isascii() and value.isprintable()):
            raise InputError(f"The variable in the header {name} holds a character that no HTTP header can.")
    return headers if "authorization" in map(str.lower, headers) else _key_header(launched) | headers


def why_unconnected(error: Exception) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        seen = f"its certificate is refused (CERTIFICATE_VERIFY_FAILED: {error.verify_message.rstrip('.')})"
        return f"{seen}. A private CA goes in --ca-file" if error.verify_code in _UNKNOWN_ISSUER else seen
    if getattr(error, "errno", None) == errno.ECONNREFUSED:
        return REFUSED
    return str(getattr(error, "strerror", None) or error) or type(error).__name__


@cache
def trusting(ca_file: str | None) -> ssl.SSLContext:
    """The system's authorities, and those of the file."""
    context = ssl.create_default_context()
    try:
        if ca_file:
            data = user_path(ca_file).read_bytes()
            # PEM must be ASCII here, which a BOM or a bundle's comments are not.
            context.load_verify_locations(
                cadata=data.decode("ascii", "ignore") if b"-----BEGIN" in data else data
            )
    except (ssl.SSLError, ValueError):
        raise InputError(f"The CA file {ca_file} holds no certificate. Give a PEM file.") from None
    except OSError as error:
        raise InputError(f"The CA file {ca_file} cannot be read: {error.strerror}.") from None
    return context


def _key_header(launched: Point | None) -> dict[str, str]:
    """A vLLM that we start wants the key that it was given."""
    own = launched and (
        argument_value(launched.engine_args, "--api-key")
        or (os.environ | launched.server.env).get("VLLM_API_KEY")
    )
    key = (own or os.getenv("OPENAI_API_KEY") or "").strip()
    if not (key.isascii() and key.isprintable()):
        raise InputError("The API key holds a character that no HTTP header can. Check OPENAI_API_KEY.")
    return {"Authorization": f"Bearer {key}"} if key else {}
