"""Keys in InferenceX's files that this release does not know, and what each may bear on."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

from agentbench.core.errors import Keys
from agentbench.core.groups import grouped

Bearing = Literal["acceptance", "host memory", "variant"]
# Only its name, and those of the keys under it, can tell. These are the beginnings of words.
_ANY_SETTING = "recipe|engine|framework|setting|override|args|env|flag|role"
_WORDS: dict[Bearing, str] = {
    "acceptance": f"spec|draft|accept|think|golden|curve|verif|mtp|synthetic|simulat|{_ANY_SETTING}",
    "host memory": f"dram|offload|kv|cache|mem|gpus|{_ANY_SETTING}",
    "variant": f"size|parallel|gpus|worker|node|conc|dram|offload|{_ANY_SETTING}",
}


@dataclass(frozen=True, slots=True)
class UnknownKey:
    keys: Keys
    path: str
    line: int
    value: Any

    @property
    def name(self) -> str:
        return str(self.keys[-1])[:80]

    @property
    def is_scenario(self) -> bool:
        """Of a master config. Its points are not read at all."""
        return self.keys[1:-1] == ("scenarios",)

    def is_near(self, row: Keys) -> bool:
        """Whether it stands in this row of a master config, or in its group or entry."""
        return not self.is_scenario and all(a == b for a, b in zip(self.keys[:-1], row, strict=False))

    def bears_on(self, what: Bearing) -> bool:
        names = " ".join((self.name, *re.findall(r"'([\w-]+)': ", repr(self.value))))
        return bool(re.search(rf"(?i)(?<![a-z])(?:{_WORDS[what]})", names))


def notes_on(unknown: Iterable[UnknownKey]) -> list[str]:
    """One for each name."""
    notes = []
    for name, same in grouped(unknown, lambda one: one.name).items():
        others = len({(one.path, one.line) for one in same}) - 1
        more = f", here and in {others:,} more place{'s' * (others > 1)}" * bool(others)
        notes.append(f"{same[0].path}:{same[0].line}: the key {name} is not known, and is passed over{more}.")
    return notes
