"""The two cache tiers. They work on stretches of strands (see core.blocks), never block by block."""

from collections import OrderedDict
from dataclasses import dataclass

from agentbench.core.blocks import Runs


@dataclass(eq=False, slots=True)
class _Piece:
    first: int  # names the strand
    low: int
    high: int


class Lru:
    """Blocks in the order of their last use. Within one use, the end of the prompt goes first."""

    def __init__(self) -> None:
        self.blocks = 0
        self._order: OrderedDict[_Piece, None] = OrderedDict()
        self._strands: dict[int, list[_Piece]] = {}  # each from its highest piece to its lowest

    def holds(self, first: int) -> bool:
        return first in self._strands

    def reach(self, first: int, position: int) -> int:
        """How far the strand is held without a gap, from `position` on."""
        for piece in reversed(self._strands.get(first, ())):
            if piece.low > position:
                break
            position = max(position, piece.high)
        return position

    def put(self, first: int, low: int, high: int) -> None:
        """Hold these blocks, and count them and those before them as just used."""
        spans = [(low, high)] if low < high else []
        for start, end in reversed(self.take(first, high)):
            if spans and end >= spans[-1][0]:
                spans[-1] = (min(start, spans[-1][0]), max(end, spans[-1][1]))
            else:
                spans.append((start, end))
        for start, end in spans:
            piece = _Piece(first, start, end)
            self._order[piece] = None
            self._strands.setdefault(first, []).append(piece)
            self.blocks += end - start

    def take(self, first: int, high: int) -> list[tuple[int, int]]:
        """Remove the strand's blocks below `high`, and say which they were."""
        taken = []
        pieces = self._strands.get(first, [])
        while pieces and pieces[-1].low < high:
            piece = pieces[-1]
            end = min(piece.high, high)
            taken.append((piece.low, end))
            self.blocks -= end - piece.low
            piece.low = end
            self._drop_if_empty(piece)
        return taken

    def shrink_to(self, blocks: int) -> list[tuple[int, int, int]]:
        """Evict down to this size, and say what went: (first id, low, high)."""
        evicted = []
        while self.blocks > blocks:
            piece = next(iter(self._order))
            count = min(self.blocks - blocks, piece.high - piece.low)
            evicted.append((piece.first, piece.high - count, piece.high))
            self.blocks -= count
            piece.high -= count
            self._drop_if_empty(piece)
        return evicted

    def _drop_if_empty(self, piece: _Piece) -> None:
        if piece.low == piece.high:
            del self._order[piece]
            self._strands[piece.first].remove(piece)
            if not self._strands[piece.first]:
                del self._strands[piece.first]


class Cache:
    """The GPU's prefix cache, and a host tier behind it.

    An eager tier copies a prompt once it is computed, so it repeats what the GPU holds. A lazy one
    takes only what the GPU evicts.
    """

    def __init__(self, gpu_blocks: int, host_blocks: int, *, lazy: bool) -> None:
        self.gpu_blocks = gpu_blocks
        self.host_blocks = host_blocks
        self.used_blocks = 0  # by running requests
        self._lazy = lazy
        self._pins: dict[int, list[int]] = {}  # for each strand, how much of it each request uses
        self._free = Lru()
        self._host = Lru()

    def holds(self, first: int) -> bool:
        return first in self._pins or self._free.holds(first) or self._host.holds(first)

    def acquire(self, runs: Runs, private_blocks: int) -> tuple[int, int] | None:
        """Make room for a request. Returns the blocks found on the GPU and on the host, or None if full."""
        pinned = [max(self._pins.get(first, ()), default=0) for first, _ in runs]
        needed = private_blocks + sum(max(0, count - n) for (_, count), n in zip(runs, pinned, strict=True))
        if self.used_blocks + needed > self.gpu_blocks:
            return None
        gpu_hit = host_hit = 0
        on_gpu = True
        for (first, count), position in zip(runs, pinned, strict=True):
            position = min(count, self._free.reach(first, position)) if on_gpu else 0
            gpu_hit += position
            if position < count:
                # The host is asked from where the GPU's hit ends.
                on_gpu = False
                end = min(count, self._host.reach(first, position))
                host_hit += end - position
                self._host.put(first, end, end)
                if end < count:
                    break
        for first, count in runs:
            self._free.take(first, count)
            self._pins.setdefault(first, []).append(count)
        self.used_blocks += needed
        for evicted in self._free.shrink_to(self.gpu_blocks - self.used_blocks):
            if self._lazy:
                self._store(*evicted)
        return gpu_hit, host_hit

    def computed(self, runs: Runs) -> None:
        if not self._lazy:
            for first, count in reversed(runs):
                self._store(first, 0, count)

    def release(self, runs: Runs, private_blocks: int, valid_blocks: int) -> None:
        """Only the first `valid_blocks` stay cached: an aborted request has not computed the rest."""
        self.used_blocks -= private_blocks
        start = sum(count for _, count in runs)
        for first, count in reversed(runs):
            start -= count
            pins = self._pins[first]
            pins.remove(count)
            still_pinned = max(pins, default=0)
            if not pins:
                del self._pins[first]
            if count > still_pinned:
                self.used_blocks -= count - still_pinned
                self._free.put(first, still_pinned, min(count, valid_blocks - start))

    def reset(self, *, host_too: bool) -> None:
        self._free = Lru()
        if host_too:
            self._host = Lru()

    def _store(self, first: int, low: int, high: int) -> None:
        if self.host_blocks:
            self._host.put(first, low, high)
            self._host.shrink_to(self.host_blocks)
