"""Seeded sessions that resemble real ones, for runs without traces.

The tables are quantiles of the 393 coding-agent conversations in callanjfox/kv-cache-tester,
collected at WEKA; where a maximum is a lone outlier, the last entry is lower, to keep the mean.
Values are drawn independently, so a generated session has no long stretches of fast or slow turns.
"""

import random
from bisect import bisect_right
from collections.abc import Iterator
from itertools import count

from agentbench.core.blocks import Runs, count_blocks, first_blocks
from agentbench.workload.recording import RecordedCall, Recording, Subagent

TRACES = 400
BLOCK_TOKENS = 64

_LEVELS = (0.0, 0.01, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.99, 1.0)
_TURNS = (3, 3, 4, 6, 17, 43, 90, 150, 217, 350, 514)
_FIRST_TOKENS = (6343, 10260, 13006, 15427, 18500, 26790, 109637, 261387, 373818, 570664, 845868)
_PREAMBLE_TOKENS = (4210, 8437, 10065, 11777, 12801, 14805, 15445, 15905, 16753, 21763, 23081)
_GROWTH_TOKENS = (14, 117, 156, 194, 331, 642, 1502, 3377, 6043, 15321, 60000)
_OUTPUT_TOKENS = (20, 59, 92, 108, 141, 221, 432, 893, 1518, 3590, 9000)
_DURATION_S = (1.0, 2.35, 3.01, 3.43, 4.39, 6.29, 10.44, 18.32, 27.51, 60.05, 253.0)
_PAUSE_S = (0.5, 2.44, 3.57, 4.21, 5.87, 9.88, 22.7, 112.4, 275.2, 2280.0, 12000.0)
_KEPT_SHARE = (0.01, 0.02, 0.04, 0.05, 0.09, 0.13, 0.39, 0.99, 0.995, 0.999, 0.999)
_SUBAGENTS = (1, 1, 1, 1, 2, 2.5, 4.25, 7.7, 9.8, 11.6, 12)
_SUBAGENT_TURNS = (2, 3, 4, 5, 7, 10, 12, 16, 17, 22, 24)
_SUBAGENT_FIRST_TOKENS = (8868, 8915, 9054, 9477, 9832, 10441, 11710, 12896, 13361, 18255, 18259)
_SUBAGENT_GROWTH_TOKENS = (176, 197, 355, 488, 937, 2567, 6040, 13303, 22541, 58137, 72266)
_SUBAGENT_PAUSE_S = (0.8, 1.42, 2.03, 2.35, 3.02, 4.03, 7.04, 31.0, 57.1, 83.5, 133.0)
_SUBAGENT_PREAMBLE_TOKENS = 8684

_WITH_SUBAGENTS = 12 / 393
# Of a session's steps: the last block is replaced; the context is rewritten in part; or wholly.
_TRIM, _REWRITE, _RESTART = 0.046, 0.016, 0.0016
# A session is compacted before a window of 200,000 tokens fills. One that starts beyond that has a
# larger window, and is compacted once it has grown by the second figure.
_COMPACT_AT_TOKENS, _LONG_GROWTH_TOKENS = 170_000, 70_000
# Some have a larger window from the start. The share is fitted to the tail of the prompt sizes.
_WITH_LARGE_WINDOW, _LARGE_COMPACT_AT_TOKENS = 0.1, 850_000
_GOLDEN_STEP, _SILVER_STEP = 0.6180339887, 0.4142135624


def generate(seed: int) -> Iterator[Recording]:
    rng = random.Random(f"traces:{seed}")

    # The levels lie on a lattice, not at random, so that no seed pairs all its long sessions with
    # large contexts and comes out much heavier than another.
    shifts = rng.random(), rng.random()
    with_subagents = rng.sample(range(TRACES), round(_WITH_SUBAGENTS * TRACES))
    for number, i in enumerate(rng.sample(range(TRACES), TRACES)):
        levels = (i + 0.5) / TRACES, (shifts[0] + i * _GOLDEN_STEP) % 1
        turns, first_tokens = _quantile(_TURNS, levels[0]), _quantile(_FIRST_TOKENS, levels[1])
        large_window = (shifts[1] + i * _SILVER_STEP) % 1 < _WITH_LARGE_WINDOW
        yield _Session(rng).record(
            f"generated_{number:03}", round(turns), first_tokens, large_window, number in with_subagents
        )


