"""Reads Mooncake's JSONL: a request a line, each due at its timestamp, with block ids that all share."""

from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta

from agentbench.core.blocks import BlockIndex, Runs, count_blocks, first_blocks, reuse_blocks
from agentbench.core.errors import InputError
from agentbench.core.scenario import Scenario
from agentbench.workload.documents import documents
from agentbench.workload.formats.format import Format
from agentbench.workload.recording import MAX_CALL_TOKENS
from agentbench.workload.trace import Call, Stream, Trace

MAX_REQUESTS = 2_000_000


class _Line(msgspec.Struct, forbid_unknown_fields=True):
    timestamp: Annotated[float, Meta(ge=0, le=1e16)]  # in milliseconds
    input_length: Annotated[int, Meta(ge=1, le=MAX_CALL_TOKENS)]
    output_length: Annotated[int, Meta(ge=0, le=MAX_CALL_TOKENS)]
    hash_ids: list[int] = []


def read_mooncake(file: Path, scenario: Scenario) -> Trace:
    """One trace, with a stream for each request."""
    recorded_tokens, index = scenario.mooncake_block_tokens, BlockIndex()
    # Its blocks are so large that merging them would lose most reuse, so each is made smaller instead.
    block_tokens = max(1, recorded_tokens // scenario.shrink_tokens)
    lines: list[tuple[float, int, int, Runs]] = []
    for place, text in documents(file):
        if len(lines) == MAX_REQUESTS:
            raise InputError(f"{place}: a Mooncake file may have {MAX_REQUESTS:,} requests at most.")
        line = _decode(place, text, recorded_tokens)
        lines.append((line.timestamp, line.input_length, line.output_length, index.runs(line.hash_ids)))

    first_ms, seen = min(line[0] for line in lines), dict[int, int]()
    streams = []
    for number, (time_ms, input_tokens, output_tokens, runs) in sorted(
        enumerate(lines), key=lambda e: e[1][0]
    ):
        whole = first_blocks(runs, input_tokens // recorded_tokens)  # a partial block cannot be reused
        call = Call(
            start_s=(time_ms - first_ms) / 1000 / scenario.shrink_pauses,
            duration_s=0.0,
            input_tokens=max(1, input_tokens * block_tokens // recorded_tokens),
            output_tokens=scenario.output_tokens or round(output_tokens / scenario.shrink_tokens),
            blocks=whole,
            ideal_blocks=reuse_blocks(whole, seen),
            kept_blocks=0,
            lead_blocks=0,
            waits=(),
            listed_blocks=runs if count_blocks(runs) > count_blocks(whole) else None,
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


def _decode(place: str, text: str, block_tokens: int) -> _Line:
    try:
        line = msgspec.json.decode(text, type=_Line, strict=False)
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{place}: not a usable Mooncake request: {error}. Mend or remove it; "
            "docs/workload.md has the format."
        ) from None
    ids, tokens = len(line.hash_ids), line.input_length
    if ids and not tokens // block_tokens <= ids <= -(-tokens // block_tokens):
        raise InputError(
            f"{place}: {ids:,} hash_ids do not fit {tokens:,} tokens in blocks of {block_tokens}. If the "
            "file has another block size, give it as mooncake-block-tokens in a --scenario."
        )
    return line


FORMAT = Format(
    name="mooncake",
    title="Mooncake traces",
    recognises=lambda first: "input_length" in first or "hash_ids" in first,
    read=lambda *_: iter(()),
    is_log=False,
)
