"""Progress on standard error: a view that redraws on a terminal, or else a plain line now and then."""

import contextlib
import math
import os
import statistics
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TextIO

from agentbench.core.records import COMPLETED, Request, Sample
from agentbench.core.text import number, percent, printable
from agentbench.results.columns import Floats, columns_of
from agentbench.results.counters import UNKNOWN, Growth

REDRAW_S, PLAIN_LINE_S = 0.5, 30.0
_RECENT_REQUESTS = 200


@dataclass(slots=True)
class Progress:
    """Written by the event loop, read by the view's thread."""

    title: str
    clock: Callable[[], float]
    phase: Callable[[], str] = lambda: "starting"
    in_flight: Callable[[], int] = lambda: 0
    window_s: tuple[float, float] | None = None
    recent: deque[Request] = field(default_factory=lambda: deque(maxlen=_RECENT_REQUESTS))
    done: int = 0
    lost: int = 0
    output_tokens: int | None = None
    growth: Growth = UNKNOWN

    def say(self, phase: str) -> None:
        self.phase = lambda: phase

    def see(self, record: Request | Sample) -> None:
        """A sample is one of the pool's."""
        if isinstance(record, Sample):
            if record.mark == "open" or self.growth.before:
                self.growth = Growth(self.growth.before or record.values, record.values)
        elif record.phase == "measure" and record.status in COMPLETED:
            self.done += 1
            self.recent.append(record)
            if record.output_tokens is not None:
                self.output_tokens = (self.output_tokens or 0) + record.output_tokens
        elif record.phase == "measure":
            self.lost += 1

    def lines(self) -> list[str]:
        now_s = self.clock()
        if self.window_s is None:
            return [self.title, f"{self.phase()}, {_minutes(now_s)} so far, {self.in_flight()} in flight"]
        open_s, end_s = self.window_s
        phase = f"{self.phase()}, {_minutes(max(0, end_s - now_s))} left"
        recent, shares = columns_of(self.recent.copy()), self.growth.cache_shares()
        ttft, tpot = _median_ms(recent.ttft_s), _median_ms(recent.tpot_s)
        output_tps = self.output_tokens and self.output_tokens / max(now_s - open_s, 1e-3)
        return [
            self.title,
            f"{phase}, {self.in_flight()} in flight, {self.done:,} done, {self.lost:,} lost",
            f"recent TTFT {ttft} ms, TPOT {tpot} ms; {number(output_tps)} output tokens/s",
            f"prompt from GPU {percent(shares.gpu_share)}, host {percent(shares.host_share)}, "
            f"computed {percent(shares.computed_share)}",
        ]


def _minutes(seconds: float) -> str:
    return f"{int(seconds) // 60}:{int(seconds) % 60:02}"


def _median_ms(values_s: Floats) -> str:
    known = [value for value in values_s.tolist() if not math.isnan(value)]
    return number(statistics.median(known) if known else None, 1e3)


class LiveView:
    """A context. It writes from a thread, since a terminal can block, and does little, to spare the GIL."""

    def __init__(self, progress: Progress, stream: TextIO) -> None:
        self._progress = progress
        self._stream = stream
        self._redraws = stream.isatty() and os.getenv("TERM") != "dumb"
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._show, daemon=True)

    def __enter__(self) -> None:
        self._thread.start()

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._thread.join(timeout=2)

    def _show(self) -> None:
        with contextlib.suppress(OSError):  # a lost terminal must not end the run
            self._redraw() if self._redraws else self._print_lines()

    def _redraw(self) -> None:
        erase = ""
        while not self._stop.wait(REDRAW_S if erase else 0):
            lines = self._progress.lines()
            # Wrapping is off while drawing, so that each line takes one row in any width.
            self._write(f"{erase}\x1b[?7l{printable(os.linesep.join(lines))}\n\x1b[?7h")
            erase = f"\x1b[{len(lines)}F\x1b[J"
        self._write(erase)

    def _print_lines(self) -> None:
        self._write(printable(self._progress.title) + "\n")
        while not self._stop.wait(PLAIN_LINE_S):
            self._write(f"{time.strftime('%H:%M:%S')} {printable(' | '.join(self._progress.lines()))}\n")

    def _write(self, text: str) -> None:
        self._stream.write(text)
        self._stream.flush()
