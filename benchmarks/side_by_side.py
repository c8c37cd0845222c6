"""agentbench, a bare socket reader and AIPerf, in turn, against timed_server.py.

    python benchmarks/side_by_side.py TRACES [--aiperf ENVIRONMENT] [--duration SECONDS] [--runs N]

Both tools replay the first 100 traces at concurrency 72, from the same instants, with primers and no
further warm-up. The bare reader sends requests of agentbench's sizes at agentbench's moments. A
request's error is the TTFT that the client measured, less the server's own time from the request's
beginning to its first token. agentbench and the reader take turns, and their figures are medians.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from clients import copy_traces, notes, run_agentbench, run_aiperf, run_bare, timed_server

CONC, TRACES, START_RANGE = 72, 100, (0.25, 0.75)
# Three times the recorded request rate: harder on a client, and 1,000 requests come sooner.
IDLE_CAP_S = 5
# The first run fills its cache.
AIPERF_RUNS = ("AIPerf cold", "AIPerf cached")
COLUMNS = (
    "start s",
    "peak MB",
    "window µs/chunk",
    "whole µs/chunk",
    "error p50 ms",
    "error p99 ms",
    "requests",
)


def errors(calls, log):
    errors_ms = [1e3 * abs(c.ttft_s - (log[c.note]["first_s"] - log[c.note]["began_s"])) for c in calls]
    return [*np.percentile(errors_ms, (50, 99)), len(calls)]


def figures(cost, calls, log):
    """The window is from the first measured request to the last one's beginning."""
    began_s = [log[call.note]["began_s"] for call in calls]
    start_s, end_s = min(began_s), max(began_s)
    in_window = 0.0
    for note in log.values():
        if note["sent"] > 1 and note["first_s"] < end_s:
            last_s = note.get("end_s", note["first_s"] + 0.02 * note["sent"])
            in_window += note["sent"] * min(1, (end_s - note["first_s"]) / (last_s - note["first_s"]))
    return [
        log[1]["began_s"] - cost.began_s,
        cost.peak_mb,
        1e6 * cost.cpu_between_s(start_s, end_s) / in_window,
        1e6 * cost.cpu_s[-1][1] / sum(note["sent"] for note in log.values()),
        *errors(calls, log),
    ]


def show(name, row):
    print(f"{name:34}", *(f"{v:>16,.2f}" for v in row), flush=True)


def in_turn(traces, folder, duration_s):
    folder.mkdir()
    with timed_server() as (url, _):
        cost, calls, _ = run_agentbench(url, traces, folder / "ours", CONC, duration_s)
        show(f"  run {folder.name}: agentbench", ours := figures(cost, calls, log := notes(url)))
    with timed_server() as (url, _):
        plan = sorted((log[call.note] for call in calls), key=lambda note: note["began_s"])
        # It loads no traces, and its peak memory would be that of this process, which it is forked from.
        bare = [np.nan, np.nan, *figures(*run_bare(url, plan, folder), notes(url))[2:]]
        show(f"  run {folder.name}: bare reader", bare)
    return ours, bare


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("traces", type=Path, help="a folder of WEKA traces")
    parser.add_argument("--aiperf", type=Path, help="a virtual environment with AIPerf")
    parser.add_argument("--duration", type=float, default=180, help="enough for 1,000 requests")
    parser.add_argument("--runs", type=int, default=5, help="of agentbench and the reader")
    given = parser.parse_args()
    print(" " * 34, *(f"{name:>16}" for name in COLUMNS))

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        traces = copy_traces(sorted(given.traces.glob("*.json"))[:TRACES], folder / "traces", IDLE_CAP_S)
        pairs = [in_turn(traces, folder / str(number), given.duration) for number in range(given.runs)]
        ours, bare = np.median(pairs, axis=0)
        # In a run of its own, since watching the memory of several processes so closely would slow them.
        with timed_server() as (url, _):
            cost, _, _ = run_agentbench(url, traces, folder / "memory", CONC, 1, closely=True, grace_s=0)
        ours[COLUMNS.index("peak MB")] = max(cost.peak_mb, ours[COLUMNS.index("peak MB")])
        show("agentbench", ours)
        show("bare reader", bare)
        for number, title in enumerate(AIPERF_RUNS if given.aiperf else ()):
            with timed_server() as (url, _):
                load = (traces, folder / f"theirs{number}", CONC, given.duration, START_RANGE)
                cost, calls = run_aiperf(given.aiperf, url, *load)
                show(title, theirs := figures(cost, calls, notes(url)))
                show("  over agentbench's", theirs / ours)


if __name__ == "__main__":
    main()
