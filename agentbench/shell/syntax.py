"""From tree-sitter's parse of a script to our own tree."""

import re
from collections.abc import Callable
from functools import lru_cache
from itertools import pairwise

import tree_sitter
import tree_sitter_bash
from msgspec.structs import replace
from tree_sitter import Node as Syntax

from agentbench.shell import tree
from agentbench.shell.scanner import Scanner
from agentbench.shell.tree import Assignment, Node, Redirect, Stuck, Text, Word
from agentbench.shell.unknown import Place

_BASH = tree_sitter.Language(tree_sitter_bash.language())
_PARSER = tree_sitter.Parser(_BASH)
_MISREAD = tree_sitter.Query(
    _BASH, '((command_name) @name (#any-of? @name "then" "else" "elif" "fi" "do" "done" "esac" "}"))'
)
_ASSIGNMENT = (
    rb"""\w++\+?=(?:"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+'|\$?\((?:[^()\n]|\([^()\n]*+\))*+\)|[^\s"'\\;&|()<>])*+"""
)
_ASSIGNMENTS = re.compile(
    rb"(?m)(?:(?<!\\\n)^|(?<=[;)&|])|\bthen\b)[ \t]*+(?:%b[ \t]++)++%b(?=[ \t]*+(?:#.*)?$)"
    % (_ASSIGNMENT, _ASSIGNMENT)
)
_SIMPLE = ("command", "declaration_command", "unset_command", "variable_assignment", "variable_assignments")
_REDIRECTION = re.compile(r"\d*(?:&>>?|<<<|[<>]&|>>|>\||[<>])")
_BRANCHES = ("elif_clause", "else_clause")
_SET_SOMEWHERE = re.compile(
    r"\b(?:(\w++)(?:\[[^\]\n]{0,99}\])?\+?=|(?:local|unset|for|declare(?: -\w+)?) +(\w+))"
)


