"""A config's `args` mappings, from every way of spelling a flag to the words of one command."""

import json
import re
from collections.abc import Iterable
from typing import Any

from agentbench.core.arguments import json_or_text
from agentbench.core.errors import Keys, Refusal
from agentbench.core.mistakes import Mistakes
from agentbench.sweep.templates import fill

_SHORT = {"-cc": "compilation-config"}
# vLLM has no negation of these.
_ONLY_ON = ("disable-log-stats",)


def argument_words(
    levels: Iterable[dict[str, Any]], variables: dict[str, Any], keys: Keys, mistakes: Mistakes | None = None
) -> tuple[str, ...]:
    """Later levels go over earlier ones. vLLM keeps only the last of two equal flags, so each comes once."""
    merged: dict[str, Any] = {}
    for level in levels:
        merged = merge(merged, _by_flag(fill(level, variables, keys, mistakes), keys))
    words: list[str] = []
    for name, value in _without_nulls(merged).items():
        flag = name if name.startswith("-") else f"--{name}"
        if value is False and name not in _ONLY_ON:
            words.append(f"--no-{name}")
        elif value is True:
            words.append(flag)
        elif value is not False:
            words += (flag, *map(as_text, value if isinstance(value, list) else [value]))
    return tuple(words)


def merge(base: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in over.items():
        both = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = merge(base[key], value) if both else value
    return merged


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))


def _by_flag(args: dict[str, Any], keys: Keys) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for typed, written in args.items():
        flag, *path = typed.removeprefix("--").split(".")
        name, value = _SHORT.get(flag, flag.replace("_", "-")), _meant(written)
        for key in reversed(path):
            value = {key: value}
        if name.startswith("no-") and isinstance(value, bool | None):
            name, value = name.removeprefix("no-"), None if value is None else not value
        mergeable = isinstance(value, dict) and isinstance(found.get(name), dict)
        if (name in found and not mergeable) or not re.fullmatch(r"-{0,2}\w[\w.-]*", typed):
            raise Refusal(
                f"{typed} is given twice, or is not a flag's name. Write name: value.", *keys, typed
            )
        found = merge(found, {name: value})
    return found


def _meant(value: Any) -> Any:
    """JSON or a truth value in quotes, as pasted from a script."""
    if isinstance(value, str) and value.lower() in ("true", "false"):
        return value.lower() == "true"
    return json_or_text(value) if isinstance(value, str) and value.lstrip().startswith("{") else value


def _without_nulls(values: dict[str, Any]) -> dict[str, Any]:
    return {k: _without_nulls(v) if isinstance(v, dict) else v for k, v in values.items() if v is not None}
