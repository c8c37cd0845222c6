"""Reads OpenTelemetry's GenAI spans as OTLP JSON, with OpenLLMetry's and OpenInference's attributes too."""

import json
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, Literal

import msgspec

from agentbench.core.scenario import Scenario
from agentbench.workload.conversations import LoggedCall, epoch_unit, id_of, sessions_of, token_count
from agentbench.workload.documents import decoded
from agentbench.workload.formats.format import Format
from agentbench.workload.prefixes import Prefix, Prefixes, text_of
from agentbench.workload.recording import Recording
from agentbench.workload.sessions import recordings
from agentbench.workload.tally import Tally

# Each attribute's names, the convention's newest first.
_INPUT = ("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens", "llm.token_count.prompt")
_OUTPUT = ("gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens", "llm.token_count.completion")
_CACHE_READ = (
    "gen_ai.usage.cache_read.input_tokens",
    "gen_ai.usage.cache_read_input_tokens",
    "llm.token_count.prompt_details.cache_read",
)
_CACHE_WRITE = (
    "gen_ai.usage.cache_write.input_tokens",
    "gen_ai.usage.cache_creation.input_tokens",
    "gen_ai.usage.cache_creation_input_tokens",
    "llm.token_count.prompt_details.cache_write",
)
_MODEL = ("gen_ai.request.model", "gen_ai.response.model", "llm.model_name")
_SESSION = ("gen_ai.conversation.id", "session.id", "traceloop.association.properties.session_id")
_OPERATION = ("gen_ai.operation.name", "openinference.span.kind", "llm.request.type", "traceloop.span.kind")
_MESSAGE_KEY = re.compile(r"(?:gen_ai\.prompt|llm\.input_messages)\.(\d{1,9})\.(?:message\.)?(.+)")
_TOOL_KEY = re.compile(r"(?:llm\.request\.functions|llm\.tools)\.(\d{1,9})\.(.+)")
_MESSAGE_EVENT = re.compile(r"gen_ai\.(system|user|assistant|tool)\.message")
_CONTENT_EVENTS = ("gen_ai.client.inference.operation.details", "gen_ai.content.prompt")
_DEEPEST = 200  # also ends a loop of parents

_Kind = Literal["call", "agent", "tool", "other"]
_KINDS: dict[str, _Kind] = {
    **dict.fromkeys(("chat", "text_completion", "generate_content", "completion", "llm", "call_llm"), "call"),
    **dict.fromkeys(("invoke_agent", "agent"), "agent"),
    **dict.fromkeys(("execute_tool", "tool"), "tool"),
}
_Attributes = dict[str, Any]


class _Pair(msgspec.Struct):
    key: str
    value: dict[str, Any] | None = None


class _Event(msgspec.Struct):
    name: str = ""
    attributes: list[_Pair] | None = None


class _Status(msgspec.Struct):
    code: int | str = 0


class _RawSpan(msgspec.Struct, rename="camel"):
    trace_id: str
    span_id: str
    parent_span_id: str | None = None
    start_time_unix_nano: float = 0
    end_time_unix_nano: float = 0
    attributes: list[_Pair] | None = None
    dropped_attributes_count: int = 0
    events: list[_Event] | None = None
    dropped_events_count: int = 0
    status: _Status | None = None


class _Scope(msgspec.Struct):
    spans: list[_RawSpan] = []


class _Resource(msgspec.Struct, rename="camel"):
    resource: _Event | None = None
    scope_spans: list[_Scope] = []
    instrumentation_library_spans: list[_Scope] = []  # its name before OTLP 0.15


class _Batch(msgspec.Struct, rename="camel"):
    resource_spans: list[_Resource] = []
    batches: list[_Resource] = []  # as Tempo exports them


class _Span(msgspec.Struct, kw_only=True, eq=False, gc=False):
    parent: int | None
    kind: _Kind
    session: int | None
    agent_name: int | None
    has_failed: bool
    has_usage: bool
    call: LoggedCall | None


def _read(files: list[Path], _: Scenario, tally: Tally) -> Iterator[Recording]:
    prefixes, spans = Prefixes(), dict[int | None, _Span]()
    for file in files:
        for _place, found in decoded(
            file, lambda text: list(_spans(text, prefixes, tally)), "OTLP batch", tally, live=True
        ):
            for key, span in found:
                tally.skipped["repeated records of a call"] += bool(key in spans and span.call)
                spans[key] = span
            tally.skipped["OTLP batches with no span, such as those of logs"] += not found
    _adopt_orphans(spans)
    return recordings(sessions_of(_calls(spans, tally), tally), tally)


