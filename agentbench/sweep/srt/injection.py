"""What InferenceX does to a recipe as it submits it: the golden length goes in, or any length comes out.

Its injector reads few keys, each in one spelling. This follows it, and not the engines: where the two
disagree, the run is wrong, and a review must be able to tell.
"""

import ast
import contextlib
import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from agentbench.core.arguments import json_or_text
from agentbench.core.errors import InputError
from agentbench.core.point import VLLM
from agentbench.core.scenario import AGENTIC
from agentbench.engines import READERS, sglang
from agentbench.sweep.curve_files import plain_name
from agentbench.sweep.golden import Curve, Drafting, NoCurve, injected_curve, load_curves
from agentbench.sweep.rows import ConfigRow
from agentbench.sweep.srt.recipe import DECODE, Keys, Recipe, Role, engine_name
from agentbench.sweep.srt.tree import SUBMITTER, Tree

INJECTOR = f"{SUBMITTER}/synthetic_acceptance.py"
ADAPTIVE = "enable_adaptive_verification"

_SGLANG, _TRT, _ATOM, _TILERT = "sglang", "trt", "atom", "tilert"
_FRAMEWORKS = {
    VLLM: "vllm vllm-disagg dynamo-vllm llmd-vllm",
    _SGLANG: "sglang sglang-disagg dynamo-sglang mori-sglang",
    _TRT: "trt dynamo-trt",
    _ATOM: "atom atom-disagg",
    _TILERT: "tilert",
}
_CONFIG, _SAMPLER, _LENGTH = "speculative-config", "rejection_sample_method", "synthetic_acceptance_length"
_ATOM_LENGTH = "spec-decode-acceptance-length"
_VARIABLES: dict[str, Callable[[float], dict[str, str]]] = {
    _SGLANG: lambda length: sglang.pins(f"{length:g}"),
    _TRT: lambda length: {str(READERS[_TRT].length_variable): f"{length - 1:g}"},
    _TILERT: lambda length: {
        "TILERT_SIMULATE_ACC_LEN": f"{length:g}",
        "TILERT_SIMULATE_ACC_METHOD": "match-expected",
    },
}


class ForeignCurve(InputError):
    """InferenceX goes by the prefix alone, and would inject it."""


@dataclass(frozen=True, slots=True)
class Pin:
    curve: Curve
    drafting: Drafting
    length: float


def frameworks(tree: Tree) -> dict[str, str]:
    """The engine of each that gets an injection, from the checkout's own table where it can be read."""
    return _frameworks(tree.text(INJECTOR) or "")


@lru_cache(maxsize=2)
def _frameworks(source: str) -> dict[str, str]:
    with contextlib.suppress(SyntaxError, ValueError, TypeError, AttributeError, RecursionError, MemoryError):
        for node in ast.parse(source).body:
            if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "ENGINES":
                return {name: engine_name(engine) for name, engine in ast.literal_eval(node.value).items()}
    return {name: engine for engine, names in _FRAMEWORKS.items() for name in names.split()}


def is_followed(engine: str) -> bool:
    return engine in _FRAMEWORKS


def drafting_of(role: Role, engine: str) -> Drafting | None:
    """None: the injector sees no drafts."""
    return _READERS[engine](role.args) if engine in _READERS else None


def _drafting(method: Any, tokens: Any, model: Any = None, **more: Any) -> Drafting:
    tokens = tokens if type(tokens) is int else None
    return Drafting(
        method=str(method or "").lower(), draft_tokens=tokens, draft_model=model and str(model), **more
    )


def is_garbled(role: Role) -> bool:
    """Whether vLLM's speculative config is no JSON object, which stops the injector."""
    return role.engine == VLLM and role.args.get(_CONFIG) is not None and not _config(role.args)


def _config(args: Keys) -> Keys:
    config = json_or_text(given) if isinstance(given := args.get(_CONFIG), str) else given
    return dict(config) if isinstance(config, dict) else {}


def _vllm(args: Keys) -> Drafting | None:
    if not (keys := _config(args)):
        return None
    method, tokens, model = (keys.pop(name, None) for name in ("method", "num_speculative_tokens", "model"))
    sampler, verifier, _ = (keys.pop(name, None) for name in ("draft_sample_method", _SAMPLER, _LENGTH))
    sampler, verifier = (None if one is None else str(one) for one in (sampler, verifier))
    return _drafting(method, tokens, model, draft_sample_method=sampler, verifier=verifier, extras=keys)


