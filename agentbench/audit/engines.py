"""What a launch command says of speculation, in the spelling of each engine."""

import json
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import msgspec
from msgspec.structs import replace

from agentbench.audit.compliance import Reading
from agentbench.audit.shell import Command
from agentbench.audit.words import UNKNOWN, UNKNOWN_WORDS
from agentbench.core.point import model_name
from agentbench.core.records import Account
from agentbench.serving.account import read_config
from agentbench.serving.arguments import spells, split_argument

SGLANG_LENGTH, SGLANG_METHOD, SGLANG_TOKENS = (
    f"SGLANG_SIMULATE_ACC_{n}" for n in ("LEN", "METHOD", "TOKEN_MODE")
)
TRT_FORCED = "TLLM_SPEC_DECODE_FORCE_NUM_ACCEPTED_TOKENS"
VARIABLES = (SGLANG_LENGTH, SGLANG_METHOD, SGLANG_TOKENS, TRT_FORCED)
_ATOM_LENGTH, _ATOM_RATE = "--spec-decode-acceptance-length", "--spec-decode-acceptance-rate"

# Each group is an engine, and ends where its arguments begin.
PROGRAM = re.compile(
    r"(?<![\w.-])(?:(?P<vllm>(?:vllm|vllm\.entrypoints\.cli\.main)\s+serve|vllm\.entrypoints\.openai\.api_server"
    r"|dynamo\.vllm|vllm/vllm-openai(?=\S*+\s+-)\S*)"
    r"|(?P<sglang>sglang\s+serve|sglang\.launch_server|dynamo\.sglang)"
    r"|(?P<trt>trtllm-serve(?:\s+serve)?|dynamo\.trtllm)"
    r"|(?P<atom>atom\.entrypoints\.openai_server))(?!\S)"
)
# After any other flag, a variable of unknown value could be more flags.
_TAKES_ONE_VALUE = re.compile(
    r"-(port|host|size|len|length|name|model|path|tokens|seqs|requests|utilization|static|dtype|key|[tdep]p)$"
)
_VLLM_SHORTCUTS = {
    "--spec-method": "method",
    "--spec-model": "model",
    "--spec-tokens": "num_speculative_tokens",
}
_VLLM_PINS = ("synthetic_acceptance_length", "synthetic_acceptance_rates")
_TRT_CONFIGS = ("--extra-llm-api-options", "--config", "--extra-engine-args")


class Unreadable(Exception):
    """The text does not settle what would run. The message says why."""


class Unworkable(Exception):
    """The engine would refuse these settings, or not apply them as written."""


@dataclass(frozen=True, slots=True)
class _Launch:
    model: str
    options: list[tuple[str, str, str]]  # flag, dotted key, value
    env: Mapping[str, str]
    read_file: Callable[[str], str]

    def value(self, *names: str) -> str | None:
        """Of the last use. argparse takes any beginning of a flag."""
        values = [
            value for flag, key, value in self.options if not key and any(spells(flag, n) for n in names)
        ]
        return _known(values[-1], names[0]) if values else None

    def variable(self, name: str) -> str | None:
        return _known(self.env.get(name, ""), name) or None


def read_launch(command: Command, read_file: Callable[[str], str]) -> Reading | None:
    """None for a mere mention of an engine, or a prefill worker: decode decides what is accepted."""
    # With no blank within a word, a place in the joined text tells the word.
    joined = " ".join(re.sub(r"\s", "_", word) for word in command.words)
    *_, start = None, *PROGRAM.finditer(joined)
    if command.doubt or not start:
        raise Unreadable(command.doubt or "it is nested too deep")
    words = command.words[joined.count(" ", 0, start.end()) + 1 :]
    is_first = " " not in joined[: start.start()]
    if "--help" in words or not (
        any(word.startswith("-") for word in words) or (is_first and len(words) == 1)
    ):
        if any(UNKNOWN in word for word in words):
            raise Unreadable("its arguments are in variables")
        return None
    launch = _parse(words, command.env, read_file)
    if launch.value("--disaggregation-mode") == "prefill" or "--is-prefill-worker" in words:
        return None
    return {"vllm": _vllm, "sglang": _sglang, "trt": _trt, "atom": _atom}[start.lastgroup or ""](launch)


