"""What a launch command says of speculation, in the spelling of each engine."""

import json
import math
import re
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import Any

import msgspec
from msgspec.structs import replace

from agentbench.compliance.acceptance import Reading, Verdict
from agentbench.core.arguments import spells
from agentbench.core.findings import finding
from agentbench.core.point import model_name
from agentbench.core.records import ServerInfo
from agentbench.engines import atom, sglang
from agentbench.engines.command import EngineCommand, Unreadable, known
from agentbench.serving.info import read_config
from agentbench.shell.unknown import UNKNOWN, first_mark, is_harmless, marks

SGLANG_LENGTH, SGLANG_METHOD, SGLANG_TOKENS = sglang.LENGTH, sglang.METHOD, sglang.TOKEN_MODE
TRT_FORCED = "TLLM_SPEC_DECODE_FORCE_NUM_ACCEPTED_TOKENS"
VARIABLES = (SGLANG_LENGTH, SGLANG_METHOD, SGLANG_TOKENS, TRT_FORCED, atom.RELAXED)
_ATOM_LENGTH, _ATOM_RATE = atom.LENGTH, atom.RATE

_VLLM_SHORTCUTS = {
    "--spec-method": "method",
    "--spec-model": "model",
    "--spec-tokens": "num_speculative_tokens",
}
_VLLM_PINS = ("synthetic_acceptance_length", "synthetic_acceptance_rates")
_TRT_CONFIGS = ("--extra-llm-api-options", "--config", "--extra-engine-args")
_TRT_SETTING = re.compile(
    r"(?m)^[ \t]*+#.*|\b(max_draft_len|num_nextn_predict_layers|decoding_type|speculative_model(?:_dir)?"
    r"""|host_cache_size)["']?[ \t]*[:=][ \t]*["']?([^\s"',)}]+)"""
)


@dataclass(frozen=True, slots=True)
class SettingsFile:
    text: str = ""
    is_whole: bool = False  # else it is only a text that may show some of the file


class Unworkable(Exception):
    """The engine would refuse these settings, or not apply them as written."""


def unworkable(why: Unworkable) -> Verdict:
    return Verdict((finding("acceptance-invalid", "error", f"These settings cannot work: {why}."),))


def read_speculation(
    launch: EngineCommand, settings: SettingsFile, draft_tokens: int | None = None
) -> Reading:
    """`draft_tokens` stands in where a rate comes without them."""
    if launch.engine == "trt":
        return _trt(launch, settings)
    return (
        _atom(launch, draft_tokens)
        if launch.engine == "atom"
        else _vllm(launch)
        if launch.engine == "vllm"
        else _sglang(launch)
    )


def settings_name(launch: EngineCommand) -> str | None:
    """The file that TensorRT-LLM takes most of its settings from."""
    return next((value for flag, _, value in reversed(launch.options) if flag in _TRT_CONFIGS), None)


@lru_cache(maxsize=16)
def trt_settings(text: str) -> dict[str, str]:
    """From its YAML, or from a log that shows them. One that has several values is unknown."""
    values: dict[str, set[str]] = {}
    for name, value in _TRT_SETTING.findall(text):
        if name and value not in ("None", "null"):
            values.setdefault(name.removesuffix("_dir"), set()).add(UNKNOWN if "$" in value else value)
    return {name: found.pop() if len(found) == 1 else UNKNOWN for name, found in values.items()}


def _number(text: str, name: str) -> float:
    try:
        if math.isfinite(number := float(text)):
            return number
    except ValueError:
        pass
    raise Unworkable(f"{name} is not a number")


def _count(text: str | None, name: str) -> int | None:
    if text is not None and not re.fullmatch(r"[0-9]{1,4}", text):
        raise Unworkable(f"{name} is not a whole number")
    return None if text is None else int(text)


