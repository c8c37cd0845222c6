"""A source file's JSON, a document at a time. A name that ends in .gz is unpacked as it is read."""

import gzip
import io
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import TextIO, TypeVar

import msgspec

from agentbench.core.errors import InputError
from agentbench.workload.tally import Tally

MAX_TRACE_CHARACTERS = 512 * 2**20
_PIECE_CHARACTERS = 2**22
_TOLD_EVERY = 256  # documents
T = TypeVar("T")


def suffix_of(file: Path) -> str:
    return Path(file.name.lower().removesuffix(".gz")).suffix


def decoded(
    file: Path, decode: Callable[[str], T], what: str, tally: Tally, *, live: bool = False
) -> Iterator[tuple[str, T]]:
    """Each document with its place. `decode` raises ValueError for one that is no usable `what`.

    A `live` file is a log that may still be written, or not yet.
    """
    found = 0
    for place, text in documents(file, tally.on_bytes):
        try:
            document = decode(text)
        except (ValueError, RecursionError) as error:
            if live and not text.endswith("\n") and place != str(file) and not _is_json(text):
                tally.skipped["last lines of a log that were not yet whole"] += 1
                continue
            raise unusable(place, what, error) from None
        found += 1
        yield place, document
    if not (found or live):
        raise InputError(f"{file}: the file is empty. Fix or remove it.")


def unusable(place: str, what: str, cause: object) -> InputError:
    return InputError(
        f"{place}: not a usable {what}: {cause}. Fix or remove it. See docs/guides/own-traffic.md#formats."
    )


def documents(file: Path, on_bytes: Callable[[int], None] = lambda _: None) -> Iterator[tuple[str, str]]:
    """A line each, unless it is a .json file whose first line is only the beginning of its JSON."""
    with _opened(file) as (stream, raw):
        told, is_first = 0, suffix_of(file) == ".json"
        for number in count(1):
            if not (text := _document(stream.readline, place := f"{file}:{number}", "\n")):
                break
            if number % _TOLD_EVERY == 0:
                on_bytes(raw.tell() - told)
                told = raw.tell()
            if text.isspace():
                continue
            if is_first and not _is_json(text):
                place, text = str(file), text + _document(stream.read, str(file), None)
            is_first = False
            yield place, text
        on_bytes(raw.tell() - told)


def _is_json(text: str) -> bool:
    try:
        msgspec.json.decode(text, type=msgspec.Raw)
    except (ValueError, RecursionError):
        return False
    return True


@contextmanager
def _opened(file: Path) -> Iterator[tuple[TextIO, io.BufferedReader]]:
    """A kill can tear a log within a character, and no text is ever kept, so a bad byte is only replaced."""
    try:
        with file.open("rb") as raw:
            unpacked = gzip.GzipFile(fileobj=raw) if file.suffix.lower() == ".gz" else raw
            with io.TextIOWrapper(unpacked, encoding="utf-8-sig", errors="replace") as stream:
                yield stream, raw
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{file}: cannot be read: {getattr(error, 'strerror', None) or error}.") from None


def _document(read: Callable[[int], str], place: str, ending: str | None) -> str:
    """In pieces, so that one past the limit is refused before it is held twice."""
    pieces, characters = [], 0
    while piece := read(_PIECE_CHARACTERS):
        if "\0" in piece[:4096].strip("\0"):
            raise InputError(f"{place}: not UTF-8 text. Unpack it if it is an archive, or save it as UTF-8.")
        pieces.append(piece)
        if (characters := characters + len(piece)) > MAX_TRACE_CHARACTERS:
            raise InputError(f"{place}: a trace may have {MAX_TRACE_CHARACTERS:,} characters at most.")
        if piece[-1] == ending:
            break
    return "".join(pieces)
