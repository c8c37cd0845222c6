"""Reads Mooncake's JSONL and its descendants: a request a line, with block ids that all share."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from agentbench.core.blocks import BlockIndex, count_blocks, first_blocks, reuse_blocks
from agentbench.core.errors import InputError
from agentbench.core.scenario import Scenario
from agentbench.workload.assemble import assemble
from agentbench.workload.documents import decoded, unusable
from agentbench.workload.formats.format import Format
from agentbench.workload.formats.mooncake_sessions import Request, named_sessions, sessions
from agentbench.workload.recording import MAX_CALL_TOKENS, Recording
from agentbench.workload.sessions import recordings
from agentbench.workload.tally import Tally
from agentbench.workload.trace import Call, Stream, Trace

MAX_REQUESTS = 2_000_000
_WHAT = "Mooncake request"
# NVIDIA Dynamo's.
_ALIASES = {
    "input_tokens": "input_length",
    "output_tokens": "output_length",
    "created_time": "timestamp",
    "delay_ms": "delay",
}
_LATEST_MS = 1e16
_UNIX_S, _UNIX_US = (1e9, 4e9), (1e15, 4e15)  # of this century
# Plausible mean gaps: between requests, and between the turns of a session, which each wait for a reply.
_LEAST_GAP_MS, _LEAST_TURN_MS, _MOST_GAP_MS, _MOST_TURN_MS = 5, 200, 600_000, 3_600_000


class _Line(msgspec.Struct):
    input_length: Annotated[int, Meta(ge=1, le=MAX_CALL_TOKENS)]
    output_length: Annotated[int, Meta(ge=0, le=MAX_CALL_TOKENS)]
    hash_ids: list[int] | None = None
    timestamp: Annotated[float, Meta(ge=0)] | None = None
    delay: Annotated[float, Meta(ge=0, le=_LATEST_MS)] | None = None
    session_id: str | int | None = None


def read_traces(files: list[Path], scenario: Scenario, tally: Tally) -> list[Trace]:
    """One open-loop trace where timestamps set the load, and else a trace for each session."""
    requests = _requests(files, scenario.mooncake_block_tokens, tally)
    if any(one.session or one.time_ms is None for one in requests):
        return [assemble(recording, scenario) for recording in _recordings(requests, scenario, tally)]
    tally.skipped["delays, since timestamps set the load"] += sum(bool(one.delay_ms) for one in requests)
    return [_open_loop(requests, scenario)]


def _read(files: list[Path], scenario: Scenario, tally: Tally) -> Iterator[Recording]:
    return _recordings(_requests(files, scenario.mooncake_block_tokens, tally), scenario, tally)


def _recordings(requests: list[Request], scenario: Scenario, tally: Tally) -> Iterator[Recording]:
    return recordings(sessions(requests, scenario.mooncake_block_tokens, tally), tally)


def _requests(files: list[Path], block_tokens: int, tally: Tally) -> list[Request]:
    file, *others = files
    if others:
        raise InputError(
            f"{file} is a Mooncake trace, which must be the only file, but {others[0]} "
            "lies beside it. Name the file."
        )
    requests, index = list[Request](), BlockIndex()
    places: dict[bool, str] = {}  # the first with a timestamp, and the first without
    for place, line in decoded(file, lambda text: _decode(text, tally), _WHAT, tally):
        if len(requests) == MAX_REQUESTS:
            raise InputError(f"{place}: a Mooncake file may have {MAX_REQUESTS:,} requests at most.")
        _check(place, line, block_tokens)
        places.setdefault(line.timestamp is not None, place)
        listed = index.runs(line.hash_ids or [])
        session = None if line.session_id is None else str(line.session_id)
        sizes = line.input_length, line.output_length
        whole = first_blocks(listed, line.input_length // block_tokens)
        requests.append(Request(line.timestamp, line.delay, session, *sizes, listed, whole))
    if len(places) > 1 and not any(one.session or one.delay_ms is not None for one in requests):
        raise unusable(places[False], _WHAT, f"it has no timestamp, though {places[True]} has one")
    _check_unit(file, requests, tally)
    return requests


def _decode(text: str, tally: Tally) -> _Line:
    keys = msgspec.json.decode(text, type=dict[str, Any])
    tally.see_keys((key for key in keys if key not in _ALIASES), _Line.__struct_fields__)
    aliased = {name: keys[alias] for alias, name in _ALIASES.items() if alias in keys}
    return msgspec.convert(aliased | keys, _Line, strict=False)


def _check(place: str, line: _Line, block_tokens: int) -> None:
    ids, tokens = len(line.hash_ids or ()), line.input_length
    if ids and not tokens // block_tokens <= ids <= -(-tokens // block_tokens):
        raise InputError(
            f"{place}: {ids:,} hash_ids do not fit {tokens:,} tokens in blocks of {block_tokens}. If the "
            "file has another block size, give it as mooncake-block-tokens in a --scenario."
        )
    if (line.timestamp or 0) > _LATEST_MS:
        raise InputError(
            f"{place}: the timestamp is too large for milliseconds, and looks like nanoseconds. "
            "Divide the timestamps by 1,000,000."
        )


def _check_unit(file: Path, requests: list[Request], tally: Tally) -> None:
    """A burst or a trickle may be meant, so only what cannot be milliseconds is refused."""
    named = named_sessions(requests)
    timed = [[one.time_ms for one in group if one.time_ms is not None] for group in named or [requests]]
    if not (span_ms := sum(max(times) - min(times) for times in timed if times)):
        return
    first_ms = min(min(times) for times in timed if times)
    if _UNIX_US[0] <= first_ms < _UNIX_US[1]:
        raise InputError(
            f"{file}: the timestamps look like Unix time in microseconds, and must be in milliseconds. "
            "Divide them by 1,000."
        )
    gap_ms = span_ms / sum(len(times) - 1 for times in timed if times)
    least_ms, most_ms = (_LEAST_TURN_MS, _MOST_TURN_MS) if named else (_LEAST_GAP_MS, _MOST_GAP_MS)
    if gap_ms < least_ms or _UNIX_S[0] <= first_ms < _UNIX_S[1]:
        doubt = "seconds, as GuideLLM's are, multiply them by 1,000"
    elif gap_ms > most_ms:
        doubt = "microseconds or nanoseconds, divide them"
    else:
        return
    seen = f"timestamps in milliseconds, {gap_ms:,.3f} ms apart on average"
    tally.inferred[f"{seen}. If they are {doubt}"] += sum(map(len, timed))


def _open_loop(requests: list[Request], scenario: Scenario) -> Trace:
    """With a stream for each request."""
    recorded_tokens = scenario.mooncake_block_tokens
    # Its blocks are so large that merging them would lose most reuse, so each is made smaller instead.
    block_tokens = max(1, recorded_tokens // scenario.shrink_tokens)
    times_ms = [one.time_ms or 0.0 for one in requests]
    first_ms, seen = min(times_ms), dict[int, int]()
    streams = []
    for number in sorted(range(len(requests)), key=times_ms.__getitem__):
        one = requests[number]
        call = Call(
            start_s=(times_ms[number] - first_ms) / 1000 / scenario.shrink_pauses,
            duration_s=0.0,
            input_tokens=max(1, one.input_tokens * block_tokens // recorded_tokens),
            output_tokens=scenario.output_tokens or round(one.output_tokens / scenario.shrink_tokens),
            blocks=one.whole,  # a partial block cannot be reused
            ideal_blocks=reuse_blocks(one.whole, seen),
            kept_blocks=0,
            lead_blocks=0,
            waits=(),
            listed_blocks=one.listed if count_blocks(one.listed) > count_blocks(one.whole) else None,
        )
        streams.append(Stream(f"request:{number + 1}", (call,), None))
    return open_loop_trace(streams[: scenario.max_turns], block_tokens)


def open_loop_trace(streams: list[Stream], block_tokens: int) -> Trace:
    return Trace(
        id="mooncake",
        block_tokens=block_tokens,
        streams=tuple(streams),
        order=tuple((number, 0) for number in range(len(streams))),
        orphaned_calls=0,
        open_loop=True,
    )


FORMAT = Format(
    name="mooncake",
    title="Mooncake traces",
    recognises=lambda first: (
        "input_length" in first or "hash_ids" in first or {"input_tokens", "output_tokens"} <= first.keys()
    ),
    read=_read,
    is_log=False,
)
