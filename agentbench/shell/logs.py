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
_PLACEHOLDER = re.compile(r"(?<=[ =])<[\w-]+>(?=\s)")  # --port <port>
_LINE = re.compile(r"(?:[^\n]*+(?:(?<=\\)|(?<=&&)|(?<=\|\|))\n)*+[^\n]*+\n")
_OPENS = re.compile(
    r"\s*(?:(?:if|for|while|until) [^\n]*?[;\n]\s*+(?:then|do)\s|case [^\n]+ in\s|function [\w-]+\s*[({]"
    r"|[\w-]+ ?\(\)\s*[({]|\(\n|[^\n]*(?:&&|\|\|)\s*[({]\n)"
)
_HERE = re.compile(r"""(?:[^<\n]|<(?!<)|(?<=\\)\n)*+<<-? ?['"\\]?([A-Za-z_]\w*+)(?s:.*?)\n\t*\1\n""")
# The end of a block, a branch or a string. If its start was missed, the lines before may never have run.
_CLOSES = re.compile(r"""(?:^|;)\s*+(?:fi|done|esac|else|elif)\b|;;|^[^(]*\)|^[^{]*\}|['"]""")
UNEXPANDED = re.compile(r"(?<![$\w])[A-Za-z_]\w*")  # the names that a text may set
_MAY_CLOSE = re.compile(r"""(?:\b(?:fi|done|esac)\b|['")}])(?:[^\n]*+(?<=\\)\n)*+[^\n]*+\n""")
_QUOTED = re.compile(r"""\\.|'[^']*+'|"(?:[^"\\]|\\.)*+\"""", re.DOTALL)
_AT_COMMAND = r"(?m)(?:^|[;&|{()!]|(?:then|do|else|if|while|until|builtin|command|time) )[ \t]*+"
_ASSIGNS = re.compile(
    rf"{_AT_COMMAND}(?:\w+(?:\[\w+\])?\+?=|for |select |coproc )|\{{\w+(?::?=|\}}[<>])|\(\(|\$\["
)
# These may set a variable that they do not name. So may a command that is itself a variable.
_SETTERS = "|".join((*BUILTINS, *DECLARERS, "printf(?= -v)", "eval", "source", r"\."))
_MAY_SET = re.compile(rf"""{_AT_COMMAND}(?:\w++=\S*+ ++)*+["'\\]?(?:(?:{_SETTERS})["']? |\$\{{?[A-Za-z_])""")
_TRACED_SETTER = re.compile(rf"\w+\+?=|(?:{_SETTERS}) ")
_MADE = re.compile(r"(?:function |(?:>|tee ) ?\"?(?:\S{0,200}/)?+\$?\{?)([\w-]+)|(?<![\w-])([\w-]++) ?\(\)")
_FLAG_NEXT = re.compile(r"(?:[ \t]*+(?:#[^\n]*+)?\n){0,50}+[ \t]*--?[a-z].*\n")


def undecorated(text: str) -> str:
    # Beside newlines, a lone CR is a progress bar's, and no editor counts it as a line.
    text = _DECORATION.sub("", without_marks(text if "\n" in text else text.replace("\r", "\n")))
    return "".join(line.rstrip() + "\n" for line in text.replace("\xa0", " ").rstrip().split("\n")) + "\n"


def mentions(text: str, program: re.Pattern[str]) -> bool:
    return bool(program.search(text.replace("\\\n", " ")))


def _is_shell(text: str) -> bool:
    return not isinstance(parse(text, "").body, Unparsed)


def _may_go_on(line: str) -> bool:
    """Whether it leaves a quote or a bracket open."""
    bare = _QUOTED.sub("", line)
    return any(bare.count(opener) > bare.count(closer) for opener, closer in ("()", "{}", "'\0", '"\0'))


def _as_typed(text: str) -> str:
    text = _APOSTROPHE.sub(r"\\'", _PROMPT.sub("\n", "\n" + text)[1:])
    return _BARE_JSON.sub(lambda found: found[1] + shlex.quote(found[2]), _PLACEHOLDER.sub("$_", text))


