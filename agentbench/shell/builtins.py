"""The builtins that change a shell's variables."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import TYPE_CHECKING

from msgspec.structs import replace

from agentbench.shell.conditions import status_of
from agentbench.shell.filters import printf
from agentbench.shell.state import ROOT, Value
from agentbench.shell.syntax import assigned_in
from agentbench.shell.tree import Assignment, Status, Stuck, Word
from agentbench.shell.unknown import Kind, as_kind, derived, is_several

if TYPE_CHECKING:
    from agentbench.shell.interpreter import Interpreter

_SETTING = re.compile(r"[A-Za-z_]\w*(?:=|\Z)", re.ASCII)


def assign(shell: "Interpreter", assignment: Assignment, *, keyed: bool = False) -> None:
    given = assignment.value
    new = shell.text(given) if isinstance(given, Word) else tuple(shell.fields(given))
    old = shell.state.variables.get(assignment.name)
    if keyed or isinstance(old, dict):
        value = _with_keys(shell, assignment, old, new)
    elif assignment.index or isinstance(new, tuple):
        value = _with_items(shell, assignment, _items(old), new)
    else:
        first, *rest = _items(old) or ("",)
        text = shell.sized(first + new) if assignment.appends else new
        value = (text, *rest) if isinstance(old, tuple) else text
    shell.set_variable(assignment.name, value)


def _with_keys(shell: "Interpreter", assignment: Assignment, old: Value | None, new: Value) -> Value:
    kept = old if isinstance(old, dict) and (assignment.appends or assignment.index) else {}
    items = (f"[{shell.text(assignment.index)}]={new}",) if assignment.index else _items(new)
    pairs = [re.fullmatch(r"\[(.*?)\]=(.*)", item, re.DOTALL) for item in items]
    value = kept | {pair[1]: pair[2] for pair in pairs if pair}
    return derived(*value) or value if all(pairs) else shell.unknown()


def _with_items(shell: "Interpreter", assignment: Assignment, old: tuple[str, ...], new: Value) -> Value:
    """An array with gaps is unknown."""
    if assignment.index:
        number = shell.calculate(shell.text(assignment.index))
        if isinstance(number, int) and 0 <= number <= len(old) and not assignment.appends:
            return (*old[:number], str(new), *old[number + 1 :])
    elif not any(re.match(r"\[\w+\]=", item) for item in new):
        items = (*old, *new) if assignment.appends else tuple(new)
        shell.spend(len(items) >> 7)
        return items
    return (shell.unknown(Kind.WORDS),)


def _items(value: Value | None) -> tuple[str, ...]:
    return value if isinstance(value, tuple) else (value,) if isinstance(value, str) else ()


def declare(shell: "Interpreter", builtin: str, words: Sequence[Word | Assignment | str]) -> Status:
    """As in bash, all words are expanded before any is assigned, but an array is assigned at once."""
    flags, names, items = "", [], list[Assignment | str]()
    for word in words:
        for item in shell.fields([word]) if isinstance(word, Word) else [word]:
            if isinstance(item, str) and item.startswith(("-", "+")):
                flags += item
            elif isinstance(item, Assignment) and isinstance(item.value, Word):
                items.append(replace(item, value=Word((), shell.text(item.value))))
            elif isinstance(item, Assignment):
                names.append(_declare_one(shell, builtin, flags, item))
            elif _SETTING.match(item):
                items.append(item)
            elif derived(item):
                shell.world.included_unseen(shell, f"{builtin} is given a name that is unknown")
    names += (_declare_one(shell, builtin, flags, item) for item in items)
    if builtin == "export" or "x" in flags:
        change = frozenset.difference if re.search("[n+]", flags) else frozenset.union
        shell.state.exported = change(shell.state.exported, names)
    if builtin == "readonly" or ("r" in flags and not shell.locals):
        shell.distrust(names, Kind.WORDS)
    return shell.unknown() if re.search("[fFp]", flags) else 0


def _declare_one(shell: "Interpreter", builtin: str, flags: str, item: Assignment | str) -> str:
    if builtin != "export" and "n" in flags:
        raise Stuck(f"{builtin} {flags} is too unusual to follow", shell.place)
    name, equals, value = item.partition("=") if isinstance(item, str) else (item.name, "", "")
    if re.search("[ilu]", flags):  # each value is converted
        shell.forget([name])
        shell.distrust([name])
    is_local = builtin in ("local", "declare", "typeset") and shell.locals and not re.search("[gfFp]", flags)
    if is_local and name not in shell.locals:
        shell.locals[name] = shell.state.variables.get(name)
        if isinstance(item, str):
            shell.state.variables.pop(name, None)
    if isinstance(item, Assignment):
        assign(shell, item, keyed="A" in flags)
    elif equals or "A" in flags:
        shell.set_variable(name, {} if "A" in flags else value)
    return name


def _unset(shell: "Interpreter", arguments: list[str]) -> Status:
    if open_one := derived(*arguments):
        shell.world.unset_unseen(shell, open_one)
    for name in arguments:
        if "-f" in arguments:
            shell.functions.pop(name, None)
        elif "[" in name or f"-r {name}" in shell.state.variables:
            shell.set_variable(name, "")
        else:
            shell.state.variables.pop(name, None)
    shell.state.exported = shell.state.exported.difference(arguments)
    return 0


def _set(shell: "Interpreter", arguments: list[str]) -> Status:
    variables = shell.state.variables
    for number, (before, word) in enumerate(pairwise(["", *arguments])):
        if word == "--" or not (word.startswith(("-", "+")) or before.endswith("o")):
            variables["@"] = tuple(arguments[number + (word == "--") :])
            break
        if word in ("allexport", "pipefail"):
            variables["-a" if word == "allexport" else "-pipefail"] = "on" * before.startswith("-")
        elif re.fullmatch(r"[-+]\w*a\w*", word):
            variables["-a"] = "on" * word.startswith("-")
    return 0


def _option(shell: "Interpreter", arguments: list[str]) -> Status:
    """Of shopt and trap, the uses that change what later commands do."""
    if "-u" not in arguments and {"nocasematch", "expand_aliases", "lastpipe", "DEBUG"} & {*arguments}:
        raise Stuck("this shell option is too unusual to follow", shell.place)
    return 0


def _trap(shell: "Interpreter", arguments: list[str]) -> Status:
    if {*arguments[1:]} - {"EXIT", "0"}:  # the handler may run at any time
        function = shell.functions.get(arguments[0])
        handler = function.source if function else arguments[0]
        names = () if re.search(r"\bexit\b", handler) else assigned_in(handler)
        shell.forget(names)
        shell.distrust(names)
    return _option(shell, arguments)


def _wait(shell: "Interpreter", arguments: list[str]) -> Status:
    shell.forget(name for flag, name in pairwise(arguments) if re.fullmatch(r"-\w*p", flag))
    return shell.routine()


def _shift(shell: "Interpreter", arguments: list[str]) -> Status:
    given, count = _items(shell.state.variables.get("@")), shell.calculate(arguments[0] if arguments else "1")
    open_one = count if isinstance(count, str) else next(filter(is_several, given[: int(count)]), None)
    if not (open_one or 0 <= int(count) <= len(given)):
        return 1
    shell.state.variables["@"] = (as_kind(open_one, Kind.WORDS),) if open_one else given[int(count) :]
    return open_one or 0


def _read(shell: "Interpreter", arguments: list[str]) -> Status:
    """Only a whole input of one line is followed. An option's value, such as a prompt, is no name."""
    words = [w for before, w in pairwise(["", *arguments]) if not re.fullmatch(r"-\w*[dinNptu]", before)]
    names = [re.sub("^-r?a", "", word) for word in words if re.match("[^-]|-r?a[^r]", word)] or ["REPLY"]
    line, separators = shell.stdin().removesuffix("\n"), shell.state.variables.get("IFS", " ")
    flags = "".join(word for word in arguments if word.startswith("-"))
    in_loop = any(scope.kind == "loop" for scope in shell.scopes[-1:])
    if derived(line) or "\n" in line or in_loop or re.search("[^-ra]", flags) or len(separators) != 1:
        open_one = derived(line) or shell.unknown()
        for name in names:
            shell.set_variable(name, (as_kind(open_one, Kind.WORDS),) if "a" in flags else open_one)
        return open_one
    fields = line.split(str(separators).strip(" ") or None, -1 if "a" in flags else len(names) - 1)
    for number, name in enumerate(names):
        shell.set_variable(name, tuple(fields) if "a" in flags else "".join(fields[number : number + 1]))
    return int(line == shell.stdin())  # it fails without a newline


