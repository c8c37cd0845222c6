"""What small text programs would print. Each gives None for a use that it does not know."""

import posixpath
import re
import shlex
from collections.abc import Callable
from functools import lru_cache
from itertools import pairwise

from agentbench.shell.arithmetic import Calculator, Number
from agentbench.shell.expand import MAX_CHARS
from agentbench.shell.patterns import compiled, from_basic
from agentbench.shell.scanner import unescape
from agentbench.shell.tree import Status
from agentbench.shell.unknown import UNKNOWN, Kind, as_kind, derived, first_mark, is_harmless, marks

_MOST_NUMBERS = 10_000
_FIELD = re.compile(r"%([-+ 0#]*\d{0,3}(?:\.\d{1,2})?)([a-zA-Z%])")
# Of awk, one BEGIN block with one calculation.
_AWK_PRINT = re.compile(r'\s*BEGIN\s*\{\s*print(f?)\s*+(\()?\s*+(?:"([^"]*)"\s*,)?([^;{}]*+);?\s*\}\s*')
_AWK_EXIT = re.compile(r"\s*BEGIN\s*\{\s*exit([^;{}]*+);?\s*\}\s*")
_SED = re.compile(
    r"\s*(?:/((?:[^/\\]|\\.)*+)/)?\s*(?:(d)|s(\W)((?:(?!\3)[^\\]|\\.)*+)\3((?:(?!\3)[^\\]|\\.)*+)\3(g?))\s*(?:;|\n|$)"
)


def printf(arguments: list[str]) -> str | None:
    if not arguments:
        return None
    template, rest = unescape(arguments[0]), arguments[:0:-1]
    if len(template) * len(rest) > MAX_CHARS:
        return None

    def field(found: re.Match[str]) -> str:
        size, kind = found.groups()
        value = "%" if kind == "%" else rest.pop() if rest else ""
        if kind == "%" or first_mark(value):
            return value
        if kind in "di" and re.match("0[0-9]", value):
            value = str(int(value, 8))
        if kind in "sbq":
            return f"%{size}s" % {"s": value, "b": unescape(value), "q": shlex.quote(value)}[kind]
        is_whole = kind in "dixo" and "." not in value
        return f"%{size}{kind}" % (int if is_whole else float)(value or 0)

    try:
        lines = [_FIELD.sub(field, template)]
        while rest and len(rest) < len(arguments) - 1:
            lines.append(_FIELD.sub(field, template))
    except (ValueError, TypeError, OverflowError):
        return None
    return "".join(lines)


def _echo(arguments: list[str], _: str) -> str:
    flags = arguments[0] if arguments and re.fullmatch("-[neE]+", arguments[0]) else ""
    text = " ".join(arguments[bool(flags) :])
    return (unescape(text) if "e" in flags else text) + "\n" * ("n" not in flags)


def _seq(arguments: list[str], _: str) -> str | None:
    found = re.fullmatch(r"(?:-s\0?([^\0]*)\0)?((?:\d{1,9}\0){1,3})", "\0".join(arguments) + "\0")
    if not found:
        open_one = derived(*arguments)
        return open_one and as_kind(open_one, Kind.HARMLESS)
    *front, last = map(int, found[2].split("\0")[:-1])
    numbers = range(front[0] if front else 1, last + 1, (front[1] or 1) if len(front) == 2 else 1)
    return (found[1] or "\n").join(map(str, numbers)) + "\n" if len(numbers) <= _MOST_NUMBERS else None


def _awk(arguments: list[str], _: str) -> str | None:
    program = _AWK_PRINT.fullmatch("".join(arguments[-1:]))
    if not program or bool(program[1]) != bool(program[3]):
        return None
    value = _awk_value((program[2] or "") + program[4], arguments)
    if isinstance(value, str):
        return derived(*arguments)
    return printf([program[3] or ("%d\n" if float(value).is_integer() else "%.6g\n"), repr(value)])


def awk_status(arguments: list[str]) -> Status | None:
    if not (program := _AWK_EXIT.fullmatch("".join(arguments[-1:]))):
        return None
    value = _awk_value(program[1], arguments)
    return derived(*arguments) if isinstance(value, str) else int(bool(value))


def _awk_value(expression: str, arguments: list[str]) -> Number:
    names = dict(re.findall(r"\0-v\0?(\w+)=([^\0]*)", "\0" + "\0".join(arguments[:-1])))
    return _calculated(expression, lambda name: names.get(name, "0"))


def _calculated(expression: str, read: Callable[[str], str]) -> Number:
    return Calculator(read, lambda *_: None, UNKNOWN, floats=True).value(expression)