def as_script(text: str) -> str | None:
    """The undecorated text, if all of it is shell. Outside a script, NAME=value lists the environment."""
    if text.startswith("#!"):
        return text if len(text) <= MAX_CHARS and _is_shell(text) else None
    if len(text) > _PIECE_CHARS or any(map(_TRACE.match, (text := _as_typed(text)).split("\n"))):
        return None
    return f"set -a; {text}" if _is_shell(text) else None


class Log:
    """All in an undecorated text that may bear on `program` or on the `wanted` variables."""

    def __init__(self, text: str, program: re.Pattern[str], wanted: tuple[str, ...]) -> None:
        self._text, self._program, self._wanted = _as_typed(text), program, wanted
        self._used = {*wanted, *re.findall(r"\$\{?[#!]?(\w+)", text)}
        self._exports = "" if text.startswith("#!") else "set -a; "
        self._made: set[str] = set()  # functions and files
        self._named: set[str] = set()  # by the pieces since the last stray end of a block
        self._own_variables = ""  # a trace shows those of a command before it
        self._guard, self._tried_chars = "", 0

    def pieces(self) -> Iterator[tuple[int, str]]:
        """Each with its line."""
        start, number = 0, 1
        while line := _LINE.match(self._text, start):
            trace, launches = _TRACE.match(line[0]), mentions(line[0], self._program)
            read = self._traced if trace else self._typed
            piece, end = read(start + (trace.end() if trace else 0), line.end(), launches)
            typed = self._text[start:end] if self._named and not trace else ""
            if _CLOSES.search(_QUOTED.sub("", typed)) and not _is_shell(typed):
                yield number, f"fi {' '.join(self._named)}"  # what does not parse has its names forgotten
                self._named.clear()
            if piece:
                yield number, piece
            start, number = end, number + self._text.count("\n", start, end)

    def _traced(self, start: int, end: int, launches: bool) -> tuple[str, int]:
        """Its words are expanded already, and what it calls or reads in is traced too."""
        line, before = self._text[start:end], self._own_variables
        is_assignment = re.match(r"\w+\+?=", line)
        self._own_variables = before if is_assignment else ""
        is_wanted = any(name in line for name in self._wanted) and _TRACED_SETTER.match(line)
        if not (launches or is_wanted) or line.startswith(("[[ ", "for ", "case ")):
            return "", end
        end = (_may_go_on(line) and self._end(start, end)) or end
        self._own_variables += f"{line.strip()} " if is_assignment and is_wanted and not launches else ""
        return f"set +a; {'' if is_assignment or not launches else before}{self._text[start:end]}", end

    def _typed(self, start: int, end: int, launches: bool) -> tuple[str, int]:
        line, opens = self._text[start:end], _OPENS.match(self._text, start, end + 200)
        if not opens and "<<" in line and (opens := _HERE.match(self._text, start, start + _PIECE_CHARS)):
            end = opens.end()
        if not (launches or opens or self._acts(line)):
            return "", end
        if not (opens or _is_shell(line)) and (program := self._program.search(line)):
            start += max(line.rfind(mark, 0, program.start()) for mark in (") ", ": ")) + 1  # past prose
        whole = self._end(start, end) if opens or _may_go_on(line) else end
        if opens and not whole:  # where that block ends cannot be told
            self._guard = "(( RANDOM )) && "
        flags = _FLAG_NEXT.match(self._text, whole or end) if launches else None
        piece = self._text[start : flags.end() if flags else whole or end]
        if not (mentions(piece, self._program) or self._acts(piece)):
            return "", whole or end
        self._made.update(map("".join, _MADE.findall(piece)))
        self._used.update(names := UNEXPANDED.findall(piece))
        self._named.update(names)
        return f"{self._exports}{self._guard}{{ {piece}\n}}", whole or end

    def _acts(self, text: str) -> bool:
        names = r"\w+" if "((" in text else UNEXPANDED  # (( $NAME = 1 ))
        assigns = _ASSIGNS.search(text) and not self._used.isdisjoint(re.findall(names, text))
        calls = self._made and not self._made.isdisjoint(re.findall(r"[\w-]+", text))
        return bool(assigns or calls or _MAY_SET.search(text))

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