def _info(launch: EngineCommand, **facts: Any) -> ServerInfo:
    given = {flag: value for flag, _, value in launch.options}
    weights = launch.model or given.get("--model") or given.get("--model-path") or ""
    names = [model_name(name) for name in (weights, given.get("--served-model-name", ""))]
    weights, served = ("" if first_mark(name) else name for name in names)
    return ServerInfo(model=served or weights, weights_name=weights, **facts)


def _vllm(launch: EngineCommand) -> Reading:
    config = _vllm_config(launch)
    if config is None:
        if launch.value("--config"):
            raise Unreadable("its --config file may hold a speculative config")
        return Reading(_info(launch, draft_tokens=0))
    defaults = {"rejection_sample_method": "standard", "draft_sample_method": "greedy"}
    try:
        info = _info(launch, **read_config({"speculative_config": defaults | config}))
    except msgspec.ValidationError as error:
        raise Unworkable(str(error).replace("$.speculative_config.", "")) from None
    pins, rates = [key for key in _VLLM_PINS if config.get(key) is not None], info.acceptance_rates
    if info.verification not in ("standard", "block", "synthetic", "fly"):
        raise Unworkable("rejection_sample_method is none of standard, block, synthetic and fly")
    if pins and not info.synthetic:
        raise Unworkable(f'{pins[0]} needs "rejection_sample_method": "synthetic"')
    if info.synthetic and len(pins) != 1:
        raise Unworkable(f"synthetic acceptance takes exactly one of {' and '.join(_VLLM_PINS)}")
    if info.draft_tokens is not None and info.draft_tokens < 1:
        raise Unworkable("num_speculative_tokens is below 1")
    if rates is not None and len(rates) != (info.draft_tokens or len(rates) or 1):
        raise Unworkable(f"there are {len(rates)} rates for {info.draft_tokens} draft tokens")
    if rates and not all(a >= b for a, b in pairwise((1, *rates, 0))):
        raise Unworkable("the rates must be from 0 to 1, and never rise")
    return Reading(replace(info, draft_tokens=len(rates)) if rates else info)


def _vllm_config(launch: EngineCommand) -> dict[str, Any] | None:
    """vLLM keeps the last whole JSON. Dotted keys replace it, and do not add to it."""
    dotted: dict[str, Any] = {}
    for flag, key, value in launch.options:
        if key and spells(flag, "--speculative-config"):
            value = known(value, key)
            dotted[key.rstrip("+").replace("-", "_")] = (
                value.split(",") if key.endswith("+") else _json(value)
            )
    whole = None if dotted else launch.value("--speculative-config")
    config = dotted or (None if whole in (None, "None", "") else _json(whole or ""))
    if not isinstance(config, dict | None):
        raise Unworkable("--speculative-config is not a JSON object")
    config = config and {key.replace("-", "_"): value for key, value in config.items()}
    for flag, key in _VLLM_SHORTCUTS.items():
        if (shortcut := launch.value(flag)) is not None:
            if key in (config or ()):
                raise Unworkable(f"{flag} and the speculative config both set {key}")
            config = (config or {}) | {key: shortcut}
    return config


