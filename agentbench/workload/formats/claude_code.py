"""Reads Claude Code's transcripts: a line for each piece of a message, linked to the line before it."""

import sys
from collections.abc import Hashable, Iterator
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

_COUNTS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens", "output_tokens")
_OTHER_USAGE = frozenset(
    ("cache_creation", "inference_geo", "iterations", "server_tool_use", "service_tier", "speed")
)
_INLINE = "inline"  # a subagent that early versions log among its parent's lines, with no name


class _Line(msgspec.Struct, rename="camel", gc=False):
    type: str = ""
    subtype: str | None = None
    uuid: str | None = None
    parent_uuid: str | None = None
    session_id: str | None = None
    agent_id: str | None = None
    request_id: str | None = None
    timestamp: str | float | None = None
    is_sidechain: bool | None = None
    is_meta: bool | None = None
    is_compact_summary: bool | None = None
    is_api_error_message: bool | None = None
    message: Raw = Raw(b"{}")


class _Message(msgspec.Struct, gc=False):
    id: str | None = None
    model: str = ""
    stop_reason: str | None = None
    usage: dict[str, Any] | None = None
    content: Raw = Raw(b"[]")


class _Block(msgspec.Struct, gc=False):
    type: str = ""
    text: Raw = Raw()


class _Node(msgspec.Struct, gc=False):
    uuid: str | None
    parent: str | None
    time_s: float
    is_compaction: bool
    user_bytes: int | None = None
    reply_id: str | None = None
    reply: Reply | None = None
    is_final: bool = False


_decode_line = msgspec.json.Decoder(_Line).decode
_decode_message = msgspec.json.Decoder(_Message).decode
_decode_blocks = msgspec.json.Decoder(list[_Block]).decode


def _read(files: list[Path], _: Scenario, tally: Tally) -> Iterator[Recording]:
    replies: dict[Hashable, Reply] = {}
    joined, unfinished = dict[tuple[str, str], None](), set[str]()
    for file in files:
        for name, (reply, is_final) in _replies(file, tally).items():
            if (other := replies.get(name)) is None:
                unfinished.add(name)
            else:
                tally.skipped["copies of a reply in another file"] += 1
                joined[reply.session, other.session] = None
                reply, copy = sorted((other, reply), key=_originality)
                _take_largest(reply, copy)
            replies[name] = reply
            if is_final:
                unfinished.discard(name)
    tally.inferred["output counts that may be too low, since no line has the reply's end"] += len(unfinished)
    return recordings(sessions(replies, joined, tally), tally)


def _originality(reply: Reply) -> tuple[bool, float, bool]:
    """A copy may be a subagent's, have a later date, or have been cut from its history."""
    return reply.agent != MAIN, reply.end_s, reply.follows is None


def _take_largest(reply: Reply, other: Reply) -> None:
    reply.output_tokens = max(reply.output_tokens, other.output_tokens)
    reply.has_reasoning |= other.has_reasoning
    if other.input_tokens > reply.input_tokens:
        reply.input_tokens, reply.cached_tokens = other.input_tokens, other.cached_tokens


def _replies(file: Path, tally: Tally) -> dict[str, tuple[Reply, bool]]:
    """By id, each with whether its output count is the final one."""
    nodes: dict[str | None, _Node] = {}
    firsts: dict[str, tuple[Reply, _Node]] = {}
    latest: dict[str, str] = {}  # each agent's last reply
    for node in lines(file, lambda text: _node(text, str(file), tally), "line of Claude Code's", tally):
        is_new = not node.uuid or nodes.setdefault(node.uuid, node) is node
        if node.reply and node.reply_id:
            reply, first = firsts.setdefault(node.reply_id, (node.reply, node))
            if first is node or reply.agent == _INLINE:
                latest[node.reply.agent] = node.reply_id
            _take_largest(reply, node.reply)
            if is_new and latest.get(node.reply.agent) == node.reply_id:  # or else it is a later copy
                reply.end_s = max(reply.end_s, node.time_s)
            first.is_final |= node.is_final
    latest.clear()
    for name, (reply, first) in firsts.items():
        if not _link(reply, first, nodes):
            reply.follows = latest.get(reply.agent)
            tally.inferred["links to the reply before, where a line's parent is missing"] += bool(
                reply.follows
            )
        latest[reply.agent] = name
        if reply.agent == _INLINE:
            before = firsts[str(reply.follows)][0].agent if reply.follows else MAIN
            reply.agent = before or name
    return {name: (reply, first.is_final) for name, (reply, first) in firsts.items()}


def _link(reply: Reply, first: _Node, nodes: dict[str | None, _Node]) -> bool:
    """Walks back to the reply before. False if the way is broken."""
    node = first
    for _ in nodes:  # so a cycle ends
        if not node.parent:
            reply.is_opening = node is not first
            return bool(first.uuid)
        if node.parent not in nodes:
            break
        node = nodes[node.parent]
        if node.time_s <= first.time_s:
            reply.start_s = max(reply.start_s or 0, node.time_s)
        if node.reply_id:
            reply.follows = node.reply_id
            return True
        if node.user_bytes is not None:
            reply.user_bytes = (reply.user_bytes or 0) + node.user_bytes
        if node.is_compaction:
            reply.is_opening = reply.is_compacted = True
            return True
    return False


def _node(text: str, file: str, tally: Tally) -> _Node | None:
    line = _decode_line(text)
    if not (line.uuid or line.type == "assistant"):
        return None
    is_message = line.type in ("user", "assistant")
    at_s = time_s(line.timestamp) if is_message or line.timestamp else 0.0
    is_compaction = line.subtype == "compact_boundary" or bool(line.is_compact_summary)
    node = _Node(line.uuid, line.parent_uuid, at_s, is_compaction)
    if not is_message:
        return node
    message = _decode_message(line.message)
    is_list = memoryview(message.content)[0] == ord("[")
    blocks = _decode_blocks(message.content) if is_list else [_Block("text", message.content)]
    if line.type == "user":
        if not line.is_meta and all(block.type != "tool_result" for block in blocks):
            node.user_bytes = sum(len(block.text) for block in blocks)
        return node
    fresh, written, cached, output = counts(message.usage or {}, _COUNTS, _OTHER_USAGE, tally)
    if line.is_api_error_message or message.model == "<synthetic>":
        tally.skipped["errors and other messages that no model wrote"] += 1
    elif fresh is None or output is None:
        tally.skipped["lines of replies without usage"] += 1
    else:
        # A proxy may number its messages from 0 in every session.
        node.reply_id = f"{message.id or ''}{line.request_id or ''}" or line.uuid or f"{file}:{at_s}"
        node.is_final = bool(message.stop_reason)
        node.reply = Reply(
            session=sys.intern(line.session_id or file),
            agent=sys.intern(line.agent_id or _INLINE) if line.is_sidechain else MAIN,
            start_s=None,
            end_s=at_s,
            model=sys.intern(message.model),
            input_tokens=fresh + (written or 0) + (cached or 0),
            output_tokens=output,
            cached_tokens=cached,
            has_reasoning=any(block.type.endswith("thinking") for block in blocks),
        )
    return node


FORMAT = Format(
    name="claude-code",
    title="Claude Code logs",
    recognises=lambda first: (
        "sessionId" in first and ("parentUuid" in first or isinstance(first.get("message"), dict))
    ),
    read=_read,
    is_log=True,
)
