"""[ ... ] and [[ ... ]], with three outcomes: true, false, or the mark of an unknown."""

import operator
import re
from collections.abc import Callable, Sequence

from agentbench.shell.expand import Expander
from agentbench.shell.patterns import compiled, escape_glob, from_glob
from agentbench.shell.tree import Status, Word
from agentbench.shell.unknown import derived, is_surely_filled

Truth = bool | str

_NUMERIC = {f"-{name}": getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_WILD = re.compile(r"[*?\[]")
_BINARY = {"=", "==", "!=", "=~", "<", ">", "-nt", "-ot", "-ef", *_NUMERIC}


def matches(shell: Expander, subject: str, pattern: Word | str) -> Truth:
    if isinstance(pattern, str):
        return derived(subject, pattern) or subject == pattern
    if pattern.literal is not None and subject.isascii() and not _WILD.search(pattern.literal):
        return subject == pattern.literal
    glob = shell.text(pattern, escape_glob)
    if glob == "*":
        return True
    if open_one := derived(subject, glob):
        return open_one
    if not any(char in glob for char in "*?[\\"):
        return subject == glob
    found = compiled(from_glob(glob), len(subject))
    return bool(found.fullmatch(subject)) if found else shell.unknown()


def either(truths: Sequence[Truth], *, decisive: bool = True) -> Truth:
    """Their `or`. With `decisive` false, their `and`."""
    return decisive if decisive in truths else next((t for t in truths if isinstance(t, str)), not decisive)


def negated(truth: Truth) -> Truth:
    return truth if isinstance(truth, str) else not truth


def status_of(truth: Truth | float) -> Status:
    return truth if isinstance(truth, str) else int(not truth)


class Condition:
    """`words` are those of [[ ]] as written, or those of [ ] once expanded."""

    def __init__(self, shell: Expander, words: Sequence[Word | str], exists: Callable[[str], Truth]) -> None:
        self._shell, self._rest, self._exists = shell, list(words)[::-1], exists

    def truth(self) -> Truth:
        try:
            found = self._any() if self._rest else False
        except IndexError:  # bash too finds such a test false
            return False
        return derived(*map(self._text, self._rest)) or False if self._rest else found

    def _peek(self, ahead: int = 0) -> str | None:
        word = self._rest[-1 - ahead] if len(self._rest) > ahead else None
        return word.bare if isinstance(word, Word) else word

    def _take(self, *names: str) -> bool:
        return bool(self._rest) and self._peek() in names and self._rest.pop() is not None

    def _text(self, word: Word | str, escape: Callable[[str], str] | None = None) -> str:
        return word if isinstance(word, str) else self._shell.text(word, escape)

    def _any(self) -> Truth:
        """`and` binds more tightly than `or`."""
        groups = [[self._one()]]
        while (is_and := self._take("&&", "-a")) or self._take("||", "-o"):
            groups += [] if is_and else [[]]
            groups[-1].append(self._one())
        return either([either(group, decisive=False) for group in groups])

    def _one(self) -> Truth:
        if self._peek(1) in _BINARY and len(self._rest) > 2:
            left, name, right = (self._rest.pop() for _ in range(3))
            return self._compare(self._text(left), self._text(name), right)
        if len(self._rest) > 1 and self._take("!"):
            return negated(self._one())
        if self._take("("):
            inner = self._any()
            self._rest.pop()
            return inner
        name = "-n"
        if len(self._rest) > 1 and re.fullmatch("-[a-zA-Z]", self._peek() or ""):
            name = self._text(self._rest.pop())
        text = self._text(self._rest.pop())
        if name in ("-n", "-z"):
            return derived(text) or name == "-z" if not is_surely_filled(text) else name == "-n"
        if name == "-v":
            value = self._shell.lookup(text)
            return value if isinstance(value, str) and value == derived(value) else value is not None
        return self._exists(text) if name in ("-e", "-f", "-d", "-r", "-s", "-x") else self._shell.unknown()

    def _compare(self, left: str, name: str, right: Word | str) -> Truth:
        if name == "=~":
            return self._search(left, self._text(right, re.escape))
        if name in ("=", "==", "!="):
            same = matches(self._shell, left, right)
            return negated(same) if name == "!=" else same
        text = self._text(right)
        if name in _NUMERIC:
            return self._compare_numbers(left, name, text, plain=isinstance(right, str))
        if name in ("<", ">"):
            return derived(left, text) or (left < text if name == "<" else left > text)
        return derived(left, text) or self._shell.unknown()

    def _compare_numbers(self, left: str, name: str, right: str, *, plain: bool) -> Truth:
        if plain and not derived(left, right):  # [ takes only plain integers
            numbers = [re.fullmatch(r"\s*[-+]?[0-9]{1,18}\s*", side) for side in (left, right)]
            return all(numbers) and bool(_NUMERIC[name](int(left), int(right)))
        a, b = self._shell.calculate(left), self._shell.calculate(right)
        return a if isinstance(a, str) else b if isinstance(b, str) else bool(_NUMERIC[name](a, b))

    def _search(self, text: str, expression: str) -> Truth:
        if derived(text, expression) or not (pattern := compiled(expression, len(text))):
            self._shell.state.variables.pop("BASH_REMATCH", None)
            return derived(text, expression) or self._shell.unknown()
        found = pattern.search(text)
        self._shell.state.variables["BASH_REMATCH"] = (found[0], *found.groups("")) if found else ()
        return bool(found)
