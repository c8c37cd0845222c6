"""Reads request logs: OpenAI-style bodies, bare or as LiteLLM, batch files and gateways wrap them."""

import json
import re
from collections import deque
from collections.abc import Iterator
from difflib import SequenceMatcher
from functools import lru_cache
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from agentbench.core.scenario import Scenario
from agentbench.workload.conversations import LoggedCall, epoch_unit, id_of, sessions_of, token_count
from agentbench.workload.documents import decoded
from agentbench.workload.formats.agent_logs import date_s
from agentbench.workload.formats.format import Format
from agentbench.workload.prefixes import Prefixes, text_of
from agentbench.workload.recording import Recording
from agentbench.workload.sessions import recordings
from agentbench.workload.tally import Tally

_Object = dict[str, Any]
_REQUEST = ("request", "request_body", "requestBody", "proxy_server_request", "body")
_RESPONSE = ("response", "response_body", "responseBody")
_SESSION = ("session_id", "sessionId", "conversation_id", "litellm_session_id")
_START = ("startTime", "start_time", "request_created_at", "timestamp", "created_at", "created")
_END = ("endTime", "end_time", "response_created_at")
_DURATION_MS = ("duration_ms", "latency_ms")
_INPUT = ("prompt_tokens", "input_tokens")
_OUTPUT = ("completion_tokens", "output_tokens")
_CACHED = ("cache_read_input_tokens", "cache_creation_input_tokens")
_NO_CALL = "records that are no chat or completion call"
_GENERATES = re.compile("completion|responses|messages|generate_content|pass_?through")
_LONGEST_CALL_S = 86_400


def _read(files: list[Path], _: Scenario, tally: Tally) -> Iterator[Recording]:
    prefixes, calls = Prefixes(), list[LoggedCall]()
    halves: dict[tuple[int, bool], deque[int]] = {}  # of batches, by custom_id and whether it is the input

    def decode(text: str) -> list[tuple[int | None, LoggedCall]]:
        document = json.loads(text)
        records = document if isinstance(document, list) else [document]
        if not all(isinstance(record, dict) for record in records):
            raise ValueError("it is not a JSON object")
        return [
            (id_of(one.get("custom_id")), call) for one in records if (call := _call(one, prefixes, tally))
        ]

    for file in files:
        for _place, found in decoded(file, decode, "request record", tally, live=True):
            for custom_id, call in found:
                if custom_id and bool(call.prompt) != bool(call.input_tokens):
                    if others := halves.get((custom_id, not call.prompt)):
                        other = others.popleft()
                        calls[other] = _joined(calls[other], call)
                        continue
                    halves.setdefault((custom_id, bool(call.prompt)), deque()).append(len(calls))
                calls.append(call)
    return recordings(sessions_of(calls, tally), tally)


def _joined(a: LoggedCall, b: LoggedCall) -> LoggedCall:
    asked, answered = (a, b) if a.prompt else (b, a)
    return replace(answered, prompt=asked.prompt, session=asked.session, trace=asked.trace or answered.trace)


def _call(record: _Object, prefixes: Prefixes, tally: Tally) -> LoggedCall | None:
    record = _object(record.get("standard_logging_object")) or record
    body, reply = _inner(record, _REQUEST), _inner(record, _RESPONSE)
    metadata = _object(record.get("metadata"))
    asked = (body, record, _object(record.get("model_parameters")))
    messages = _messages(body) or _messages(record)
    usages = [*map(_object, (reply.get("usage"), record.get("usage"), metadata.get("usage_object"))), record]
    input_tokens, output_tokens, cached_tokens = _usage(*usages)
    model = _first(("model",), body, record, reply)
    why = _why_skipped(record, model, is_call=bool(messages or input_tokens))
    if not messages and (not why or (why == _NO_CALL and model)):
        _refuse_near_miss(("messages",), (list,), body, record)
    if why:
        tally.skipped[why] += 1
        return None
    previous = _first(("previous_response_id",), *asked)
    preamble = [_first(keys, *asked) for keys in (("tools", "functions"), ("system", "instructions"))]
    start_s = _time_s(_START, record, _object(record.get("request")), reply)
    duration_s = _duration_s(record, start_s)
    labelled = (record, metadata, body, _object(body.get("metadata")))
    session = _first(_SESSION, *labelled)
    for found, names, kinds, places in (
        (input_tokens, ("usage",), (dict,), (reply, record)),
        (input_tokens, _INPUT, (int, float), usages),
        (output_tokens, _OUTPUT, (int, float), usages),
        (_first(_INPUT[:1], *usages), _CACHED, (int, float), usages),  # which `prompt_tokens` includes
        (start_s, ("timestamp", "start_time"), (str, int, float), (record,)),
        (duration_s, _DURATION_MS, (int, float), (record,)),
        (session, _SESSION, (str, int), labelled),
    ):
        if found is None:
            _refuse_near_miss(names, kinds, *places)
    choices = reply.get("choices")
    said = _object(choices[0]) if isinstance(choices, list) and choices else reply
    return LoggedCall(
        start_s=start_s,
        duration_s=duration_s,
        model=id_of(model),
        input_tokens=input_tokens,
        output_tokens=output_tokens,
        cached_tokens=cached_tokens,
        # After a previous response, the messages are only the newest.
        prompt=None if previous and input_tokens else prefixes.of(preamble, messages),
        reply_characters=len(text_of(_first(("message", "output", "content", "text"), said))),
        reply=id_of(_first(("id", "request_id"), reply, record)),
        previous_reply=id_of(previous),
        session=id_of(session),
        trace=id_of("trace", _first(("trace_id",), *labelled)),
    )


