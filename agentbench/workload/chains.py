"""Divides one agent's calls into chains: its own conversation, and the side conversations among them."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from agentbench.core.blocks import count_blocks, shared_blocks
from agentbench.workload.recording import EPSILON_S, RecordedCall

# A call this much later, which keeps under half of the context, is a new conversation.
NEW_SESSION_GAP_S = 3600.0


@dataclass(eq=False, slots=True)
class _Chain:
    calls: list[RecordedCall]
    last_length: int  # blocks of its last call
    branches: list["_Chain"] = field(default_factory=list)  # those that left it at its last call


def split_chains(calls: Sequence[RecordedCall]) -> list[list[RecordedCall]]:
    """The main chain, then the others by their start. `calls` is in time order."""
    hashed = [call for call in calls if call.blocks]
    main_only = [call for call in calls if not call.blocks]
    if len(hashed) > 1 and hashed[0] is calls[0] and not any(_shared(calls[0], c) for c in hashed[1:]):
        # A throwaway first call, such as one for a title, must not found the main chain.
        main_only.append(hashed.pop(0))
    chains = _mend(_grow(hashed)) or [[]]
    return [sorted(chains[0] + main_only), *chains[1:]]


def _shared(a: RecordedCall, b: RecordedCall) -> int:
    return shared_blocks(a.blocks, b.blocks)


def _can_follow(last: RecordedCall, call: RecordedCall) -> bool:
    return last.model == call.model and last.end_s <= call.start_s + EPSILON_S


def _grow(calls: list[RecordedCall]) -> list[_Chain]:
    """A call continues the longest chain that it wholly extends, or branches off the nearest one."""
    chains: list[_Chain] = []
    families: dict[int, list[_Chain]] = {}  # by first block: only these can share a prefix
    for call in calls:
        family = families.setdefault(call.blocks[0][0], [])
        shares = [(_shared(chain.calls[-1], call), chain) for chain in family]
        extended = [c for n, c in shares if n == c.last_length and _can_follow(c.calls[-1], call)]
        if extended:
            chain = max(extended, key=lambda c: c.last_length)
            chain.calls.append(call)
            chain.last_length = count_blocks(call.blocks)
            chain.branches.clear()  # it went on, so they were side conversations
            continue
        chain = _Chain([call], count_blocks(call.blocks))
        if shares:
            max(shares, key=lambda pair: (pair[0], pair[1].last_length))[1].branches.append(chain)
        family.append(chain)
        chains.append(chain)
    return chains


def _mend(chains: list[_Chain]) -> list[list[RecordedCall]]:
    """Where a chain stops at a branch, the closest branch is the same conversation, rewritten."""
    mended = []
    taken: set[_Chain] = set()
    for chain in chains:
        if chain in taken:
            continue
        calls, branches = list(chain.calls), chain.branches
        while heirs := [b for b in branches if b not in taken and _is_rewrite(calls[-1], b.calls[0])]:
            heir = max(sorted(heirs, key=lambda b: b.calls[0]), key=lambda b: _shared(calls[-1], b.calls[0]))
            taken.add(heir)
            calls += heir.calls
            branches = [b for b in branches if b not in taken] + heir.branches
        mended.append(calls)
    return mended


def _is_rewrite(last: RecordedCall, call: RecordedCall) -> bool:
    late = call.start_s - last.end_s > NEW_SESSION_GAP_S
    mostly_new = 2 * _shared(last, call) < count_blocks(last.blocks)
    return last < call and _can_follow(last, call) and not (late and mostly_new)
