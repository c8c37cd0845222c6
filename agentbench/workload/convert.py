"""Writes recordings as WEKA traces."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

from agentbench.core.blocks import block_ids
from agentbench.core.errors import InputError
from agentbench.workload.recording import RecordedCall, Recording, Subagent
from agentbench.workload.sessions import Agent, Session, recordings
from agentbench.workload.tally import Tally

FILE = "traces.jsonl"


@contextmanager
def converting(folder: Path, *, is_anonymous: bool) -> Iterator[Callable[[Recording], None]]:
    """The file appears only once it is whole. Recordings that may hold names are made anonymous first."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"--out {folder} is there already, and nothing is written over. Name a new folder.")
    partial, written = folder / f".{FILE}.partial", 0

    def write(recording: Recording) -> None:
        nonlocal written
        for one in [recording] if is_anonymous else recordings([_session(recording)], Tally()):
            _write(file, one, f"session-{(written := written + 1):05}")

    try:
        folder.mkdir(parents=True, exist_ok=True)
        with partial.open("xb") as file:
            try:
                yield write
                file.flush()
                os.rename(partial, folder / FILE)
            finally:
                partial.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"--out {folder}: cannot be written: {error.strerror}.") from None


def _session(recording: Recording) -> Session:
    subagents = [Agent(list(one.calls), one.preamble_tokens) for one in recording.subagents]
    return Session(Agent(list(recording.calls), recording.preamble_tokens), subagents, recording.block_tokens)


def _write(file: BinaryIO, recording: Recording, name: str) -> None:
    """A call at a time, since a long session's ids would fill the memory."""

    def with_requests(keys: dict[str, Any], entries: list[RecordedCall | Subagent]) -> None:
        file.write(msgspec.json.encode(keys)[:-1] + b',"requests":[')
        for place, entry in enumerate(entries):
            file.write(b"," * bool(place))
            if isinstance(entry, Subagent):
                about = {
                    "type": "subagent",
                    "t": entry.start_s,
                    "agent_id": entry.name,
                    "subagent_type": "agent",
                }
                more = {
                    "status": "completed",
                    "models": _models(entry.calls),
                    "system_tokens": entry.preamble_tokens,
                }
                with_requests(about | more, [*entry.calls])
            else:
                sizes = {"in": entry.input_tokens, "out": entry.output_tokens, "api_time": entry.duration_s}
                call = {"type": "s", "t": entry.start_s, "model": entry.model, **sizes}
                file.write(msgspec.json.encode(call | {"hash_ids": block_ids(entry.blocks)}))
        file.write(b"]}")

    head = {"id": name, "models": _models(recording.calls), "block_size": recording.block_tokens}
    entries: list[RecordedCall | Subagent] = [*recording.calls, *recording.subagents]
    more = {"hash_id_scope": "local", "system_tokens": recording.preamble_tokens}
    with_requests(head | more, sorted(entries, key=lambda entry: entry.position))
    file.write(b"\n")


def _models(calls: tuple[RecordedCall, ...]) -> list[str]:
    return list(dict.fromkeys(call.model for call in calls))
