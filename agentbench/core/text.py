"""Figures and other people's words, as text for a terminal."""

import contextlib
import re
import sys
import textwrap
import time
from collections.abc import Callable, Iterable, Iterator, Sequence

ABSENT = "-"
SIMULATED = "SIMULATED: costs come from a profile, not from a GPU. These figures rank no real backends."
DRY = (
    "DRY RUN: vLLM ran over pretend GPUs. It shows nothing of kernels, activation memory or speed, nor of "
    "ROCm code that the CUDA build lacks."
)
_WIDTH = 100
_COUNT_EVERY_S = 3.0


def printable(text: str) -> str:
    """A server's or a file's words must not reach the terminal as control codes."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def one_line(text: str) -> str:
    """A newline in a name could forge a line of ours."""
    return printable(text).replace("\n", " ")


def wrapped(text: str, first: str = "", rest: str = "") -> list[str]:
    unbroken = textwrap.TextWrapper(_WIDTH, first, rest, break_on_hyphens=False, break_long_words=False)
    return unbroken.wrap(one_line(text))


def markdown(text: str) -> str:
    """Other people's names must not become markup. Only an unseen space stops links and mentions."""
    text = re.sub(r"([\\`*_\[\]<>|~&$!])", r"\\\1", one_line(text))
    return re.sub(r"(@|#|:(?=//)|www(?=\.))", "\\1\u200b", text)


def listed(things: Iterable[object], word: str = "and") -> str:
    """a, b and c"""
    *most, last = map(str, things)
    return f"{', '.join(most)} {word} {last}" if most else last


def json_text(value: object) -> str:
    from msgspec import json  # several times quicker than the standard one, which shows in a large plan

    return json.format(json.encode(value)).decode()


def tell(*lines: str) -> None:
    with contextlib.suppress(OSError):  # a lost terminal must not end the run
        for line in lines:
            print(printable(line), file=sys.stderr, flush=True)


@contextlib.contextmanager
def counting(what: str, total: int) -> Iterator[Callable[..., None]]:
    """Gives a function that counts what is done: on one line of a terminal, or else now and then."""
    redraws, done, said_s = sys.stderr.isatty(), 0, time.monotonic()

    def draw(text: str) -> None:
        with contextlib.suppress(OSError):
            print(f"\r\x1b[K{text}", end="", file=sys.stderr, flush=True)

    def step(more: int = 1) -> None:
        nonlocal done, said_s
        done += more
        if redraws:
            draw(f"{what}: {done:,} of {total:,}")
        elif time.monotonic() - said_s > _COUNT_EVERY_S:
            tell(f"{what}: {done:,} of {total:,}")
            said_s = time.monotonic()

    step(0)
    try:
        yield step
    finally:
        if redraws:
            draw("")


def number(value: float | None, scale: float = 1.0) -> str:
    """At least three significant digits."""
    if value is None:
        return ABSENT
    value *= scale
    return f"{value:,.{0 if value >= 100 or not value else 1 if value >= 10 else 2 if value >= 1 else 3}f}"


def tokens_text(tokens: float) -> str:
    return f"{tokens / 1e6:.2f}M" if tokens >= 1e6 else f"{tokens:,.0f}"


def percent(share: float | None, digits: int = 1) -> str:
    return ABSENT if share is None else f"{share:.{digits}%}"


def columns(rows: Sequence[Sequence[str]], left: int | Sequence[int]) -> list[str]:
    """Never cut to the terminal's width: half a number is a wrong one. These, or so many, align left."""
    left = range(left) if isinstance(left, int) else left
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            cell.ljust(width) if i in left else cell.rjust(width)
            for i, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    ]
