"""A user's YAML file, read into typed values, with the line of whatever is wrong."""

import re
from functools import cache, reduce
from operator import getitem
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import msgspec.inspect as types
import yaml

from agentbench.core.errors import InputError, Keys, choices_hint

MAX_BYTES, MAX_DEPTH, MAX_VALUES = 1_000_000, 40, 1_000_000

T = TypeVar("T")

_TEXT, _NULL = "tag:yaml.org,2002:str", "tag:yaml.org,2002:null"
_AS_TYPED = ("version", "name", "thinking", "time-limit", "partition", "account")
_KINDS = {
    "float": "a number",
    "int": "a whole number",
    "str": "text",
    "bool": "true or false",
    "array": "a list",
    "object": "keys and values",
    "null": "nothing",
}


class YamlFault(InputError):
    def __init__(self, path: Path, line: int | None, problem: str) -> None:
        super().__init__(f"{path}{f':{line}' if line else ''}: {problem}")
        self.path, self.line, self.problem = path, line, problem

    def __reduce__(self) -> tuple[Any, ...]:  # a worker may raise it
        return YamlFault, (self.path, self.line, self.problem)


class YamlFile:
    def __init__(self, path: Path, text: str | None = None) -> None:
        """`text` stands in for what the file holds."""
        self.path = path
        self._indexes: dict[yaml.Node, dict[Any, tuple[yaml.Node, yaml.Node]]] = {}
        try:
            if (path.stat().st_size if text is None else len(text)) > MAX_BYTES:
                raise ValueError(f"it is larger than the limit of {MAX_BYTES:,} bytes")
            text = path.read_text(encoding="utf-8-sig") if text is None else text
            _check_size(text)
            loader = yaml.CSafeLoader(text)
            self._root = loader.get_single_node()
            _prepare(self._root, set())
            self.data: Any = loader.construct_document(self._root) if self._root else None
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else None
            problem = f"not valid YAML: {error.problem}.{_likely_cause(text or '', error)}"
            raise YamlFault(path, line, problem) from None
        except UnicodeDecodeError:
            raise InputError(f"{path}: not UTF-8 text. Save it as UTF-8.") from None
        except (OSError, yaml.YAMLError, ValueError) as error:
            raise YamlFault(path, None, f"cannot be read: {error}.") from None

    def find(self, keys: Keys) -> tuple[str, bool]:
        """`file:line` of the deepest of these keys that is there, and whether all are."""
        line, is_whole = self._line(keys)
        return f"{self.path}:{line}", is_whole

    def line(self, keys: Keys) -> int:
        return self._line(keys)[0]

    def _line(self, keys: Keys) -> tuple[int, bool]:
        node, line = self._root, 0
        for key in keys:
            if (pair := self._children(node).get(_plain(key))) is None:
                return line + 1, False
            line, node = pair[0].start_mark.line, pair[1]
        return line + 1, True

    def convert(self, shape: type[T], keys: Keys = (), value: Any = None) -> T:
        """`value` stands in for what these keys hold."""
        value = reduce(getitem, keys, self.data) if value is None else value
        try:
            return msgspec.convert(value, shape, strict=False)
        except msgspec.ValidationError as error:
            keys, problem = self._explain(types.type_info(shape), value, keys, str(error))
            raise YamlFault(self.path, self._line(keys)[0], problem) from None

    def _children(self, node: yaml.Node | None) -> dict[Any, tuple[yaml.Node, yaml.Node]]:
        if not isinstance(node, yaml.CollectionNode):
            return {}
        if node not in self._indexes:
            self._indexes[node] = (
                {_plain(str(key.value)): (key, value) for key, value in node.value}
                if isinstance(node, yaml.MappingNode)
                else {str(place): (item, item) for place, item in enumerate(node.value)}
            )
        return self._indexes[node]

    def _explain(self, shape: types.Type, value: Any, keys: Keys, error: str) -> tuple[Keys, str]:
        problem, _, where = error.partition(" - at ")
        for name, index in re.findall(r"\.([\w-]+)|\[(\d+|\.\.\.)\]", where):
            shape = _present(shape)
            if isinstance(shape, types.StructType):
                key, shape = name, next(f.type for f in shape.fields if f.encode_name == name)
            elif isinstance(shape, types.DictType):
                # msgspec does not say which key it was.
                shape = shape.value_type
                key = next((k for k, item in value.items() if not _fits(item, shape)), next(iter(value)))
            else:
                key, shape = int(index), getattr(shape, "item_type", shape)
            keys, value = (*keys, key), value[key]
        shape = _present(shape)
        if (unknown := re.search(r"unknown field `([^`]*)`", problem)) and isinstance(
            shape, types.StructType
        ):
            hint = choices_hint(unknown[1].lower(), (field.encode_name for field in shape.fields))
            return (*keys, unknown[1]), f"unknown key {unknown[1]}. {hint}"
        if missing := re.search(r"missing required field `([^`]*)`", problem):
            return keys, f"the key {missing[1]} is missing. Add it."
        problem = re.sub(r"`(\w+)(?: \| [\w |]+)?`", lambda kind: _KINDS.get(kind[1], kind[1]), problem)
        name = next((f"{key}: " for key in reversed(keys) if isinstance(key, str)), "")
        return keys, f"{name}{problem[0].lower()}{problem[1:]}."


