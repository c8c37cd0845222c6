"""The folder of a measurement: the record by which it is resumed, and the files that we wrote from it."""

import hashlib
import os
from pathlib import Path
from typing import Any

import msgspec
from msgspec import structs

from agentbench.collect.cell import Cell
from agentbench.core.errors import InputError
from agentbench.core.records import FORMAT
from agentbench.core.text import listed
from agentbench.results.folder import read_versioned, write_json, write_whole

RECORD = "measurement.json"


class Record(msgspec.Struct, frozen=True):
    format: int = FORMAT
    settings: dict[str, Any] = {}
    cells: list[Cell] = []
    written: list[str] = []  # the digest of each text that we gave a file


def check_free(out: Path, *, resume: bool) -> None:
    if (out / RECORD).exists():
        if read(out).cells and not resume:
            raise InputError(f"{out} holds a measurement. Add --resume, or choose another --out.")
        for path in out.glob("*.yaml"):
            _refuse_foreign(path, read(out))
    elif os.path.isdir(out) and any(name != ".lock" for name in os.listdir(out)):
        raise InputError(f"{out} holds other files than a measurement's. Choose a new folder as --out.")


def read(out: Path) -> Record:
    return read_versioned(out / RECORD, Record) if (out / RECORD).exists() else Record()


def begin(out: Path) -> None:
    """Marks it as ours, before a launch leaves its log there."""
    if not (out / RECORD).exists():
        write_json(out / RECORD, Record())


def refuse_mixing(out: Path, settings: dict[str, Any], launches: dict[Any, dict[str, Any]]) -> None:
    record = read(out)
    pairs = [(record.settings, settings), *((c.launch, launches[c.draft_tokens]) for c in record.cells)]
    changed = {name: None for then, now in pairs for name in then if then[name] != now.get(name)}
    if changed:
        seen = f"The cells in {out} were measured with other {listed(changed)}, as {RECORD} shows."
        raise InputError(f"{seen} Give the earlier settings, or choose another --out.")


def write(out: Path, settings: dict[str, Any], cells: list[Cell], files: dict[str, str]) -> None:
    """The record comes first, so that no cell is lost to a kill or to a refusal."""
    earlier = read(out)
    written = dict.fromkeys((*earlier.written, *(_digest(text.encode()) for text in files.values())))
    write_json(out / RECORD, structs.replace(earlier, settings=settings, cells=cells, written=list(written)))
    for name, text in files.items():
        _refuse_foreign(out / name, earlier)
        write_whole(out / name, text.encode())


def _refuse_foreign(path: Path, record: Record) -> None:
    if path.exists() and _digest(path.read_bytes()) not in record.written:
        raise InputError(f"{path} is not as agentbench wrote it, and is left alone. Move it, then --resume.")


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
