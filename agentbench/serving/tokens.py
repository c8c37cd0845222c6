"""Measures the text pool with the server's own tokenizer."""

import asyncio

import msgspec

from agentbench.core.endpoint import Endpoint
from agentbench.workload.text import pieces, usable

# Each piece is measured behind this, which cancels whatever a tokenizer adds at the start of a text.
_ANCHOR = "x"
_AT_ONCE = 8


class _Tokens(msgspec.Struct):
    tokens: list[int]


async def measure_pieces(engine: Endpoint, model: str) -> dict[str, int] | None:
    """The token count of each piece, or None if the server cannot tell."""

    async def count(text: str) -> int | None:
        # vLLM reads `prompt`, and llama-server `content`.
        reply = await engine.ask("/tokenize", _Tokens, {"model": model, "prompt": text, "content": text})
        return len(reply.tokens) if reply else None

    if not (anchor := await count(_ANCHOR)):
        return None
    wanted, counts = list(dict.fromkeys(pieces())), {}
    for start in range(0, len(wanted), _AT_ONCE):
        batch = wanted[start : start + _AT_ONCE]
        totals = await asyncio.gather(*(count(_ANCHOR + piece) for piece in batch))
        for piece, total in zip(batch, totals, strict=True):
            if total is None:
                return None
            counts[piece] = total - anchor
    return counts if usable(counts) else None