def _refuse_near_miss(names: tuple[str, ...], kinds: tuple[type, ...], *places: _Object) -> None:
    """Stricter than `Tally.see_keys`, since a log has `message` and `max_completion_tokens` of its own."""
    for place in places:
        for key in (key[:100] for key, value in place.items() if value and type(value) in kinds):
            if key not in names and (name := _meant(key, names)) and name not in place:
                raise ValueError(f"unknown field `{key}`, which is too like `{name}` to be passed over")


@lru_cache(maxsize=4096)
def _meant(key: str, names: tuple[str, ...]) -> str | None:
    """The name that it differs from in case, separators or about one letter."""
    plain, *wanted = (re.sub(r"[\W_]", "", one.lower()) for one in (key, *names))
    for name, letters in zip(names, wanted, strict=True):
        if abs(len(plain) - len(letters)) <= 1 and SequenceMatcher(None, plain, letters).ratio() >= 0.85:
            return name
    return None


def _why_skipped(record: _Object, model: Any, *, is_call: bool) -> str | None:
    response = _object(record.get("response"))
    status = str(_first(("status_code", "status"), record, response))
    if re.fullmatch(r"[45]\d\d|fail\w*|error", status) or _first(("error",), record, response):
        return "failed calls"
    if str(record.get("cache_hit")) == "True":
        return "calls that the gateway answered from its own cache"
    kind = record.get("call_type")
    if not is_call or (kind and not _GENERATES.search(str(kind))) or "embed" in f"{model}{record.get('url')}":
        return _NO_CALL
    return None


def _messages(body: _Object) -> list[Any]:
    """LiteLLM's spend logs have "{}" for messages that they did not store."""
    messages = _parsed(body.get("messages"))
    if not messages and "model" in body:
        messages = _first(("input", "prompt"), body)
    return (
        messages
        if isinstance(messages, list)
        else [messages]
        if messages and isinstance(messages, str)
        else []
    )


def _usage(*usages: _Object) -> tuple[int | None, int | None, int | None]:
    """Input, output and cached tokens. LiteLLM writes zeros where it was told none."""

    def count(*keys: str) -> int | None:
        return next((token_count(usage[key], key) for key in keys if usage.get(key) is not None), None)

    outputs = []
    for usage in usages:
        outputs.append(count(*_OUTPUT))
        details = _object(_first(("prompt_tokens_details", "input_tokens_details"), usage))
        tokens, read = count(*_INPUT), count("cache_read_input_tokens")
        if tokens is not None and not details and "prompt_tokens" not in usage:  # Anthropic's three parts
            tokens += (read or 0) + (count("cache_creation_input_tokens") or 0)
        if tokens:
            cached = token_count(details.get("cached_tokens"), "cached_tokens")
            return tokens, outputs[-1], read if cached is None else cached
    return None, next(filter(None, outputs), None), None


def _time_s(keys: tuple[str, ...], *places: _Object) -> float | None:
    for key, value in ((key, place[key]) for place in places for key in keys if place.get(key)):
        if re.fullmatch(r"\d+(\.\d*)?(e\+?\d+)?", str(value)):
            if not (unit := epoch_unit(float(str(value)))):
                raise ValueError(f"`{key}` is no recent date, in seconds, ms, µs or ns since 1970")
            return float(value) / unit[1]
        return date_s(str(value), f"`{key}`")
    return None


def _duration_s(record: _Object, start_s: float | None) -> float | None:
    if start_s and (end_s := _time_s(_END, record)):
        duration_s = end_s - start_s
    elif isinstance(duration_ms := _first(_DURATION_MS, record), int | float):
        duration_s = min(duration_ms, 1e300) / 1000
    else:
        return None
    if not abs(duration_s) <= _LONGEST_CALL_S:
        raise ValueError("its end is over a day from its start, so one of its times is in another unit")
    return max(duration_s, 0.0)


def _first(keys: tuple[str, ...], *places: _Object) -> Any:
    return next((place[key] for place in places for key in keys if place.get(key)), None)


def _inner(record: _Object, keys: tuple[str, ...]) -> _Object:
    """A body, which may lie in an envelope with the URL and headers."""
    outer = next(filter(None, (_object(record.get(key)) for key in keys)), {})
    return _object(outer.get("body")) or outer


def _object(value: Any) -> _Object:
    return value if isinstance(value := _parsed(value), dict) else {}


def _parsed(value: Any) -> Any:
    """A database's export has its JSON columns as strings."""
    try:
        return json.loads(value) if isinstance(value, str) and value.startswith(("{", "[")) else value
    except (ValueError, RecursionError):
        return None


def _recognises(first: _Object) -> bool:
    if "input_length" in first or "hash_ids" in first:  # Mooncake's descendants may have messages too
        return False
    is_litellm = "standard_logging_object" in first or {"call_type", "startTime"} <= first.keys()
    has_body = _messages(_inner(first, _REQUEST)) or _messages(first)
    has_usage = "usage" in _inner(first, _RESPONSE) or {"usage", "model"} <= first.keys()
    return bool(is_litellm or has_body or has_usage)


FORMAT = Format(name="requests", title="request logs", recognises=_recognises, read=_read, is_log=True)
