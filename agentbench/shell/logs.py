"""Finds commands in a log or a snippet of shell, each with its variables. Nothing is ever run."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import dropwhile

from agentbench.core.errors import InputError
from agentbench.shell.unknown import UNKNOWN, UNKNOWN_WORDS, without_marks
from agentbench.shell.words import Statement, statements

MAX_BYTES = 64 * 2**20
_MAX_NESTING = 4

# Colours, and what GitHub, Slurm, Docker Compose and loggers put before each line.
_DECORATION = re.compile(
    r"\x1b\[[0-9;]{0,40}[A-Za-z]|^(?:[^\t\n]*+\t[^\t\n]*+\t)?\ufeff?\d{4}-\d\d-\d\dT[\d:.]+Z "
    r"|^(?: {0,3}\d+: |(?:\[[\w(][^\]\n]{0,80}\] )++|[\w.-]++ ++\| (?=\s|\+|.*\\$|-))",
    re.M,
)
_LINE = re.compile(r"(?:[^\n]*+(?<=\\)\n)*+[^\n]*+\n")
_OPENING = re.compile(r"[ \t]*(?:(?P<trace>\++\S*)[ \t]+(?:\S+:\d+\S* )?|(?:\S*\$|\S+@\S+#)[ \t]+)?")
_OPENERS, _CLOSERS = ("if", "case", "for", "while", "until"), ("fi", "esac", "done")
_DECLARERS = ("export", "declare", "readonly", "local")
_SHELL = re.compile(
    rf"\w+\+?=|\[\[? |(?:{'|'.join((*_OPENERS, *_CLOSERS, *_DECLARERS))}|source|function|\.)[\s;]"
    r"|\w+ ?\(\)|\}|.*?(?:sh -\w*c |\bunset |\bexport )"
)
_SETTING = re.compile(r"(?:--env=|-e(?=[A-Z]))?([A-Za-z_]\w*)(\+?)=(.*)", re.DOTALL)
# They mention a command without running it. What they print is on a line of its own.
_MENTIONERS = ("echo", "printf", "grep", "pgrep", "pkill", "which", "type", "[", "[[", "test")
_FLAG_NEXT = re.compile(r"(?:[ \t]*+(?:#[^\n]*+)?\n){0,50}+[ \t]*--?[a-z]")
_BLOCK = re.compile(r"[^\n]*?(?:[;\n]\s*+(?:then|do)|\sin)\s")  # else `if` or `for` begins a sentence
_FUNCTION = re.compile(r"function \w|\w+ ?\(\)\s*+\{")
_PREPARERS = (
    "cd",
    "export",
    "source",
    ".",
    "set",
    "mkdir",
    "unset",
    "ulimit",
)  # `cd x && ...` is no condition
_MANY_WORDS = re.compile(r"ARG|OPT|FLAG|EXTRA|SPEC")


@dataclass(frozen=True, slots=True)
class Command:
    line: int
    words: tuple[str, ...]
    env: dict[str, str]  # those of the variables asked for that reach it
    doubt: str | None = None  # why these words may not be what ran


@dataclass(slots=True)
class _Shell:
    program: re.Pattern[str]
    wanted: tuple[str, ...]
    is_script: bool
    values: dict[str, str] = field(default_factory=dict)
    exported: set[str] = field(default_factory=set)
    just_set: set[str] = field(default_factory=set)  # a trace shows a command's own variables before it
    sourced: bool = False
    conditions: int = 0
    functions: int = 0
    expanded_chars: int = 0

    def lookup(self, name: str) -> str:
        value = self.values.get(name, UNKNOWN_WORDS if _MANY_WORDS.search(name) else UNKNOWN)
        self.expanded_chars += len(value)
        if self.expanded_chars > MAX_BYTES:
            raise InputError(f"its variables expand to more than the limit of {MAX_BYTES:,} characters.")
        return value


def undecorated(text: str) -> str:
    # Beside newlines, a lone CR is a progress bar's, and no editor counts it as a line.
    text = _DECORATION.sub("", without_marks(text if "\n" in text else text.replace("\r", "\n")))
    return "".join(line.rstrip() + "\n" for line in text.rstrip().split("\n")) + "\n"


def find_commands(text: str, program: re.Pattern[str], wanted: tuple[str, ...]) -> list[Command]:
    """The commands that `program` is found in. `text` is undecorated."""
    return list(_read(text, _Shell(program, wanted, text.startswith("#!")), 1, 0))


def _read(text: str, shell: _Shell, line: int, nesting: int) -> Iterator[Command]:
    position = 0
    while whole := _LINE.match(text, position):
        opening = _OPENING.match(text, position)
        assert opening
        end, traced, guarded = whole.end(), bool(opening["trace"]), False
        if _SHELL.match(text, opening.end(), end) or shell.program.search(whole[0].replace("\\\n", " ")):
            found: list[Command] = []
            shell.functions += bool(not traced and _FUNCTION.match(text, opening.end()))
            is_block = bool(_BLOCK.match(text, position, end + 200))
            for statement in statements(text, opening.end(), shell.lookup):
                if not traced:  # a trace shows what did run, and never where a block ends
                    _nest(_keywordless(statement.words)[:1], shell, is_block=is_block)
                found += _follow(statement, shell, line, nesting, traced=traced, guarded=guarded)
                first = "".join(statement.words[:1])
                is_test = first not in _PREPARERS and not _SETTING.fullmatch(first)
                guarded = statement.operator in ("&&", "||") and (guarded or is_test)
                end = statement.end
            if found and not traced and _FLAG_NEXT.match(text, end):
                found[-1] = replace(found[-1], doubt="flags follow it, after a blank line or a missing `\\`")
            if found and not traced and end >= len(text) and text.endswith("\\\n\n"):
                found[-1] = replace(found[-1], doubt="it is cut off after a `\\`")
            yield from found
        elif traced:
            shell.just_set = set()
        line, position = line + text.count("\n", position, end), end


def _keywordless(words: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(dropwhile(("then", "else", "do", "{").__contains__, words))


def _nest(first: tuple[str, ...], shell: _Shell, *, is_block: bool) -> None:
    for word in first:
        shell.conditions = max(0, shell.conditions + (is_block and word in _OPENERS) - (word in _CLOSERS))
        shell.functions = max(0, shell.functions - (word == "}"))
        shell.sourced |= word in ("source", ".")


def _follow(
    statement: Statement, shell: _Shell, line: int, nesting: int, *, traced: bool, guarded: bool
) -> list[Command]:
    if not (words := _keywordless(statement.words)):
        return []
    uncertain = guarded or (shell.conditions + shell.functions > 0 and not traced)
    mentions = shell.program.search(" ".join(words))
    is_array = words[0].endswith("=") and statement.operator == ")"
    if is_array or words[0] in (*_DECLARERS, "unset") or all(map(_SETTING.fullmatch, words)):
        _assign((words[0] + UNKNOWN,) if is_array else words, shell, traced=traced, uncertain=uncertain)
        stored = mentions and not traced and (is_array or any(" " in word for word in words))
        return [Command(line, words, {}, "it is put together in a variable")] if stored else []

    found: list[Command] = []
    if mentions and words[0] not in _MENTIONERS:
        env = _environment(words, shell)
        inner = next((word for word in words if re.search(r"\s", word) and shell.program.search(word)), None)
        if inner and nesting < _MAX_NESTING:  # bash -c, ssh, eval
            within = _Shell(shell.program, shell.wanted, shell.is_script, env, set(env))
            found = list(
                _read(
                    undecorated(without_marks(inner.replace(UNKNOWN_WORDS, "$@"), "${_}")),
                    within,
                    line,
                    nesting + 1,
                )
            )
        found = found or [
            Command(line, words, env, "it is nested too deep" if inner and nesting >= _MAX_NESTING else None)
        ]
    shell.just_set = set()
    doubt = "a quote in it never ends" if statement.unclosed else uncertain and "it runs under a condition"
    return [replace(command, doubt=command.doubt or doubt or None) for command in found]


def _assign(words: tuple[str, ...], shell: _Shell, *, traced: bool, uncertain: bool) -> None:
    # Outside a script or a trace, a line NAME=value is from a listing of the environment.
    exports = words[0] == "export" or "-x" in words or not (traced or shell.is_script)
    for word in words:
        setting = _SETTING.fullmatch(word)
        name = setting[1] if setting else word
        if setting or words[0] == "unset":
            value = setting[3] if setting else ""
            shell.values[name] = UNKNOWN if uncertain or (setting and setting[2]) else value
            shell.just_set |= {name} if traced else set()
        if exports and "-n" not in words:
            shell.exported.add(name)
        elif "-n" in words:
            shell.exported.discard(name)


def _environment(words: tuple[str, ...], shell: _Shell) -> dict[str, str]:
    """Without those that the text has not mentioned so far. One that it has unset is empty."""
    words = tuple(
        item for word in words for item in (word[9:].split(",") if word.startswith("--export=") else [word])
    )
    contained = any(word in ("docker", "podman", "-i") for word in words)
    hidden = shell.sourced or any(word.startswith("--env-file") for word in words)
    env = {}
    for name in shell.wanted:
        if name not in shell.values and not hidden and name not in words:
            continue
        value = shell.values.get(name, UNKNOWN)
        passed = (name in shell.exported or name in shell.just_set) and (name in words or not contained)
        env[name] = value if passed or not value else UNKNOWN
    for before, word in zip(("", *words), words, strict=False):
        if (setting := _SETTING.fullmatch(word)) and setting[1] in shell.wanted:
            env[setting[1]] = setting[3]
        elif before in ("-u", "--unset") and word in shell.wanted:
            env[word] = ""
    return env
