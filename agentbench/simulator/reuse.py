"""How much of a workload a cache of some size would serve, counted in the traces' own blocks."""

from collections.abc import Iterator, Sequence
from heapq import heapreplace

from agentbench.core.blocks import Runs
from agentbench.core.cores import shared_out
from agentbench.simulator.cache import Lru
from agentbench.workload.trace import Trace


def hit_rates(traces: list[Trace], capacities_tokens: Sequence[float], conc: int) -> list[float | None]:
    """For an LRU of each size, with `conc` traces live at once at their recorded times."""
    calls = [call[2:] for call in sorted(_timed(traces, conc), key=lambda call: call[:2])]
    blocks = sum(trace.blocks() for trace in traces)
    hits = shared_out(
        lambda n: _hits(calls, capacities_tokens[n]), len(capacities_tokens), worth_it=len(calls) > 5000
    )
    return [found / blocks if blocks else None for found in hits]


def _timed(traces: list[Trace], conc: int) -> Iterator[tuple[float, int, Runs, int]]:
    free_s = [0.0] * conc
    for number, trace in enumerate(traces):
        calls, began_s = trace.calls(), free_s[0]
        time_s = began_s
        for call in calls:
            time_s = max(time_s, began_s + call.start_s - calls[0].start_s)
            runs = tuple(
                (first * len(traces) + number, count) for first, count in call.listed_blocks or call.blocks
            )
            yield time_s, number, runs, trace.block_tokens
        heapreplace(free_s, time_s)


def _hits(calls: list[tuple[Runs, int]], capacity_tokens: float) -> int:
    held, hits = Lru(), 0
    for runs, block_tokens in calls:
        # In tokens, since traces may differ in their block size.
        for first, count in runs:
            found = min(count, held.reach(first, 0) // block_tokens)
            hits += found
            if found < count:
                break
        for first, count in reversed(runs):
            held.put(first, 0, count * block_tokens)
        if held.blocks > capacity_tokens:
            held.shrink_to(int(capacity_tokens) // block_tokens * block_tokens)
    return hits
