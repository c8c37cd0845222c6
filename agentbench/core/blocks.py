"""Prompts as runs of block ids.

An id stands for a block and everything before it, as in a prefix cache. Ids are handed out in
strands: consecutive ids for consecutive blocks. A prompt always enters a strand at its first id,
so each run is the beginning of one strand, and two runs overlap only if they start alike. The
cache model and the prompt builder rely on that.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

Runs = tuple[tuple[int, int], ...]  # (first id, count)
_Keys = TypeVar("_Keys", list[int], bytes)


def count_blocks(runs: Runs) -> int:
    blocks = 0
    for _, count in runs:  # three times as fast as sum(), and loading a corpus is full of these
        blocks += count
    return blocks


def block_ids(runs: Runs) -> list[int]:
    ids: list[int] = []
    for first, count in runs:
        ids += range(first, first + count)
    return ids


def shared_blocks(a: Runs, b: Runs) -> int:
    """The length of the common prefix."""
    shared = 0
    for (first_a, count_a), (first_b, count_b) in zip(a, b, strict=False):
        if first_a != first_b:
            break
        shared += min(count_a, count_b)
        if count_a != count_b:
            break
    return shared


def first_blocks(runs: Runs, blocks: int) -> Runs:
    kept = []
    for first, count in runs:
        if blocks <= 0:
            break
        kept.append((first, min(count, blocks)))
        blocks -= count
    return tuple(kept)


def reuse_blocks(runs: Runs, seen: dict[int, int]) -> int:
    """How many an unlimited cache would serve. They then join `seen`: how much of each strand has passed."""
    reused = 0
    for first, count in runs:
        if (passed := seen.get(first, 0)) < count:
            seen[first] = count
            reused += passed
        else:
            reused += count
    return reused


@dataclass(slots=True)
class _Strand:
    first: int
    end: int  # one past the last id set aside for it
    keys: list[int]


class BlockIndex:
    """Turns lists of block keys (a trace's hashes, or hashes of text) into runs, numbered from 1.

    `room` sets ids aside for each strand to grow into, so that conversations which take turns
    still get long runs.
    """

    def __init__(self, room: int = 0) -> None:
        self._room = room
        self._next_id = 1
        self._strands: dict[tuple[int, int], _Strand] = {}  # by (id before it, its first key)
        self._by_first: dict[int, _Strand] = {}

    def __len__(self) -> int:
        return len(self._strands)

    def runs(self, keys: list[int], after: Runs = ()) -> Runs:
        """Of a whole prompt. Its keys follow `after`, which is the beginning of an earlier one."""
        runs = list(after[:-1])
        position = previous_id = 0
        strand, count = (self._by_first[after[-1][0]], after[-1][1]) if after else (None, 0)
        while strand or (
            position < len(keys) and (strand := self._strands.get((previous_id, keys[position])))
        ):
            ahead = strand.keys[count:] if count else strand.keys
            matched = common_length(ahead, keys[position : position + len(ahead)])
            position += matched
            count += matched
            previous_id = strand.first + count - 1
            if (
                count == len(strand.keys)
                and position < len(keys)
                and (previous_id, keys[position]) not in self._strands
                and self._extend(strand, keys[position:])
            ):
                return (*runs, (strand.first, len(strand.keys)))
            runs.append((strand.first, count))
            strand, count = None, 0
        if rest := keys[position:]:
            strand = _Strand(self._next_id, self._next_id + max(len(rest), self._room), rest)
            self._strands[previous_id, rest[0]] = self._by_first[strand.first] = strand
            self._next_id = strand.end
            runs.append((strand.first, len(rest)))
        return tuple(runs)

    def keep_only(self, wanted: Callable[[int], bool]) -> None:
        """Forget the strands whose first id is not wanted. Their ids are never used again."""
        self._strands = {key: strand for key, strand in self._strands.items() if wanted(strand.first)}
        self._by_first = {strand.first: strand for strand in self._strands.values()}

    def _extend(self, strand: _Strand, keys: list[int]) -> bool:
        end = strand.first + len(strand.keys) + len(keys)
        if end > strand.end:
            if strand.end != self._next_id:
                return False
            strand.end = self._next_id = end
        strand.keys += keys
        return True


def common_length(a: _Keys, b: _Keys) -> int:
    if a == b:
        return len(a)
    # Comparing slices in C beats one pass in Python. Each slice is half the last, and all before it is equal.
    low, high = 0, min(len(a), len(b))
    while low < high:
        middle = (low + high + 1) // 2
        if a[low:middle] == b[low:middle]:
            low = middle
        else:
            high = middle - 1
    return low
