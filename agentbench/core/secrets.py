"""Keeping keys and tokens out of results and logs."""

import json
import os
import re
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from agentbench.core.point import Point

_SECRET_NAME = re.compile(r"(api[-_]?key|[-_]token|secret|secret[-_]access[-_]key|password)$", re.IGNORECASE)
# Placeholder keys such as "x" or "EMPTY" guard nothing, and masking them would garble every log.
_SHORTEST_SECRET = 6
_URL_PASSWORD = re.compile(r"://[^/:@\s]*:([^/@\s]+)@")
_SETTING = re.compile(r"^(?:--env=)?(\w+)=(.+)")
_JSON_STRING = re.compile(r'"([\w.-]+)"\s*:\s*"([^"]+)"')


def is_secret(name: str, value: str) -> bool:
    return bool(_SECRET_NAME.search(name)) and len(value) >= _SHORTEST_SECRET


def find_secrets(arguments: Sequence[str]) -> tuple[str, ...]:
    """The values of secret environment variables, and of secret flags among a server's arguments."""
    found = {value.strip() for name, value in os.environ.items() if is_secret(name, value)}
    found.update(_flag_secrets(arguments))
    return tuple(sorted((s for s in found if len(s) >= _SHORTEST_SECRET), key=len, reverse=True))


def point_secrets(points: Iterable[Point]) -> tuple[str, ...]:
    words: list[str] = []
    for point in points:
        extras = point.speculation.extras if point.speculation else {}
        variables = [point.server.env, *(worker.env for worker in point.workers)]
        settings = json.dumps((variables, point.connector_extras, point.store, extras))
        lists = (point.engine_args, point.sidecar_args, point.router_args, point.server.command_prefix)
        # A bare `--` ends the values of the flag before it.
        for arguments in (*lists, *(worker.args for worker in point.workers), [settings]):
            words += (*arguments, "--")
    return find_secrets(words)


def mask(text: str, secrets: Iterable[str]) -> str:
    for secret in secrets:
        text = text.replace(secret, "***")
    return text


def mask_values(value: Any, secrets: Sequence[str]) -> Any:
    """Throughout a JSON value."""
    if isinstance(value, dict):
        return {key: mask_values(item, secrets) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [mask_values(item, secrets) for item in value]
    return mask(value, secrets) if isinstance(value, str) else value


def mask_point(point: Point, secrets: Sequence[str]) -> Point:
    point = replace(
        point,
        engine_args=tuple(mask_arguments(point.engine_args, secrets)),
        router_args=tuple(mask_arguments(point.router_args, secrets)),
        workers=tuple(replace(w, args=tuple(mask_arguments(w.args, secrets))) for w in point.workers),
    )
    return msgspec.convert(mask_values(msgspec.to_builtins(point), secrets), Point)


def mask_arguments(arguments: Sequence[str], secrets: Sequence[str]) -> list[str]:
    flagged = _flag_secrets(arguments)
    masked = []
    for argument in arguments:
        flag, equals, value = argument.partition("=")
        if argument in flagged:
            masked.append("***")
        else:
            masked.append(f"{flag}=***" if equals and value in flagged else mask(argument, secrets))
    return masked


def _flag_secrets(arguments: Sequence[str]) -> set[str]:
    found, secret = set(), False
    for argument in arguments:
        if argument.startswith("--"):
            flag, _, value = argument.partition("=")
            secret = bool(_SECRET_NAME.search(flag))
        else:
            value = argument
        if secret and value:
            found.add(value)
        found.update(text for key, text in _JSON_STRING.findall(argument) if _SECRET_NAME.search(key))
        found.update(text for key, text in _SETTING.findall(argument) if _SECRET_NAME.search(key))
        found.update(_URL_PASSWORD.findall(argument))
    return found
