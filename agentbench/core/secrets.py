"""Keeping keys and tokens out of results and logs."""

import hashlib
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any

import msgspec
from msgspec.structs import replace

from agentbench.core.arguments import json_or_text
from agentbench.core.point import Point, RequestOptions

MASK = "***"
REFERENCE = re.compile(r"\$\{([A-Za-z_]\w*)\}", re.ASCII)  # to a variable, in a header's value

_SECRET_NAME = re.compile(
    r"(api[-_]?keys?|(^|[-_])token|secret([-_](access[-_])?key)?|passw(or)?d|authorization)$",
    re.IGNORECASE,
)
# Wider, for where a false alarm garbles nothing.
_SECRET_HINT = re.compile(r"auth|key|token(?!s|iz)|secret|(?<!by)pass|pwd|cred|cookie|jwt|signature", re.I)
# Placeholder keys such as "x" or "EMPTY" guard nothing, and masking them would garble every log.
_SHORTEST_SECRET = 6
_URL_PASSWORD = re.compile(r"(://[^/:@\s\"']*:)([^/\s\"']+)@")
_SETTING = re.compile(r"^(?:--env=)?(\w+)=(.+)", re.DOTALL)
_JSON_STRING = re.compile(r'"([\w.-]+)"\s*:\s*"([^"]+)"')

# The values that are known to be harmless, by the variable's name.
_SWITCH = re.compile(r"\d?|true|false|yes|no|on|off|none|auto|\*\*\*(:[0-9a-f]{6})?", re.IGNORECASE)
_HARMLESS = {
    r".*": r"-?\d{1,13}(\.\d{1,9})?(e-?\d)?([kmgt]i?b?)?",
    r".*_(ALGO|ARCH|BACKENDS?|BIND|DEBUG|DEVICES?|DTYPE|HCA|IFNAME|LAYOUT|LEVEL|METHOD|MODE|NET|PLACES"
    r"|PLUGINS|POLICY|PROTO|PROTOCOL|QUANTIZATION|SERDE|SUBSYS|VERSION|ALLOC_CONF)": r"[\w.,:=^+|-]{1,200}",
    r".*_(DIR|FILE|FOLDER|PATH|ROOT)": r"[\w./~%+-]{1,500}",
    r".*_(ADDR|HOST|IP)": r"[\d.]{7,15}|localhost",
}


def is_secret(name: str, value: str) -> bool:
    return bool(_SECRET_NAME.search(name)) and len(value) >= _SHORTEST_SECRET


def find_secrets(arguments: Sequence[str]) -> tuple[str, ...]:
    """The values of secret environment variables, and of secret flags among a server's arguments."""
    named = (value for name, value in os.environ.items() if is_secret(name, value))
    return maskable(part for value in (*named, *_flag_secrets(arguments)) for part in _parts(value))


def maskable(values: Iterable[str]) -> tuple[str, ...]:
    """The longest first, since one may hold another."""
    return tuple(sorted({v for v in values if len(v) >= _SHORTEST_SECRET}, key=len, reverse=True))


def point_secrets(points: Iterable[Point]) -> tuple[str, ...]:
    words: list[str] = []
    for point in points:
        extras = point.speculation.extras if point.speculation else {}
        variables = [point.server.env, *(worker.env for worker in point.workers)]
        settings = [f"{name}={value}" for env in variables for name, value in env.items()]
        settings.append(json.dumps((point.connector_extras, point.store, extras)))
        lists = (point.engine_args, point.sidecar_args, point.router_args, point.server.command_prefix)
        # A bare `--` ends the values of the flag before it.
        for arguments in (*lists, *(worker.args for worker in point.workers), settings):
            words += (*arguments, "--")
    return find_secrets(words)


def request_secrets(headers: Mapping[str, str], extra_body: Mapping[str, Any]) -> tuple[str, ...]:
    """For a server's words alone, which may repeat a request: a header can hold a label such as the model."""
    in_headers = (part for value in headers.values() for part in (value, *re.split(r"[\s;,=]+", value)[1:]))
    in_body = (text for name, text in _strings(extra_body, None) if _SECRET_HINT.search(name or ""))
    return maskable((*in_headers, *in_body))


def variable_secrets(variables: Mapping[str, str]) -> tuple[str, ...]:
    """For logs alone: all that is not known to be harmless, also in the parts that a server would print."""
    unknown = (value for name, value in variables.items() if not _is_harmless(name, value))
    return maskable(part for value in unknown for part in _parts(value))


def mask(text: str, secrets: Iterable[str]) -> str:
    for secret in secrets:
        text = text.replace(secret, MASK)
    return _URL_PASSWORD.sub(rf"\1{MASK}@", text)


