"""The prompts of a measurement: SPEED-Bench's coding category, or a file of the user's."""

import hashlib
import io
import json
import random
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from agentbench.core.errors import InputError
from agentbench.core.files import read_limited, user_path
from agentbench.workload.source import download

MAX_BYTES, MAX_PROMPTS = 64 * 2**20, 10_000
# The revision that InferenceX pins, and its digest of the 80 prompts that its curves were measured on.
SPEED_BENCH = (
    "hf://nvidia/SPEED-Bench@454f88454792dfa3ccfd7ef15fff248efde44cd1/qualitative/test-00000-of-00001.parquet"
)
GOLDEN_DIGEST = "6f1845452f1cfbc1930ea779ba6c3d5b437a9d5853eca199dd9b7619b20a0c18"
_PLACEHOLDER = "FULL BENCHMARK DATA SHOULD BE FETCHED"  # for text that SPEED-Bench may not pass on
_FORMS = 'Give a JSON object a line, with "prompt", "turns" or "messages", or name a file of lines .txt.'


@dataclass(frozen=True, slots=True)
class Prompts:
    texts: tuple[str, ...]  # shuffled, so that a sorted file's batches are alike
    digest: str
    notes: tuple[str, ...]


class _Message(msgspec.Struct):
    role: str
    content: Any = None


class _Row(msgspec.Struct):
    prompt: str | None = None
    turns: list[str] = []
    messages: list[_Message] = []
    category: Any = None


def load_prompts(typed: str | None) -> Prompts:
    try:
        path = user_path(typed) if typed else download(SPEED_BENCH)[0]
    except InputError as error:
        raise InputError(f"{error} The flag for it is --prompts.") from None
    rows = list(_rows(path))
    coding = [text for text, category in rows if category == "coding"] or [text for text, _ in rows]
    whole = [text for text in coding if _PLACEHOLDER not in text]
    texts = list(dict.fromkeys(whole))
    if not texts:
        raise InputError(f"{path}: holds no prompt. {_FORMS}")
    digest = hashlib.sha256(json.dumps(texts, ensure_ascii=False).encode()).hexdigest()
    random.Random(0).shuffle(texts)
    left_out = {
        "not of the category coding": len(rows) - len(coding),
        "SPEED-Bench's placeholders": len(coding) - len(whole),
        "repeated": len(whole) - len(texts),
    }
    notes = [f"{path.name}: left out, as {why}: {count:,}." for why, count in left_out.items() if count]
    return Prompts(tuple(texts), digest, tuple(notes))


def _rows(path: Path) -> Iterator[tuple[str, Any]]:
    """Each one's first user turn, and its category."""
    data = read_limited(path, MAX_BYTES)
    entries = _parquet(path, data) if data.startswith(b"PAR1") else _lines(path, data)
    for count, (number, entry) in enumerate(entries, 1):
        if count > MAX_PROMPTS:
            raise InputError(f"{path}:{number}: is past the limit of {MAX_PROMPTS:,} prompts.")
        try:
            row = msgspec.convert({"prompt": entry} if isinstance(entry, str) else entry, _Row)
        except msgspec.ValidationError as error:
            raise InputError(f"{path}:{number}: {error}. {_FORMS}") from None
        asked = (row.prompt, *row.turns[:1], *(one.content for one in row.messages if one.role == "user"))
        text = next((one for one in asked if one is not None), None)
        if not (isinstance(text, str) and text.strip()):
            raise InputError(f"{path}:{number}: has no text for a prompt. {_FORMS}")
        yield text, row.category


def _lines(path: Path, data: bytes) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(io.BytesIO(data), 1):
        try:
            if text := line.decode("utf-8-sig").strip():
                yield number, text if path.suffix.lower() == ".txt" else msgspec.json.decode(text)
        except UnicodeDecodeError:
            raise InputError(f"{path}:{number}: not UTF-8 text. Save it as UTF-8.") from None
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path}:{number}: {error}. {_FORMS}") from None


def _parquet(path: Path, data: bytes) -> Iterator[tuple[int, Any]]:
    try:
        from pyarrow import ArrowException, BufferReader, parquet
    except ImportError:
        raise InputError(f"{path.name} needs pyarrow. Install it, or give --prompts as JSON lines.") from None
    try:
        file = parquet.ParquetFile(BufferReader(data))
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        if sum(group.total_byte_size for group in groups) > MAX_BYTES:
            raise InputError(f"{path}: unpacks to more than the limit of {MAX_BYTES:,} bytes.")
        batches = file.iter_batches(batch_size=64, use_threads=False)
        yield from enumerate((row for batch in batches for row in batch.to_pylist()), 1)
    except (ArrowException, OSError) as error:
        raise InputError(f"{path}: not a readable Parquet file: {error}") from None