def _spans(text: str, prefixes: Prefixes, tally: Tally) -> Iterator[tuple[int | None, _Span]]:
    # msgspec's own parser refuses half a surrogate pair, which a length limit on attributes can leave.
    batches = msgspec.convert(json.loads(text), _Batch | list[_Batch], strict=False)
    for batch in batches if isinstance(batches, list) else [batches]:
        for resource in batch.resource_spans + batch.batches:
            common = _attributes(resource.resource.attributes if resource.resource else None)
            for scope in resource.scope_spans + resource.instrumentation_library_spans:
                for raw in scope.spans:
                    yield id_of(raw.trace_id, raw.span_id), _span(raw, common, prefixes, tally)


def _span(raw: _RawSpan, common: _Attributes, prefixes: Prefixes, tally: Tally) -> _Span:
    attributes = common | _attributes(raw.attributes)
    for event in raw.events or ():
        if event.name in _CONTENT_EVENTS:
            attributes = _attributes(event.attributes) | attributes
    has_usage, operation = bool(_count(attributes, _INPUT)), _first(attributes, _OPERATION)
    is_unnamed_call = has_usage and not operation and "embed" not in str(_first(attributes, _MODEL))
    kind = "call" if is_unnamed_call else _KINDS.get(str(operation).lower(), "other")
    return _Span(
        parent=id_of(raw.trace_id, raw.parent_span_id),
        kind=kind,
        session=id_of(_first(attributes, _SESSION)),
        agent_name=id_of(attributes.get("gen_ai.agent.name")),
        has_failed=bool(raw.status and raw.status.code in (2, "STATUS_CODE_ERROR"))
        or "error.type" in attributes,
        has_usage=has_usage,
        call=_call(raw, attributes, prefixes, tally) if kind == "call" else None,
    )


def _call(raw: _RawSpan, attributes: _Attributes, prefixes: Prefixes, tally: Tally) -> LoggedCall:
    start_s = _time_s(raw.start_time_unix_nano, "startTimeUnixNano")
    end_s = _time_s(raw.end_time_unix_nano, "endTimeUnixNano")
    tokens, read = _count(attributes, _INPUT), _count(attributes, _CACHE_READ)
    # The convention includes cached tokens, but some instrumentations pass Anthropic's count on without.
    if tokens is not None and tokens < (cached := (read or 0) + (_count(attributes, _CACHE_WRITE) or 0)):
        tally.inferred["spans whose input count left out the cached tokens, which were added"] += 1
        tokens += cached
    return LoggedCall(
        start_s=start_s,
        duration_s=max(end_s - start_s, 0.0) if start_s and end_s else None,
        model=id_of(_first(attributes, _MODEL)),
        input_tokens=tokens or None,
        output_tokens=_count(attributes, _OUTPUT),
        cached_tokens=read,
        prompt=_prompt(raw, attributes, prefixes),
        reply_characters=len(text_of(_listed(attributes.get("gen_ai.output.messages")))),
        reply=id_of(attributes.get("gen_ai.response.id")),
        trace=id_of("trace", raw.trace_id),
    )


def _prompt(raw: _RawSpan, attributes: _Attributes, prefixes: Prefixes) -> Prefix | None:
    """An SDK keeps 128 attributes and 128 events by default, so messages spread over them may have gaps."""
    messages = _listed(_first(attributes, ("gen_ai.input.messages", "gen_ai.prompt")))
    if not (messages or raw.dropped_attributes_count):
        messages = _numbered(attributes, _MESSAGE_KEY)
    if not (messages or raw.dropped_events_count):
        events = ((_MESSAGE_EVENT.fullmatch(event.name), event) for event in raw.events or ())
        messages = [_attributes(event.attributes) | {"role": name[1]} for name, event in events if name]
    tools = _listed(attributes.get("gen_ai.tool.definitions")) or _numbered(attributes, _TOOL_KEY)
    instructions = attributes.get("gen_ai.system_instructions")
    return prefixes.of([tools, _listed(instructions) or instructions], messages)


def _adopt_orphans(spans: dict[int | None, _Span]) -> None:
    """Where the layer between two views of a call was not exported, sizes and times still tell."""
    widest: dict[tuple[int | None, ...], tuple[int | None, float]] = {}
    timed = [(key, span, span.call) for key, span in spans.items() if span.call and span.has_usage]
    for key, span, call in sorted(timed, key=lambda entry: entry[2].start_s or 0.0):
        sizes = (call.trace, call.input_tokens, call.output_tokens)
        end_s = (call.start_s or 0.0) + (call.duration_s or 0.0)
        outer, outer_end_s = widest.get(sizes, (None, -1.0))
        if end_s >= outer_end_s:
            widest[sizes] = (key, end_s)
        elif span.parent and span.parent not in spans and span.parent != spans[outer].parent:
            span.parent = outer


