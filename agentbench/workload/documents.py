"""A trace file's text, a document at a time."""

from collections.abc import Callable, Iterator
from itertools import count
from pathlib import Path

from agentbench.core.errors import InputError

MAX_TRACE_CHARACTERS = 512 * 2**20
_PIECE_CHARACTERS = 2**22


def documents(file: Path, *, by_line: bool) -> Iterator[tuple[str, str]]:
    """Each with its place."""
    try:
        with file.open(encoding="utf-8-sig") as stream:
            read = stream.readline if by_line else stream.read
            for number in count(1):
                place = f"{file}:{number}" if by_line else str(file)
                if not (text := _document(read, place, "\n" if by_line else None)):
                    break
                if not (by_line and text.isspace()):
                    yield place, text
            if not file.stat().st_size:
                raise InputError(f"{file}: the file is empty. Mend or remove it.")
    except UnicodeDecodeError:
        raise InputError(
            f"{file}: not UTF-8 text. Unpack it if it is an archive, or save it as UTF-8."
        ) from None
    except OSError as error:
        raise InputError(f"{file}: cannot be read: {error.strerror}.") from None


def _document(read: Callable[[int], str], place: str, ending: str | None) -> str:
    """In pieces, so that one past the limit is refused before it is held twice."""
    pieces, characters = [], 0
    while piece := read(_PIECE_CHARACTERS):
        pieces.append(piece)
        if (characters := characters + len(piece)) > MAX_TRACE_CHARACTERS:
            raise InputError(f"{place}: a trace may have {MAX_TRACE_CHARACTERS:,} characters at most.")
        if piece[-1] == ending:
            break
    return "".join(pieces)
