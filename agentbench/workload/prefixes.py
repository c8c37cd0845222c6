"""Logged prompts as a tree of their pieces, which holds sizes and no text."""

from collections.abc import Iterator
from typing import Any, Literal

import msgspec

CHARACTERS_PER_TOKEN = 4
_PIECE_CHARACTERS = 2048  # a message that only grows or changes at its end shares the pieces before that
_MEDIA_CHARACTERS = 1000 * CHARACTERS_PER_TOKEN  # an image costs about this much, however long its base64
_MEDIA = ("data:", "iVBOR", "/9j/", "R0lG", "UklG", "JVBER")  # a URL; PNG, JPEG, GIF, WebP, PDF
_MEDIA_MARK = "\ufffc"  # Unicode's own for an object within text
_MEDIA_TYPES = ("image", "image_url", "input_image", "file", "input_file", "document", "input_audio", "uri")
_MEDIA_KEYS = {"image", "image_url", "source", "file", "file_id", "file_url", "input_audio", "uri"}
_TEXT_SOURCES = ("text", "content")  # of a document that is logged as its text
_REDACTED = ("redacted-by-litellm", "__REDACTED__")
_NO_TEXT = ("cache_control", "cachePoint", "type")
_PREAMBLE_ROLES = ("system", "developer")
_REPLY_ROLES = ("assistant", "model", "ai", "function_call", "custom_tool_call", "reasoning")

Author = Literal["preamble", "user", "model"]
_PREAMBLE: Author = "preamble"


class Prefix(msgspec.Struct, frozen=True, eq=False, gc=False):
    """A piece of a prompt, standing for all before it too. Equal prefixes are one object."""

    parent: "Prefix | None"
    author: Author
    characters: int  # from the prompt's beginning
    reply_characters: int  # of those, the ones that the model wrote
    has_media: bool  # whose tokens its characters only guess
    has_history: bool  # a message and a reply to it

    def lineage(self) -> Iterator["Prefix"]:
        prefix: Prefix | None = self
        while prefix:
            yield prefix
            prefix = prefix.parent


class Prefixes:
    def __init__(self) -> None:
        self._known: dict[int, Prefix] = {}

    def of(self, preamble: list[Any], messages: list[Any]) -> Prefix | None:
        """`preamble` is the tools and instructions. None if the messages are absent or redacted."""
        texts = [(_author(message), text_of(message)) for message in messages]
        if not texts or any(mark in texts[-1][1] and len(texts[-1][1]) < 200 for mark in _REDACTED):
            return None
        prefix, key = None, 0
        for author, text in (*((_PREAMBLE, text_of(part)) for part in preamble), *texts):
            for start in range(0, len(text), _PIECE_CHARACTERS):
                key = hash((key, piece := text[start : start + _PIECE_CHARACTERS]))
                prefix = self._known.get(key) or self._known.setdefault(key, _after(prefix, author, piece))
        return prefix


def _after(parent: Prefix | None, author: Author, piece: str) -> Prefix:
    characters, replied = (parent.characters, parent.reply_characters) if parent else (0, 0)
    return Prefix(
        parent,
        author,
        characters + len(piece),
        replied + len(piece) * (author == "model"),
        has_media=bool(parent and parent.has_media) or _MEDIA_MARK in piece,
        has_history=bool(parent and (parent.has_history or (parent.author, author) == ("user", "model"))),
    )


def _author(message: Any) -> Author:
    role = message.get("role") or message.get("type") if isinstance(message, dict) else None
    return "preamble" if role in _PREAMBLE_ROLES else "model" if role in _REPLY_ROLES else "user"


def text_of(value: Any) -> str:
    """The values alone, since a client turns a string into a list of parts to set a cache mark on it."""
    if isinstance(value, str):
        is_media = len(value) > _MEDIA_CHARACTERS and value.startswith(_MEDIA) and " " not in value
        return _stand_in(value) if is_media else value
    if isinstance(value, dict):
        text = text_of([value[key] for key in sorted(value) if key not in _NO_TEXT])
        is_media = value.get("type") in _MEDIA_TYPES and not _MEDIA_KEYS.isdisjoint(value)
        is_text = isinstance(source := value.get("source"), dict) and source.get("type") in _TEXT_SOURCES
        return _stand_in(text) if is_media and not is_text else text
    if isinstance(value, list):
        return "\n".join(filter(None, map(text_of, value)))
    return "" if value is None else str(value)


def _stand_in(media: str) -> str:
    return f"{hash(media):+021}".ljust(_MEDIA_CHARACTERS, _MEDIA_MARK)
