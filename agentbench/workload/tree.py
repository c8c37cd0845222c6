"""Arranges a recording as a tree: which streams there are, and what starts and holds back each."""

from bisect import bisect_left, bisect_right
from dataclasses import dataclass, field
from itertools import accumulate

from agentbench.core.blocks import count_blocks, shared_blocks
from agentbench.workload.chains import split_chains
from agentbench.workload.recording import EPSILON_S, RecordedCall, Recording
from agentbench.workload.trace import ROOT, Spawn, Turn


@dataclass(slots=True)
class Branch:
    """A stream whose calls still have their recorded sizes and times."""

    name: str
    calls: list[RecordedCall]
    system_blocks: int
    spawn: Spawn | None = None
    waits: dict[int, list[Turn]] = field(default_factory=dict)  # by turn


def arrange(recording: Recording) -> list[Branch]:
    """The root comes first."""
    tree = _branches(recording.calls, recording.preamble_tokens, recording.block_tokens, "root", "fa:")
    _keep_order(tree, first_stream=0)
    root = tree[ROOT].calls

    def join_turn(earliest_turn: int, end_s: float) -> int:
        return bisect_left(root, end_s - EPSILON_S, lo=earliest_turn, key=lambda call: call.start_s)

    # Children that leave and return at the same turns start together: (kind, spawn, join) -> children.
    groups: dict[tuple[str, int, int], list[tuple[int, float]]] = {}
    for stream, chain in enumerate(tree[1:], 1):
        spawn = bisect_left(root, chain.calls[0]) - 1
        join = join_turn(bisect_right(root, chain.calls[-1]), max(call.end_s for call in chain.calls))
        groups.setdefault(("chain", spawn, join), []).append((stream, chain.calls[0].start_s))
    # For each turn, the first place in the file of it and all later ones. Unlike their own, these are sorted.
    positions = list(accumulate((call.position for call in reversed(root)), min))[::-1]
    for agent in recording.subagents:
        spawn = bisect_left(positions, agent.position) - 1
        if spawn < 0:
            continue
        name = f"sa:{agent.name}"
        chains = _branches(agent.calls, agent.preamble_tokens, recording.block_tokens, name, f"{name}:fa:")
        _keep_order(chains, first_stream=len(tree))
        group = groups.setdefault(("subagent", spawn, join_turn(spawn + 1, agent.end_s)), [])
        group += [(len(tree) + i, agent.start_s) for i in range(len(chains))]
        tree += chains

    for (_, spawn, join), children in groups.items():
        spawned_s = min(start_s for _, start_s in children)
        overlaps = spawned_s < root[spawn].end_s - EPSILON_S
        for stream, _ in children:
            child = tree[stream]
            delay_s = child.calls[0].start_s - (root[spawn].start_s if overlaps else spawned_s)
            child.spawn = Spawn(spawn, max(delay_s, 0.0), overlaps)
            if join < len(root):
                tree[ROOT].waits.setdefault(join, []).append((stream, len(child.calls) - 1))
    return tree


def _branches(
    calls: tuple[RecordedCall, ...], preamble_tokens: int, block_tokens: int, name: str, side_name: str
) -> list[Branch]:
    main, *sides = split_chains(calls)
    preamble = -(-preamble_tokens // block_tokens)
    branches = [Branch(name, main, min(preamble, count_blocks(main[0].blocks)))]
    for number, side in enumerate(sides, 1):
        has_preamble = shared_blocks(main[0].blocks, side[0].blocks) >= preamble
        branches.append(Branch(f"{side_name}{number:03}", side, preamble if has_preamble else 0))
    return branches


def _keep_order(siblings: list[Branch], first_stream: int) -> None:
    """Make each call wait for each sibling's latest call that had ended before it began."""
    if len(siblings) < 2:
        return
    calls = [(call, i, turn) for i, branch in enumerate(siblings) for turn, call in enumerate(branch.calls)]
    by_end = sorted(calls, key=lambda entry: (entry[0].end_s, entry[0]))
    # A stream's earlier turns have already waited for the calls before its cursor.
    for i, branch in enumerate(siblings):
        cursor = 0
        for turn, call in enumerate(branch.calls):
            latest = {}
            while cursor < len(by_end):
                other, j, other_turn = by_end[cursor]
                if other.end_s > call.start_s + EPSILON_S or other >= call:
                    break
                if j != i:
                    latest[first_stream + j] = other_turn
                cursor += 1
            if latest:
                branch.waits[turn] = list(latest.items())
