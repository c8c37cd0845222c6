"""The `server` and `speculative` blocks: merged from entry to row to variant, and filled in for a point."""

import re
import shlex
from collections.abc import Iterable
from dataclasses import replace
from difflib import get_close_matches
from typing import Any

import msgspec

from agentbench.core.errors import Refusal, choice
from agentbench.core.mistakes import together
from agentbench.core.point import SAMPLE_METHODS, VERIFIERS, Point, Server
from agentbench.sweep.args import as_text, merge
from agentbench.sweep.golden import Drafting
from agentbench.sweep.schema import ServerKeys, SpeculativeKeys
from agentbench.sweep.templates import fill

Levels = Iterable[dict[str, Any] | None]

_OUR_SPECULATIVE = [field.encode_name for field in msgspec.structs.fields(SpeculativeKeys)]
_THINKS = {"on": True, "off": False, "true": True, "false": False}
_SLIPS = {
    "draft-model": "model",
    "spec-method": "method",
    "sample-method": "draft-sample-method",
    "verify": "verifier",
    "verification": "verifier",
    "tokens": "draft-tokens",
    "think": "thinking",
}


def variables_of(point: Point) -> dict[str, Any]:
    """What an expression may use."""
    names = ("conc", "tp", "pp", "ep", "dp_attn", "dcp", "pcp", "gpus", "offload", "dram_gb", "isl", "osl")
    drafts = point.speculation.draft_tokens if point.speculation else 0
    return {name: getattr(point, name) for name in names} | {"draft_tokens": drafts}


def merge_servers(levels: Iterable[ServerKeys]) -> ServerKeys:
    """But for `args`, which can be merged only once their expressions are filled in."""
    merged: dict[str, Any] = {}
    for level in levels:
        merged = merge(merged, {k: v for k, v in msgspec.structs.asdict(level).items() if v is not None})
    merged.pop("args", None)
    return ServerKeys(**merged)


def server_for(keys: ServerKeys, variables: dict[str, Any]) -> Server:
    env = fill(keys.env, variables, ("server", "env"))
    for name in env:
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            raise Refusal(
                f"{name} cannot be the name of a variable. Write NAME: value.", "server", "env", name
            )
    patterns = [keys.expect_log] if isinstance(keys.expect_log, str) else keys.expect_log or []
    for pattern in patterns:
        try:
            re.compile(pattern)
        except (re.error, OverflowError, RecursionError) as error:
            message = f"expect-log takes regular expressions: {error}. Put \\ before a literal bracket."
            raise Refusal(message, "server", "expect-log") from None
    prefix = fill(keys.command_prefix or [], variables, ("server", "command-prefix"))
    try:
        prefix = shlex.split(prefix) if isinstance(prefix, str) else list(map(str, prefix))
    except (ValueError, TypeError) as error:
        raise Refusal(f"command-prefix: {error}. Give a list of words.", "server", "command-prefix") from None
    return Server(
        env={name: as_text(value) for name, value in env.items() if value is not None},
        kv_block_tokens=keys.kv_block_size,
        model_path=keys.model_path and as_text(fill(keys.model_path, variables, ("server", "model-path"))),
        command_prefix=tuple(prefix),
        ready_timeout_s=keys.ready_timeout or Server().ready_timeout_s,
        expect_log=tuple(patterns),
    )


def _speculative_keys(levels: Levels, variables: dict[str, Any]) -> tuple[SpeculativeKeys, dict[str, Any]]:
    """Ours, and the engine's."""
    ours: dict[str, Any] = {}
    extras: dict[str, Any] = {}
    with together() as mistakes:
        filled = (fill(level, variables, ("speculative",), mistakes) for level in filter(None, levels))
        for key, value in (pair for level in filled for pair in level.items()):
            name = key.replace("_", "-").lower()
            if name in _OUR_SPECULATIVE:
                ours[name] = value
            elif "-" in key or name in _SLIPS or get_close_matches(name, _OUR_SPECULATIVE, cutoff=0.9):
                # The engine's keys have underscores, and it would refuse a misspelt one only at launch.
                nearest = get_close_matches(name, _OUR_SPECULATIVE, n=1) or [key.replace("-", "_")]
                hint = f"Did you mean {_SLIPS.get(name, nearest[0])}?"
                mistakes.add(Refusal(f"unknown key {key}. {hint}", "speculative", key))
            else:
                extras[key] = value
    ours, extras = ({k: v for k, v in keys.items() if v is not None} for keys in (ours, extras))
    try:
        return msgspec.convert(ours, SpeculativeKeys, strict=False), extras
    except msgspec.ValidationError as error:
        problem, _, where = str(error).partition(" - at `$.")
        raise Refusal(f"{where[:-1]}: {problem}.", "speculative", where[:-1]) from None


def listed_lengths(levels: Levels) -> tuple[int, ...]:
    """The draft lengths of an axis, if the last level that gives any has a list."""
    given = [
        v
        for level in levels
        for k, v in (level or {}).items()
        if k.replace("_", "-").lower() == "draft-tokens"
    ]
    if not (given and isinstance(given[-1], list)):
        return ()
    lengths = _speculative_keys([{"draft-tokens": given[-1]}], {})[0].draft_tokens
    return tuple(lengths) if isinstance(lengths, list) else ()


def drafting_for(levels: Levels, variables: dict[str, Any], flags: Drafting) -> Drafting:
    """The command line's flags go over the config's keys."""
    keys, extras = _speculative_keys(levels, variables)
    typed = keys.draft_sample_method
    sampling = typed and choice(typed, SAMPLE_METHODS, "speculative", "draft-sample-method")
    stated = {
        "draft_tokens": keys.draft_tokens,
        "method": keys.method and keys.method.lower(),
        "draft_model": keys.model,
        "draft_sample_method": sampling,
        "verifier": keys.verifier and choice(keys.verifier, VERIFIERS, "speculative", "verifier"),
        "acceptance_length": keys.acceptance_length,
        "thinking": _THINKS[choice(keys.thinking, _THINKS, "speculative", "thinking")],
    }
    unset: dict[str, Any] = {name: value for name, value in stated.items() if getattr(flags, name) is None}
    return replace(flags, **unset, extras=extras)
