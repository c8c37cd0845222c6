"""The two cache tiers. They work on stretches of strands (see core.blocks), never block by block."""

import itertools
import math
from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass

from agentbench.core.blocks import Runs, count_blocks, first_blocks
from agentbench.core.tiers import Tiers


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

    def __init__(self, tiers: Tiers) -> None:
        self.tiers = tiers
        self.gpu_blocks = tiers.gpu_tokens // tiers.block_tokens
        self.host_blocks = tiers.usable_host_tokens // tiers.block_tokens
        self.used_blocks = 0  # by running requests
        self.locked: dict[Hashable, Runs] = {}  # host hits, by the waiting request
        self._chunk_blocks = math.lcm(tiers.chunk_tokens, tiers.block_tokens) // tiers.block_tokens
        self._leftovers = itertools.count(-1, -1)  # names for strands that nothing will ask for
        self._pins: dict[int, list[int]] = {}  # for each strand, how much of it each request uses
        self._free = Lru()
        self._host = Lru()

    def holds(self, first: int) -> bool:
        return first in self._pins or self._free.holds(first) or self._host.holds(first)

    def look_up(self, request: Hashable, runs: Runs) -> None:
        """Settles what the host will give a request that still waits, and keeps that from eviction."""
        found = 0
        for first, count in runs:
            found += (held := min(count, self._host.reach(first, 0)))
            if held < count:
                break
        self.locked[request] = first_blocks(runs, found)

    def acquire(
        self, runs: Runs, prompt_tokens: int, output_tokens: int, request: Hashable = None
    ) -> tuple[int, int] | None:
        """Make room for a request. Returns the tokens found on the GPU and on the host, or None if full."""
        size = self.tiers.block_tokens
        private_blocks = self._private_blocks(runs, prompt_tokens + output_tokens)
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
            if self.tiers.lazy:
                self._store(*evicted)
        usable = (prompt_tokens - 1) // size  # the last token is always computed
        reached = count_blocks(self.locked.pop(request)) if request in self.locked else gpu_hit + host_hit
        reached = min(reached // self._chunk_blocks * self._chunk_blocks, usable)
        gpu_hit = min(gpu_hit, usable)
        return gpu_hit * size, max(0, reached - gpu_hit) * size

    def computed(self, runs: Runs, prompt_tokens: int, output_tokens: int) -> None:
        if self.tiers.lazy or not self.host_blocks:
            return
        tokens, own = prompt_tokens + output_tokens * self.tiers.stores_output, count_blocks(runs)
        stored = tokens // self.tiers.block_tokens // self._chunk_blocks * self._chunk_blocks
        if stored > own:
            self._host.put(next(self._leftovers), 0, stored - own)
        for first, count in reversed(runs if stored >= own else first_blocks(runs, stored)):
            self._host.put(first, 0, count)
        self._evict_from_host()

    def release(self, runs: Runs, reserved_tokens: int, valid_tokens: int) -> None:
        """Only the first `valid_tokens` stay cached: an aborted request has not computed the rest."""
        self.used_blocks -= self._private_blocks(runs, reserved_tokens)
        valid_blocks = valid_tokens // self.tiers.block_tokens
        start = count_blocks(runs)
        if valid_blocks > start:  # the reply is never sent back, but takes room until it is the oldest
            self._free.put(next(self._leftovers), 0, valid_blocks - start)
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
            self._evict_from_host()

    def _evict_from_host(self) -> None:
        if self._host.blocks > self.host_blocks:
            for runs in self.locked.values():
                for first, count in reversed(runs):
                    self._host.put(first, count, count)
            self._host.shrink_to(
                min(self.host_blocks, int(self._host.blocks * (1 - self.tiers.evicted_share)))
            )

    def _private_blocks(self, runs: Runs, tokens: int) -> int:
        return -(-tokens // self.tiers.block_tokens) - count_blocks(runs)