def _parse(words: tuple[str, ...], env: Mapping[str, str], read_file: Callable[[str], str]) -> _Launch:
    options, model = [], ""
    for before, word, after in zip(("", *words), words, (*words[1:], ""), strict=False):
        if _is_flag(word):
            flag, key, value = split_argument(word)
            _known(flag + key, "a flag")
            options.append((flag, key, ("" if _is_flag(after) else after) if value is None else value))
        elif not before:
            model = word
        is_value = not before or _TAKES_ONE_VALUE.search(before.replace("_", "-"))
        if word.startswith(UNKNOWN_WORDS) or (word == UNKNOWN and not is_value):
            raise Unreadable("some of its arguments are in variables")
    return _Launch(model, options, env, read_file)


def _is_flag(word: str) -> bool:
    return bool(re.match(r"--?[A-Za-z\0]", word))


def _known(value: str, name: str) -> str:
    if UNKNOWN in value:
        raise Unreadable(f"the text does not settle the value of {name}")
    return value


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


def _account(launch: _Launch, **facts: Any) -> Account:
    given = {flag: value for flag, _, value in launch.options}
    weights = launch.model or given.get("--model") or given.get("--model-path") or ""
    names = [model_name(name) for name in (weights, given.get("--served-model-name", ""))]
    weights, served = ("" if UNKNOWN in name else name for name in names)
    return Account(model=served or weights, weights_name=weights, **facts)


def _vllm(launch: _Launch) -> Reading:
    config = _vllm_config(launch)
    if config is None:
        if launch.value("--config"):
            raise Unreadable("its --config file may hold a speculative config")
        return Reading(_account(launch, draft_tokens=0))
    defaults = {"rejection_sample_method": "standard", "draft_sample_method": "greedy"}
    try:
        account = _account(launch, **read_config({"speculative_config": defaults | config}))
    except msgspec.ValidationError as error:
        raise Unworkable(str(error).replace("$.speculative_config.", "")) from None
    pins, rates = [key for key in _VLLM_PINS if config.get(key) is not None], account.acceptance_rates
    if account.verification not in ("standard", "block", "synthetic", "fly"):
        raise Unworkable("rejection_sample_method is none of standard, block, synthetic and fly")
    if pins and not account.synthetic:
        raise Unworkable(f'{pins[0]} needs "rejection_sample_method": "synthetic"')
    if account.synthetic and len(pins) != 1:
        raise Unworkable(f"synthetic acceptance takes exactly one of {' and '.join(_VLLM_PINS)}")
    if account.draft_tokens is not None and account.draft_tokens < 1:
        raise Unworkable("num_speculative_tokens is below 1")
    if rates is not None and len(rates) != (account.draft_tokens or len(rates) or 1):
        raise Unworkable(f"there are {len(rates)} rates for {account.draft_tokens} draft tokens")
    if rates and not all(a >= b for a, b in pairwise((1, *rates, 0))):
        raise Unworkable("the rates must be from 0 to 1, and never rise")
    return Reading(replace(account, draft_tokens=len(rates)) if rates else account)


def _vllm_config(launch: _Launch) -> dict[str, Any] | None:
    """vLLM keeps the last whole JSON. Dotted keys replace it, and do not add to it."""
    dotted: dict[str, Any] = {}
    for flag, key, value in launch.options:
        if key and spells(flag, "--speculative-config"):
            value = _known(value, key)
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