def _quantile(table: tuple[float, ...], level: float) -> float:
    """Geometric between the table's entries, since every one of these has a long right tail."""
    i = bisect_right(_LEVELS, level) - 1
    share = (level - _LEVELS[i]) / (_LEVELS[i + 1] - _LEVELS[i])
    return float(table[i] * (table[i + 1] / table[i]) ** share)


class _Session:
    def __init__(self, rng: random.Random) -> None:
        self._rng = rng
        self._next_id = 1
        self._positions = count()

    def record(
        self, name: str, turns: int, tokens: float, large_window: bool, with_subagents: bool
    ) -> Recording:
        rng = self._rng
        preamble_tokens = min(self._draw(_PREAMBLE_TOKENS), tokens - 2 * BLOCK_TOKENS)
        preamble_blocks = int(preamble_tokens) // BLOCK_TOKENS + 1
        compact_at = max(
            _COMPACT_AT_TOKENS, tokens + _LONG_GROWTH_TOKENS, large_window * _LARGE_COMPACT_AT_TOKENS
        )
        spawns = rng.choices(range(turns - 1), k=round(self._draw(_SUBAGENTS))) if with_subagents else []
        calls: list[RecordedCall] = []
        subagents: list[Subagent] = []
        history: Runs = ()
        now_s = 0.0
        for turn in range(turns):
            calls.append(call := self._call(now_s, "main", tokens, history))
            started = [self._subagent(len(subagents) + i, call.end_s) for i in range(spawns.count(turn))]
            subagents += started
            now_s = max([call.end_s, *(agent.end_s for agent in started)]) + self._draw(_PAUSE_S)
            tokens += self._draw(_GROWTH_TOKENS)
            kept, step = count_blocks(call.blocks), rng.random()
            if tokens > compact_at:
                kept, tokens = preamble_blocks, preamble_tokens + rng.uniform(10_000, 40_000)
            elif step < _RESTART:
                kept = 0
            elif step < _RESTART + _REWRITE:
                kept = max(1, int(kept * self._draw(_KEPT_SHARE)))
            elif step < _RESTART + _REWRITE + _TRIM:
                kept -= 1
            history = first_blocks(call.blocks, kept)
        return Recording(
            id=name,
            block_tokens=BLOCK_TOKENS,
            preamble_tokens=int(preamble_tokens),
            calls=tuple(calls),
            subagents=tuple(subagents),
        )

    def _subagent(self, number: int, start_s: float) -> Subagent:
        position = next(self._positions)
        calls = [self._call(start_s, "subagent", self._draw(_SUBAGENT_FIRST_TOKENS), ())]
        for _ in range(round(self._draw(_SUBAGENT_TURNS)) - 1):
            last = calls[-1]
            tokens = last.input_tokens + self._draw(_SUBAGENT_GROWTH_TOKENS)
            calls.append(
                self._call(last.end_s + self._draw(_SUBAGENT_PAUSE_S), "subagent", tokens, last.blocks)
            )
        return Subagent(
            name=f"agent_{number + 1:03}",
            position=position,
            start_s=start_s,
            end_s=calls[-1].end_s,
            preamble_tokens=_SUBAGENT_PREAMBLE_TOKENS,
            calls=tuple(calls),
        )

    def _call(self, start_s: float, model: str, tokens: float, history: Runs) -> RecordedCall:
        new = int(tokens) // BLOCK_TOKENS - count_blocks(history)
        blocks = history
        if new and history and sum(history[-1]) == self._next_id:
            blocks = (*history[:-1], (history[-1][0], history[-1][1] + new))
        elif new:
            blocks = (*history, (self._next_id, new))
        self._next_id += new
        # Rounded, so that a fingerprint does not depend on a platform's last digit of pow().
        start_s, duration_s = round(start_s, 3), round(self._draw(_DURATION_S), 3)
        output_tokens = round(self._draw(_OUTPUT_TOKENS))
        return RecordedCall(
            start_s, next(self._positions), duration_s, model, int(tokens), output_tokens, blocks
        )

    def _draw(self, table: tuple[float, ...]) -> float:
        return _quantile(table, self._rng.random())