class Script:
    """Text is held as Latin-1, so that tree-sitter's byte offsets are its own."""

    def __init__(self, text: str, path: str, line: int | None = None) -> None:
        """`line` is where text that is no file's, such as that of `bash -c`, counts as standing."""
        data = text.encode("latin-1", "replace")
        self._text, self._path, self._line = data.decode("latin-1"), path, line
        self._root = _parse(data)
        self.assigned = assigned_in(self._text)
        # After a syntax error tree-sitter's reading is a guess, and bash's is not.
        flaw = _first_flaw(self._root)
        self.body = tree.Unparsed(self._place(flaw)) if flaw else self._block(self._root, self._root.children)

    def _place(self, node: Syntax) -> Place:
        return self._path, self._line or node.start_point[0] + 1

    def _scan(self, start: int, end: int) -> Scanner:
        return Scanner(self._text, start, end, self._substitution)

    def _source(self, node: Syntax) -> str:
        return self._text[node.start_byte : node.end_byte]

    def _substitution(self, start: int) -> tuple[Node | None, int]:
        node = self._root.descendant_for_byte_range(start, start + 1)
        while node and not node.type.endswith("_substitution") and node.start_byte == start:
            node = node.parent
        if node and node.type.endswith("_substitution") and not self._text[node.start_byte : start].strip():
            return self._block(node, node.children), node.end_byte
        # tree-sitter overlooks some within here-documents and patterns.
        if plain := re.compile(r"\$\(([^()]*+)\)|`([^`]*+)`").match(self._text, start):
            line = self._line or self._text.count("\n", 0, start) + 1
            return parse(plain[1] or plain[2] or "", self._path, line).body, plain.end()
        raise Stuck("it cannot be parsed")

    def _block(self, whole: Syntax, children: list[Syntax]) -> tree.Block:
        def statements() -> tuple[Node, ...]:
            nodes: list[Node] = []
            for child in children:
                if child.type == "&" and nodes:
                    nodes[-1] = tree.Pipeline(nodes[-1].place, (nodes[-1],))
                elif child.is_named and child.type != "comment":
                    try:
                        nodes.append(self._node(child))
                    except (Stuck, ValueError):
                        nodes.append(tree.Unparsed(self._place(child)))
            return tuple(nodes)

        return tree.Block(self._place(whole), statements)

    def _node(self, node: Syntax) -> Node:
        place, kind, opener = self._place(node), node.type, node.children[0].type if node.children else ""
        named = [child for child in node.named_children if child.type != "comment"]
        if kind in _SIMPLE or (kind == "test_command" and opener == "["):
            return self._simple(node)
        if opener == "((":
            return self._calculation(place, node.start_byte + 2, node.end_byte - 2)
        if kind == "test_command":
            return tree.Test(place, tuple(self._scan(node.start_byte + 2, node.end_byte - 2).test()))
        if kind == "redirected_statement":
            body = node.child_by_field_name("body")
            rest = [child for child in named if child != body]
            return self._redirected(node, self._node(body) if body else tree.Simple(place, "", (), ()), rest)
        if kind == "file_redirect":  # $(<file)
            return self._redirected(node, tree.Simple(place, "", (), (_literal("cat"),)), [node])
        if opener in ("while", "until", "for"):
            return self._loop(node, self._node(named[-1]))
        return self._compound(node, named)

    def _compound(self, node: Syntax, named: list[Syntax]) -> Node:
        place, kind = self._place(node), node.type
        if kind in ("compound_statement", "do_group"):
            return self._block(node, node.children)
        if kind == "subshell":
            return tree.Pipeline(place, (self._block(node, node.children),))
        if kind == "pipeline":
            return _piped([self._node(child) for child in named])
        if kind == "list":
            on_success = any(child.type == "&&" for child in node.children)
            return tree.AndOr(place, self._node(named[0]), on_success, self._node(named[1]))
        if kind == "negated_command":
            return tree.Not(place, self._node(named[0]))
        if kind == "function_definition":
            return tree.Function(place, self._source(named[0]), self._source(node), self._node(named[1]))
        if kind == "if_statement":
            return self._if(node, [child for child in named if child.type in _BRANCHES])
        if kind == "case_statement":
            return self._case(node, [child for child in named if child.type == "case_item"])
        return tree.Unparsed(place)

    def _simple(self, node: Syntax) -> Node:
        redirects = [child for child in node.children if child.type.endswith("_redirect")]
        edges = [node.start_byte, *(edge for child in redirects for edge in child.byte_range), node.end_byte]
        words = [w for span in zip(edges[::2], edges[1::2], strict=True) for w in self._scan(*span).command()]
        count = next((n for n, word in enumerate(words) if isinstance(word, Word)), len(words))
        leading = tuple(word for word in words[:count] if isinstance(word, Assignment))
        simple = tree.Simple(self._place(node), self._source(node), leading, tuple(words[count:]))
        return self._redirected(node, simple, redirects) if redirects else simple

    def _calculation(self, place: Place, start: int, end: int) -> Node:
        value = Word((tree.Arithmetic(self._scan(start, end).word(quoted=True)),), None)
        return tree.Test(place, (value, "-ne", "0"))

    def _redirected(self, whole: Syntax, body: Node, nodes: list[Syntax]) -> Node:
        redirects: list[Redirect] = []
        arguments: list[Word | Assignment] = []
        following: list[Syntax] = []  # tree-sitter puts the rest of a here-document's line within it
        for node in nodes:
            if node.type == "heredoc_redirect":
                redirects.append(self._here(node))
                for child in node.children[2:]:
                    if child.type.endswith("_redirect"):
                        nodes.append(child)
                    elif child in node.children_by_field_name("argument"):
                        arguments += self._scan(*child.byte_range).command()
                    elif not child.type.startswith("heredoc_"):
                        following.append(child)
            elif operator := _REDIRECTION.match(self._text, node.start_byte):
                target, *more = self._scan(operator.end(), node.end_byte).command()
                redirects.append((operator[0], target if isinstance(target, Word) else _literal("")))
                arguments += more

        def redirected(last: Node) -> Node:
            last = replace(last, words=(*last.words, *arguments)) if isinstance(last, tree.Simple) else last
            return tree.Redirected(last.place, self._source(whole), last, tuple(redirects))

        return self._followed(_with_last(body, redirected), following)

    def _followed(self, first: Node, following: list[Syntax]) -> Node:
        if following and following[0].type == "pipeline":
            return _piped([first, *map(self._node, following[0].named_children)])
        if len(following) > 1:
            return tree.AndOr(first.place, first, following[0].type == "&&", self._node(following[1]))
        return first

    def _here(self, node: Syntax) -> Redirect:
        parts = {child.type: child for child in node.children}
        end = self._text.rfind("\n", 0, parts["heredoc_end"].end_byte) + 1
        start = min(end, self._text.rfind("\n", 0, parts.get("heredoc_body", node).start_byte) + 1)
        if "heredoc_body" not in parts or re.search(r"""['"\\]""", self._source(parts["heredoc_start"])):
            word = _literal(self._text[start:end] if "heredoc_body" in parts else "")
        else:
            word = self._scan(start, end).word(quoted=True, here=True)
        return "<<-" if "<<-" in parts else "<<", word

    def _if(self, node: Syntax, clauses: list[Syntax]) -> Node:
        result: Node | None = None
        for clause in reversed([node, *clauses]):
            children = [child for child in clause.children if child.type not in _BRANCHES]
            if clause.type == "else_clause":
                result = self._block(clause, children)
            else:
                then = [child.type for child in children].index("then")
                condition, body = self._block(clause, children[:then]), self._block(clause, children[then:])
                result = tree.If(self._place(clause), condition, body, result)
        assert result
        return result

    def _case(self, node: Syntax, items: list[Syntax]) -> Node:
        (subject,) = self._scan(*node.named_children[0].byte_range).patterns()
        found = []
        for item in items:
            kinds = [child.type for child in item.children]
            if ";&" in kinds or ";;&" in kinds:
                return tree.Unparsed(self._place(item))
            close = kinds.index(")")
            patterns = self._scan(item.start_byte, item.children[close].start_byte).patterns()
            found.append((tuple(patterns), self._block(item, item.children[close:])))
        return tree.CaseOf(self._place(node), subject, tuple(found))

    def _loop(self, node: Syntax, body: Node) -> Node:
        place, children = self._place(node), node.children
        if node.type == "while_statement":
            condition = self._block(node, children[:-1])
            is_until = children[0].type == "until"
            return tree.While(place, tree.Not(place, condition) if is_until else condition, body)
        if node.type == "for_statement":
            given = node.children_by_field_name("value")
            values = self._scan(given[0].start_byte, given[-1].end_byte).patterns() if given else _ARGUMENTS
            return tree.For(place, self._source(node.named_children[0]), tuple(values), body)
        edges = [child for child in children if child.type in ("((", ";", "))")][:4]
        first, test, step = (self._calculation(place, a.end_byte, b.start_byte) for a, b in pairwise(edges))
        is_blank = not self._text[edges[1].end_byte : edges[2].start_byte].strip()
        loop = tree.While(place, tree.Test(place, ("true",)) if is_blank else test, body, step)
        return tree.Block(place, lambda: (first, loop))


