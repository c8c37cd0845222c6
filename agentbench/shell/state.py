"""A shell's variables and the files that it has written, and what is left of them after an open choice."""

import re
from dataclasses import dataclass, field
from typing import Any

from agentbench.shell.unknown import Kind, as_kind, is_harmless, kind_of, marks

ROOT = "/workspace"  # where the scripts take the checkout to be
Value = str | tuple[str, ...] | dict[str, str]  # never changed in place, so a copy of a state is shallow
_FLAG_OR_SETTING = re.compile(r"(^|\s)-|^\w+=")


@dataclass(slots=True)
class State:
    variables: dict[str, Value] = field(default_factory=dict)
    exported: frozenset[str] = frozenset()
    files: dict[str, str] = field(default_factory=dict)  # and captured output, under names that begin with &

    def copy(self) -> "State":
        return State(self.variables.copy(), self.exported, self.files.copy())


def merge(states: list[State], cause: str, matters: re.Pattern[str]) -> State:
    """What they agree on stays. The rest gets the mark of the condition that set them apart.

    That mark is a harmless one if `matters` finds nothing in the texts that it hides.
    """
    merged, *others = states
    for other in others:
        _merge_into(merged.variables, other.variables, cause, matters)
        _merge_into(merged.files, other.files, cause, matters)
        if other.exported is not merged.exported:
            for name in (merged.exported ^ other.exported) & merged.variables.keys():
                if matters.search(name):
                    merged.variables[name] = as_kind(cause, Kind.VALUE)
            merged.exported |= other.exported
    return merged


def _merge_into(ours: dict[str, Any], theirs: dict[str, Any], cause: str, matters: re.Pattern[str]) -> None:
    if ours != theirs:
        differing = [name for name, value in theirs.items() if ours.get(name) != value]
        for name in (*differing, *(ours.keys() - theirs.keys())):
            ours[name] = _either(ours.get(name), theirs.get(name), cause, matters)


def _either(a: Value | None, b: Value | None, cause: str, matters: re.Pattern[str]) -> Value:
    if isinstance(a or b, dict):
        return as_kind(cause, Kind.VALUE)
    if not (isinstance(a, tuple) or isinstance(b, tuple)):
        return _stand_in((str(a or ""), str(b or "")), cause, matters)
    left, right = (v if isinstance(v, tuple) else (str(v),) if v else () for v in (a, b))
    if len(left) == len(right):
        pairs = zip(left, right, strict=True)
        return tuple(x if x == y else _stand_in((x, y), cause, matters) for x, y in pairs)
    shorter = min(len(left), len(right))
    head = next((n for n in range(shorter) if left[n] != right[n]), shorter)
    tail = next((n for n in range(shorter - head) if left[-1 - n] != right[-1 - n]), shorter - head)
    middle = _stand_in(left[head : len(left) - tail] + right[head : len(right) - tail], cause, matters)
    several = middle if is_harmless(middle) else as_kind(middle, Kind.WORDS)
    return (*left[:head], several, *left[len(left) - tail :])


def _stand_in(texts: tuple[str, ...], cause: str, matters: re.Pattern[str]) -> str:
    kinds = {kind_of(one) for text in texts for one in marks(text)}
    telling = list(filter(matters.search, texts))
    if Kind.WORDS in kinds or any(map(_FLAG_OR_SETTING.search, telling)):
        return as_kind(cause, Kind.WORDS)
    return as_kind(cause, Kind.VALUE if Kind.VALUE in kinds or telling else Kind.HARMLESS)
