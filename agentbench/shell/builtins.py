"""The builtins that change a shell's variables."""

import re
from typing import TYPE_CHECKING

from agentbench.shell.filters import printf
from agentbench.shell.state import Value
from agentbench.shell.tree import Assignment, Status, Stuck, Word
from agentbench.shell.unknown import Kind, as_kind, derived

if TYPE_CHECKING:
    from agentbench.shell.interpreter import Interpreter

_SETTING = re.compile(r"([A-Za-z_]\w*)(?:=(.*))?", re.DOTALL | re.ASCII)


def assign(shell: "Interpreter", assignment: Assignment, *, keyed: bool = False) -> None:
    name = assignment.name
    new = (
        shell.text(assignment.value)
        if isinstance(assignment.value, Word)
        else tuple(shell.fields(assignment.value))
    )
    old = shell.state.variables.get(name)
    value: Value
    if keyed or isinstance(old, dict):
        kept = old if isinstance(old, dict) and (assignment.appends or assignment.index) else {}
        items = (
            [f"[{shell.text(assignment.index)}]={new}"]
            if assignment.index
            else [new]
            if isinstance(new, str)
            else new
        )
        pairs = [re.fullmatch(r"\[(.*?)\]=(.*)", item, re.DOTALL) for item in items]
        value = kept | {pair[1]: pair[2] for pair in pairs if pair}
        value = derived(*value) or value if all(pairs) else shell.unknown()
    elif assignment.index:
        items, number = _items(old), shell.calculate(shell.text(assignment.index))
        fits = isinstance(number, int) and 0 <= number <= len(items) and not assignment.appends
        value = (
            (*items[: int(number)], str(new), *items[int(number) + 1 :])
            if fits
            else (shell.unknown(Kind.WORDS),)
        )
    elif isinstance(new, tuple):
        is_sparse = any(re.match(r"\[\w+\]=", item) for item in new)
        value = (
            (shell.unknown(Kind.WORDS),) if is_sparse else (*_items(old), *new) if assignment.appends else new
        )
        shell.spend(len(value) >> 7)
    else:
        first, *rest = _items(old) or ("",)
        text = shell.sized(first + new) if assignment.appends else new
        value = (text, *rest) if isinstance(old, tuple) else text
    set_variable(shell, name, value)


def set_variable(shell: "Interpreter", name: str, value: Value) -> None:
    shell.state.variables[name] = value
    if shell.state.variables.get("-a"):
        shell.state.exported |= {name}


def _items(value: Value | None) -> tuple[str, ...]:
    return value if isinstance(value, tuple) else (value,) if isinstance(value, str) else ()


def declare(shell: "Interpreter", builtin: str, words: tuple[Word | Assignment, ...]) -> Status:
    flags, names = "", []
    for word in words:
        for item in [word] if isinstance(word, Assignment) else shell.fields([word]):
            if isinstance(item, str) and item.startswith("-"):
                flags += item
                continue
            setting = None if isinstance(item, Assignment) else _SETTING.fullmatch(item)
            if isinstance(item, str) and not setting:
                raise Stuck(f"{builtin} is given a name that is unknown", shell.place)
            name = setting[1] if setting else getattr(item, "name", "")
            if builtin != "export" and re.search("[nilu]", flags):
                raise Stuck(f"{builtin} {flags} is too unusual to follow", shell.place)
            if builtin in ("local", "declare", "typeset") and shell.locals and not re.search("[gfFp]", flags):
                is_new = name not in shell.locals[-1]
                shell.locals[-1].setdefault(name, shell.state.variables.get(name))
                if is_new and setting:
                    shell.state.variables.pop(name, None)
            if isinstance(item, Assignment):
                assign(shell, item, keyed="A" in flags)
            elif setting and (setting[2] is not None or "A" in flags):
                set_variable(shell, name, {} if "A" in flags else setting[2])
            names.append(name)
    if builtin == "export" or "x" in flags:
        exported = shell.state.exported
        shell.state.exported = exported.difference(names) if "n" in flags else exported.union(names)
    return shell.unknown() if re.search("[fFp]", flags) else 0


