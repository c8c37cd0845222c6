"""How much of a workload a cache of some size would serve, counted in the traces' own blocks."""

import itertools
import math
import random
from collections.abc import Iterator, Sequence
from heapq import heapreplace

from agentbench.core.blocks import Runs, count_blocks
from agentbench.core.cores import shared_out
from agentbench.simulator.cache import Lru
from agentbench.workload.trace import Trace

# A cache is large enough once it serves this much of what an unlimited one would.
ENOUGH_SHARE = 0.95
_PRECISION = 1.05
# Few agents are followed for longer, so that they too go through many traces.
_LEAST_SPAN_S, _AGENT_SECONDS, _MOST_CALLS = 3600.0, 200 * 3600.0, 20_000
_FEWEST_CALLS_EACH = 12
_LEAST_GAP_S, _MOST_PLAYS = 0.001, 2**20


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


def needed_tokens(traces: list[Trace], agents: int, pause_cap_s: float) -> int:
    """The LRU cache with which so many agents at once get ENOUGH_SHARE of what an unlimited one gives."""
    calls = [call[2:] for call in sorted(_steady(traces, agents, pause_cap_s), key=lambda call: call[:2])]
    enough = ENOUGH_SHARE * _hits(calls, math.inf)
    low, high = 1.0, float(sum(count_blocks(runs) * block_tokens for runs, block_tokens in calls))
    while enough and high > _PRECISION * low:
        middle = math.sqrt(low * high)
        low, high = (low, middle) if _hits(calls, middle) >= enough else (middle, high)
    return round(high) if enough else 0


def _steady(traces: list[Trace], agents: int, pause_cap_s: float) -> Iterator[tuple[float, int, Runs, int]]:
    """Each agent begins within a trace, and takes the next when it ends. No two plays share a block."""
    rng, plays = random.Random(0), itertools.count()
    order = itertools.cycle(rng.sample(traces, len(traces)))
    span_s = max(_LEAST_SPAN_S, _AGENT_SECONDS / agents)
    # More would only go through the same calls again.
    each = max(_FEWEST_CALLS_EACH, min(_MOST_CALLS, 2 * sum(len(trace.order) for trace in traces)) // agents)
    for _ in range(agents):
        time_s, left = 0.0, each
        while time_s < span_s and left > 0:
            trace, play = next(order), next(plays)
            calls = trace.calls()
            calls = calls[0 if time_s else rng.randrange(len(calls)) :][:left]
            left -= len(calls)
            for call, after in zip(calls, [*calls[1:], calls[-1]], strict=True):
                if time_s < span_s:
                    runs = tuple((first * _MOST_PLAYS + play, blocks) for first, blocks in call.blocks)
                    yield time_s, play, runs, trace.block_tokens
                gap_s = call.duration_s if after is call else after.start_s - call.start_s
                time_s += min(max(gap_s, _LEAST_GAP_S), call.duration_s + pause_cap_s)
