"""A shell's variables and the files that it has written, and what is left of them after an open choice."""

import re
from dataclasses import dataclass, field
from typing import Any

from agentbench.shell.unknown import Kind, as_kind, is_harmless, kind_of, marks

Value = str | tuple[str, ...] | dict[str, str]  # never changed in place, so a copy of a state is shallow

# Words in every setting that a rule reads.
CHECKED = re.compile(
    r"spec|accept|draft|method|kv.(?:transfer|offload|connector)|hicache|hierarchical|lmcache|dcp|context.parallel"
    r"|override|host.cache|-sc\b|--config",
    re.IGNORECASE,
)


@dataclass(slots=True)
class State:
    variables: dict[str, Value] = field(default_factory=dict)
    exported: frozenset[str] = frozenset()
    files: dict[str, str] = field(default_factory=dict)  # and captured output, under names that begin with &

    def copy(self) -> "State":
        return State(self.variables.copy(), self.exported, self.files.copy())

    def environment(self) -> dict[str, str]:
        return {name: v for name in self.exported if isinstance(v := self.variables.get(name), str)}


def merge(states: list[State], cause: str) -> State:
    """What they agree on stays. The rest gets the mark of the condition that set them apart."""
    merged, *others = states
    for other in others:
        _merge_into(merged.variables, other.variables, cause)
        _merge_into(merged.files, other.files, cause)
        if other.exported is not merged.exported:
            for name in (merged.exported ^ other.exported) & merged.variables.keys():
                merged.variables[name] = (
                    as_kind(cause, Kind.VALUE)
                    if CHECKED.search(name) or "ACC" in name
                    else merged.variables[name]
                )
            merged.exported |= other.exported
    return merged


def _merge_into(ours: dict[str, Any], theirs: dict[str, Any], cause: str) -> None:
    if ours != theirs:
        for name in [n for n, value in theirs.items() if ours.get(n) != value] + list(
            ours.keys() - theirs.keys()
        ):
            ours[name] = _either(ours.get(name), theirs.get(name), cause)


def _either(a: Value | None, b: Value | None, cause: str) -> Value:
    if not (isinstance(a, tuple) or isinstance(b, tuple)):
        return _stand_in(
            [str(a or ""), str(b or "")] if not isinstance(a or b, dict) else [as_kind(cause, Kind.VALUE)],
            cause,
        )
    left, right = (v if isinstance(v, tuple) else (str(v),) if v else () for v in (a, b))
    if len(left) == len(right):
        return tuple(x if x == y else _stand_in([x, y], cause) for x, y in zip(left, right, strict=True))
    shorter = min(len(left), len(right))
    head = next((n for n in range(shorter) if left[n] != right[n]), shorter)
    tail = next((n for n in range(shorter - head) if left[-1 - n] != right[-1 - n]), shorter - head)
    middle = _stand_in([*left[head : len(left) - tail], *right[head : len(right) - tail]], cause)
    several = middle if is_harmless(middle) else as_kind(middle, Kind.WORDS)
    return (*left[:head], several, *left[len(left) - tail :])


def _stand_in(texts: list[str], cause: str) -> str:
    kinds = {kind_of(one) for text in texts for one in marks(text)}
    if Kind.WORDS in kinds or any(
        "-" in text and CHECKED.search(text) and re.search(r"(^|\s)-", text) for text in texts
    ):
        return as_kind(cause, Kind.WORDS)
    return as_kind(
        cause, Kind.VALUE if Kind.VALUE in kinds or any(map(CHECKED.search, texts)) else Kind.HARMLESS
    )
