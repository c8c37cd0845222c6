"""Free-form engine arguments, which may add to a point's command but never override it."""

import json
import re
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

from agentbench.core.errors import Keys, Refusal
from agentbench.core.point import Point

SPECULATIVE = "--speculative-config"
_SHORT = {
    "-tp": "--tensor-parallel-size",
    "-dcp": "--decode-context-parallel-size",
    "-pp": "--pipeline-parallel-size",
    "-pcp": "--prefill-context-parallel-size",
    "-dp": "--data-parallel-size",
    "-ep": "--enable-expert-parallel",
    "-cc": "--compilation-config",
    "-sc": SPECULATIVE,
}


def refuse_owned(arguments: Sequence[str], owned: Mapping[str, str], keys: Keys = ("server", "args")) -> None:
    """`owned` has flags, with spaces between them, and their remedy."""
    for argument, (names, remedy) in product(arguments, owned.items()):
        flag = split_argument(argument)[0]
        if any(spells(flag, name) for name in names.split()):
            whose = "engine" if keys[0] == "server" else keys[0]
            message = f"The {whose} argument {flag} sets what the point owns. {remedy}"
            raise Refusal(message, *keys, argument.partition("=")[0])


def refuse_variables(point: Point, names: Sequence[str], remedy: str) -> None:
    for name in set(names) & set(point.server.env):
        raise Refusal(f"{name} sets what the point owns. {remedy}", "server", "env", name)


def flags_in(arguments: Sequence[str]) -> list[str]:
    return [
        split_argument(argument)[0]
        for argument in arguments
        if argument.startswith("--") and argument != "--"
    ]


def check_additions(arguments: Sequence[str], additions: Sequence[str], where: str = "after `--`") -> None:
    for flag in (split_argument(word)[0] for word in additions if word.startswith("-")):
        if flag != SPECULATIVE and (argument_value(arguments, flag) or "").startswith("{"):
            message = f"{flag} {where} would replace the whole of this mapping. Put its keys here instead."
            raise Refusal(message, "server", "args", flag)


def turns_caching_off(arguments: Sequence[str]) -> bool:
    return any(spells(flag, "--no-enable-prefix-caching") for flag in flags_in(arguments))


def argument_value(arguments: Sequence[str], name: str) -> str | None:
    """What vLLM would take for this flag: the value of its last use."""
    found = None
    for argument, following in zip(arguments, (*arguments[1:], None), strict=False):
        flag, _, value = split_argument(argument)
        if spells(flag, name):
            found = following if value is None else value
    return found


def argument_count(arguments: Sequence[str], name: str) -> int | None:
    """None too for a value such as `auto` or `32k`, which only the engine can settle."""
    value = argument_value(arguments, name) or ""
    return int(value) if re.fullmatch(r"[1-9][0-9]{0,9}", value) else None


def split_argument(argument: str) -> tuple[str, str, str | None]:
    """vLLM reads `--a_b.c=d` as the flag --a-b, its key c and the value d."""
    name, equals, value = argument.partition("=")
    flag, _, key = name.partition(".")
    return _SHORT.get(flag, flag.replace("_", "-")), key, value if equals else None


def spells(flag: str, name: str) -> bool:
    """vLLM takes any beginning of a flag that is not ambiguous."""
    return len(flag) > 2 and name.startswith(flag)


def block_tokens(point: Point) -> int | None:
    return point.server.kv_block_tokens or argument_count(point.engine_args, "--block-size")


def json_or_text(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text
