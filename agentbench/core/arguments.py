"""Free-form engine arguments, which may add to a point's command but never override it."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from agentbench.core.errors import InputError, Keys, Refusal

_OUR_ADDRESS = "agentbench chooses the address, and speaks plain HTTP to it."
_BACKEND = "Use --offload and --dram-gb, or a row's kv-offload-backend."
_OWNED = {
    "--model": "Give --model before the `--`, or the entry's model and server.model-path.",
    "--host": "Give --host before the `--`.",
    "--tensor-parallel-size": "Use --tp, or a row's tp.",
    "--decode-context-parallel-size": "Use --dcp, or a row's dcp-size.",
    "--pipeline-parallel-size": "Use a config, and a row's pp.",
    "--prefill-context-parallel-size": "Use a config, and a row's pcp-size.",
    "--data-parallel-size": "Use a config, and a row's tp and dp-attn.",
    "--enable-expert-parallel": "Use a config, and a row's ep.",
    "--no-enable-expert-parallel": "Use a config, and a row's ep.",
    "--kv-transfer-config": _BACKEND,
    "--kv-offloading-size": _BACKEND,
    "--kv-offloading-backend": _BACKEND,
    "--disable-log-stats": "Cache shares and acceptance come from the counters that it turns off.",
    "--spec-method": "Give --spec-method before the `--`.",
    "--spec-model": "Use --draft-model.",
    "--spec-tokens": "Use --draft-tokens.",
    "--config": "A file could set anything: give its settings as arguments.",
    **dict.fromkeys(("--port", "--uds", "--headless", "--grpc", "--ssl-certfile"), _OUR_ADDRESS),
}
_SPECULATIVE = "--speculative-config"
_SHORT = {
    "-tp": "--tensor-parallel-size",
    "-dcp": "--decode-context-parallel-size",
    "-pp": "--pipeline-parallel-size",
    "-pcp": "--prefill-context-parallel-size",
    "-dp": "--data-parallel-size",
    "-ep": "--enable-expert-parallel",
    "-cc": "--compilation-config",
    "-sc": _SPECULATIVE,
}
_OWNED_SPECULATIVE = {
    "method": "Use --spec-method, or speculative.method.",
    "model": "Use --draft-model, or speculative.model.",
    "num_speculative_tokens": "Use --draft-tokens, or speculative.draft-tokens.",
    "num_speculative_tokens_per_batch_size": "A golden value holds for one draft length.",
    "enable_adaptive_verification": "A golden value holds for one draft length.",
    "draft_sample_method": "Use --draft-sample-method.",
    "rejection_sample_method": "Acceptance is synthetic in agentic runs, and real in fixed-length ones.",
    "synthetic_acceptance_length": "It comes from the golden curve.",
    "synthetic_acceptance_rates": "They come from the golden curve.",
}


def check_arguments(arguments: Sequence[str]) -> tuple[tuple[str, ...], dict[str, Any]]:
    """The arguments to pass on, and the keys that they add to the point's speculative config.

    Those keys are taken out and merged, since vLLM would keep only the last of two such flags.
    """
    kept: list[str] = []
    extras: dict[str, Any] = {}
    rest = iter(arguments)
    for argument in rest:
        flag, key, value = split_argument(argument)
        refuse_owned([argument], _OWNED)
        if spells(flag, _SPECULATIVE):
            extras |= _speculative_keys(key, next(rest, "") if value is None else value)
        else:
            kept.append(argument)
    return tuple(kept), extras


def refuse_owned(arguments: Sequence[str], owned: Mapping[str, str], keys: Keys = ("server", "args")) -> None:
    """`owned` has the remedy for each flag."""
    for argument in arguments:
        flag = split_argument(argument)[0]
        for name, remedy in owned.items():
            if spells(flag, name):
                whose = "engine" if keys[0] == "server" else keys[0]
                message = f"The {whose} argument {flag} sets what the point owns. {remedy}"
                raise Refusal(message, *keys, argument.partition("=")[0])


def check_speculative_keys(keys: dict[str, Any], *, verified: bool) -> None:
    for owned, remedy in _OWNED_SPECULATIVE.items():
        chooses_verifier = verified and owned == "rejection_sample_method" and keys.get(owned) != "synthetic"
        if owned in keys and not chooses_verifier:
            raise Refusal(
                f"The speculative key {owned} sets what the point owns. {remedy}", "speculative", owned
            )


def flags_in(arguments: Sequence[str]) -> list[str]:
    return [
        split_argument(argument)[0]
        for argument in arguments
        if argument.startswith("--") and argument != "--"
    ]


def check_additions(arguments: Sequence[str], additions: Sequence[str]) -> None:
    for flag in (split_argument(word)[0] for word in additions if word.startswith("-")):
        if flag != _SPECULATIVE and (argument_value(arguments, flag) or "").startswith("{"):
            message = f"{flag} after `--` would replace the whole of this mapping. Put its keys here instead."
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


def _speculative_keys(key: str, value: str) -> dict[str, Any]:
    try:
        parsed = json.loads(value)
    except (ValueError, RecursionError):
        parsed = value
    keys = {key.replace("-", "_"): parsed} if key else parsed
    if not isinstance(keys, dict) or "." in key or not value:
        raise InputError(f"{_SPECULATIVE} takes one JSON object, such as '{{\"prompt_lookup_max\": 3}}'.")
    return keys
