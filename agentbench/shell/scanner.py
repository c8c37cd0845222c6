"""Reads words: their quotes and expansions. tree-sitter's view of these changes with their context."""

import re
from collections.abc import Callable
from itertools import groupby

from agentbench.shell import tree
from agentbench.shell.tree import Assignment, Node, Parameter, Part, Stuck, Text, Word

DECLARERS = ("export", "local", "declare", "typeset", "readonly")

_BLANKS = re.compile(r"(?:[ \t]|\\\n)*")
_GAPS = re.compile(r"(?:\s|\\\n|#[^\n]*)*")
_NAME = re.compile(r"[A-Za-z_]\w*|[0-9@*#?$!-]", re.ASCII)
_BRACED = re.compile(r"([#!](?=[\w@*]))?([A-Za-z_]\w*|[0-9]+|[@*#?$!-])", re.ASCII)
_OPERATOR = re.compile(r":?[-=+?]|##?|%%?|/[/#%]?|\^\^?|,,?|:|@\w|[*@]|")
_TARGET = re.compile(r"([A-Za-z_]\w*)(?=\[|\+?=)", re.ASCII)
_PLAIN = re.compile(r"[\w.,%+@=-]+|.", re.DOTALL)
_C_STRING = re.compile(r"\$'((?:[^'\\]|\\.)*+)'", re.DOTALL)
_ENDS_WORD = " \t\n;&|<>()"

Substitute = Callable[[int], tuple[Node | None, int]]  # from where a substitution begins: its body and end


def unescape(text: str) -> str:
    named = {"n": "\n", "t": "\t", "r": "\r", "\\": "\\", "'": "'", '"': '"'}
    return re.sub(r"\\(.)", lambda escape: named.get(escape[1], escape[0]), text)


