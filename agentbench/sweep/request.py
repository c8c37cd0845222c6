"""Headers, an extra body and a CA file, from flags or a config's `server` block."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec

from agentbench.core.errors import Keys, Refusal
from agentbench.core.point import SESSION_HEADERS, RequestOptions
from agentbench.core.secrets import MASK
from agentbench.sweep.args import merge

_NAME = re.compile(r"[A-Za-z0-9_.-]{1,100}")
_OUR_HEADERS = re.compile(
    r"connection|expect|te|upgrade|(content|transfer)-.*|accept-encoding|x-request-id|x-data-parallel-rank",
    re.IGNORECASE,
)
_RESTS_ON = {
    "model": "which model answers. Use --model",
    "messages prompt echo truncate_prompt_tokens": "the prompt, which comes from the trace",
    "stream stream_options": "the stream that is timed and counted",
    "max_tokens max_completion_tokens max_new_tokens n_predict ignore_eos stop stop_token_ids": (
        "the reply's length, which comes from the trace"
    ),
    "n best_of use_beam_search": "how many replies a request gets",
    "data_parallel_rank routed_dp_rank kv_transfer_params": "where a conversation's KV is kept",
}
# Other benchmarks need these, and every timed request is so already.
_AS_OURS = {"stream": True, "ignore_eos": True, "n": 1}
# LiteLLM and Dynamo read the keys within these as the request's own.
_ENVELOPES = ("extra_body", "nvext")
_MASKED = f"holds {MASK}, which stands for a secret that was not recorded. Give the value itself."


def from_flags(headers: Sequence[str], extra_body: str | None, ca_file: str | None) -> RequestOptions:
    """No message repeats a value, which may be a key."""
    try:
        body = msgspec.json.decode((extra_body or "{}").lstrip("\ufeff \n"), type=dict[str, Any])
    except (ValueError, RecursionError) as error:
        example = """such as '{"temperature": 0}', in single quotes"""
        raise Refusal(f"--extra-body takes a JSON object, {example}: {error}.") from None
    pairs = (typed.lstrip("\ufeff").partition(":")[::2] for typed in headers)
    return RequestOptions(
        headers=_headers(pairs, ("--header",)),
        extra_body=_body(body, ("--extra-body",)),
        ca_file=ca_file and ca_file.strip(),
    )


def from_config(
    headers: Iterable[dict[str, str | None]], extra_body: dict[str, Any], ca_file: str | None
) -> RequestOptions:
    """`headers` has each level's. Later ones go over earlier ones, and null removes one."""
    merged: dict[str, str | None] = {}
    for level in headers:
        merged = _without(merged, level) | level
    try:
        body = json.loads(msgspec.json.encode(extra_body))
    except TypeError:
        message = "extra-body has a key that YAML does not read as text, such as `on`. Put it in quotes."
        raise Refusal(message, "server", "extra-body") from None
    pairs = ((name, value) for name, value in merged.items() if value is not None)
    return RequestOptions(
        headers=_headers(pairs, ("server", "headers")),
        extra_body=_body(body, ("server", "extra-body")),
        ca_file=ca_file,
    )


def overlaid(base: RequestOptions, flags: RequestOptions) -> RequestOptions:
    body = merge(base.extra_body, flags.extra_body)
    return RequestOptions(
        headers=_without(base.headers, flags.headers) | flags.headers,
        extra_body={key: value for key, value in body.items() if value is not None},
        ca_file=flags.ca_file or base.ca_file,
    )


def session_header_name(typed: str, asked: Iterable[RequestOptions]) -> str:
    name = typed.strip().removesuffix(":")
    taken = {"authorization", "host", "accept", *(header.lower() for one in asked for header in one.headers)}
    if not _NAME.fullmatch(name) or _OUR_HEADERS.fullmatch(name) or name.lower() in taken:
        raise Refusal(
            "--session-header takes the name of a header of the router's, such as X-Routing-Key, "
            "that has no other use."
        )
    return name


def _without(headers: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
    replaced = set(map(str.lower, names))
    return {name: value for name, value in headers.items() if name.lower() not in replaced}


def _headers(pairs: Iterable[tuple[str, str]], keys: Keys) -> dict[str, str]:
    found: dict[str, str] = {}
    for name, value in ((name.strip(), value.strip()) for name, value in pairs):
        if not (_NAME.fullmatch(name) and value):
            raise Refusal(
                f"{keys[-1]} takes a name and a value, as in 'X-Team: blue', with the quotes.", *keys
            )
        if (name.lower(), value.lower()) == ("content-type", "application/json"):
            continue  # as pasted from a curl command
        problem = None
        if _OUR_HEADERS.fullmatch(name) or name.lower() in map(str.lower, SESSION_HEADERS):
            problem = "is set by agentbench, for each request. Leave it out."
        elif name.lower() in map(str.lower, found):
            problem = "is given twice. Give it once."
        elif not (value.isascii() and value.isprintable()):
            problem = "holds a character that no HTTP header can. Remove it."
        elif value.startswith(MASK):
            problem = _MASKED
        if problem:
            raise Refusal(f"{keys[-1]}: {name} {problem}", *keys, name)
        found[name] = value
    return found


def _body(body: dict[str, Any], keys: Keys) -> dict[str, Any]:
    for key, value in _own_keys(body):
        name = key.strip().lower().replace("-", "_")  # Go's JSON, for one, ignores case
        what = next((what for names, what in _RESTS_ON.items() if name in names.split()), None)
        if what and not (name in _AS_OURS and value == _AS_OURS[name]):
            raise Refusal(f"{keys[-1]} cannot have {key}: it would change {what}.", *keys, key)
    if f'"{MASK}' in json.dumps(body):
        raise Refusal(f"{keys[-1]} {_MASKED}", *keys)
    return {key: value for key, value in body.items() if key not in _AS_OURS}


def _own_keys(body: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for key, value in body.items():
        yield from _own_keys(value) if key in _ENVELOPES and isinstance(value, dict) else [(key, value)]
