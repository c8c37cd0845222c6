"""From the requests of a Mooncake file to sessions, which replay as lanes."""

from collections.abc import Iterator
from itertools import pairwise

import msgspec

from agentbench.core.blocks import Runs, count_blocks, first_blocks, reuse_blocks
from agentbench.core.groups import grouped
from agentbench.workload.recording import RecordedCall
from agentbench.workload.sessions import BLOCK_TOKENS, Agent, Session, Strands
from agentbench.workload.tally import Tally

_Turn = tuple[int, Runs]  # a whole prompt's tokens and blocks


class Request(msgspec.Struct, frozen=True, gc=False):
    time_ms: float | None
    delay_ms: float | None  # since the previous reply ended
    session: str | None
    input_tokens: int
    output_tokens: int
    listed: Runs  # the last block may be partial
    whole: Runs


def named_sessions(requests: list[Request]) -> list[list[Request]]:
    return [_in_order(same) for name, same in grouped(requests, lambda one: one.session).items() if name]


def _in_order(requests: list[Request]) -> list[Request]:
    is_timed = all(one.time_ms is not None for one in requests)
    return sorted(requests, key=lambda one: one.time_ms or 0) if is_timed else requests


def sessions(requests: list[Request], block_tokens: int, tally: Tally) -> Iterator[Session]:
    named, loose = named_sessions(requests), _in_order([one for one in requests if not one.session])
    linked, adds = _linked(loose), _hold_new_turns(named)
    later = sum(len(turns) - 1 for turns in named)
    meaning = "only what the turn adds, as in AIPerf" if adds else "the whole prompt, as their hash_ids show"
    tally.inferred[f"later turns whose input_length is {meaning}"] += later
    tally.inferred["conversations among the requests without a session_id"] += len(linked)
    tally.inferred["requests that continue one of those, by their hash_ids"] += len(loose) - len(linked)
    tally.inferred["pauses from timestamps, which include the previous reply's time"] += sum(
        _is_timed(*pair) for turns in named + linked for pair in pairwise(turns)
    )
    # Of a turn that only adds, the ids say nothing of a prefix.
    prompts = [turns[:1] if adds else turns for turns in named] + linked
    tally.skipped["tokens of reuse across conversations, which lanes do not share"] += block_tokens * (
        _reused_blocks([one for turns in prompts for one in turns]) - sum(map(_reused_blocks, prompts))
    )
    tally.skipped["starting times of conversations, since --conc sets the load"] += sum(
        turns[0].time_ms is not None for turns in prompts
    )
    for turns in named:
        yield _session(turns, _grown(turns), BLOCK_TOKENS) if adds else _as_listed(turns, block_tokens)
    for turns in linked:
        yield _as_listed(turns, block_tokens)


def _hold_new_turns(named: list[list[Request]]) -> bool:
    """Whole prompts begin alike. Most pairs decide for the file, since a context may be rewritten."""
    pairs = [(a.listed, b.listed) for turns in named for a, b in pairwise(turns) if a.whole and b.whole]
    return 2 * sum(a[0][0] == b[0][0] for a, b in pairs) < max(1, len(pairs))


def _linked(requests: list[Request]) -> list[list[Request]]:
    """A request continues the conversation whose latest prompt it extends, the longest if several.

    That prompt must end in a block of the conversation's own: a common system message links nothing.
    """
    found: list[list[Request]] = []
    by_last_block: dict[int, list[Request]] = {}
    seen: dict[int, int] = {}
    for request in requests:
        reused = reuse_blocks(request.whole, seen)
        earlier = first_blocks(request.whole, reused)
        ids = (block for first, count in reversed(earlier) for block in reversed(range(first, first + count)))
        end = next((block for block in ids if block in by_last_block), 0)
        if end:
            (turns := by_last_block.pop(end)).append(request)
        else:
            found.append(turns := [request])
        last = sum(request.whole[-1]) - 1 if request.whole else 0
        if reused < count_blocks(request.whole) or 0 < end == last:
            by_last_block[last] = turns
    return found


def _reused_blocks(requests: list[Request]) -> int:
    seen: dict[int, int] = {}
    return sum(reuse_blocks(request.whole, seen) for request in requests)


def _grown(turns: list[Request]) -> Iterator[_Turn]:
    strands, history_tokens = Strands(), 0
    prompt: _Turn = 0, ()
    for turn in turns:
        tokens = history_tokens + turn.input_tokens
        yield (prompt := (tokens, strands.after(prompt[1], prompt[0], tokens)))
        history_tokens = tokens + turn.output_tokens


def _as_listed(turns: list[Request], recorded_tokens: int) -> Session:
    """Each block is divided, since shrink-tokens merges blocks and would lose the reuse of large ones."""
    parts = next((n for n in range(recorded_tokens // BLOCK_TOKENS, 1, -1) if recorded_tokens % n == 0), 1)
    prompts = []
    for number, turn in enumerate(turns, 1):
        tail = ((-number, 1),) if turn.listed else ()  # for a partial block that has no id
        runs = tuple((first * parts, count * parts) for first, count in turn.listed + tail)
        prompts.append((turn.input_tokens, runs))
    return _session(turns, iter(prompts), recorded_tokens // parts)


def _is_timed(previous: Request, turn: Request) -> bool:
    return turn.delay_ms is None and None not in (previous.time_ms, turn.time_ms)


def _session(turns: list[Request], prompts: Iterator[_Turn], block_tokens: int) -> Session:
    """Calls have no duration, so the time between two starts is replayed as the pause after a reply."""
    start_ms, calls = 0.0, list[RecordedCall]()
    for previous, turn, (tokens, blocks) in zip([turns[0], *turns], turns, prompts, strict=False):
        gap_ms = (turn.time_ms or 0) - (previous.time_ms or 0) if _is_timed(previous, turn) else turn.delay_ms
        start_ms += max(0.0, gap_ms or 0.0)
        calls.append(RecordedCall(start_ms / 1000, 0, 0.0, "", tokens, turn.output_tokens, blocks))
    return Session(Agent(calls), block_tokens=block_tokens)
