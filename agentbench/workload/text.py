"""Code-like text of an exact token count, with no tokenizer of our own.

The pool is cut into pieces just before a space and a letter. Tokenizers in use begin a new token
there, so a text's count is the sum of its pieces' counts, and the server measures each piece once.
"""

import json
import random
import re
from collections.abc import Mapping
from pathlib import Path

# The simulator's tokenizer, and our estimate for a server that has no /tokenize.
ROUGH_TOKEN = r" ?[A-Za-z]{1,8}| ?[0-9]{1,3}| ?[!-/:-@\[-`{-~]{1,2}|\s{1,16}|[\s\S]"

# Words that are one token in most vocabularies and start no piece of the pool. They spell the tags
# that tell prompts apart.
_TAG_WORDS = (
    "red blue green black white gold silver brown pink orange dog cat bird fish horse bear wolf lion "
    "tree rock sand snow rain wind fire ice sun moon star lake river hill farm road door wall king "
    "ship milk salt rice corn tea wine cake egg hat shoe"
)
_SMALL_WORDS = "the a to is in of it not"
_FEWEST_TAG_WORDS = 16
_PIECE_CHARACTERS = (12, 30, 20, 44)
_POOL_TOKENS = 2**18


def rough_count(text: str) -> int:
    return len(re.findall(ROUGH_TOKEN, text))


def pieces() -> list[str]:
    """Everything that has to be measured."""
    return [*_code_pieces(), *_words(_SMALL_WORDS), *_words(_TAG_WORDS)]


def usable(counts: Mapping[str, int]) -> bool:
    """Exact sizes need words of one token, which a tokenizer of bytes or characters lacks."""
    tags = sum(counts[word] == 1 for word in _words(_TAG_WORDS))
    return tags >= _FEWEST_TAG_WORDS and min(counts.values()) >= 1


def _words(words: str) -> list[str]:
    return [f" {word}" for word in words.split()]


def _code_pieces() -> list[str]:
    source = Path(__file__).with_name("pool.txt").read_text(encoding="ascii")
    found = [""]
    for part in re.split(r"(?<=\S)(?= [A-Za-z])", " " + source.strip()):
        if len(found[-1]) >= _PIECE_CHARACTERS[len(found) % len(_PIECE_CHARACTERS)]:
            found.append("")
        found[-1] += part
    return found


class TextPool:
    """All text is returned as the inside of a JSON string, ready to be sent."""

    def __init__(self, counts: Mapping[str, int]) -> None:
        self._code = [(_escape(piece), counts[piece]) for piece in _code_pieces()]
        self.tag_words = [_escape(word) for word in _words(_TAG_WORDS) if counts[word] == 1]
        self._small_words = [_escape(w) for w in _words(_SMALL_WORDS) if counts[w] == 1] or self.tag_words
        self._by_count: dict[int, list[bytes]] = {}
        for text, count in self._code:
            self._by_count.setdefault(count, []).append(text)
        self._blocks: dict[int, list[bytes]] = {}

    def fill(self, rng: random.Random, tokens: int) -> bytes:
        parts = []
        place = rng.randrange(len(self._code))
        while (piece := self._code[place % len(self._code)])[1] <= tokens:
            parts.append(piece[0])
            tokens -= piece[1]
            place += 1
        while tokens and tokens not in self._by_count:
            parts.append(rng.choice(self._small_words))
            tokens -= 1
        if tokens:
            parts.append(rng.choice(self._by_count[tokens]))
        return b"".join(parts)

    def blocks(self, block_tokens: int) -> list[bytes]:
        """Ready-made blocks. The first call for a size is slow: make it before requests are timed."""
        if block_tokens not in self._blocks:
            rng = random.Random(block_tokens)
            count = min(_POOL_TOKENS // block_tokens, 4096)
            self._blocks[block_tokens] = [self.fill(rng, block_tokens) for _ in range(count)]
        return self._blocks[block_tokens]

    def stretch(self, block_tokens: int, start: int, count: int) -> list[bytes]:
        """Consecutive ready-made blocks, wrapping round."""
        blocks = self.blocks(block_tokens)
        start %= len(blocks)
        found = blocks[start : start + count]
        while len(found) < count:
            found += blocks[: count - len(found)]
        return found


def _escape(text: str) -> bytes:
    return json.dumps(text)[1:-1].encode()
