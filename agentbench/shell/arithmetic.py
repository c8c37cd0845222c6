"""Arithmetic as in bash, on 64-bit integers, and as in awk, on floats."""

import operator
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from agentbench.shell.unknown import Kind, as_kind, first_mark

Number = int | float | str  # or the mark of an unknown one
_Expression = tuple[Any, ...]

_TOKEN = re.compile(r"\d+#\w+|0x\w+|\d*\.?\d+(?:e-?\d+)?|\w+|\*\*|\+\+|--|&&|\|\||<<|>>|[-+*/%<>=!]=|\S")
_LEVELS = ",  = += -= *= /= %=  ?  ||  &&  |  ^  &  == !=  < <= > >=  << >>  + -  * / %  **"  # loosest first
_BINDING = {name: level for level, names in enumerate(_LEVELS.split("  "), 1) for name in names.split()}
_ASSIGNED = re.compile(
    r"\b(\w++)(?:\[[^\]]*+\])?\s*+(?:(?:[-+*/%&|^]|<<|>>)?=(?!=)|\+\+|--)|(?:\+\+|--)(\w+)"
)
_OPERATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "<<": lambda a, b: a << b % 64,
    ">>": lambda a, b: a >> b % 64,
    "**": lambda a, b: a**b if isinstance(a, float) else pow(a, b, 2**64),
    "/": lambda a, b: a / b if isinstance(a, float) else abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1),
    "%": lambda a, b: abs(a) % abs(b) * (1 if a >= 0 else -1),
    ",": lambda _, b: b,
}


@dataclass(slots=True)
class Calculator:
    read: Callable[[str], str]
    write: Callable[[str, str], None]
    unknown: str  # the mark for what cannot be worked out
    floats: bool = False

    def value(self, text: str) -> Number:
        if text.isdecimal() and len(text) < 19 and text[0] != "0" and not self.floats:
            return int(text)
        try:
            value = self._of(_parse(text))
        except (ValueError, ArithmeticError, IndexError, TypeError, RecursionError):
            value = as_kind(self.unknown, Kind.NUMBER)
        if isinstance(value, str):  # then it is open which of its assignments were made
            for name in _ASSIGNED.findall(text):
                self.write("".join(name), value)
        return value

    def _of(self, expression: _Expression) -> Number:
        name, *operands = expression
        if not operands:
            return self._atom(name)
        if name in ("++", "--", "=", "+=", "-=", "*=", "/=", "%="):
            return self._assign(name, *operands)
        left = self._of(operands[0])
        if name in ("?", "&&", "||") and not isinstance(left, str):
            if name == "?":
                return self._of(operands[1 if left else 2])
            return self._truth(self._of(operands[1])) if bool(left) == (name == "&&") else self._truth(left)
        if name in ("!", "int"):
            return left if isinstance(left, str) else self._fit(int(left) if name == "int" else not left)
        right = [self._of(operand) for operand in operands[1:]][-1]
        return self._apply(name, left, right)

    def _atom(self, token: str) -> Number:
        if unknown := first_mark(token):
            return as_kind(unknown, Kind.NUMBER)
        if token.isidentifier():
            return self.value(self.read(token).strip() or "0")
        if self.floats:
            return float(token)
        base, _, digits = token.rpartition("#")
        return self._fit(int(digits, int(base or (16 if "x" in token else 8 if token[0] == "0" else 10))))

    def _assign(self, name: str, target: _Expression, operand: _Expression) -> Number:
        before = 0 if name == "=" else self._of(target)
        value = self._of(operand)
        value = value if name == "=" else self._apply(name[0], before, value)
        self.write(target[0], str(value))
        return before if name in ("++", "--") else value

    def _apply(self, name: str, left: Number, right: Number) -> Number:
        unknown = next((side for side in (left, right) if isinstance(side, str)), None)
        return unknown or self._fit(_OPERATIONS[name](left, right))

    def _truth(self, value: Number) -> Number:
        return value if isinstance(value, str) else self._fit(bool(value))

    def _fit(self, value: float) -> Number:
        return float(value) if self.floats else (int(value) + 2**63) % 2**64 - 2**63


@lru_cache(maxsize=8192)
def _parse(text: str) -> _Expression:
    tokens = [*_TOKEN.findall(text), ""][::-1]
    return _closed_by("", tokens) if len(tokens) > 1 else ("0",)


def _closed_by(closer: str, tokens: list[str]) -> _Expression:
    inner = _binary(tokens, 1)
    if tokens.pop() != closer:
        raise ValueError(closer)
    return inner


def _unary(tokens: list[str]) -> _Expression:
    token = tokens.pop()
    if token == "(":
        return _closed_by(")", tokens)
    if token in ("!", "int"):
        return token, _unary(tokens)
    if token in ("-", "+"):
        return token, ("0",), _unary(tokens)
    if token in ("++", "--"):
        return f"{token[0]}=", _unary(tokens), ("1",)
    return (tokens.pop(), (token,), ("1",)) if tokens[-1] in ("++", "--") else (token,)


def _binary(tokens: list[str], lowest: int) -> _Expression:
    left = _unary(tokens)
    while _BINDING.get(tokens[-1], 0) >= lowest:
        level = _BINDING[name := tokens.pop()]
        middle = [_closed_by(":", tokens)] if name == "?" else []
        groups_right = level in (_BINDING["="], _BINDING["?"], _BINDING["**"])
        left = (name, left, *middle, _binary(tokens, level + (not groups_right)))
    return left
