"""Turns the JSON lists of a trace's block hashes into runs. Each mostly repeats the one before it."""

import msgspec

from agentbench.core.blocks import BlockIndex, Runs, common_length, first_blocks

_decode = msgspec.json.Decoder(list[int]).decode


class HashIds:
    """Only the part of a list that differs from the last one's text is decoded, and the rest was then."""

    def __init__(self) -> None:
        self._index = BlockIndex()
        # The last list's whole blocks: their text up to the end of the last number, their count and runs.
        self._text, self._count = b"", 0
        self._runs: Runs = ()

    def runs(self, text: bytes, most_blocks: int, path: str) -> Runs:
        """`text` is valid JSON. Raises ValueError, naming its `path`, unless it is a list of integers."""
        if self._count and text.startswith(self._text) and text.startswith(b",", len(self._text)):
            comma, known = len(self._text), self._count
        elif (comma := text.rfind(b",", 0, common_length(self._text, text))) > 0:
            known = self._count - self._text.count(b",", comma)
        else:
            known = 0
        try:
            keys = _decode(b"[" + text[comma + 1 :] if known else text)
        except msgspec.ValidationError as error:
            cause, _, item = str(error).partition(" - at `$[")
            item = item and f"[{known + int(item.removesuffix(']`'))}]"
            raise ValueError(f"{cause} - at `{path}{item}`") from None
        self._count = min(known + len(keys), most_blocks)
        excess = known + len(keys) - self._count
        self._text = text.rsplit(b",", excess)[0] if excess else text[:-1]
        kept = first_blocks(self._runs, min(known, most_blocks))
        self._runs = self._index.runs(keys[: max(most_blocks - known, 0)], kept)
        return self._runs
