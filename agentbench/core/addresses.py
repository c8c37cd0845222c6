"""Hosts and URLs, as users type them."""

import contextlib
import ipaddress
import re
import socket
from urllib.parse import urlsplit

from agentbench.core.errors import InputError

LOOPBACK = "127.0.0.1"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def listen(host: str, port: int = 0) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=4096)
    except (OSError, TypeError) as error:
        raise InputError(f"Cannot listen on {host}, port {port or 'any'}: {error}.") from None


def local_url(host: str, port: int) -> str:
    """Where a server that listens on this address is reached from this machine."""
    host = {"0.0.0.0": LOOPBACK, "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def destination(url: str) -> tuple[str, int | None, str]:
    """Equal for two spellings of one address."""
    parts = urlsplit(url)
    host = parts.hostname or ""
    with contextlib.suppress(OSError, UnicodeError):
        host = socket.gethostbyname(host)
    return host, parts.port, parts.path


def without_query(url: str) -> str:
    """A redirect's may hold a ticket."""
    return re.sub(r"(?<=//)[^/]*@|[?#].*", "", url)


def base_url(typed: str, flag: str = "--url") -> str:
    """Without /v1, since /metrics and /tokenize lie beside it."""
    typed = typed.strip()
    try:
        parts = urlsplit(typed if "://" in typed else f"http://{typed}")
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    # Neither message repeats the URL, which may hold a password.
    if not usable:
        raise InputError(f"{flag} is not an HTTP address. Give one such as http://localhost:8000.")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise InputError(f"{flag} takes no user, password or query. Put a key in OPENAI_API_KEY or --header.")
    path = re.sub(
        r"/(v1(/chat/completions|/completions|/models)?|metrics)$", "", parts.path.rstrip("/"), flags=re.I
    )
    return f"{parts.scheme}://{parts.netloc}{path}"
