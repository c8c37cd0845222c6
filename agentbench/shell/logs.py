"""Turns a log into pieces of shell text, for the interpreter. A log has prose, traces and bare JSON."""

import re
import shlex
from collections.abc import Iterator
from itertools import chain

from agentbench.shell.builtins import BUILTINS
from agentbench.shell.expand import MAX_CHARS
from agentbench.shell.scanner import DECLARERS
from agentbench.shell.syntax import parse
from agentbench.shell.tree import Unparsed
from agentbench.shell.unknown import without_marks

MAX_BYTES = 64 * 2**20
# Parsing what is not shell is slow: the longest piece, and all that is tried in looking for their ends.
_PIECE_CHARS, _TRIED_CHARS = 50_000, 2_000_000

# Colours, what GitHub, Slurm, Docker Compose and loggers put before each line, and Markdown's fences.
_DECORATION = re.compile(
    r"\x1b\[[0-9;]{0,40}[A-Za-z]|^(?:[^\t\n]*+\t[^\t\n]*+\t)?\ufeff?\d{4}-\d\d-\d\dT[\d:.]+Z "
    r"|^(?: {0,3}\d+: |(?:\[[\w(][^\]\n]{0,80}\] )++|[\w.-]++ ++\| (?=\s|\+|.*\\$|-)|```\w*\r?$)",
    re.M,
)
_PROMPT = re.compile(r"\n[ \t]*+(?:\(\S+\) )?(?:\S*\$|\S+@\S+#|>(?=[ \t]+-))[ \t]")
_TRACE = re.compile(r"[ \t]*\++\S*[ \t]+(?:\S+:\d+\S* )?")
_APOSTROPHE = re.compile(r"'(?<=\w')(?=[a-z][^'\n]*+\n)")
# `echo "${command[@]}"` writes an argument as the program got it, with no quotes around it.
_BARE_JSON = re.compile(
    r'( -[\w.-]++[= ])(?=\{\s*+")(' + r"\{(?:[^{}]++|" * 5 + r"\0" + r"){0,999}+\}" * 5 + ")"
)
_LINE = re.compile(r"(?:[^\n]*+(?:(?<=\\)|(?<=&&)|(?<=\|\|))\n)*+[^\n]*+\n")
_OPENS = re.compile(
    r"\s*(?:(?:if|for|while|until) [^\n]*?[;\n]\s*+(?:then|do)\s|case \S+ in\s|function [\w-]+\s*[({]"
    r"|[\w-]+ ?\(\)\s*[({]|\(\n|[^\n]*(?:&&|\|\|)\s*[({]\n)"
)
_MAY_CLOSE = re.compile(r"""(?:\b(?:fi|done|esac)\b|['")}])(?:[^\n]*+(?<=\\)\n)*+[^\n]*+\n""")
_SETTERS = "|".join((*BUILTINS, *DECLARERS, "printf"))
_SETS = re.compile(rf"(?:^|[;&|{{])\s*(?:\w+(?:\[\w+\])?\+?=|(?:{_SETTERS}) |\(\()|\$\{{\w+:?=|\$\(\(")
_INCLUDES = re.compile(r"(?:^|[;&|])\s*(?:(?:source|\.) +\S*[/.$]|eval +[\"'$]|eval \w+=)")
_FLAG_NEXT = re.compile(r"(?:[ \t]*+(?:#[^\n]*+)?\n){0,50}+[ \t]*--?[a-z].*\n")


def undecorated(text: str) -> str:
    # Beside newlines, a lone CR is a progress bar's, and no editor counts it as a line.
    text = _DECORATION.sub("", without_marks(text if "\n" in text else text.replace("\r", "\n")))
    return "".join(line.rstrip() + "\n" for line in text.replace("\xa0", " ").rstrip().split("\n")) + "\n"


def _is_shell(text: str) -> bool:
    return not isinstance(parse(text, "").body, Unparsed)


