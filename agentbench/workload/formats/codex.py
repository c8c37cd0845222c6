"""Reads Codex's rollouts: a file for each thread, whose events tell each call's usage."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Raw

from agentbench.core.scenario import Scenario
from agentbench.workload.formats.agent_logs import counts, lines, time_s
from agentbench.workload.formats.format import Format
from agentbench.workload.lineage import MAIN, Reply, sessions
from agentbench.workload.recording import Recording
from agentbench.workload.sessions import recordings
from agentbench.workload.tally import Tally

_COUNTS = ("input_tokens", "cached_input_tokens", "output_tokens", "reasoning_output_tokens")
_OTHER_USAGE = frozenset(("total_tokens", "cache_write_input_tokens"))
_KINDS = ("session_meta", "turn_context", "response_item", "event_msg", "compacted")
# A fork copies its parent's usage lines in a burst, and real calls come more slowly.
_BURST_GAP_S = 1.0

_Usage = tuple[int | None, ...]  # as _COUNTS


class _Line(msgspec.Struct, gc=False):
    type: str = ""
    timestamp: str | float | None = None
    payload: Raw = Raw(b"{}")


class _Payload(msgspec.Struct, gc=False):
    """Most keys stay raw, since their type differs from one kind of line to another."""

    type: str = ""
    role: str | None = None
    num_turns: int = 0
    model: Raw = Raw(b'""')
    message: Raw = Raw()
    info: Raw = Raw(b"null")


class _Info(msgspec.Struct, gc=False):
    total_token_usage: dict[str, Any] | None = None
    last_token_usage: dict[str, Any] | None = None


class _Meta(msgspec.Struct):
    id: str | None = None
    forked_from_id: str | None = None
    parent_thread_id: str | None = None
    source: Any = None


class _Event(msgspec.Struct, gc=False):
    kind: str
    time_s: float
    payload: _Payload
    meta: _Meta | None = None
    total: _Usage = ()
    last: _Usage = ()


@dataclass(slots=True)
class _Thread:
    id: str
    began_s: float = 0.0
    parent: str | None = None
    is_subagent: bool = False
    # By their usage and the thread's total after it, which is all that a copy has in common with them.
    replies: dict[Hashable, Reply] = field(default_factory=dict)
    untimed: set[Hashable] = field(default_factory=set)  # whose own lines do not precede their usage


_decode_line = msgspec.json.Decoder(_Line).decode
_decode_payload = msgspec.json.Decoder(_Payload).decode
_decode_info = msgspec.json.Decoder(_Info | None).decode


def _read(files: list[Path], _: Scenario, tally: Tally) -> Iterator[Recording]:
    threads = sorted((_thread(file, tally) for file in files), key=lambda thread: thread.began_s)
    replies: dict[Hashable, Reply] = {}
    names: dict[str | None, dict[Hashable, int | None]] = {}  # of each thread's replies, copies included
    for thread in threads:
        inherited, own = names.get(thread.parent, {}), names.setdefault(thread.id, {})
        burst_s = thread.began_s if thread.parent and thread.parent not in names else None
        for key, reply in thread.replies.items():
            if key in own or key in inherited:
                own.setdefault(key, inherited.get(key))
                tally.skipped["copies of a call in another file"] += 1
            elif burst_s and reply.end_s - burst_s < _BURST_GAP_S:
                own[key], burst_s = None, max(burst_s, reply.end_s)
                tally.skipped["calls that a fork copied from a thread that is not here"] += 1
            else:
                reply.follows, burst_s = own.get(reply.follows), None
                tally.inferred["durations that may include a tool's time"] += key in thread.untimed
                own[key] = len(replies)
                replies[len(replies)] = reply
    joined = [(thread.id, thread.parent) for thread in threads if thread.parent]
    return recordings(sessions(replies, joined, tally), tally)


def _thread(file: Path, tally: Tally) -> _Thread:
    thread, model = _Thread(str(file)), ""
    follows: Hashable = None
    turns: list[Hashable] = []  # what each of the user's messages followed
    user_bytes: int | None = None
    is_opening, is_compacted = True, False
    asked_s: float | None = None  # when the prompt was last added to
    span_s: tuple[float | None, float] | None = None  # of the reply whose usage is still to come
    for event in _events(file, tally):
        payload = event.payload
        if event.meta and not thread.began_s:  # a fork goes on with its parent's
            thread, asked_s = _begun(event.meta, event.time_s, str(file)), event.time_s
            is_opening = not event.meta.forked_from_id
        elif event.kind == "turn_context":
            model, asked_s, span_s = bytes(payload.model).decode(), event.time_s, None
        elif event.kind == "user_message":
            turns.append(follows)
            user_bytes, asked_s, span_s = (user_bytes or 0) + len(payload.message), event.time_s, None
        elif (
            event.kind == "thread_rolled_back"
            and (undone := turns[-payload.num_turns :])
            and payload.num_turns
        ):
            follows, turns = undone[0], turns[: -len(undone)]
        elif event.kind == "compacted":
            follows, is_compacted, asked_s, span_s = None, True, event.time_s, None
        elif event.kind == "asked":
            asked_s = event.time_s
        elif event.kind == "answered":
            span_s = (span_s[0] if span_s else asked_s, event.time_s)
        elif event.last:
            key = event.total, event.last
            input_tokens, cached_tokens, output_tokens, reasoning_tokens = event.last
            thread.untimed.update([] if span_s else [key])
            # Some versions hold the usage line back until the tools have answered.
            start_s, end_s = span_s or (asked_s, event.time_s)
            thread.replies[key] = Reply(
                session=thread.id,
                agent=thread.id if thread.is_subagent else MAIN,
                start_s=start_s,
                end_s=end_s,
                model=model,
                input_tokens=input_tokens or 0,
                output_tokens=output_tokens or 0,
                cached_tokens=cached_tokens,
                has_reasoning=bool(reasoning_tokens),
                follows=follows,
                user_bytes=user_bytes,
                is_opening=is_opening,
                is_compacted=is_compacted,
            )
            follows, asked_s, span_s, user_bytes = key, event.time_s, None, None
            is_opening = is_compacted = False
    return thread


def _begun(meta: _Meta, began_s: float, file: str) -> _Thread:
    match meta.source:
        case {"subagent": {"thread_spawn": {"parent_thread_id": str(parent)}}}:
            return _Thread(meta.id or file, began_s, parent, is_subagent=True)
    is_subagent = bool(meta.parent_thread_id) or (isinstance(meta.source, dict) and "subagent" in meta.source)
    return _Thread(meta.id or file, began_s, meta.parent_thread_id or meta.forked_from_id, is_subagent)


def _events(file: Path, tally: Tally) -> Iterator[_Event]:
    """Of the usage lines, only those that tell of a new call."""
    total, seen = _Usage(), set[tuple[_Usage, _Usage]]()
    for event in lines(file, lambda text: _event(text, tally), "line of Codex's", tally):
        if event.total or event.last:
            event.last = event.last or _difference(event.total, total)
            is_repeated = (bool(total) and event.total == total) or (event.total, event.last) in seen
            seen.add((total := event.total, event.last))
            if is_repeated or not event.last[0]:
                tally.skipped["usage lines that repeat the last, or belong to no call"] += 1
                continue
        yield event


def _difference(total: _Usage, earlier: _Usage) -> _Usage:
    if not earlier or (total[0] or 0) < (earlier[0] or 0):  # a resumed thread may count anew
        return total
    return tuple(now and now - (then or 0) for now, then in zip(total, earlier, strict=True))


def _event(text: str, tally: Tally) -> _Event | None:
    if (line := _decode_line(text)).type not in _KINDS:
        return None
    payload = _decode_payload(line.payload)
    event = _Event(payload.type if line.type == "event_msg" else line.type, time_s(line.timestamp), payload)
    if line.type == "session_meta":
        event.meta = msgspec.json.decode(line.payload, type=_Meta)
    elif line.type == "response_item":
        if payload.role == "assistant" or payload.type == "reasoning" or payload.type.endswith("_call"):
            event.kind = "answered"
        elif payload.role or payload.type.endswith("_output") or payload.type == "agent_message":
            event.kind = "asked"
    elif event.kind == "token_count" and (info := _decode_info(payload.info)):
        event.total, event.last = (
            tuple(counts(usage, _COUNTS, _OTHER_USAGE, tally)) if usage else ()
            for usage in (info.total_token_usage, info.last_token_usage)
        )
    return event


FORMAT = Format(
    name="codex",
    title="Codex rollouts",
    recognises=lambda first: first.get("type") in _KINDS and "payload" in first,
    read=_read,
    is_log=True,
)
