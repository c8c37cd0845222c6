"""Divides one agent's calls into chains: its own conversation, and the side conversations among them."""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from heapq import heappop, heappush
from typing import Generic, TypeVar

from agentbench.core.blocks import Runs, count_blocks, shared_blocks
from agentbench.workload.recording import EPSILON_S, RecordedCall

# A call this much later, which keeps under half of the context, is a new conversation.
NEW_SESSION_GAP_S = 3600.0

T = TypeVar("T")


@dataclass(eq=False, slots=True)
class _Chain:
    calls: list[RecordedCall]
    branches: list["_Chain"] = field(default_factory=list)  # those that left it at its last call


class _ByPrefix(Generic[T]):
    """Entries in sorted groups, one for each block at which a prompt leaves a strand or ends."""

    def __init__(self) -> None:
        self._strands: dict[int, dict[int, list[T]]] = {}

    def groups_of(self, blocks: Runs) -> list[list[T]]:
        return [self._strands.setdefault(first, {}).setdefault(count, []) for first, count in blocks]

    def nearest(self, blocks: Runs) -> Iterator[list[list[T]]]:
        """The groups that share the most with this prompt, then the next most. An entry may come again."""
        for first, count in reversed(blocks):
            if groups := self._strands.get(first):
                yield [group for reach, group in groups.items() if reach >= count]
                yield from ([groups[reach]] for reach in sorted(groups, reverse=True) if reach < count)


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


_Idle = dict[tuple[str, int], list[tuple[int, int]]]  # by model and last strand: (its blocks, -chain), sorted
_Tip = tuple[int, int, int]  # of a chain's last call: (-its blocks, chain, the chain's calls by then)


def _grow(calls: list[RecordedCall]) -> list[_Chain]:
    """A call continues the longest idle chain that it wholly extends, or branches off the nearest one.

    Of chains that are equally near, the longest counts, and then the oldest.
    """
    chains: list[_Chain] = []
    busy: list[tuple[float, int]] = []  # a heap of the ends of chains' last calls
    idle: _Idle = {}
    tips, moved = _ByPrefix[_Tip](), set[int]()  # `tips` lacks those that moved, until a branch needs them
    for call in calls:
        while busy and busy[0][0] <= call.start_s + EPSILON_S:
            last = chains[ended := heappop(busy)[1]].calls[-1]
            first, count = last.blocks[-1]
            insort(idle.setdefault((last.model, first), []), (count, -ended))
        if (number := _take_extended(idle, call)) is not None:
            chains[number].calls.append(call)
            chains[number].branches.clear()  # it went on, so they were side conversations
        else:
            while moved:
                own = chains[other := moved.pop()].calls
                tip = -count_blocks(own[-1].blocks), other, len(own)
                for group in tips.groups_of(own[-1].blocks):
                    heappush(group, tip)
            number, parent = len(chains), _nearest(tips, chains, call)
            chains.append(_Chain([call]))
            if parent:
                parent.branches.append(chains[number])
        heappush(busy, (call.end_s, number))
        moved.add(number)
    return chains


def _take_extended(idle: _Idle, call: RecordedCall) -> int | None:
    for first, count in reversed(call.blocks):
        ends = idle.get((call.model, first))
        if ends and (place := bisect_right(ends, (count, 0))):
            return -ends.pop(place - 1)[1]
    return None


def _nearest(tips: _ByPrefix[_Tip], chains: list[_Chain], call: RecordedCall) -> _Chain | None:
    for groups in tips.nearest(call.blocks):
        for group in groups:
            while group and len(chains[group[0][1]].calls) != group[0][2]:  # that chain has gone on
                heappop(group)
        if best := min((group[0] for group in groups if group), default=None):
            return chains[best[1]]
    return None


def _mend(chains: list[_Chain]) -> list[list[RecordedCall]]:
    """Where a chain stops at a branch, the closest branch is the same conversation, rewritten."""
    mended = []
    taken: set[_Chain] = set()
    for chain in chains:
        if chain in taken:
            continue
        calls, branches = list[RecordedCall](), _ByPrefix[_Chain]()
        heir: _Chain | None = chain
        while heir:
            taken.add(heir)
            calls += heir.calls
            for branch in heir.branches:
                if branch.calls[0].model == calls[0].model:
                    for group in branches.groups_of(branch.calls[0].blocks):
                        insort(group, branch, key=_first_call)
            heir = _heir(branches, calls[-1])
        mended.append(calls)
    return mended


def _first_call(chain: _Chain) -> RecordedCall:
    return chain.calls[0]


def _heir(branches: _ByPrefix[_Chain], last: RecordedCall) -> _Chain | None:
    """Of the nearest branches that begin after this call, the earliest."""

    def follows(branch: _Chain) -> bool:
        return last < branch.calls[0] and last.end_s <= branch.calls[0].start_s + EPSILON_S

    for groups in branches.nearest(last.blocks):
        earliest = [group[bisect_left(group, True, key=follows)] for group in groups if follows(group[-1])]
        if earliest and not _is_new_session(last, (heir := min(earliest, key=_first_call)).calls[0]):
            return heir
    return None


def _is_new_session(last: RecordedCall, call: RecordedCall) -> bool:
    late = call.start_s - last.end_s > NEW_SESSION_GAP_S
    return late and 2 * _shared(last, call) < count_blocks(last.blocks)
