"""Builds a call's chat messages when it is due, from its blocks and the text pool."""

import random
import zlib

from agentbench.core.blocks import count_blocks
from agentbench.workload.text import TextPool
from agentbench.workload.trace import Stream, Trace

_TAG_TOKENS = 8

_SYSTEM, _USER, _ASSISTANT = b"system", b"user", b"assistant"


class Prompts:
    """The prompts of one play of one trace.

    A block's text follows from its id, so equal ids give equal text. Three places start with a
    tag, within the recorded token count:

    - the first block of each strand, so that prompts part at the very token where their ids do.
      The point's nonce is in these tags, and every prompt starts with one;
    - the first user block, which also holds the play, so that only the system message is shared
      between plays;
    - the tail, which no other call shares.
    """

    def __init__(self, pool: TextPool, trace: Trace, *, seed: int, nonce: str, play: str) -> None:
        self._pool = pool
        self._trace = trace
        self._seed = f"{seed}:{trace.id}"
        self._nonce = f"{nonce}:{trace.id}"
        self._play = play
        firsts = sorted({first for call in trace.calls() for first, _ in call.blocks})
        self._strand_numbers = {first: number for number, first in enumerate(firsts)}

    def messages(self, stream: int, turn: int) -> list[bytes]:
        """The parts of the JSON array of messages."""
        call = self._trace.streams[stream].calls[turn]
        block_tokens = self._trace.block_tokens
        layout = _layout(self._trace.streams[stream], turn)
        first_user = layout[0][1] if layout and layout[0][0] == _SYSTEM else 0

        texts: list[bytes] = []
        for first, count in call.blocks:
            start, number = len(texts), self._strand_numbers[first]
            texts += self._pool.stretch(block_tokens, zlib.crc32(f"{self._seed}:{first}".encode()), count)
            texts[start] = self._tagged(block_tokens, number, f"{first}", "")
            if start <= first_user < start + count:
                block_id = first + first_user - start
                texts[first_user] = self._tagged(block_tokens, number, f"{block_id}", self._play)

        if tail_tokens := call.input_tokens - len(texts) * block_tokens:
            if not layout or layout[-1][0] != _USER or call.kept_blocks == len(texts):
                layout.append((_USER, 0))
            texts += self._tail(tail_tokens, stream, turn)
            layout[-1] = (_USER, len(texts))

        parts: list[bytes] = []
        start = 0
        for role, end in layout:
            parts += (b',{"role":"' if start else b'[{"role":"', role, b'","content":"')
            parts += texts[start:end]
            parts.append(b'"}')
            start = end
        parts.append(b"]")
        return parts

    def _tail(self, tokens: int, stream: int, turn: int) -> list[bytes]:
        block_tokens, key = self._trace.block_tokens, f"tail:{stream}:{turn}"
        # A call with no hashes is all tail, however long.
        whole_blocks = (tokens - 1) // block_tokens
        head = self._tagged(tokens - whole_blocks * block_tokens, turn, key, self._play, is_tail=True)
        start = zlib.crc32(f"{self._seed}:{key}".encode())
        return [head, *self._pool.stretch(block_tokens, start, whole_blocks)]

    def _tagged(self, tokens: int, number: int, key: str, play: str, *, is_tail: bool = False) -> bytes:
        # The first word is counted off, not drawn: neighbouring strands, and a tail and whatever
        # replaces it, then never begin alike.
        openers = self._pool.tag_words[is_tail::2]
        opener = openers[(zlib.crc32(self._nonce.encode()) + number) % len(openers)]
        tag_tokens = min(tokens, _TAG_TOKENS)
        words = random.Random(f"{self._nonce}:{key}:{play}").choices(self._pool.tag_words, k=tag_tokens - 1)
        # The rest is free of the nonce, so that two arms send the same text but for the tags.
        rest = self._pool.fill(random.Random(f"{self._seed}:{key}"), tokens - tag_tokens)
        return b"".join((opener, *words, rest))


def _layout(stream: Stream, turn: int) -> list[tuple[bytes, int]]:
    """The role of each message that holds blocks, and the block at which it ends."""
    layout: list[tuple[bytes, int]] = []
    for number, call in enumerate(stream.calls[: turn + 1]):
        end = call.kept_blocks
        role = None
        while layout and layout[-1][1] >= end:
            role = layout.pop()[0]
        if role and end:
            layout.append((role, end))
        follows_user = bool(layout) and layout[-1][0] != _SYSTEM
        if call.lead_blocks and (number == 0 or follows_user):
            end += call.lead_blocks
            layout.append((_ASSISTANT if number else _SYSTEM, end))
        if (blocks := count_blocks(call.blocks)) > end:
            layout.append((_USER, blocks))
    return layout
