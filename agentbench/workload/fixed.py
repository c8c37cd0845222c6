"""Calls of a fixed size that share nothing. Each is a trace of its own, so a lane sends them back to back."""

import random
from collections.abc import Iterator

from agentbench.workload.recording import RecordedCall, Recording

_TRACES = 1009  # a prime, so that lanes spread evenly over them
_BLOCK_TOKENS = 64


def fixed_calls(
    input_tokens: int, output_tokens: int, shortest_share: float, seed: int
) -> Iterator[Recording]:
    rng = random.Random(f"fixed:{seed}")
    for number in range(_TRACES):
        sizes = [rng.randint(max(1, int(n * shortest_share)), n) for n in (input_tokens, output_tokens)]
        # With no blocks the prompt is all tail, and a tail opens with a tag of its own for each play.
        call = RecordedCall(0.0, 0, 0.0, "", sizes[0], sizes[1], ())
        name = f"fixed_{number:04}"
        yield Recording(id=name, block_tokens=_BLOCK_TOKENS, preamble_tokens=0, calls=(call,), subagents=())