def _sglang(args: Keys) -> Drafting | None:
    if not (method := str(args.get("speculative-algorithm") or args.get("speculative-algo") or "").lower()):
        return None
    tokens = args.get("speculative-dspark-block-size" if method == "dspark" else "speculative-num-steps")
    if method == "dflash":  # whose block includes the token that it begins with
        tokens = block - 1 if type(block := args.get("speculative-num-draft-tokens")) is int else None
    verifier = "block" if args.get("speculative-use-block-verification") is True else None
    return _drafting(method, tokens, args.get("speculative-draft-model-path"), verifier=verifier)


def _trt(args: Keys) -> Drafting | None:
    if not (isinstance(keys := args.get("speculative_config"), dict) and keys):
        return None
    verifier = "relaxed" if keys.get("use_relaxed_acceptance_for_thinking") is True else None
    return _drafting(
        *map(keys.get, ("decoding_type", "max_draft_len", "speculative_model")), verifier=verifier
    )


def _atom(args: Keys) -> Drafting | None:
    return (
        _drafting(*map(args.get, ("method", "num-speculative-tokens", "draft-model")))
        if args.get("method")
        else None
    )


def _tilert(args: Keys) -> Drafting | None:
    method = "dspark" if args.get("model") == "dsv41" else "mtp"
    return _drafting(method, args.get("num-mtp")) if args.get("with-mtp") is True else None


_READERS = {VLLM: _vllm, _SGLANG: _sglang, _TRT: _trt, _ATOM: _atom, _TILERT: _tilert}


def wanted(tree: Tree, row: ConfigRow, recipe: Recipe) -> Drafting | None:
    """The drafts for which a throughput run gets a length."""
    if row.kind != AGENTIC or row.spec_decoding == "none" or not recipe.generating:
        return None
    drafting = drafting_of(recipe.generating, frameworks(tree).get(row.entry.framework, ""))
    return None if not drafting or drafting.extras.get(ADAPTIVE) is True else drafting


def pin_for(tree: Tree, row: ConfigRow, drafting: Drafting, asked: Drafting) -> Pin:
    """Raises ForeignCurve, or what `injected_curve` does. `asked` may give other curves, or thinking off."""
    thinking = asked.thinking is not False
    golden, prefix = asked.golden or tree.golden, asked.model_prefix or row.entry.model_prefix
    drafting = replace(drafting, model_prefix=prefix, golden=golden, thinking=thinking)
    curve = injected_curve(drafting, frameworks(tree)[row.entry.framework])
    own = [one for one in load_curves(golden) if plain_name(one.model) == plain_name(row.entry.model)]
    if own and not asked.model_prefix and all(one.prefix != prefix and one.path != curve.path for one in own):
        seen = f"The model-prefix {prefix} takes the curve of {curve.model}"
        raise ForeignCurve(f"{seen}, but {row.entry.model} has its own, under {own[0].prefix}.")
    if drafting.draft_tokens is None:
        raise NoCurve(
            "The recipe does not give its draft length as a whole number, where the injector looks."
        )
    if not (length := curve.cells(thinking=thinking).get(drafting.draft_tokens)):
        mode = f"thinking {'on' if thinking else 'off'}"
        raise NoCurve(f"{curve.path.name} has no value for {drafting.draft_tokens} draft tokens with {mode}.")
    return Pin(curve, drafting, length)


def submitted(role: Role, engine: str, length: float | None) -> Role:
    """`engine` is the framework's. Without a length, those settings go that the injector knows."""
    if engine == _TILERT:  # whose prefill worker is another engine, and verifies
        engine, length = role.engine, length if (role.name, role.engine) == (DECODE, _TILERT) else None
    length = length if drafting_of(role, engine) else None
    args, env = dict(role.args), role.env
    if engine == VLLM and (config := _config(args)):
        if config.pop(_LENGTH, None) is not None or config.get(_SAMPLER) == "synthetic":
            config[_SAMPLER] = "block"
        args[_CONFIG] = json.dumps(
            config | ({_SAMPLER: "synthetic", _LENGTH: length} if length else {}), default=str
        )
    elif engine == _ATOM:
        args[_ATOM_LENGTH] = length
    elif engine in _VARIABLES:
        env = {name: value for name, value in env.items() if name not in _VARIABLES[engine](1)}
        env |= _VARIABLES[engine](length) if length else {}
    return replace(role, args=args, env=env)