def _bc(arguments: list[str], given: str) -> str | None:
    scale, expression = re.fullmatch(r"(?:\s*scale\s*=\s*(\d)\s*;)?(.*)", given, re.DOTALL).groups()  # type: ignore[union-attr]
    value = _calculated(expression, lambda _: UNKNOWN)
    # bc cuts each quotient short, so only a last one can be told from the result.
    is_exact = arguments == ["-l"] and not scale
    if isinstance(value, str) or (not is_exact and re.search(r"/(?!\s*[\d.]+\s*$)", expression)):
        return None
    if "/" in expression and (scale or not arguments):
        value = int(round(value * 10 ** int(scale or 0), 6)) / 10 ** int(scale or 0)
    return f"{value:.15g}\n"


def _tr(arguments: list[str], given: str) -> str | None:
    cases = {("[:upper:]", "[:lower:]"): str.lower, ("[:lower:]", "[:upper:]"): str.upper}
    cases |= {("A-Z", "a-z"): str.lower, ("a-z", "A-Z"): str.upper}
    if len(arguments) != 2:
        return None
    first, second = map(unescape, arguments)
    if change := cases.get((first, second)):
        return change(given)
    old, new = (second, "") if first == "-d" else (first, second)
    return given.replace(old, new) if len(old) == len(second) == 1 else None


def _sort(arguments: list[str], given: str) -> str | None:
    flags = {*"".join(arguments)}
    if not ({"n"} <= flags <= {*"-nur"} and re.fullmatch(r"(?:[0-9]{1,18}\n)+", given)):
        return _rearranged(given)
    lines = set(given.split()) if "u" in flags else given.split()
    return "".join(f"{line}\n" for line in sorted(lines, key=int, reverse="r" in flags))


def _paste(arguments: list[str], given: str) -> str | None:
    found = re.fullmatch(r"-s(?: -)?d ?([^\\])(?: -)?", " ".join(arguments))
    if not found or first_mark(given):
        return _rearranged(given)
    return given.removesuffix("\n").replace("\n", found[1]) + "\n"


def _rearranged(given: str) -> str | None:
    """Whatever sort or paste make of numbers is numbers."""
    harmless = all(is_harmless(one) for one in marks(given))
    return as_kind(UNKNOWN, Kind.HARMLESS) if harmless and not re.search("[A-Za-z]", given) else None


def sed_arguments(arguments: list[str]) -> tuple[str, list[str], list[str]]:
    """Its script, flags and files."""
    scripts = [after for word, after in pairwise(arguments) if word == "-e"]
    rest = [w for before, w in zip(("", *arguments), arguments, strict=False) if "-e" not in (before, w)]
    files = [word for word in rest if not word.startswith("-")]
    return "\n".join(scripts or files[:1]), [w for w in rest if w.startswith("-")], files[not scripts :]


@lru_cache(maxsize=1024)
def sed(script: str, text: str, *, extended: bool) -> str | None:
    """Its commands s and d, for all lines or those that match."""
    lines, position = text.split("\n"), 0
    longest = max(map(len, lines))
    while position < len(script):
        if derived(script) or not (command := _SED.match(script, position)):
            return None
        position, (address, deletes, _, old, new, every) = command.end(), command.groups("")
        where, what = (compiled(e if extended else from_basic(e), longest) for e in (address, old))
        if not (where and what) or len(new) * len(text) > 100 * MAX_CHARS:
            return None
        template = re.sub(r"\\(\W)|&", lambda m: m[1].replace("\\", "\\\\") if m[1] else r"\g<0>", new)
        try:
            kept = [line for line in lines if not (deletes and where.search(line))]
            lines = [what.sub(template, x, count=not every) if where.search(x) else x for x in kept]
        except (re.error, IndexError):
            return None
        if (longest := max(map(len, lines), default=0)) > MAX_CHARS:
            return None
    return "\n".join(lines)


def _sed(arguments: list[str], given: str) -> str | None:
    script, flags, files = sed_arguments(arguments)
    return None if files or not {*flags} <= {"-E", "-r"} else sed(script, given, extended=bool(flags))


FILTERS: dict[str, Callable[[list[str], str], str | None]] = {
    "echo": _echo,
    "printf": lambda arguments, _: printf(arguments[arguments[:1] == ["--"] :]),
    "seq": _seq,
    "awk": _awk,
    "bc": _bc,
    "tr": _tr,
    "sed": _sed,
    "sort": _sort,
    "paste": _paste,
    "dirname": lambda words, _: (
        (posixpath.dirname(words[-1].rstrip("/")) or derived(words[-1]) or ".") + "\n" if words else None
    ),
    "basename": lambda words, _: (
        posixpath.basename(words[0].rstrip("/")).removesuffix("".join(words[1:])) + "\n" if words else None
    ),
}
