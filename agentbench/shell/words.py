"""Splits a logged line of shell into words. A log is not a script: it has prose, and JSON without quotes."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from agentbench.shell.unknown import UNKNOWN, UNKNOWN_WORDS

_MAX_JSON_CHARS = 20_000
_PIECE = re.compile(
    r"""(?P<blank>[ \t\xa0]+)
    |(?P<joined>\\\n)
    |(?P<redirect>&?[<>]+&?)
    |(?P<operator>\n|&&|\|\||[;&|()])
    |(?P<apostrophe>(?<=\w)'(?=[a-z][^'\n]*\n))
    |'(?P<single>[^']*+)'
    |\$'(?P<escapes>(?:[^'\\]|\\.)*+)'
    |"(?P<double>(?:[^"\\]|\\.)*+)"
    |(?P<unclosed>['"])
    |\\(?P<escaped>.)
    |(?P<expansion>\$\w+|\$\{[^}\n]{0,999}\}|\$[@*]|\$\((?:[^()]|\([^()]*+\)){0,999}+\)|`[^`\n]*+`)
    |(?P<plain>[^\s'"\\$;&|()<>`{]+|.)""",
    re.VERBOSE | re.DOTALL,
)
_IN_DOUBLE = re.compile(r'\\([$`"\\])|(\\\n)|\$\w+|\$\{[^}\n]{0,999}\}|\$[@*]|\$\([^)]{0,999}\)?|`[^`]*+`')
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r"}

Lookup = Callable[[str], str]


@dataclass(frozen=True, slots=True)
class Statement:
    words: tuple[str, ...]
    end: int
    operator: str  # what ends it
    unclosed: bool  # it has a quote that never ends


def statements(text: str, position: int, lookup: Lookup) -> Iterator[Statement]:
    """Up to a newline that is neither quoted nor escaped. `text` ends with one."""
    words: list[str] = []
    parts: list[str] = []
    redirected = unclosed = in_array = False
    while True:
        if text.startswith("{", position) and (end := _json_end(text, position, parts)):
            parts.append(text[position:end])
            position = end
            continue
        piece = _PIECE.match(text, position)
        kind, found = (piece.lastgroup, piece[piece.lastgroup or 0]) if piece else ("operator", "\n")
        position = piece.end() if piece else position
        if kind == "plain" and not parts and found.startswith("#"):
            position = text.index("\n", position)
        elif kind in ("blank", "redirect", "operator"):
            word = "".join(parts)
            # The `>` before a flag is a terminal's prompt for the rest of a command.
            is_file = (redirected and not word.startswith("-")) or (kind == "redirect" and word.isdigit())
            words += [word] if parts and not is_file else []
            redirected, parts = kind == "redirect" or (redirected and not parts), []
            in_array = bool(piece) and ((found == "(" and word.endswith("=")) or (in_array and found != ")"))
            if kind == "operator" and not in_array:
                yield Statement(tuple(words), position, found, unclosed)
                if found == "\n":
                    return
                words, redirected = [], False
        elif kind == "expansion":
            value = _expand(found, lookup)
            # Outside quotes the shell would split it, and drop it if it is empty.
            parts += [UNKNOWN_WORDS if re.search(r"\s", value) else value] if value else []
        elif kind != "joined":
            unclosed |= kind == "unclosed"
            parts.append(_unquote(kind, found, lookup))


def _json_end(text: str, position: int, before: list[str]) -> int | None:
    """`echo "${command[@]}"` writes an argument as the program got it, with no quotes around it."""
    if before and not before[-1].endswith("="):
        return None
    try:
        return position + json.JSONDecoder().raw_decode(text[position : position + _MAX_JSON_CHARS])[1]
    except (ValueError, RecursionError):
        return None


def _unquote(kind: str | None, found: str, lookup: Lookup) -> str:
    if kind == "escapes":
        return re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[1]), found)
    if kind == "double":
        return _IN_DOUBLE.sub(lambda part: part[1] or ("" if part[2] else _expand(part[0], lookup)), found)
    return found


def _expand(expansion: str, lookup: Lookup) -> str:
    if re.match(r"\$(\{(\w+\[)?)?[@*]", expansion):
        return UNKNOWN_WORDS
    name = re.fullmatch(r"\$(\w+)|\$\{(\w+)(:?[-=].*)?\}", expansion)
    value = lookup(name[1] or name[2]) if name else UNKNOWN
    return UNKNOWN if name and name[3] and not value else value