def _sglang(launch: _Launch) -> Reading:
    algorithm = (launch.value("--speculative-algorithm") or "none").lower()
    steps = _count(launch.value("--speculative-num-steps"), "--speculative-num-steps")
    if launch.value("--config") and (algorithm == "none" or steps is None):
        raise Unreadable("its --config file may hold speculative settings")
    length = _number(launch.variable(SGLANG_LENGTH) or "0", SGLANG_LENGTH)
    if algorithm == "none":
        if length > 0:
            raise Unworkable(f"{SGLANG_LENGTH} is set, but there is no --speculative-algorithm")
        return Reading(_account(launch, draft_tokens=0))
    if length > 0 and launch.variable(SGLANG_METHOD) not in (None, "match-expected"):
        raise Unworkable(f"only {SGLANG_METHOD}=match-expected gives that mean length")
    draft_model = launch.value("--speculative-draft-model-path")
    # A model's own MTP layers run under the name EAGLE too.
    methods = {"nextn": "mtp", "eagle": None if draft_model else "mtp"}
    account = _account(
        launch,
        draft_tokens=steps,
        spec_method=methods.get(algorithm, algorithm),
        draft_model=draft_model,
        synthetic=length > 0,
        acceptance_length=length if length > 0 else None,
    )
    fixed = length > 0 and launch.variable(SGLANG_TOKENS) != "real-draft-token"
    caution = f"Without {SGLANG_TOKENS}=real-draft-token, every token is the same one." if fixed else None
    return Reading(account, lambda length, _: f"{SGLANG_LENGTH}={length:.2f}", caution)


def _trt(launch: _Launch) -> Reading:
    forced = _number(launch.variable(TRT_FORCED) or "0", TRT_FORCED)
    names = [value for flag, _, value in launch.options if flag in _TRT_CONFIGS]
    settings = launch.read_file(names[-1] if names else "")

    def setting(keys: str) -> str | None:
        pattern = rf"""(?<![\w#])(?<!# )(?:{keys})["']?[ \t]*[:=][ \t]*["']?([^\s"',)}}]+)"""
        values = set(re.findall(pattern, settings)) - {"None", "null"}
        return values.pop() if len(values) == 1 and "$" not in next(iter(values)) else None

    tokens = _count(setting("max_draft_len") or setting("num_nextn_predict_layers"), "max_draft_len")
    method = setting("decoding_type")
    account = _account(
        launch,
        draft_tokens=tokens if names or forced or tokens or method else 0,
        # Its Eagle is EAGLE3.
        spec_method=method and {"eagle": "eagle3"}.get(method.lower(), method.lower()),
        draft_model=setting("speculative_model(?:_dir)?"),
        synthetic=forced != 0,
        acceptance_length=round(1 + forced, 6) if forced else None,
    )
    return Reading(account, lambda length, _: f"{TRT_FORCED}={length - 1:.2f} (the length minus 1)")


def _atom(launch: _Launch) -> Reading:
    method, stated, rate = launch.value("--method"), launch.value(_ATOM_LENGTH), launch.value(_ATOM_RATE)
    tokens = _count(launch.value("--num-speculative-tokens"), "--num-speculative-tokens")
    synthetic = stated is not None or rate is not None
    if stated is not None and rate is not None:
        raise Unworkable(f"{_ATOM_LENGTH} and {_ATOM_RATE} exclude each other")
    if not method:
        if synthetic:
            raise Unworkable("acceptance is set, but there is no --method")
        return Reading(_account(launch, draft_tokens=0))
    scheduler = _json(launch.value("--dspark-config") or "")
    if synthetic and isinstance(scheduler, dict) and scheduler.get("confidence_schedule"):
        raise Unworkable("ATOM refuses forced acceptance with DSpark's confidence_schedule")
    length = None if stated is None else _number(stated, _ATOM_LENGTH)
    if rate is not None and tokens:
        length = round(1 + _number(rate, _ATOM_RATE) * tokens, 6)
    account = _account(
        launch,
        draft_tokens=tokens,
        spec_method=method.lower(),
        draft_model=launch.value("--draft-model"),
        synthetic=synthetic,
        acceptance_length=length,
    )
    if rate is not None:
        return Reading(account, lambda length, tokens: f"{_ATOM_RATE} {(length - 1) / tokens:.4f}")
    return Reading(account, lambda length, _: f"{_ATOM_LENGTH} {length:.2f}")
