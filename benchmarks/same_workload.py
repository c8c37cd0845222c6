"""Whether agentbench and AIPerf send the same calls, for ten traces with subagents, from the first turn.

    python benchmarks/same_workload.py TRACES AIPERF_ENVIRONMENT

The server answers in 50 ms, and counts each message with the tokenizer that both tools size prompts by.
"""

import json
import sys
import tempfile
from collections import Counter, defaultdict
from itertools import pairwise
from pathlib import Path

import numpy as np
from clients import TOKENIZER, copy_traces, notes, run_agentbench, run_aiperf, timed_server

from agentbench.core.scenario import Scenario
from agentbench.workload.corpus import load_traces

TRACES, DURATION_S, IDLE_CAP_S, SPEED = 10, 110, 0.4, 120
APART_S = 0.15  # two calls that are closer than this may change places by chance


def first_plays(calls, log):
    """The notes of each stream, by its trace and its output lengths."""
    streams = defaultdict(list)
    for call in sorted(calls, key=lambda call: call.note):
        streams[call.trace, call.stream].append(log[call.note])
    found = {}
    for (trace, _), own in streams.items():
        found.setdefault((trace, tuple(note["asked"] for note in own)), own)
    return found


def spread(values):
    low, middle, high = np.percentile(values, (1, 50, 99))
    return f"{min(values):+.3f} to {max(values):+.3f}; p1 {low:+.3f}, p50 {middle:+.3f}, p99 {high:+.3f}"


def compare(ours, theirs, traces):
    streams = {(t.id, tuple(c.asked_tokens for c in s.calls)): s for t in traces for s in t.streams}
    recorded = sum(len(trace.order) + trace.orphaned_calls for trace in traces)
    shared = [key for key in ours if key in theirs]
    pairs = [pair for key in shared for pair in zip(ours[key], theirs[key], strict=True)]
    print(f"streams with the same output lengths in the same order: {len(shared)} of our {len(ours)}")
    print(f"they hold {len(pairs)} of the {recorded} recorded calls")
    for key in ours.keys() - theirs.keys():
        print("  only ours:", key[0], len(key[1]), "calls")
    # AIPerf's later plays are cut off by the end of its run.
    extra = [k for k in theirs if not any((trace, asked[: len(k[1])]) == k for trace, asked in ours)]
    print("streams of AIPerf's that are neither one of ours nor the start of one:", len(extra))
    alike = [(a, b) for a, b in pairs if [m[0] for m in a["messages"]] == [m[0] for m in b["messages"]]]
    print(f"same roles: {len(alike)} of {len(pairs)}")
    sizes = [[sum(count for _, count in note["messages"]) for note in pair] for pair in pairs]
    print("prompt tokens, AIPerf's less ours, in percent:", spread([100 * (b / a - 1) for a, b in sizes]))
    by_message = [y[1] - x[1] for a, b in alike for x, y in zip(a["messages"], b["messages"], strict=True)]
    print("tokens of a message, AIPerf's less ours:", spread(by_message))

    def pauses(own):
        return [later["began_s"] - earlier["end_s"] for earlier, later in pairwise(own)]

    gaps, late_s = defaultdict(list), []
    for key in filter(streams.__contains__, shared):
        steps = zip(pairwise(streams[key].calls), pauses(ours[key]), pauses(theirs[key]), strict=True)
        for (earlier, call), a, b in steps:
            gaps["that wait for another stream" if call.waits else "within a stream"].append(b - a)
            if not call.waits:
                late_s.append(a - max(0, call.start_s - earlier.start_s - earlier.duration_s))
    print(f"our pauses within a stream, less the trace's: {spread(late_s)} s")
    for kind, own in gaps.items():
        apart = sum(abs(gap) > APART_S for gap in own)
        print(f"{len(own)} pauses {kind}, AIPerf's less ours: {spread(own)} s; {apart} beyond {APART_S}")
    order = Counter()
    for trace in {key[0] for key in shared}:
        calls = [
            (key, a, b)
            for key in shared
            if key[0] == trace
            for a, b in zip(ours[key], theirs[key], strict=True)
        ]
        order.update(
            b["began_s"] < later_b["began_s"]
            for key, a, b in calls
            for later_key, later_a, later_b in calls
            if key != later_key and later_a["began_s"] - a["began_s"] > APART_S
        )
    print(f"pairs of calls in different streams that go in the same order: {order[True]} of {order.total()}")


def main(source, aiperf):
    sizes = {}
    for path in sorted(source.glob("*.json")):
        if '"subagent"' in (text := path.read_text()):
            sizes[path] = sum(len(entry.get("requests", [entry])) for entry in json.loads(text)["requests"])
    chosen = sorted(sizes, key=sizes.get)[:TRACES]
    server = {"python": aiperf / "bin" / "python"}
    flags = ("--first-s", 0.05, "--token-s", 0, "--tokenizer", TOKENIZER)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        traces = copy_traces(chosen, folder / "traces", IDLE_CAP_S, SPEED)
        with timed_server(*flags, **server) as (url, _):
            _, calls, _ = run_agentbench(url, traces, folder / "ours", TRACES, DURATION_S, start_range=[0, 0])
            ours = first_plays([call for call in calls if call.stream.split()[1] == "0"], notes(url))
        with timed_server(*flags, **server) as (url, _):
            _, calls = run_aiperf(aiperf, url, traces, folder / "theirs", TRACES, DURATION_S, (0, 0))
            theirs = first_plays(calls, notes(url))
        compare(ours, theirs, load_traces(Scenario(traces=str(traces)), 0))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
