"""A user's YAML file, read into typed values, with the line of whatever is wrong."""

import re
from difflib import get_close_matches
from functools import cache, reduce
from operator import getitem
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, TypeVar, Union, get_args, get_origin

import msgspec
import msgspec.inspect as types
import yaml

from agentbench.core.errors import InputError, Keys, choices_hint
from agentbench.core.mistakes import Mistakes, together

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
        with together() as mistakes:
            converted: T = self.salvage(shape, keys, value, mistakes, [])
        return converted

    def salvage(self, shape: Any, keys: Keys, value: Any, mistakes: Mistakes, lost: list[Keys]) -> Any:
        """What is sound of a value, or None. Notes each fault, and adds to `lost` the key that it costs.

        A struct is left with its default there, and a list of structs with None.
        """
        try:
            return msgspec.convert(value, shape, strict=False)
        except msgspec.ValidationError as error:
            problem = str(error).partition(" - at ")[0]
        shape, before, kept = _holding(shape, value), len(lost), None
        if _is_struct(shape) and isinstance(value, dict):
            kept = self._salvage_struct(shape, keys, value, mistakes, lost)
        elif get_origin(shape) is type(value):
            inner, items = get_args(shape)[-1], value.items() if isinstance(value, dict) else enumerate(value)
            parts = {key: self.salvage(inner, (*keys, key), item, mistakes, lost) for key, item in items}
            kept = list(parts.values()) if isinstance(value, list) and _is_struct(inner) else None
        if len(lost) > before:
            return kept
        problem = re.sub(r"`(\w+)(?: \| [\w |]+)?`", lambda kind: _KINDS.get(kind[1], kind[1]), problem)
        name = next((f"{key}: " for key in reversed(keys) if isinstance(key, str)), "")
        lost.append(keys)
        mistakes.add(YamlFault(self.path, self.line(keys), f"{name}{problem[0].lower()}{problem[1:]}."))
        return None

    def _salvage_struct(
        self, shape: Any, keys: Keys, value: dict[Any, Any], mistakes: Mistakes, lost: list[Keys]
    ) -> Any:
        fields, kept, meant = {field.encode_name: field for field in _fields(shape)}, {}, set(value)
        for key, item in value.items():
            if field := fields.get(key):
                if (part := self.salvage(field.type, (*keys, key), item, mistakes, lost)) is not None:
                    kept[field.name] = part
            elif isinstance(key, str) and shape.__struct_config__.forbid_unknown_fields:
                nearest = get_close_matches(key.lower(), fields, n=1)
                meant.update(nearest)
                lost.append((*keys, *(nearest or [key])))
                problem = f"unknown key {key}. {choices_hint(key.lower(), fields)}"
                mistakes.add(YamlFault(self.path, self.line((*keys, key)), problem))
        for name in (name for name, field in fields.items() if field.required and name not in meant):
            lost.append((*keys, name))
            mistakes.add(YamlFault(self.path, self.line(keys), f"the key {name} is missing. Add it."))
        try:
            return shape(**kept)
        except (TypeError, ValueError):  # it lacks a required key, or breaks a rule of its own
            return None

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


_type_info, _fields = cache(types.type_info), cache(msgspec.structs.fields)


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


def _holding(shape: Any, value: Any) -> Any:
    """Without its limits and, of a union, the member that would hold this list or mapping."""
    if get_origin(shape) is Annotated:
        return _holding(get_args(shape)[0], value)
    members = get_args(shape) if get_origin(shape) in (Union, UnionType) else ()
    bare = (_holding(member, value) for member in members)
    return next((one for one in bare if (dict if _is_struct(one) else get_origin(one)) is type(value)), shape)


def _is_struct(shape: Any) -> bool:
    return hasattr(shape, "__struct_fields__")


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
    elif name in ("command-prefix", "extra-args") and isinstance(value, yaml.SequenceNode):
        nodes = value.value
    for node in nodes:
        if isinstance(node, yaml.ScalarNode) and node.tag != _NULL:
            node.tag = _TEXT