def _json(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _sglang(launch: EngineCommand) -> Reading:
    algorithm = (launch.value("--speculative-algorithm") or "none").lower()
    steps = _count(launch.value("--speculative-num-steps"), "--speculative-num-steps")
    if launch.value("--config") and (algorithm == "none" or steps is None):
        raise Unreadable("its --config file may hold speculative settings")
    length = _number(launch.variable(SGLANG_LENGTH) or "0", SGLANG_LENGTH)
    if algorithm == "none":
        if length > 0:
            raise Unworkable(f"{SGLANG_LENGTH} is set, but there is no --speculative-algorithm")
        return Reading(_info(launch, draft_tokens=0))
    if length > 0 and launch.variable(SGLANG_METHOD) not in (None, "match-expected"):
        raise Unworkable(f"only {SGLANG_METHOD}=match-expected gives that mean length")
    draft_model = launch.value("--speculative-draft-model-path")
    thresholds = [_number(launch.value(flag) or "1", flag) for flag in sglang.THRESHOLDS]
    # A model's own MTP layers run under the name EAGLE too.
    methods = {"nextn": "mtp", "eagle": None if draft_model else "mtp"}
    info = _info(
        launch,
        draft_tokens=steps,
        spec_method=methods.get(algorithm, algorithm),
        draft_model=draft_model,
        synthetic=length > 0,
        verification="relaxed" if min(thresholds) < 1 else None,
        acceptance_length=length if length > 0 else None,
    )
    fixed = length > 0 and launch.variable(SGLANG_TOKENS) != "real-draft-token"
    caution = f"Every token is the same one. Set {SGLANG_TOKENS}=real-draft-token." if fixed else None
    return Reading(info, lambda length, _: f"{SGLANG_LENGTH}={length:.2f}", caution)


def _trt(launch: EngineCommand, settings: SettingsFile) -> Reading:
    forced, found = _number(launch.variable(TRT_FORCED) or "0", TRT_FORCED), trt_settings(settings.text)
    if settings.is_whole:
        for line in settings.text.split("\n"):
            if any(not is_harmless(one) for one in marks(line.lstrip()[:1])):
                known(line, "its settings file")

    def setting(name: str) -> str | None:
        value = found.get(name)
        return value and known(value, name) if settings.is_whole else None if value == UNKNOWN else value

    tokens = _count(setting("max_draft_len") or setting("num_nextn_predict_layers"), "max_draft_len")
    method, is_unseen = setting("decoding_type"), settings_name(launch) and not settings.is_whole
    info = _info(
        launch,
        draft_tokens=tokens if is_unseen or tokens or method or (forced and not settings.is_whole) else 0,
        # Its Eagle is EAGLE3.
        spec_method=method and {"eagle": "eagle3"}.get(method.lower(), method.lower()),
        draft_model=None
        if first_mark(draft_model := found.get("speculative_model", UNKNOWN))
        else draft_model,
        synthetic=forced != 0,
        acceptance_length=round(1 + forced, 6) if forced else None,
    )
    return Reading(info, lambda length, _: f"{TRT_FORCED}={length - 1:.2f} (the length minus 1)")


def _atom(launch: EngineCommand, draft_tokens: int | None) -> Reading:
    method, stated, rate = launch.value("--method"), launch.value(_ATOM_LENGTH), launch.value(_ATOM_RATE)
    tokens = _count(launch.value("--num-speculative-tokens"), "--num-speculative-tokens")
    synthetic = stated is not None or rate is not None
    if stated is not None and rate is not None:
        raise Unworkable(f"{_ATOM_LENGTH} and {_ATOM_RATE} exclude each other")
    if not method:
        if synthetic:
            raise Unworkable("acceptance is set, but there is no --method")
        return Reading(_info(launch, draft_tokens=0))
    scheduler = _json(launch.value("--dspark-config") or "")
    if synthetic and isinstance(scheduler, dict) and scheduler.get("confidence_schedule"):
        raise Unworkable("ATOM refuses forced acceptance with DSpark's confidence_schedule")
    length = None if stated is None else _number(stated, _ATOM_LENGTH)
    if rate is not None and (count := tokens or draft_tokens):
        length = round(1 + _number(rate, _ATOM_RATE) * count, 6)
    info = _info(
        launch,
        draft_tokens=tokens,
        spec_method=method.lower(),
        draft_model=launch.value("--draft-model"),
        synthetic=synthetic,
        verification="relaxed" if launch.env.get(atom.RELAXED) == "1" else None,
        acceptance_length=length,
    )
    if rate is not None:
        return Reading(info, lambda length, tokens: f"{_ATOM_RATE} {(length - 1) / tokens:.4f}")
    return Reading(info, lambda length, _: f"{_ATOM_LENGTH} {length:.2f}")
