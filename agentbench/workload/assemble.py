"""Turns a recording into the trace that a scenario replays: arranged, shrunk and laid out in messages."""

from msgspec.structs import replace

from agentbench.core.blocks import BlockIndex, Runs, count_blocks, reuse_blocks, shared_blocks
from agentbench.core.scenario import Scenario
from agentbench.workload.recording import RecordedCall, Recording
from agentbench.workload.trace import ROOT, Call, Stream, Trace, Turn
from agentbench.workload.tree import Branch, arrange


def assemble(recording: Recording, scenario: Scenario) -> Trace:
    # Streams are found before shrinking, which would blur the prefixes that tell them apart.
    tree = arrange(recording)
    order = _time_order(tree)
    recorded = len(recording.calls) + sum(len(agent.calls) for agent in recording.subagents)
    if scenario.shrink_tokens > 1 or scenario.shrink_pauses > 1:
        _shrink(tree, order, scenario.shrink_tokens, scenario.shrink_pauses)
    ideal = _ideal_blocks(tree, order)
    streams = []
    for number, branch in enumerate(tree):
        kept, lead = _layout(branch, recording.block_tokens)
        calls = tuple(
            Call(
                start_s=call.start_s,
                duration_s=call.duration_s,
                input_tokens=call.input_tokens,
                output_tokens=scenario.output_tokens or call.output_tokens,
                blocks=call.blocks,
                ideal_blocks=ideal[number, turn],
                kept_blocks=kept[turn],
                lead_blocks=lead[turn],
                waits=tuple(branch.waits.get(turn, ())),
            )
            for turn, call in enumerate(branch.calls)
        )
        streams.append(Stream(branch.name, calls, branch.spawn))
    trace = Trace(
        id=recording.id,
        block_tokens=recording.block_tokens,
        streams=tuple(streams),
        order=order,
        orphaned_calls=recorded - len(order),
    )
    return trace.first_calls(scenario.max_turns) if scenario.max_turns else trace


def _time_order(tree: list[Branch]) -> tuple[Turn, ...]:
    """A child's calls come after the turn that spawns it, whatever their recorded times."""
    keys = []
    for number, branch in enumerate(tree):
        spawned_s = tree[ROOT].calls[branch.spawn.turn].start_s if branch.spawn else 0.0
        for turn, call in enumerate(branch.calls):
            root_turn = branch.spawn.turn if branch.spawn else turn
            keys.append((max(call.start_s, spawned_s), root_turn, number, turn))
    return tuple(key[2:] for key in sorted(keys))


def _shrink(tree: list[Branch], order: tuple[Turn, ...], tokens: int, pauses: float) -> None:
    index = BlockIndex()
    for number, turn in order:
        call = tree[number].calls[turn]
        tree[number].calls[turn] = replace(
            call,
            start_s=call.start_s / pauses,
            duration_s=call.duration_s / pauses,
            input_tokens=max(1, round(call.input_tokens / tokens)),
            output_tokens=round(call.output_tokens / tokens),
            blocks=index.runs(_group_ends(call.blocks, tokens)) if tokens > 1 else call.blocks,
        )
    for branch in tree:
        branch.system_blocks //= tokens
        if branch.spawn:
            branch.spawn = replace(branch.spawn, delay_s=branch.spawn.delay_s / pauses)


def _group_ends(runs: Runs, size: int) -> list[int]:
    """The last id of each whole group of blocks. It is equal just where all before it is shared."""
    ends: list[int] = []
    position = 0
    for first, count in runs:
        ends += range(first + (-position - 1) % size, first + count, size)
        position += count
    return ends


def _ideal_blocks(tree: list[Branch], order: tuple[Turn, ...]) -> dict[Turn, int]:
    seen: dict[int, int] = {}
    return {(number, turn): reuse_blocks(tree[number].calls[turn].blocks, seen) for number, turn in order}


def _layout(branch: Branch, block_tokens: int) -> tuple[list[int], list[int]]:
    """Each turn's `kept_blocks` and `lead_blocks`, such that every prompt ends with the user."""
    kept: list[int] = []
    lead: list[int] = []
    authors: list[int] = []  # the turns whose new blocks are still in the history
    previous: RecordedCall | None = None
    for turn, call in enumerate(branch.calls):
        blocks = count_blocks(call.blocks)
        shared = shared_blocks(previous.blocks, call.blocks) if previous else 0
        wanted = -(-previous.output_tokens // block_tokens) if previous else branch.system_blocks
        has_tail = call.input_tokens > blocks * block_tokens
        kept.append(shared)
        lead.append(max(0, min(wanted, blocks - shared - (not has_tail))))
        while authors and kept[authors[-1]] >= shared:
            authors.pop()
        if blocks == shared and not has_tail:
            # This prompt only cuts the history. Its last block must be the user's from the first
            # time that it is sent, since a later change of role would break the shared prefix.
            lead[authors[-1]] = min(lead[authors[-1]], shared - 1 - kept[authors[-1]])
        authors.append(turn)
        previous = call
    return kept, lead
