"""Reads WEKA traces: one JSON object a session, as files in a folder or as lines of a JSONL file."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Raw

from agentbench.core.blocks import BlockIndex, count_blocks
from agentbench.core.errors import InputError
from agentbench.workload.documents import documents
from agentbench.workload.recording import EPSILON_S, RecordedCall, Recording, Subagent

MAX_CALL_TOKENS = 20_000_000
MAX_BLOCK_TOKENS = 16_384

_Tokens = Annotated[int, Meta(ge=0, le=MAX_CALL_TOKENS)]
_Time = Annotated[float, Meta(ge=0, le=1e13)]


# Unknown keys are refused: a misspelt hash_ids would otherwise replay with no reuse at all.
class _Call(msgspec.Struct, forbid_unknown_fields=True, tag="n"):
    t: _Time
    model: str = ""
    tokens_in: _Tokens | None = msgspec.field(default=None, name="in")
    out: _Tokens | None = None
    input_length: _Tokens | None = None
    output_length: _Tokens | None = None
    hash_ids: list[int] = []
    api_time: Annotated[float, Meta(le=1e13)] | None = None
    think_time: Raw = Raw()
    ttft: Raw = Raw()
    input_types: Raw = Raw()
    output_types: Raw = Raw()
    stop: Raw = Raw()


class _StreamedCall(_Call, tag="s"):
    pass


class _Subagent(msgspec.Struct, forbid_unknown_fields=True, tag="subagent"):
    t: _Time
    agent_id: str
    requests: list[_Call | _StreamedCall]
    duration_ms: _Time | None = None
    tool_tokens: _Tokens = 0
    system_tokens: _Tokens = 0
    subagent_type: Raw = Raw()
    status: Raw = Raw()
    models: Raw = Raw()
    total_tokens: Raw = Raw()
    tool_use_count: Raw = Raw()


class _WekaSession(msgspec.Struct, forbid_unknown_fields=True):
    id: str
    block_size: Annotated[int, Meta(ge=1, le=MAX_BLOCK_TOKENS)]
    hash_id_scope: str
    requests: list[_Call | _StreamedCall | _Subagent]
    tool_tokens: _Tokens = 0
    system_tokens: _Tokens = 0
    models: Raw = Raw()
    totals: Raw = Raw()


_decode = msgspec.json.Decoder(_WekaSession).decode


def read_weka(files: list[Path]) -> Iterator[Recording]:
    """One session at a time, so that only the compact form of the others is in memory."""
    places: dict[str, str] = {}
    for file in files:
        for place, text in documents(file, by_line=file.suffix.lower() != ".json"):
            try:
                recording = _recording(_decode(text))
            except (ValueError, RecursionError) as error:
                raise InputError(
                    f"{place}: not a usable WEKA trace: {error}. Mend or remove it; "
                    "docs/workload.md has the format."
                ) from None
            if recording.id in places:
                raise InputError(
                    f"{place}: the id {recording.id!r} is also used by {places[recording.id]}. "
                    "Give each trace its own id."
                )
            places[recording.id] = place
            yield recording


def _recording(session: _WekaSession) -> Recording:
    if session.hash_id_scope.lower() != "local":
        raise ValueError(f"hash_id_scope is {session.hash_id_scope!r}, and only 'local' can be replayed")
    index = BlockIndex()

    def call(raw: _Call, position: int, offset_s: float = 0.0) -> RecordedCall:
        input_tokens = raw.input_length if raw.tokens_in is None else raw.tokens_in
        output_tokens = raw.output_length if raw.out is None else raw.out
        if not input_tokens or output_tokens is None:
            raise ValueError(f"the call at t={raw.t:g} needs `in`, above 0, and `out`")
        del raw.hash_ids[input_tokens // session.block_size :]  # a partial block cannot be reused
        blocks = index.runs(raw.hash_ids)
        duration_s = max(raw.api_time or 0.0, 0.0)
        return RecordedCall(
            raw.t + offset_s, position, duration_s, raw.model, input_tokens, output_tokens, blocks
        )

    calls = []
    subagents: dict[str, Subagent] = {}
    for position, entry in enumerate(session.requests):
        if isinstance(entry, _Call):
            calls.append(call(entry, position))
        elif entry.agent_id in subagents:
            raise ValueError(f"agent_id {entry.agent_id!r} is used twice")
        elif entry.requests:
            # Older corpora count a subagent's times from its own start, newer ones from the session's.
            relative = min(raw.t for raw in entry.requests) + EPSILON_S < entry.t
            inner = sorted(call(raw, i, entry.t if relative else 0.0) for i, raw in enumerate(entry.requests))
            last_end_s = max(c.end_s for c in inner)
            subagents[entry.agent_id] = Subagent(
                name=entry.agent_id,
                position=position,
                start_s=entry.t,
                end_s=last_end_s if entry.duration_ms is None else entry.t + entry.duration_ms / 1000,
                preamble_tokens=entry.tool_tokens + entry.system_tokens,
                calls=tuple(inner),
            )
    if not calls:
        raise ValueError("it has no top-level call")
    preamble_tokens = session.tool_tokens + session.system_tokens
    if preamble_tokens > max(count_blocks(c.blocks) for c in calls) * session.block_size:
        raise ValueError(f"no call has enough hash_ids for the {preamble_tokens} tool and system tokens")
    return Recording(
        id=session.id,
        block_tokens=session.block_size,
        preamble_tokens=preamble_tokens,
        calls=tuple(sorted(calls)),
        subagents=tuple(subagents.values()),
    )