def mask_values(value: Any, secrets: Sequence[str] = (), name: str = "") -> Any:
    """Throughout a JSON value."""
    if isinstance(value, dict):
        return {key: mask_values(item, secrets, key) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [mask_values(item, secrets, name) for item in value]
    if not isinstance(value, str):
        return value
    is_size = _SWITCH.fullmatch(value) or (value.isdecimal() and len(value) < _SHORTEST_SECRET)  # PER_TOKEN=1
    return MASK if _SECRET_NAME.search(name) and not is_size else _mask_keys(mask(value, secrets))


def mask_point(point: Point, secrets: Sequence[str]) -> Point:
    point = replace(
        point,
        engine_args=tuple(mask_arguments(point.engine_args, secrets)),
        router_args=tuple(mask_arguments(point.router_args, secrets)),
        workers=tuple(replace(w, args=tuple(mask_arguments(w.args, secrets))) for w in point.workers),
        request=recorded_request(point.request),
    )
    return msgspec.convert(mask_values(msgspec.to_builtins(point), secrets), Point)


def mask_arguments(arguments: Sequence[str], secrets: Sequence[str]) -> list[str]:
    flagged = _flag_secrets(arguments)
    masked = []
    for argument in arguments:
        flag, equals, value = argument.partition("=")
        if argument in flagged:
            masked.append(MASK)
        else:
            whole = equals and value in flagged
            masked.append(f"{flag}={MASK}" if whole else _mask_keys(mask(argument, secrets)))
    return masked


def mask_invocation(words: Sequence[str], secrets: Sequence[str]) -> list[str]:
    """Our own arguments. A header that only names a variable stays, so that the command can be run again."""
    masked = []
    for before, word in zip(["", *words], words, strict=False):
        if before == "--header" or word.startswith("--header="):
            name, _, value = word.partition(":")
            by_name = re.fullmatch(rf"((Bearer|Basic) +)?{REFERENCE.pattern}", value.strip(), re.IGNORECASE)
            masked.append(word if by_name else f"{name}: {MASK}")
        elif before == "--extra-body" or word.startswith("--extra-body="):
            start = word.find("{")
            body = json_or_text(word[start:])
            recorded = json.dumps(_recorded_body(body)) if isinstance(body, dict) else MASK
            masked.append(word if recorded == json.dumps(body) else word[: max(start, 0)] + recorded)
        else:
            masked.append(word)
    return mask_arguments(masked, secrets)


def recorded_request(asked: RequestOptions) -> RequestOptions:
    """Equal for two that are the same experiment. Another key or another CA makes no other."""
    headers = {name.lower(): filled(value) for name, value in asked.headers.items()}
    return RequestOptions(
        headers={n: MASK if _SECRET_HINT.search(n) else _fingerprint(n, v) for n, v in headers.items()},
        extra_body=_recorded_body(asked.extra_body),
    )


def recorded_variables(variables: Mapping[str, str]) -> dict[str, str]:
    """Inherited ones, which nobody chose to publish. Recording them again changes nothing."""
    masked = mask_values(dict(variables))
    return {name: v if _is_harmless(name, v) else _fingerprint(name, v) for name, v in masked.items()}


def filled(value: str) -> str:
    """A header's, with the variables that are set."""
    return REFERENCE.sub(lambda found: os.getenv(found[1], "").strip() or found[0], value)


def _recorded_body(value: Any, name: str = "") -> Any:
    """What only may be a key, such as prompt_cache_key, is hidden and is still a setting."""
    if isinstance(value, dict):
        return {key: _recorded_body(item, key) for key, item in value.items()}
    if isinstance(value, list):
        return [_recorded_body(item, name) for item in value]
    value = mask_values(value, (), name)
    is_doubtful = isinstance(value, str) and _SECRET_HINT.search(name) and not _SWITCH.fullmatch(value)
    return _fingerprint(name, value) if is_doubtful else value


def _is_harmless(name: str, value: str) -> bool:
    if _SWITCH.fullmatch(value):
        return True
    shapes = (shape for names, shape in _HARMLESS.items() if re.fullmatch(names, name, re.IGNORECASE))
    return not _SECRET_HINT.search(name) and any(re.fullmatch(one, value, re.IGNORECASE) for one in shapes)


@cache
def _fingerprint(name: str, value: str) -> str:
    """It shows a change. Against guessing it is slow to make, and so short that many values share it."""
    text, salt = (part.encode(errors="backslashreplace") for part in (value, f"agentbench:{name}"))
    return f"{MASK}:{hashlib.scrypt(text, salt=salt, n=2**14, r=8, p=1, dklen=3).hex()}"


def _mask_keys(text: str) -> str:
    """Those of JSON within a text."""
    return _JSON_STRING.sub(
        lambda found: (
            f'{found[0][: -len(found[2]) - 1]}{MASK}"' if _SECRET_NAME.search(found[1]) else found[0]
        ),
        text,
    )


def _parts(value: str, name: str | None = None) -> Iterator[str]:
    """Itself, and what a program may take out of it: a list's items, a URL's password, JSON's strings."""
    if name is None or not _is_harmless(f"_{name}", value):
        yield from (value.strip(), *(password for _, password in _URL_PASSWORD.findall(value)))
    try:
        parsed = json.loads(value) if value.lstrip().startswith(("{", "[")) else None
        for key, text in _strings(parsed, None):
            yield from _parts(text, key)
    except (ValueError, RecursionError):
        parsed = None
    if parsed is None and name is None:
        yield from (item.strip(" \"'[]") for item in value.split(","))


def _strings(value: Any, name: str | None) -> Iterator[tuple[str | None, str]]:
    if isinstance(value, dict):
        yield from (found for key, item in value.items() for found in _strings(item, key))
    elif isinstance(value, list):
        yield from (found for item in value for found in _strings(item, name))
    elif isinstance(value, str):
        yield name, value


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
        found.update(password for _, password in _URL_PASSWORD.findall(argument))
    return found