def _unset(shell: "Interpreter", arguments: list[str]) -> Status:
    if open_one := derived(
        *arguments
    ):  # scripts clear Slurm's variables so. It could as well be one of these
        shell.state.variables |= {name: open_one for name in shell.state.exported if "_ACC" in name}
    for name in arguments:
        if "-f" in arguments:
            shell.functions.pop(name, None)
            continue
        whole, bracket, _ = name.partition("[")
        shell.state.variables.pop(whole, None)
        if bracket:
            shell.state.variables[whole] = (shell.unknown(Kind.WORDS),)
    shell.state.exported = shell.state.exported.difference(arguments)
    return 0


def _set(shell: "Interpreter", arguments: list[str]) -> Status:
    variables = shell.state.variables
    for number, word in enumerate(arguments):
        if word == "--" or not (
            word.startswith(("-", "+")) or (arguments[number - 1].endswith("o") and number)
        ):
            variables["@"] = tuple(arguments[number + (word == "--") :])
            break
        if word == "allexport" or re.fullmatch(r"[-+]\w*a\w*", word):
            variables["-a"] = "on" * arguments[number - (word == "allexport")].startswith("-")
        if word == "pipefail":
            variables["-pipefail"] = "on" * arguments[number - 1].startswith("-")
    return 0


def _shopt(shell: "Interpreter", arguments: list[str]) -> Status:
    if "-s" in arguments and {"nocasematch", "expand_aliases", "lastpipe"} & {*arguments}:
        raise Stuck("this shell option is too unusual to follow", shell.place)
    return 0


def _shift(shell: "Interpreter", arguments: list[str]) -> Status:
    given, count = _items(shell.state.variables.get("@")), shell.calculate(arguments[0] if arguments else "1")
    shell.state.variables["@"] = (
        (as_kind(count, Kind.WORDS),) if isinstance(count, str) else given[int(count) :]
    )
    return 0


def _read(shell: "Interpreter", arguments: list[str]) -> Status:
    """Only a whole input of one line is followed."""
    names = [word for word in arguments if word.isidentifier()] or ["REPLY"]
    line, separators = shell.stdin().removesuffix("\n"), shell.state.variables.get("IFS", " ")
    flags = "".join(word for word in arguments if word.startswith("-"))
    in_loop = any(scope.kind == "loop" for scope in shell.scopes[-1:])
    if derived(line) or "\n" in line or in_loop or re.search("[^-ra]", flags) or len(separators) != 1:
        open_one = derived(line) or shell.unknown()
        for name in names:
            set_variable(shell, name, (as_kind(open_one, Kind.WORDS),) if "a" in flags else open_one)
        return open_one
    fields = line.split(
        None if separators == " " else str(separators), -1 if "a" in flags else len(names) - 1
    )
    for number, name in enumerate(names):
        set_variable(shell, name, tuple(fields) if "a" in flags else "".join(fields[number : number + 1]))
    return 0


def _mapfile(shell: "Interpreter", arguments: list[str]) -> Status:
    set_variable(shell, arguments[-1] if arguments else "MAPFILE", (shell.unknown(Kind.WORDS),))
    return 0


def _let(shell: "Interpreter", arguments: list[str]) -> Status:
    value = shell.calculate(",".join(arguments))
    return value if isinstance(value, str) else int(not value)


def print_to_variable(shell: "Interpreter", name: str, arguments: list[str]) -> Status:
    text = printf(arguments)
    set_variable(shell, name, shell.unknown() if text is None else shell.sized(text))
    return 0


BUILTINS = {"unset": _unset, "set": _set, "shift": _shift, "read": _read, "let": _let, "shopt": _shopt}
BUILTINS |= dict.fromkeys(("mapfile", "readarray"), _mapfile)