_ARGUMENTS = [Word((tree.Parameter("@", True),), None)]
parse = lru_cache(maxsize=4096)(Script)


def assigned_in(text: str) -> frozenset[str]:
    return frozenset(a or b for a, b in _SET_SOMEWHERE.findall(text))


def _parse(data: bytes) -> Syntax:
    """tree-sitter takes the line after `A=1 B=2` for their command, so it is shown `A=1;B=2` instead."""

    def parted(line: re.Match[bytes]) -> bytes:
        return re.sub(rb"(%b)([ \t])?" % _ASSIGNMENT, lambda one: one[1] + b";" * bool(one[2]), line[0])

    root = _PARSER.parse(_ASSIGNMENTS.sub(parted, data)).root_node
    return _PARSER.parse(data).root_node if root.has_error else root  # they were items of an array


def _first_flaw(node: Syntax) -> Syntax | None:
    if not node.has_error:
        return next(iter(tree_sitter.QueryCursor(_MISREAD).captures(node).get("name", ())), None)
    while inner := next((child for child in node.children if child.has_error), None):
        node = inner
    return node


def _literal(text: str) -> Word:
    return Word((Text(text, True),), text)


def _piped(stages: list[Node]) -> Node:
    """tree-sitter binds `!` and a here-document's `&&` more tightly than the pipe, and bash less."""
    first, last = stages[0], stages[-1]
    if isinstance(last, tree.AndOr):
        return replace(last, left=_piped([*stages[:-1], last.left]))
    if isinstance(first, tree.AndOr):
        return replace(first, right=_piped([first.right, *stages[1:]]))
    if isinstance(first, tree.Not):
        return replace(first, body=_piped([first.body, *stages[1:]]))
    return tree.Pipeline(first.place, tuple(stages))


def _with_last(body: Node, change: Callable[[Node], Node]) -> Node:
    """tree-sitter gives a redirection to a whole list, where bash gives it to the last command."""
    if isinstance(body, tree.AndOr):
        return replace(body, right=_with_last(body.right, change))
    if isinstance(body, tree.Not):
        return replace(body, body=_with_last(body.body, change))
    if isinstance(body, tree.Pipeline) and len(body.stages) > 1:
        return replace(body, stages=(*body.stages[:-1], _with_last(body.stages[-1], change)))
    return change(body)