class Scanner:
    def __init__(self, text: str, start: int, end: int, substitute: Substitute) -> None:
        self._text, self._at, self._end, self._substitute = text, start, end, substitute

    def command(self) -> list[Word | Assignment]:
        words: list[Word | Assignment] = []
        name: Word | None = None
        while self._skip(_BLANKS):
            word = (self._assignment() if not name or name.bare in DECLARERS else None) or self._argument()
            words.append(word)
            name = name or (word if isinstance(word, Word) else None)
        return words

    def test(self) -> list[Word]:
        """Within [[ ]], where operators are words, and a regular expression may hold them."""
        words: list[Word] = []
        while self._skip(_GAPS):
            if words and words[-1].bare == "=~":
                words.append(self.word(" \t\n", nests="()"))
            elif operator := re.compile(r"&&|\|\||[()<>]").match(self._text, self._at):
                self._at = operator.end()
                words.append(Word((Text(operator[0], False),), operator[0]))
            else:
                words.append(self._argument())
        return words

    def patterns(self) -> list[Word]:
        words = []
        while self._skip(re.compile(r"(?:[\s|(]|\\\n)*")):
            words.append(self._argument())
        return words

    def word(self, stops: str = "", *, quoted: bool = False, nests: str = "", here: bool = False) -> Word:
        """Up to one of `stops`, outside any pair of `nests`. `here`: in a here-document, quotes are text."""
        parts: list[Part] = []
        text, depth = self._text, 0
        while self._at < self._end and (depth or text[self._at] not in stops):
            char = text[self._at]
            if char == "\\":
                escaped, self._at = text[self._at + 1 : self._at + 2], self._at + 2
                kept = quoted and escaped not in "$`\\" + '"' * (not here) + "}" * ("}" in stops)
                parts += [] if escaped == "\n" else [Text("\\" * kept + escaped, True)]
            elif char == "'" and not quoted:
                close = text.find("'", self._at + 1, self._end)
                parts.append(Text(text[self._at + 1 : close], True))
                self._at = self._end if close < 0 else close
                self._expect("'")
            elif char == '"' and not here:
                self._at += 1
                parts += self.word('"', quoted=True).parts or [Text("", True)]
                self._expect('"')
            elif char in "$`":
                parts.append(self._expansion(quoted=quoted))
            else:
                plain = _PLAIN.match(text, self._at, self._end)
                assert plain
                depth += (char == nests[:1]) - (char == nests[1:] and depth > 0)
                parts.append(Text(plain[0], quoted))
                self._at = plain.end()
        return _joined(parts)

    def _argument(self) -> Word:
        start = self._at
        if self._text.startswith(("<(", ">("), start):
            self._at = self._substitute(start)[1]
            return Word((tree.Substitution(None, True),), None)
        word = self.word(_ENDS_WORD)
        if self._at == start:
            raise Stuck("it cannot be parsed")
        return word

    def _assignment(self) -> Assignment | None:
        start, target = self._at, _TARGET.match(self._text, self._at, self._end)
        if not target:
            return None
        self._at = target.end()
        index = self._index()
        appends = self._take("+=")
        if not (appends or self._take("=")):
            self._at = start
            return None
        if not self._take("("):
            return Assignment(target[1], index, appends, self.word(_ENDS_WORD))
        items = []
        while self._skip(_GAPS) and self._text[self._at] != ")":
            items.append(self._argument())
        self._expect(")")
        return Assignment(target[1], index, appends, tuple(items))

    def _expansion(self, *, quoted: bool) -> Part:
        text, start = self._text, self._at
        if self._take("$(("):
            expression = self.word(")", quoted=True, nests="()")
            if self._take("))"):
                return tree.Arithmetic(expression)
        elif self._take("$") and (in_brackets := self._index()):
            return tree.Arithmetic(in_brackets)
        self._at = start
        if text.startswith(("$(", "`"), start):
            body, self._at = self._substitute(start)
            return tree.Substitution(body, quoted)
        if self._take("${"):
            return self._braced(quoted=quoted)
        if not quoted and (string := _C_STRING.match(text, start, self._end)):
            self._at = string.end()
            return Text(unescape(string[1]), True)
        name = _NAME.match(text, start + 1, self._end)
        self._at = name.end() if name else start + 1
        return Parameter(name[0], quoted) if name else Text("$", quoted)

    def _braced(self, *, quoted: bool) -> Parameter:
        if not (head := _BRACED.match(self._text, self._at, self._end)):
            raise Stuck("it cannot be parsed")
        self._at = head.end()
        index, found = self._index(), _OPERATOR.match(self._text, self._at, self._end)
        assert found
        self._at, operator = found.end(), found[0]
        between = operator[0] if operator == ":" or operator.startswith("/") else ""
        # Quotes around the whole do not quote a pattern.
        inner = quoted and operator[-1:] in ("-", "=", "+", "?")
        operands = [self.word("}" + between, quoted=inner)] if operator else []
        if between and self._take(between):
            operands.append(self.word("}"))
        self._expect("}")
        return Parameter(head[2], quoted, head[1] or "", index, operator, tuple(operands))

    def _index(self) -> Word | None:
        if not self._take("["):
            return None
        index = self.word("]", nests="[]")
        self._expect("]")
        return index

    def _skip(self, pattern: re.Pattern[str]) -> bool:
        """Whether anything is left."""
        skipped = pattern.match(self._text, self._at, self._end)
        self._at = skipped.end() if skipped else self._at
        return self._at < self._end

    def _take(self, text: str) -> bool:
        found = self._text.startswith(text, self._at, self._end)
        self._at += len(text) * found
        return found

    def _expect(self, text: str) -> None:
        if not self._take(text):
            raise Stuck("a quote or bracket in it never ends")


def _joined(parts: list[Part]) -> Word:
    merged: list[Part] = []
    for (is_text, quoted), run in groupby(parts, lambda part: (isinstance(part, Text), part.quoted)):
        same = list(run)
        merged += [Text("".join(p.text for p in same if isinstance(p, Text)), quoted)] if is_text else same
    texts = [part.text for part in merged if isinstance(part, Text)]
    return Word(tuple(merged), "".join(texts) if len(texts) == len(merged) else None)
