"""The parts of a parsed script."""

from collections.abc import Callable
from functools import cached_property

from msgspec import Struct

from agentbench.shell.unknown import Place

Status = int | str  # an exit status, or the mark of an unknown one


class Stuck(Exception):
    """Nothing from here on can be worked out."""

    def __init__(self, why: str, place: Place | None = None) -> None:
        super().__init__(why)
        self.place = place


class OutOfSteps(Stuck):
    pass


class Text(Struct, frozen=True):
    text: str
    quoted: bool


class Parameter(Struct, frozen=True):
    """${PREFIX NAME [INDEX] OPERATOR OPERANDS}"""

    name: str
    quoted: bool
    prefix: str = ""
    index: "Word | None" = None
    operator: str = ""
    operands: tuple["Word", ...] = ()


class Substitution(Struct, frozen=True):
    body: "Node | None"  # None: one that we do not follow
    quoted: bool


class Arithmetic(Struct, frozen=True):
    expression: "Word"
    quoted: bool = True


Part = Text | Parameter | Substitution | Arithmetic


class Word(Struct, frozen=True):
    parts: tuple[Part, ...]
    literal: str | None  # its text, if nothing in it is expanded

    @property
    def bare(self) -> str | None:
        """Its text, if it could be an operator."""
        only = self.parts[0] if len(self.parts) == 1 else None
        return only.text if isinstance(only, Text) and not only.quoted else None


class Assignment(Struct, frozen=True):
    name: str
    index: Word | None
    appends: bool
    value: Word | tuple[Word, ...]


Redirect = tuple[str, Word]  # the operator, with its descriptor, and the target. A here-document is <<


class Node(Struct, eq=False):
    place: Place


class Block(Node, dict=True):
    """Parsed when first reached: most of a library's functions never are."""

    parse: Callable[[], tuple[Node, ...]]

    @cached_property
    def statements(self) -> tuple[Node, ...]:
        return self.parse()


class Simple(Node):
    source: str
    assignments: tuple[Assignment, ...]
    words: tuple[Word | Assignment, ...]  # export and its kin take assignments


class Redirected(Node):
    source: str
    body: Node
    redirects: tuple[Redirect, ...]


class AndOr(Node):
    left: Node
    on_success: bool
    right: Node


class Not(Node):
    body: Node


class Pipeline(Node):
    """With one stage, a subshell or a background job."""

    stages: tuple[Node, ...]


class If(Node):
    condition: Node
    then: Node
    otherwise: Node | None


class CaseOf(Node):
    subject: Word
    items: tuple[tuple[tuple[Word, ...], Node], ...]


class For(Node):
    name: str
    values: tuple[Word, ...]
    body: Node


class While(Node):
    condition: Node
    body: Node
    step: Node | None = None  # of for ((...))


class Function(Node):
    name: str
    source: str
    body: Node


class Test(Node):
    """[[ ... ]], or (( ... )) as [[ $(( ... )) -ne 0 ]]"""

    words: tuple[Word | str, ...]


class Unparsed(Node):
    pass