def _calls(spans: dict[int | None, _Span], tally: Tally) -> list[LoggedCall]:
    """A span for each call. Those around it are the same call seen by another layer, or a sum."""
    found = {span: list(islice(_ancestors(span, spans), _DEEPEST)) for span in spans.values() if span.call}
    around_usage = {outer for span, outers in found.items() if span.has_usage for outer in outers}
    kept = {
        span: outers
        for span, outers in found.items()
        if span.has_usage
        or not any(outer.call and outer.has_usage and outer not in around_usage for outer in outers)
    }
    around = {outer for span, outers in kept.items() if span.has_usage for outer in outers}
    around |= {outer for outers in kept.values() for outer in outers if not outer.has_usage}
    kept = {span: outers for span, outers in kept.items() if span not in around}
    tally.skipped["spans that repeat or sum other spans"] += len(found) - len(kept)
    for span in (span for span in spans.values() if span.has_usage and not span.call):
        what = (
            "spans that repeat or sum other spans"
            if span in around
            else "spans with tokens but of no chat call"
        )
        tally.skipped[what] += 1
    callers = {next((outer for outer in outers if outer.kind == "agent"), None) for outers in kept.values()}
    tally.skipped["failed calls"] += sum(span.has_failed for span in kept)
    return [
        _in_context(span, span.call, outers, callers)
        for span, outers in kept.items()
        if span.call and not span.has_failed
    ]


def _in_context(span: _Span, call: LoggedCall, outers: list[_Span], callers: set[_Span | None]) -> LoggedCall:
    """`outers` is innermost first. An agent that makes no call itself only wraps others."""
    scopes = [outer for outer in outers if outer.kind in ("agent", "tool")]
    if any(scope.kind == "tool" for scope in scopes) or any(scope in callers for scope in scopes[1:]):
        call.subagent = id(scopes[0])
    call.session = next((one.session for one in (*outers[::-1], span) if one.session), None)
    call.agent_name = next((one.agent_name for one in (span, *outers) if one.agent_name), None)
    for layer in (outer.call for outer in outers if outer.call):
        if layer.input_tokens == call.input_tokens:
            call.prompt = call.prompt or layer.prompt
    return call


def _ancestors(span: _Span, spans: dict[int | None, _Span]) -> Iterator[_Span]:
    while span.parent and span.parent in spans:
        yield (span := spans[span.parent])


def _time_s(time_ns: float, name: str) -> float | None:
    if time_ns and (unit := epoch_unit(time_ns)) != ("nanoseconds", 1e9):
        seen = f"in {unit[0]}" if unit else "no recent date"
        raise ValueError(f"`{name}` is {seen}, and OTLP has nanoseconds since 1970")
    return time_ns / 1e9 or None


def _attributes(pairs: list[_Pair] | None) -> _Attributes:
    return {pair.key: _plain(pair.value) for pair in pairs or ()}


def _plain(value: dict[str, Any] | None) -> Any:
    kind, inner = next(iter((value or {}).items()), (None, None))
    if kind == "arrayValue":
        return list(map(_plain, msgspec.convert(inner, dict[str, list[dict[str, Any]]]).get("values", ())))
    if kind == "kvlistValue":
        return _attributes(msgspec.convert(inner, dict[str, list[_Pair]]).get("values"))
    return inner


def _first(attributes: _Attributes, names: tuple[str, ...]) -> Any:
    return next((attributes[name] for name in names if attributes.get(name) is not None), None)


def _count(attributes: _Attributes, names: tuple[str, ...]) -> int | None:
    return token_count(_first(attributes, names), next((name for name in names if name in attributes), ""))


def _listed(value: Any) -> list[Any]:
    """Content is structured, or JSON in a string. A length limit may have cut that, and then it is no use."""
    try:
        value = json.loads(value) if isinstance(value, str) else value
    except ValueError:
        return []
    return value if isinstance(value, list) else []


def _numbered(attributes: _Attributes, pattern: re.Pattern[str]) -> list[_Attributes]:
    items: dict[int, _Attributes] = {}
    for key, value in attributes.items():
        if (found := pattern.fullmatch(key)) and not key.endswith(".type"):
            part = {"type": "image", "image": value} if key.endswith(".image.url") else value
            items.setdefault(int(found[1]), {})[found[2]] = part
    return [items[number] for number in sorted(items)]


def _recognises(first: dict[str, Any]) -> bool:
    return "resourceSpans" in first or "traceId" in str(first.get("batches"))


FORMAT = Format(name="otel", title="OpenTelemetry spans", recognises=_recognises, read=_read, is_log=True)