def pieces(text: str, program: re.Pattern[str], wanted: tuple[str, ...]) -> Iterator[tuple[int | None, str]]:
    """All that may bear on `program` or on the `wanted` variables, each with its line unless it is the whole.

    `text` is undecorated. Outside a script or a trace, NAME=value is from a listing of the environment.
    """
    if text.startswith("#!") and len(text) <= MAX_CHARS:
        return iter([(None, text)])
    text = _APOSTROPHE.sub(r"\\'", _PROMPT.sub("\n", "\n" + text)[1:])
    text = _BARE_JSON.sub(lambda found: found[1] + shlex.quote(found[2]), text)
    if len(text) <= _PIECE_CHARS and not any(map(_TRACE.match, text.split("\n"))) and _is_shell(text):
        return iter([(None, f"set -a; {text}")])
    return _Log(text, program, wanted).pieces()


class _Log:
    def __init__(self, text: str, program: re.Pattern[str], wanted: tuple[str, ...]) -> None:
        self._text, self._program, self._wanted = text, program, wanted
        self._used = {*wanted, *re.findall(r"\$\{?[#!]?(\w+)", text)}
        self._functions: set[str] = set()
        self._own_variables = ""  # a trace shows those of a command before it
        self._guard, self._tried_chars = "", 0

    def pieces(self) -> Iterator[tuple[int, str]]:
        start, number = 0, 1
        while line := _LINE.match(self._text, start):
            trace, launches = _TRACE.match(line[0]), bool(self._program.search(line[0].replace("\\\n", " ")))
            read = self._traced if trace else self._typed
            piece, end = read(start + (trace.end() if trace else 0), line.end(), launches)
            if piece:
                yield number, piece
            start, number = end, number + self._text.count("\n", start, end)

    def _traced(self, start: int, end: int, launches: bool) -> tuple[str, int]:
        """Its words are expanded already, and what it calls or reads in is traced too."""
        line, before = self._text[start:end], self._own_variables
        is_assignment = re.match(r"\w+\+?=", line)
        self._own_variables = before if is_assignment else ""
        is_wanted = any(name in line for name in self._wanted) and _SETS.match(line)
        if not (launches or is_wanted) or line.startswith(("[[ ", "for ", "case ")):
            return "", end
        end = self._end(start, end) or end
        self._own_variables += f"{line.strip()} " if is_assignment and is_wanted and not launches else ""
        return f"set +a; {'' if is_assignment or not launches else before}{self._text[start:end]}", end

    def _typed(self, start: int, end: int, launches: bool) -> tuple[str, int]:
        line, opens = self._text[start:end], _OPENS.match(self._text, start, end + 200)
        if not (launches or opens or self._acts(line)):
            return "", end
        if not (opens or _is_shell(line)) and (program := self._program.search(line)):
            start += max(line.rfind(mark, 0, program.start()) for mark in (") ", ": ")) + 1  # past prose
        whole = self._end(start, end)
        if opens and not whole:  # where that block ends cannot be told
            self._guard = "(( RANDOM )) && "
        flags = _FLAG_NEXT.match(self._text, whole or end) if launches else None
        piece = self._text[start : flags.end() if flags else whole or end]
        self._functions.update(re.findall(r"(?<=function )[\w-]+|(?<![\w-])[\w-]++(?= ?\(\))", piece))
        return f"set -a; {self._guard}{{ {piece}\n}}", whole or end

    def _acts(self, line: str) -> bool:
        if _SETS.search(line):
            return not self._used.isdisjoint(re.findall(r"\w+", line))
        return bool(
            _INCLUDES.search(line) or (self._functions and self._functions.intersection(line.split()))
        )

    def _end(self, start: int, end: int) -> int | None:
        """Of the first line at which the parser finds the text complete."""
        later = (found.end() for found in _MAY_CLOSE.finditer(self._text, end, start + _PIECE_CHARS))
        for stop in chain([end], later):
            if stop - start <= MAX_CHARS and _is_shell(self._text[start:stop]):
                return stop
            self._tried_chars += stop - start
            if self._tried_chars > _TRIED_CHARS:
                break
        return None
