"""The compact form that is replayed: a tree of streams, with no text."""

import msgspec
from msgspec.structs import replace

from agentbench.core.blocks import Runs, count_blocks

ROOT = 0

Turn = tuple[int, int]  # (stream, turn)


class Call(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    start_s: float
    duration_s: float
    input_tokens: int
    output_tokens: int  # as recorded, so possibly 0
    blocks: Runs
    ideal_blocks: int  # leading blocks that an earlier call of the trace also had
    kept_blocks: int  # leading blocks that the stream's previous call also had
    lead_blocks: int  # of the others, those of the system message (first turn) or the assistant's
    waits: tuple[Turn, ...]  # calls of other streams that must have ended
    listed_blocks: Runs | None = None  # with the partial last one, where a trace gives it an id

    @property
    def asked_tokens(self) -> int:
        return max(self.output_tokens, 1)

    def unhashed_blocks(self, block_tokens: int) -> int:
        """Whole ones that the trace gives no id. They can never be hit."""
        return max(0, self.input_tokens // block_tokens - count_blocks(self.blocks))


class Spawn(msgspec.Struct, frozen=True):
    """A child starts `delay_s` after a root turn has ended or, if it overlapped it, was sent."""

    turn: int
    delay_s: float
    overlaps: bool


class Stream(msgspec.Struct, frozen=True):
    name: str
    calls: tuple[Call, ...]
    spawn: Spawn | None

    def system_blocks(self, turn: int) -> int:
        """What is left of the system message by this turn. All plays of a trace share it."""
        return min([self.calls[0].lead_blocks, *(call.kept_blocks for call in self.calls[1 : turn + 1])])

    def pause_s(self, turn: int) -> float:
        """From the end of the previous turn to the start of this one."""
        previous = self.calls[turn - 1]
        return max(0.0, self.calls[turn].start_s - previous.start_s - previous.duration_s)


class Trace(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    block_tokens: int
    streams: tuple[Stream, ...]
    order: tuple[Turn, ...]  # every call, by recorded time
    orphaned_calls: int  # of subagents that no root turn precedes; they are not replayed
    open_loop: bool = False  # every call goes out at its recorded time, whatever has been answered

    def call(self, turn: Turn) -> Call:
        return self.streams[turn[0]].calls[turn[1]]

    def calls(self) -> list[Call]:
        return [self.call(turn) for turn in self.order]

    def blocks(self) -> int:
        """Of all its prompts, with or without an id."""
        return sum(
            count_blocks(call.listed_blocks or call.blocks) + call.unhashed_blocks(self.block_tokens)
            for call in self.calls()
        )

    def turns_before(self, position: int) -> list[int]:
        """For each stream, how many of its calls are among the trace's first `position`."""
        counts = [0] * len(self.streams)
        for stream, turn in self.order[:position]:
            counts[stream] = turn + 1
        return counts

    def first_calls(self, count: int) -> "Trace":
        """Streams keep their numbers, so some may be left with no calls."""
        turns = self.turns_before(count)
        streams = tuple(replace(s, calls=s.calls[:n]) for s, n in zip(self.streams, turns, strict=True))
        return replace(self, streams=streams, order=self.order[:count])
