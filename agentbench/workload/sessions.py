"""From the sessions that a log's reader finds to recordings, which hold only sizes, times and block ids."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise

from msgspec.structs import replace

from agentbench.core.blocks import BlockIndex, Runs, block_ids, count_blocks, first_blocks
from agentbench.core.groups import grouped
from agentbench.workload.recording import MAX_CALL_TOKENS, RecordedCall, Recording, Subagent
from agentbench.workload.tally import Tally

BLOCK_TOKENS = 64
_MOST_BRANCHES = 250


@dataclass(slots=True)
class Agent:
    """Its calls may have any clock that the session shares, any order, and 0 for their position."""

    calls: list[RecordedCall] = field(default_factory=list)
    preamble_tokens: int = 0  # of its system message and tools, which several plays of it then share


@dataclass(slots=True)
class Session:
    main: Agent
    subagents: list[Agent] = field(default_factory=list)
    block_tokens: int = BLOCK_TOKENS


class Strands:
    """Block ids for one session, where only its structure tells what its prompts share."""

    def __init__(self) -> None:
        self._lengths: dict[int, int] = {}  # by each strand's first id

    def after(self, earlier: Runs, shared_tokens: int, input_tokens: int) -> Runs:
        """Of a prompt that begins with so many tokens of an earlier one, and is new from there."""
        kept = first_blocks(earlier, min(shared_tokens, input_tokens) // BLOCK_TOKENS)
        if not (new := input_tokens // BLOCK_TOKENS - count_blocks(kept)):
            return kept
        if kept and self._lengths[kept[-1][0]] == kept[-1][1]:
            kept, (first, count) = kept[:-1], kept[-1]
        else:
            first, count = len(self._lengths) * MAX_CALL_TOKENS + 1, 0
        self._lengths[first] = count + new
        return (*kept, (first, count + new))


def recordings(sessions: Iterable[Session], tally: Tally) -> Iterator[Recording]:
    number = 0
    for session in sessions:
        agents = [_replayable(agent, tally) for agent in (session.main, *session.subagents)]
        main, *subagents = agents
        subagents = sorted((agent for agent in subagents if agent.calls), key=lambda agent: agent.calls[0])
        if main.calls:
            trees = [(main, [_not_before(one, main.calls[0].start_s, tally) for one in subagents])]
        else:
            trees = [(one, []) for one in subagents]
            tally.inferred["subagents without a parent's call, which count as sessions"] += len(trees)
        for root, children in (part for tree in trees for part in _parts(*tree, tally)):
            yield _recording(f"session-{(number := number + 1):05}", root, children, session.block_tokens)


def _parts(main: Agent, subagents: list[Agent], tally: Tally) -> Iterator[tuple[Agent, list[Agent]]]:
    """One id may cover a whole service's unrelated calls, and each chain waits for every earlier one."""
    starts, ends, branches = [0], dict[int, list[int]](), 0
    for place, call in enumerate(main.calls):
        if not _extends(call.blocks, ends) and (branches := branches + 1) > _MOST_BRANCHES:
            tally.inferred[f"cuts of a session, after {_MOST_BRANCHES} prompts that extend no other"] += 1
            starts, ends, branches = [*starts, place], {}, 1
        for first, count in call.blocks[-1:]:
            ends.setdefault(first, []).append(count)
    begins_s = [main.calls[place].start_s for place in starts]
    own = grouped(subagents, lambda agent: bisect_right(begins_s, agent.calls[0].start_s) - 1)
    for number, (start, end) in enumerate(pairwise((*starts, len(main.calls)))):
        yield Agent(main.calls[start:end], main.preamble_tokens), own.get(number, [])


def _extends(blocks: Runs, ends: dict[int, list[int]]) -> bool:
    """Whether it goes on from one of these ends of prompts, which it then takes."""
    for first, count in reversed(blocks):
        if reached := [end for end in ends.get(first, ()) if end <= count]:
            ends[first].remove(max(reached))
            return True
    return not blocks


def _not_before(subagent: Agent, first_s: float, tally: Tally) -> Agent:
    """Only a call of the main agent can start it in a replay."""
    if (early_s := first_s - subagent.calls[0].start_s) <= 0:
        return subagent
    tally.inferred["subagents that began before their parent's first call, and now begin with it"] += 1
    calls = [replace(call, start_s=max(first_s, call.start_s + early_s)) for call in subagent.calls]
    return Agent(calls, subagent.preamble_tokens)


def _replayable(agent: Agent, tally: Tally) -> Agent:
    kept = [
        c
        for c in agent.calls
        if 0 < c.input_tokens <= MAX_CALL_TOKENS and 0 <= c.output_tokens <= MAX_CALL_TOKENS
    ]
    tally.skipped["calls with no prompt tokens, or an impossible count"] += len(agent.calls) - len(kept)
    return Agent(sorted(kept, key=lambda call: call.start_s), agent.preamble_tokens)


def _recording(name: str, main: Agent, subagents: list[Agent], block_tokens: int) -> Recording:
    """It is as its WEKA file reads back, so a source and its conversion are one workload."""
    entries: list[RecordedCall | Agent] = [*main.calls, *subagents]
    entries.sort(key=lambda entry: (entry.calls[0] if isinstance(entry, Agent) else entry).start_s)
    began_s, index, models = main.calls[0].start_s, BlockIndex(), dict[str, str]()

    def plain(call: RecordedCall, position: int) -> RecordedCall:
        return replace(
            call,
            start_s=round(call.start_s - began_s, 3),
            position=position,
            duration_s=round(max(call.duration_s, 0.0), 3),
            model=models.setdefault(call.model, f"model-{len(models) + 1}"),
            blocks=index.runs(block_ids(first_blocks(call.blocks, call.input_tokens // block_tokens))),
        )

    def preamble_tokens(agent: Agent, calls: list[RecordedCall]) -> int:
        return min(agent.preamble_tokens, max(count_blocks(call.blocks) for call in calls) * block_tokens)

    calls, children = [], list[Subagent]()
    for position, entry in enumerate(entries):
        if isinstance(entry, Agent):
            inner = [plain(call, place) for place, call in enumerate(entry.calls)]
            children.append(
                Subagent(
                    name=f"agent-{len(children) + 1}",
                    position=position,
                    start_s=inner[0].start_s,
                    end_s=max(call.end_s for call in inner),
                    preamble_tokens=preamble_tokens(entry, inner),
                    calls=tuple(inner),
                )
            )
        else:
            calls.append(plain(entry, position))
    return Recording(
        id=name,
        block_tokens=block_tokens,
        preamble_tokens=preamble_tokens(main, calls),
        calls=tuple(calls),
        subagents=tuple(children),
    )
