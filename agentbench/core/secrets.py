"""Keeping keys and tokens out of results and logs."""

import os
import re
from collections.abc import Iterable, Sequence

_SECRET_NAME = re.compile(r"(api[-_]?key|[-_]token|secret|secret[-_]access[-_]key|password)$", re.IGNORECASE)
# Placeholder keys such as "x" or "EMPTY" guard nothing, and masking them would garble every log.
_SHORTEST_SECRET = 6
_URL_PASSWORD = re.compile(r"://[^/:@\s]*:([^/@\s]+)@")
_JSON_STRING = re.compile(r'"([\w.-]+)"\s*:\s*"([^"]+)"')


def find_secrets(arguments: Sequence[str]) -> tuple[str, ...]:
    """The values of secret environment variables, and of secret flags among a server's arguments."""
    found = {value.strip() for name, value in os.environ.items() if _SECRET_NAME.search(name)}
    found.update(_flag_secrets(arguments))
    return tuple(sorted((s for s in found if len(s) >= _SHORTEST_SECRET), key=len, reverse=True))


def mask(text: str, secrets: Iterable[str]) -> str:
    for secret in secrets:
        text = text.replace(secret, "***")
    return text


def mask_arguments(arguments: Sequence[str]) -> list[str]:
    secrets, flagged = find_secrets(arguments), _flag_secrets(arguments)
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
        found.update(_URL_PASSWORD.findall(argument))
    return found
