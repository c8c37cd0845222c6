"""The parts of a parsed script."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from agentbench.shell.unknown import Place

Status = int | str  # an exit status, or the mark of an unknown one


class Stuck(Exception):
    """Nothing from here on can be worked out."""

    def __init__(self, why: str, place: Place | None = None) -> None:
        super().__init__(why)
        self.place = place


@dataclass(frozen=True, slots=True)
class Text:
    text: str
    quoted: bool


@dataclass(frozen=True, slots=True)
class Parameter:
    """${PREFIX NAME [INDEX] OPERATOR OPERANDS}"""

    name: str
    quoted: bool
    prefix: str = ""
    index: "Word | None" = None
    operator: str = ""
    operands: tuple["Word", ...] = ()


@dataclass(frozen=True, slots=True)
class Substitution:
    body: "Node | None"  # None: one that we do not follow
    quoted: bool


@dataclass(frozen=True, slots=True)
class Arithmetic:
    expression: "Word"
    quoted: bool = True


Part = Text | Parameter | Substitution | Arithmetic


@dataclass(frozen=True, slots=True)
class Word:
    parts: tuple[Part, ...]
    literal: str | None  # its text, if nothing in it is expanded

    @property
    def bare(self) -> str | None:
        """Its text, if it could be an operator."""
        only = self.parts[0] if len(self.parts) == 1 else None
        return only.text if isinstance(only, Text) and not only.quoted else None


@dataclass(frozen=True, slots=True)
class Assignment:
    name: str
    index: Word | None
    appends: bool
    value: Word | tuple[Word, ...]


@dataclass(frozen=True, slots=True)
class Redirect:
    operator: str  # with its descriptor. A here-document is <<
    target: Word


@dataclass(frozen=True, eq=False)
class Node:
    place: Place


@dataclass(frozen=True, eq=False)
class Block(Node):
    """Parsed when first reached: most of a library's functions never are."""

    parse: Callable[[], tuple[Node, ...]]

    @cached_property
    def statements(self) -> tuple[Node, ...]:
        return self.parse()


@dataclass(frozen=True, eq=False)
class Simple(Node):
    source: str
    assignments: tuple[Assignment, ...]
    words: tuple[Word | Assignment, ...]  # export and its kin take assignments


@dataclass(frozen=True, eq=False)
class Redirected(Node):
    source: str
    body: Node
    redirects: tuple[Redirect, ...]


@dataclass(frozen=True, eq=False)
class AndOr(Node):
    left: Node
    on_success: bool
    right: Node


@dataclass(frozen=True, eq=False)
class Not(Node):
    body: Node


@dataclass(frozen=True, eq=False)
class Pipeline(Node):
    """With one stage, a subshell or a background job."""

    stages: tuple[Node, ...]


@dataclass(frozen=True, eq=False)
class If(Node):
    condition: Node
    then: Node
    otherwise: Node | None


@dataclass(frozen=True, eq=False)
class CaseOf(Node):
    subject: Word
    items: tuple[tuple[tuple[Word, ...], Node], ...]


@dataclass(frozen=True, eq=False)
class For(Node):
    name: str
    values: tuple[Word, ...]
    body: Node


@dataclass(frozen=True, eq=False)
class While(Node):
    condition: Node
    body: Node
    first: Node | None = None  # the other two parts of for ((...))
    step: Node | None = None


@dataclass(frozen=True, eq=False)
class Function(Node):
    name: str
    source: str
    body: Node


@dataclass(frozen=True, eq=False)
class Test(Node):
    """[[ ... ]]"""

    words: tuple[Word, ...]


@dataclass(frozen=True, eq=False)
class Calculation(Node):
    """(( ... ))"""

    expression: Word


@dataclass(frozen=True, eq=False)
class Unparsed(Node):
    pass