def read_yaml(path: Path, shape: type[T]) -> T:
    return YamlFile(path).convert(shape)


def without_unknown(value: Any, shape: type, keys: Keys = ()) -> tuple[Any, dict[Keys, Any]]:
    """For a file that other people extend. Also gives what was left out, by the keys that lead to it.

    A known key in another case or with underscores stays in, to be refused.
    """
    left_out: dict[Keys, Any] = {}

    def kept(value: Any, shape: types.Type, keys: Keys) -> Any:
        shape = _present(shape)
        if isinstance(shape, types.ListType) and isinstance(value, list):
            return [kept(item, shape.item_type, (*keys, place)) for place, item in enumerate(value)]
        if not (isinstance(shape, types.StructType) and isinstance(value, dict)):
            return value
        known = {field.encode_name: field.type for field in shape.fields}
        meant = {key: known.get(str(key).lower().replace("_", "-")) for key in value}
        left_out.update({(*keys, key): value[key] for key, kind in meant.items() if kind is None})
        return {key: kept(value[key], kind, (*keys, key)) for key, kind in meant.items() if kind is not None}

    return kept(value, _type_info(shape), keys), left_out


_type_info = cache(types.type_info)


def parse_yaml(text: str) -> Any:
    """As other programs would: the last of two equal keys wins. Raises yaml.YAMLError or ValueError."""
    _check_size(text)
    return yaml.load(text, yaml.CSafeLoader)


def _likely_cause(text: str, error: yaml.MarkedYAMLError) -> str:
    """These come from pasting, and two of them cannot be seen."""
    number = error.problem_mark.line if error.problem_mark else 0
    near = "\n".join(text.split("\n")[max(0, number - 1) : number + 1])
    causes = {"\t": "a tab", "\xa0": "a no-break space", "```": "a Markdown fence"}
    if re.search(r":\s+\{\{", near):
        return " Put a value that begins with {{ in quotes."
    return next((f" There is {name} here: remove it." for mark, name in causes.items() if mark in near), "")


def _plain(key: Any) -> str:
    """Engine arguments may be spelt with dashes in front, underscores within, or as their negation."""
    return str(key).lstrip("-").replace("_", "-").removeprefix("no-")


def _present(shape: types.Type) -> types.Type:
    if isinstance(shape, types.UnionType):
        return next(option for option in shape.types if not isinstance(option, types.NoneType))
    return shape


def _fits(value: Any, shape: types.Type) -> bool:
    try:
        msgspec.convert(value, getattr(_present(shape), "cls", Any), strict=False)
    except msgspec.ValidationError:
        return False
    return True


def _check_size(text: str) -> None:
    """Before anything recurses: aliases can make a small file stand for a huge or endless value."""
    sizes: dict[str, tuple[int, int]] = {}  # of each anchor: values, depth
    open_now: list[tuple[str | None, int, int]] = []  # anchor, and the two counts when it began
    values = deepest = 0
    for event in yaml.parse(text, yaml.CSafeLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            open_now.append((event.anchor, values, deepest))
            values, deepest = values + 1, len(open_now)
            if event.anchor:
                sizes[event.anchor] = MAX_VALUES, 0  # should it come to hold itself
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, values_before, deepest_before = open_now.pop()
            if anchor:
                sizes[anchor] = values - values_before, deepest - len(open_now)
            deepest = max(deepest, deepest_before)
        elif isinstance(event, yaml.NodeEvent):
            size, depth = sizes.get(event.anchor or "", (1, 0))
            values, deepest = values + size, max(deepest, len(open_now) + depth)
        if values > MAX_VALUES or deepest > MAX_DEPTH:
            raise ValueError(f"it passes the limit of {MAX_VALUES:,} values or {MAX_DEPTH} levels")


def _prepare(node: yaml.Node | None, seen: set[yaml.Node]) -> None:
    if not isinstance(node, yaml.CollectionNode) or node in seen:
        return
    seen.add(node)
    if isinstance(node, yaml.SequenceNode):
        for item in node.value:
            _prepare(item, seen)
        return
    names = set()
    for key, value in node.value:
        _prepare(value, seen)
        if isinstance(key, yaml.ScalarNode):
            # PyYAML would keep the last of two equal keys without a word.
            if key.value in names:
                raise yaml.MarkedYAMLError(None, None, f"{key.value} is given twice", key.start_mark)
            names.add(key.value)
            _keep_as_typed(key.value, value)


def _keep_as_typed(name: str, value: yaml.Node) -> None:
    """YAML would read the version 0.10 as 0.1, the time 6:00:00 as 21600, and `true` or `on` as True."""
    nodes = [value] if name in _AS_TYPED else []
    if name in ("env", "headers") and isinstance(value, yaml.MappingNode):
        nodes = [item for _, item in value.value]
    elif name == "variants" and isinstance(value, yaml.MappingNode):
        nodes = [key for key, _ in value.value if key.value != "<<"]
    elif name == "command-prefix" and isinstance(value, yaml.SequenceNode):
        nodes = value.value
    for node in nodes:
        if isinstance(node, yaml.ScalarNode) and node.tag != _NULL:
            node.tag = _TEXT
