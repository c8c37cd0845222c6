"""Turns words into text, given a shell's state."""

import re
import shlex
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator

from agentbench.shell import tree
from agentbench.shell.arithmetic import Calculator, Number
from agentbench.shell.patterns import compiled, escape_glob, from_glob
from agentbench.shell.state import State, Value
from agentbench.shell.tree import Arithmetic, Node, Parameter, Part, Stuck, Substitution, Text, Word
from agentbench.shell.unknown import Kind, Place, as_kind, derived, is_several, is_surely_filled, mark

MAX_CHARS = 1_000_000
_MOST_IN_BRACES, _BLANKS = 10_000, " \t\n"
_OF_THE_MACHINE = re.compile(
    r"(SLURM|GITHUB_|RUNNER_|BASH|EPOCH).*|.*(VISIBLE_DEVICES|_TOKEN)"
    r"|HOME|USER|E?UID|PATH|HOSTNAME|S?RANDOM|SECONDS|LINENO|PIPESTATUS|FUNCNAME|[$!?-]"
)
_HOLDS_FLAGS = re.compile(r"ARG|OPT|FLAG|EXTRA|SPEC")  # in a variable's name
_BRACES = re.compile(r"\{(?:(-?\d{1,9})\.\.(-?\d{1,9})(?:\.\.([1-9]\d{0,8}))?|([^{}]*,[^{}]*))\}")


