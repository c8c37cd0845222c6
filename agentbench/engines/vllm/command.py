"""Reads a command of vLLM's as vLLM would."""

from itertools import pairwise
from typing import Any

import msgspec
from msgspec import structs

from agentbench.core.arguments import json_or_text, spells
from agentbench.core.records import ServerInfo
from agentbench.engines import common
from agentbench.engines.engine import Reader, Reading, Unworkable
from agentbench.engines.vllm.config import read_config
from agentbench.offload import lmcache, simple_cpu, vllm_native
from agentbench.shell.command import EngineCommand, Unreadable, known

_SHORTCUTS = {"--spec-method": "method", "--spec-model": "model", "--spec-tokens": "num_speculative_tokens"}
_PINS = ("synthetic_acceptance_length", "synthetic_acceptance_rates")


def _speculation(command: EngineCommand, _: int | None) -> Reading:
    config = _speculative_config(command)
    if config is None:
        if command.value("--config"):
            raise Unreadable("its --config file may hold a speculative config")
        return Reading(common.info_of(command, draft_tokens=0))
    defaults = {"rejection_sample_method": "standard", "draft_sample_method": "greedy"}
    try:
        info = common.info_of(command, **read_config({"speculative_config": defaults | config}))
    except msgspec.ValidationError as error:
        raise Unworkable(str(error).replace("$.speculative_config.", "")) from None
    _check_acceptance(info, [key for key in _PINS if config.get(key) is not None])
    rates = info.acceptance_rates
    return Reading(structs.replace(info, draft_tokens=len(rates)) if rates else info)


def _check_acceptance(info: ServerInfo, pins: list[str]) -> None:
    rates = info.acceptance_rates
    if info.verification not in ("standard", "block", "synthetic", "fly"):
        raise Unworkable("rejection_sample_method is none of standard, block, synthetic and fly")
    if pins and not info.synthetic:
        raise Unworkable(f'{pins[0]} needs "rejection_sample_method": "synthetic"')
    if info.synthetic and len(pins) != 1:
        raise Unworkable(f"synthetic acceptance takes exactly one of {' and '.join(_PINS)}")
    if info.draft_tokens is not None and info.draft_tokens < 1:
        raise Unworkable("num_speculative_tokens is below 1")
    if rates is not None and len(rates) != (info.draft_tokens or len(rates) or 1):
        raise Unworkable(f"there are {len(rates)} rates for {info.draft_tokens} draft tokens")
    if rates and not all(a >= b for a, b in pairwise((1, *rates, 0))):
        raise Unworkable("the rates must be from 0 to 1, and never rise")


def _speculative_config(command: EngineCommand) -> dict[str, Any] | None:
    """vLLM keeps the last whole JSON. Dotted keys replace it, and do not add to it."""
    dotted: dict[str, Any] = {}
    for flag, key, value in command.options:
        if key and spells(flag, "--speculative-config"):
            value = known(value, key)
            dotted[key.rstrip("+").replace("-", "_")] = (
                value.split(",") if key.endswith("+") else json_or_text(value)
            )
    whole = None if dotted else command.value("--speculative-config")
    config = dotted or (None if whole in (None, "None", "") else json_or_text(whole or ""))
    if not isinstance(config, dict | None):
        raise Unworkable("--speculative-config is not a JSON object")
    config = config and {key.replace("-", "_"): value for key, value in config.items()}
    for flag, key in _SHORTCUTS.items():
        if (shortcut := command.value(flag)) is not None:
            if key in (config or ()):
                raise Unworkable(f"{flag} and the speculative config both set {key}")
            config = (config or {}) | {key: shortcut}
    return config


def _tiers(command: EngineCommand) -> list[str]:
    if not command.value("--kv-offloading-size"):  # which replaces any connector
        return common.connector_tiers(command)
    if command.value("--kv-offloading-backend") == "lmcache":
        return [lmcache.BACKEND.name]
    return [
        (simple_cpu if command.variable("VLLM_USE_SIMPLE_KV_OFFLOAD") == "1" else vllm_native).BACKEND.name
    ]


READER = Reader(
    program=r"(?:vllm|vllm\.entrypoints\.cli\.main)\s+serve|vllm\.entrypoints\.openai\.api_server"
    r"|dynamo\.vllm|vllm/vllm-openai(?=\S*+\s+-)\S*",
    speculation=_speculation,
    tiers=_tiers,
    reads=r"spec|accept|draft|method|dcp|decode.c|-sc\b",
    dcp_flags=("--decode-context-parallel-size",),
    settings_flags=(),
    variables=(),
    length_variable=None,
    uncounted_tokens=0,
    packages=("vllm",),
    image_owner="vllm",
    recipe_key="vllm_config",
)
