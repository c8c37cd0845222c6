"""Reads WEKA traces: one JSON object a session, as files in a folder or as lines of a JSONL file."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Raw

from agentbench.core.blocks import count_blocks
from agentbench.core.errors import InputError
from agentbench.core.scenario import Scenario
from agentbench.workload.documents import decoded, unusable
from agentbench.workload.formats.format import Format
from agentbench.workload.formats.hash_ids import HashIds
from agentbench.workload.recording import EPSILON_S, MAX_CALL_TOKENS, RecordedCall, Recording, Subagent
from agentbench.workload.tally import Tally

MAX_BLOCK_TOKENS = 16_384
_TELLING_CALLS, _LONGEST_USUAL_S = 3, 1800
_WHAT = "WEKA trace"
_MOST_BYTES_AT_ONCE = 2**26

_Tokens = Annotated[int, Meta(ge=0, le=MAX_CALL_TOKENS)]
_Time = Annotated[float, Meta(ge=0, le=1e13)]


class _Call(msgspec.Struct, forbid_unknown_fields=True, tag="n"):
    t: _Time
    model: str = ""
    tokens_in: _Tokens | None = msgspec.field(default=None, name="in")
    out: _Tokens | None = None
    input_length: _Tokens | None = None
    output_length: _Tokens | None = None
    hash_ids: Raw = Raw(b"[]")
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
    requests: list[_Call | _StreamedCall | _Subagent]
    hash_id_scope: str | None = None
    tool_tokens: _Tokens = 0
    system_tokens: _Tokens = 0
    models: Raw = Raw()
    totals: Raw = Raw()


_Fields = dict[str, Raw]
_decode = msgspec.json.Decoder(_WekaSession).decode


def _read(files: list[Path], _: Scenario, tally: Tally) -> Iterator[Recording]:
    """One session at a time, so that only the compact form of the others is in memory."""
    places: dict[str, str] = {}
    for file in files:
        for place, recording in recordings_in(file, tally):
            claim_id(recording.id, place, places)
            yield recording


def claim_id(name: str, place: str, places: dict[str, str]) -> None:
    if name in places:
        raise InputError(
            f"{place}: the id {name!r} is also used by {places[name]}. Give each trace its own id."
        )
    places[name] = place


def recordings_in(file: Path, tally: Tally) -> Iterator[tuple[str, Recording]]:
    """Each with its place."""
    if recording := _only_line(file, tally):
        yield f"{file}:1", recording
    else:
        for place, text in texts_in(file, tally):
            yield place, recording_of(place, text, tally)


def texts_in(file: Path, tally: Tally) -> Iterator[tuple[str, str]]:
    return decoded(file, str, _WHAT, tally)


def recording_of(place: str, text: str | bytes, tally: Tally) -> Recording:
    own = Tally()  # so that no trace is judged by the keys of those that the same process read before it
    try:
        recording = _recording(_session(text, own), own)
    except (ValueError, RecursionError) as error:
        raise unusable(place, _WHAT, error) from None
    tally.add(own)
    return recording


def _only_line(file: Path, tally: Tally) -> Recording | None:
    """The usual file, in one pass over its bytes. Any other, and any fault, is left to `documents`."""
    with contextlib.suppress(OSError, InputError):
        if file.suffix == ".json" and file.stat().st_size <= _MOST_BYTES_AT_ONCE:
            data = file.read_bytes()
            if data.find(b"\n", 0, -1) < 0 and data.find(b"\r", 0, -2) < 0:
                recording = recording_of(str(file), data, tally)
                tally.on_bytes(len(data))
                return recording
    return None


def _session(text: str | bytes, tally: Tally) -> _WekaSession:
    try:
        return _decode(text)
    except msgspec.ValidationError as error:
        if "unknown field" not in str(error):
            raise
    return _decode(msgspec.json.encode(_known(msgspec.json.decode(text, type=_Fields), _WekaSession, tally)))


def _known(fields: _Fields, shape: type[msgspec.Struct], tally: Tally) -> dict[str, Any]:
    tally.see_keys(
        fields, names := (*shape.__struct_encode_fields__, *["type"] * (shape is not _WekaSession))
    )
    kept: dict[str, Any] = {name: value for name, value in fields.items() if name in names}
    if "requests" in kept:
        entries = msgspec.json.decode(kept["requests"], type=list[_Fields])
        kept["requests"] = [_known(one, _Subagent if "requests" in one else _Call, tally) for one in entries]
    return kept


def _recording(session: _WekaSession, tally: Tally) -> Recording:
    if (scope := (session.hash_id_scope or "local").strip().lower()) not in ("local", "global"):
        raise ValueError(f"hash_id_scope is {session.hash_id_scope!r}, and not 'local' or 'global'")
    tally.skipped["traces' sharing with other traces, since each replay of a trace has its own text"] += (
        scope == "global"
    )
    hash_ids = HashIds()

    def call(raw: _Call, position: int, offset_s: float = 0.0, within: str = "$") -> RecordedCall:
        input_tokens = raw.input_length if raw.tokens_in is None else raw.tokens_in
        output_tokens = raw.output_length if raw.out is None else raw.out
        if not input_tokens or output_tokens is None:
            raise ValueError(f"the call at t={raw.t:g} needs `in`, above 0, and `out`")
        whole_blocks = input_tokens // session.block_size  # a partial block cannot be reused
        blocks = hash_ids.runs(bytes(raw.hash_ids), whole_blocks, f"{within}.requests[{position}].hash_ids")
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
            offset_s, within = entry.t if relative else 0.0, f"$.requests[{position}]"
            inner = sorted(call(raw, i, offset_s, within) for i, raw in enumerate(entry.requests))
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
    _check_unit(calls)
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


def _check_unit(calls: list[RecordedCall]) -> None:
    if (
        len(calls) >= _TELLING_CALLS
        and (usual_s := median(call.duration_s for call in calls)) > _LONGEST_USUAL_S
    ):
        raise ValueError(
            f"its median api_time is {usual_s:,.0f}, so its times are not in seconds. Divide them"
        )


FORMAT = Format(
    name="weka",
    title="WEKA traces",
    recognises=lambda first: "requests" in first and ("block_size" in first or "id" in first),
    read=_read,
    is_log=False,
)