class Expander(ABC):
    def __init__(self, state: State) -> None:
        self.state = state
        self.place: Place = ("", 0)
        self.assigned: frozenset[str] = frozenset()  # by any line of the scripts so far, reached or not
        self.trail: list[Node] = []  # those now running, outermost first
        self._inherited: dict[str, str] = {}

    @abstractmethod
    def capture(self, body: Node) -> str: ...

    @abstractmethod
    def spend(self, steps: int) -> None: ...

    def unknown(self, kind: Kind = Kind.VALUE) -> str:
        return mark(self.place, kind)

    def text(self, word: Word, escape: Callable[[str], str] | None = None) -> str:
        """`escape` is for the quoted parts of a pattern."""
        if word.literal is not None and not escape:
            return word.literal
        pieces = []
        for part in word.parts:
            value = self._part(part)
            value = value if isinstance(value, str) else " ".join(value)
            pieces.append(escape(value) if escape and part.quoted else value)
        return self.sized("".join(pieces))

    def fields(self, words: Iterable[Word]) -> list[str]:
        fields: list[str] = []
        for word in words:
            if word.literal is None or ("{" in word.literal and not word.bare):
                fields += self._split(word)
            else:
                fields += _braces(word.literal) if "{" in word.literal else [word.literal]
        self.spend(len(fields) >> 4)
        return fields

    def sized(self, text: str) -> str:
        if len(text) > 1024:
            self.spend(len(text) >> 10)
            if len(text) > MAX_CHARS:
                raise Stuck(f"it makes a text over the limit of {MAX_CHARS:,} characters", self.place)
        return text

    def calculate(self, text: str) -> Number:
        return Calculator(self.scalar, self.set_variable, self.unknown()).value(text)

    def scalar(self, name: str) -> str:
        self.spend(1)
        value = self.lookup(name)
        return value if isinstance(value, str) else value[0] if isinstance(value, tuple) and value else ""

    def lookup(self, name: str) -> Value | None:
        if (value := self.state.variables.get(name)) is not None:
            return value
        if name in ("*", "#") or (name.isdecimal() and len(name) < 10):
            given = self.state.variables.get("@", ())
            given = given if isinstance(given, tuple) else (str(given),)
            if name == "*":
                return given
            if open_end := next(filter(is_several, given), None):
                return as_kind(open_end, Kind.VALUE)
            return str(len(given)) if name == "#" else next(iter(given[int(name) - 1 :]), None)
        if self._inherited and name not in self._inherited and name.isidentifier():
            return anything(name, None)
        return self.unknown() if _OF_THE_MACHINE.fullmatch(name) else None

    def set_variable(self, name: str, value: Value) -> None:
        variables, (name, bracket, _) = self.state.variables, name.partition("[")
        if derived(name):
            raise Stuck("it sets a variable whose name is unknown", self.place)
        if bracket:  # one item
            value = self.unknown(Kind.WORDS)
        elif value != variables.get(name):
            value = variables.get(f"-r {name}", value)
        variables[name] = value
        if variables.get("-a"):
            self.state.exported |= {name}

    def inherit(self, names: Iterable[str]) -> None:
        """The environment is not known: any name may be in it. Only these may be set or unset."""
        for name in {*names} - self._inherited.keys() - {"IFS", "PWD"}:
            self._inherited[name] = anything(name, None)
            self.state.variables.setdefault(name, self._inherited[name])

    def forget(self, names: Iterable[str] | None = None) -> None:
        """These variables, or all, may have been set to anything."""
        for name in {*self.state.variables, *self._inherited} if names is None else names:
            if name.isidentifier() and name not in ("IFS", "PWD"):
                self.state.variables[name] = anything(name, self.place)

    def distrust(self, names: Iterable[str], kind: Kind = Kind.VALUE) -> None:
        """From here on, what is assigned to these is not what they are sure to hold."""
        self.state.variables |= {f"-r {name}": self.unknown(kind) for name in names}

    def _split(self, word: Word) -> list[str]:
        fields, is_open = [""], False  # whether the last has begun
        for value, whole in self._pieces(word):
            for number, item in enumerate([value] if isinstance(value, str) else value):
                for place, piece in enumerate([item] if whole else self._separated(item)):
                    if (number or place) and is_open:
                        fields.append("")
                        is_open = False
                    fields[-1] = self.sized(fields[-1] + piece)
                    is_open |= whole or bool(piece)
        return fields if is_open else fields[:-1]

    def _pieces(self, word: Word, *, is_operand: bool = False) -> Iterator[tuple[str | list[str], bool]]:
        """Each part's value, and whether it is kept whole."""
        for part in word.parts:
            if isinstance(part, Text) and not (part.quoted or is_operand):
                yield self.unknown(Kind.WORDS) if _BRACES.search(part.text) else part.text, True
            elif isinstance(part, Parameter) and not part.quoted and self._gives_operand(part):
                yield from self._pieces(part.operands[0], is_operand=True)  # its quotes still hold
            else:
                yield self._part(part), part.quoted

    def _gives_operand(self, part: Parameter) -> bool:
        """Whether it is sure to."""
        if part.operator[-1:] not in ("-", "+"):
            return False
        found = self._select(part)
        return not _may_be_empty(found) and _is_set(part, found) == (part.operator[-1] == "+")

    def _separated(self, text: str) -> list[str]:
        separators = self.state.variables.get("IFS", _BLANKS)
        if separators == _BLANKS:
            return re.split(r"[ \t\n]+", text)
        pieces = re.split(f"[{re.escape(str(separators))}]", text) if separators else [text]
        # Whether an empty field counts depends on the kind of separator.
        return [self.unknown(Kind.WORDS)] if (text and "" in pieces) or derived(str(separators)) else pieces

    def _part(self, part: Part) -> str | list[str]:
        if isinstance(part, Text):
            return part.text
        if isinstance(part, Parameter):
            return self._parameter(part)
        if isinstance(part, Arithmetic):
            return str(self.calculate(self.text(part.expression)))
        assert isinstance(part, Substitution)
        return self.capture(part.body).rstrip("\n") if part.body else self.unknown()

    def _parameter(self, part: Parameter) -> str | list[str]:
        value = self.state.variables.get(part.name)
        if isinstance(value, str) and not (part.operator or part.prefix or part.index):
            return value
        found = self._select(part)
        if part.prefix == "#":
            return as_kind(one, Kind.HARMLESS) if (one := derived(*found or "")) else str(len(found or ""))
        found = self._operate(part, found)
        if _selector(part) == "*" and part.quoted and isinstance(found, list):
            return self.sized(str(self.state.variables.get("IFS", " "))[:1].join(found))
        return found

    def _operate(self, part: Parameter, found: str | list[str] | None) -> str | list[str]:
        if part.operator[-1:] in ("-", "=", "+", "?"):
            return self._default(part, found)
        if found is None:
            # With no default, it is meant to come from the environment of whoever runs the script.
            is_foreign = not (part.name in self.assigned or part.name.isdecimal() or _is_test(self.trail[-1]))
            return self.unknown() if is_foreign else ""
        if part.operator in ("", ":"):
            return self._slice(part, found) if part.operator else found
        return self._edit(part, found) if isinstance(found, str) else [self._edit(part, x) for x in found]

    def _select(self, part: Parameter) -> str | list[str] | None:
        value, is_all = self.lookup(part.name), _selector(part) in ("@", "*")
        if part.prefix == "!" and not is_all:
            name = self.scalar(part.name)
            return derived(name) or (None if self.lookup(name) is None else self.scalar(name))
        if isinstance(value, str) and part.index and len(value) == 1 and derived(value):
            return [as_kind(value, Kind.WORDS)] if is_all else value
        items = (value,) if isinstance(value, str) else value or ()
        if not is_all:
            return self._item(items, part.index)
        keys, values = (items, items.values()) if isinstance(items, dict) else (range(len(items)), items)
        return list(map(str, keys) if part.prefix == "!" else values)

    def _item(self, items: tuple[str, ...] | dict[str, str], index: Word | None) -> str | None:
        key = self.text(index) if index else "0"
        if isinstance(items, dict):
            return as_kind(open_one, Kind.VALUE) if (open_one := derived(key)) else items.get(key)
        number = self.calculate(key) if index else 0
        if isinstance(number, str) or (index and any(len(item) == 1 and derived(item) for item in items)):
            return as_kind(derived(str(number), *items) or "", Kind.VALUE)
        return items[int(number)] if -len(items) <= number < len(items) else None

    def _default(self, part: Parameter, found: str | list[str] | None) -> str | list[str]:
        kind, (operand,) = part.operator[-1], part.operands
        if found and _may_be_empty(found) and kind != "?" and (isinstance(found, str) or kind == "+"):
            other = self.text(operand)
            if not other or (kind != "+" and other.isalnum()):
                return found
            return as_kind("".join(found)[0], Kind.WORDS if other.startswith("-") else Kind.VALUE)
        if _is_set(part, found) == (kind != "+"):
            return found if kind != "+" and found is not None else ""
        if kind == "?":
            raise Stuck(f"it stops, since {part.name} is not set", self.place)
        if kind == "=":
            self.set_variable(part.name, self.text(operand))
        only = operand.parts[0] if len(operand.parts) == 1 else None
        return self._part(only) if isinstance(only, Parameter) and only.index else self.text(operand)

    def _slice(self, part: Parameter, found: str | list[str]) -> str | list[str]:
        numbers = [self.calculate(self.text(operand)) for operand in part.operands]
        if open_one := derived(*map(str, numbers), *([found] if isinstance(found, str) else [])):
            return open_one if isinstance(found, str) else [as_kind(open_one, Kind.WORDS)]
        start, *count = map(int, numbers)
        rest = found[start - (part.name in ("@", "*") and start > 0) :]
        return rest[: count[0]] if count else rest

    def _edit(self, part: Parameter, value: str) -> str:
        operator = part.operator
        if operator[0] in "^,":
            change = str.upper if operator[0] == "^" else str.lower
            return change(value) if len(operator) == 2 else change(value[:1]) + value[1:]
        if operator[0] not in "#%/":
            return shlex.quote(value) if operator == "@Q" else self.unknown()
        glob = self.text(part.operands[0], escape_glob)
        core = from_glob(glob, shortest=operator == "#")
        anchored = {"#": f"^{core}", "##": f"^{core}", "/#": f"^{core}", "/%": f"{core}\\Z"}
        anchored |= {"%": f"(?s:^(.*)){core}\\Z", "%%": f"(?s:^(.*?)){core}\\Z"}
        # What a wildcard would take of an unknown is unknown.
        if open_one := derived(glob, value if "*" in glob or len(value) == 1 else ""):
            return open_one
        if not (pattern := compiled(anchored.get(operator, core), len(value))):
            return self.unknown()
        if operator[0] == "%":
            return found[1] if (found := pattern.match(value)) else value
        instead = self.text(part.operands[1]) if len(part.operands) > 1 else ""
        self.sized(" " * min(MAX_CHARS + 1, len(instead) * (len(value) if operator == "//" else 1) // 64))
        return self.sized(pattern.sub(lambda _: instead, value, count=operator != "//")) if glob else value


def anything(name: str, place: Place | None) -> str:
    return mark(place, Kind.WORDS if _HOLDS_FLAGS.search(name) else Kind.VALUE)


def _is_test(node: Node) -> bool:
    if isinstance(node, tree.Simple):
        return any(isinstance(word, Word) and word.literal in ("[", "test") for word in node.words[:1])
    return isinstance(node, tree.Test | tree.CaseOf)


def _selector(part: Parameter) -> str | None:
    return part.index.literal if part.index else part.name


def _may_be_empty(found: str | list[str] | None) -> bool:
    """Whether it is nothing but unknowns."""
    return bool(joined := "".join(found or "")) and not is_surely_filled(joined)


def _is_set(part: Parameter, found: str | list[str] | None) -> bool:
    """With a colon in its operator, an empty value is not."""
    return bool("".join(found or "")) if part.operator[0] == ":" else found is not None and found != []


def _braces(text: str) -> list[str]:
    if not (found := _BRACES.search(text)):
        return [text]
    if found[4] is None:
        first, last = int(found[1]), int(found[2])
        step = 1 if first <= last else -1
        items = list(map(str, range(first, last + step, step * int(found[3] or 1))[: _MOST_IN_BRACES + 1]))
    else:
        items = found[4].split(",")
    rest = _braces(text[found.end() :])
    if len(items) * len(rest) > _MOST_IN_BRACES:
        raise Stuck(f"it makes over {_MOST_IN_BRACES:,} words")
    return [text[: found.start()] + item + tail for item in items for tail in rest]