def _mapfile(shell: "Interpreter", arguments: list[str]) -> Status:
    shell.set_variable(arguments[-1] if arguments else "MAPFILE", (shell.unknown(Kind.WORDS),))
    return 0


def _let(shell: "Interpreter", arguments: list[str]) -> Status:
    return status_of(shell.calculate(",".join(arguments)))


def _cd(shell: "Interpreter", arguments: list[str]) -> Status:
    shell.state.variables["PWD"] = shell.path(arguments[-1]) if arguments else f"/{shell.unknown()}"
    return 0 if shell.scalar("PWD") == ROOT or shell.exists(".") is True else shell.routine()


def _getopts(shell: "Interpreter", arguments: list[str]) -> Status:
    for name in (*arguments[1:2], "OPTARG", "OPTIND"):
        shell.set_variable(name, shell.unknown())
    return shell.unknown()


def print_to_variable(shell: "Interpreter", arguments: list[str]) -> Status:
    name, *rest = arguments[1:] if arguments[0] == "-v" else (arguments[0][2:], *arguments[1:])
    text = printf(rest)
    shell.set_variable(name, shell.unknown() if text is None else shell.sized(text))
    return 0


BUILTINS = {"unset": _unset, "set": _set, "shift": _shift, "read": _read, "let": _let, "getopts": _getopts}
BUILTINS |= {"mapfile": _mapfile, "readarray": _mapfile, "shopt": _option, "trap": _trap, "wait": _wait}
BUILTINS |= dict.fromkeys(("cd", "pushd", "popd"), _cd)
