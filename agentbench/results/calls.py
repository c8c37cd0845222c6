"""What a comparison keeps of a point's requests, which is a tenth of their size as records."""

from dataclasses import dataclass
from hashlib import blake2b
from operator import attrgetter

import numpy as np

from agentbench.results.columns import Floats, Ids
from agentbench.results.figures import arrivals, window_s
from agentbench.results.folder import Run
from agentbench.results.metrics import LATENCIES


@dataclass(frozen=True, slots=True, kw_only=True)
class Calls:
    """The completed ones, in the order sent. Ids mean the same in every run, and NaN is not observed."""

    call: Ids
    trace: Ids
    play: Ids  # of a trace, in a lane
    seconds: dict[str, Floats]  # by the name of each latency that is compared


@dataclass(frozen=True, slots=True, kw_only=True)
class Arrivals:
    """Each request's part in the window's throughput."""

    lane: Floats
    moment: Floats  # of its first token, from 0 to 1 over the window
    input_tps: Floats
    output_tps: Floats


def read_calls(run: Run) -> Calls:
    done, order = run.completed_columns, np.argsort(run.completed_columns.start_s, kind="stable")
    places: dict[tuple[int, int, str, str], int] = {}
    streams = map(attrgetter("lane", "play", "trace", "stream"), run.completed)
    place = np.array([places.setdefault(stream, len(places)) for stream in streams], np.int64)
    # The requests of an open-loop trace are no conversation, so each counts as a trace of its own.
    ids = [(_number(key), _number(key[2 + run.manifest.open_loop]), _number(key[:2])) for key in places]
    stream, trace, play = np.array(ids, np.int64).reshape(-1, 3)[place[order]].T
    return Calls(
        call=stream + done.turn[order].astype(np.int64),
        trace=trace,
        play=play,
        seconds={latency.name: latency.seconds(done)[order] for latency in LATENCIES if latency.compared},
    )


def read_arrivals(run: Run) -> Arrivals:
    open_s, end_s = window_s(run) or (-2.0, -1.0)  # nothing arrives in a window that never opened
    counted, input_tokens, output_tokens = arrivals(run, end_s)
    span_s = end_s - open_s
    return Arrivals(
        lane=counted.lane,
        moment=np.clip((counted.first_s - open_s) / span_s, 0, 1),
        input_tps=input_tokens / span_s,
        output_tps=output_tokens / span_s,
    )


def _number(name: object) -> int:
    """Python's own hash differs from one process to the next."""
    return int.from_bytes(blake2b(ascii(name).encode(), digest_size=7).digest())
