"""Chooses a golden acceptance curve: of those that fit a run's drafts, the one that asks the most."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Any

from agentbench.core.errors import InputError, choices_hint
from agentbench.core.point import SAMPLE_METHODS, VERIFIERS
from agentbench.core.records import ServerInfo
from agentbench.sweep.curve_files import (
    DRAFT_KV,
    FAMILY,
    IDENTITIES,
    SAMPLER,
    VERIFIER,
    WORD,
    plain_name,
    read_folder,
    words,
)
from agentbench.sweep.curve_files import Curve as Curve
from agentbench.sweep.curve_files import NoCurve as NoCurve
from agentbench.sweep.curve_files import load_curves as load_curves
from agentbench.sweep.curve_files import prefix_of as prefix_of

_KV_KEY = "kv_cache_dtype"  # in vLLM's speculative config
_DTYPES = {"fp8_e4m3": "fp8", "bfloat16": "bf16"}
# They have no setting for it, so InferenceX gives them no curve that asks for one.
_WITHOUT_VERIFIER = ("atom", "tilert")


class AmbiguousCurve(InputError):
    """Several fit equally well."""


class UndecidedCurve(InputError):
    """The choice hangs on a condition that this release does not know."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Drafting:
    """None: not given."""

    draft_tokens: int | None = None
    method: str | None = None
    draft_model: str | None = None
    draft_sample_method: str | None = None
    verifier: str | None = None
    acceptance_length: float | None = None
    model_prefix: str | None = None
    thinking: bool | None = None
    golden: Path | None = None
    edition: int | None = None  # leaves out the curves that were shipped later
    extras: dict[str, Any] = field(default_factory=dict)

    @property
    def flags(self) -> list[str]:
        """Those given that mean nothing without drafts."""
        given = {
            "--spec-method": self.method,
            "--draft-model": self.draft_model,
            "--draft-sample-method": self.draft_sample_method,
            "--verifier": self.verifier,
            "--acceptance-length": self.acceptance_length,
        }
        return [name for name, value in given.items() if value is not None]


def shipped_edition() -> int:
    return max(curve.edition for curve in load_curves(None))


def with_prefix(asked: Drafting) -> list[Curve]:
    """The curves that --model-prefix names, or all without it."""
    curves, prefix = load_curves(asked.golden), (asked.model_prefix or "").lower()
    if named := [curve for curve in curves if not prefix or prefix in _names(curve)]:
        return named
    hint = choices_hint(prefix, {curve.prefix for curve in curves})
    raise InputError(f"No golden curve has the prefix {asked.model_prefix}. {hint}")


def serves(curve: Curve, verifier: str, curves: list[Curve]) -> bool:
    """Whether a run with this verifier can get the curve."""
    own = replace(curve.select, needs=curve.select.needs | {(VERIFIER, verifier)})
    need = curve.select.need(VERIFIER)
    return need == verifier if need else all(other.select != own for other in curves)


def find_curve(asked: Drafting, model: str) -> Curve | None:
    """Without a method, that of the model's own curve is taken. Without a verifier, no curve of one is."""
    own, family = _of_model(asked, model)
    best = _best(_of_method(asked, own, family), _greedy_unless_told(asked), own)
    return _the_one(best) if best else None


def near_misses(asked: Drafting, model: str) -> str:
    """A sentence on the curves of this model and method, for when none of them fits."""
    needs = _what_they_need(_of_method(asked, *_of_model(asked, model)))
    return needs and f"{needs} Set --draft-model, --draft-sample-method or --verifier to match."


def injected_curve(asked: Drafting, engine: str) -> Curve:
    """The curve that InferenceX takes when it submits a recipe. Unlike `find_curve`, it fills nothing in.

    `asked` is as the recipe writes it. Its `verifier` is vLLM's rejection_sample_method, `block` for SGLang's
    block verification, or `relaxed` for TensorRT-LLM's relaxed acceptance. `extras` are vLLM's other keys.
    """
    prefix, method = asked.model_prefix or "", (asked.method or "").lower()
    if method in ("eagle", "nextn"):  # SGLang's names for a model's own head
        method = "eagle3" if prefix == "minimaxm3" else "mtp"
    verifier = "block" if asked.verifier == "synthetic" else asked.verifier or "standard"
    asked = replace(asked, verifier=None if engine in _WITHOUT_VERIFIER else verifier)
    if engine != "vllm":
        sampler = "probabilistic" if (engine, method) == ("atom", "dspark") else None
        asked = replace(asked, draft_sample_method=sampler, extras={})
    submitted = read_folder(asked.golden).submitted
    near = [curve for curve in submitted if prefix in curve.select.prefixes and curve.method == method]
    if best := _best(near, asked, []):
        return _the_one(best)
    told = {FAMILY: _family(asked), SAMPLER: asked.draft_sample_method, VERIFIER: asked.verifier}
    asks = {key for curve in near for key, _ in curve.select.needs}
    seen = "".join(f", {key} {value or 'not stated'}" for key, value in told.items() if key in asks)
    raise NoCurve(f"No golden curve fits {prefix} with {method or 'no method'}{seen}.{_what_they_need(near)}")


def open_curves(info: ServerInfo, asked: Drafting, *, any_verifier: bool = True) -> list[Curve]:
    """Each curve that would be chosen for some value of the settings that the server leaves open.

    A name that a curve knows goes before --model-prefix, which can so serve a review of several models.
    Synthetic acceptance hides the verifier. Without `any_verifier`, it is then taken as not given.
    """
    unprefixed = Drafting(golden=asked.golden, edition=asked.edition)
    known = next((n for n in (info.weights_name, info.model) if n and _of_model(unprefixed, n)[0]), "")
    own, family = _of_model(unprefixed if known else asked, known)
    found: dict[tuple[Path, str], Curve] = {}
    for hidden in _hidden_settings(info, asked, family if any_verifier else []):
        for method, draft, sampling in _open_settings(info, load_curves(asked.golden)):
            one = replace(hidden, method=method, draft_model=draft, draft_sample_method=sampling)
            best = _best(_of_method(one, own, family), one, own)
            _refuse_tie(best)
            found |= {(curve.path, curve.model): curve for curve in best}
    return list(found.values())


def golden_length(curve: Curve, draft_tokens: int, *, thinking: bool) -> float:
    mode = "thinking_on" if thinking else "thinking_off"
    lengths = curve.cells(thinking=thinking)
    if not lengths:
        raise InputError(f"{curve.path.name} has no golden values for {mode}. Change --thinking.")
    if draft_tokens not in lengths:
        raise InputError(
            f"{curve.path.name} has no golden value for {draft_tokens} draft tokens ({mode}), and none is "
            f"interpolated. Choose --draft-tokens from {', '.join(map(str, sorted(lengths)))}."
        )
    if curve.simulated:
        raise InputError(f"{curve.path.name} is SIMULATED, and no model's. Measure it on a real server.")
    return lengths[draft_tokens]


def why_undecided(curves: list[Curve]) -> str | None:
    for curve in curves:
        if curve.select.unknown:
            condition = " and ".join(curve.select.unknown)
            return f"{curve.path.name} is for runs with {condition}, which this release cannot evaluate."
    return None


def _names(curve: Curve) -> set[str]:
    return {*map(str.lower, curve.select.prefixes), curve.model.lower(), plain_name(curve.model)}


def _of_model(asked: Drafting, model: str) -> tuple[list[Curve], list[Curve]]:
    """Its own curves, and all those of its family."""
    curves = [
        curve for curve in load_curves(asked.golden) if curve.edition <= (asked.edition or curve.edition)
    ]
    own = [curve for curve in curves if plain_name(curve.model) == plain_name(model)]
    prefixes = [asked.model_prefix] if asked.model_prefix else [curve.prefix for curve in own]
    family = [curve for curve in curves if _names(curve).intersection(map(str.lower, prefixes))]
    return [curve for curve in own if curve in family], family


def _of_method(asked: Drafting, own: list[Curve], family: list[Curve]) -> list[Curve]:
    methods = {curve.method for curve in own or family}
    method = asked.method or (methods.pop() if len(methods) == 1 else None) or "mtp"
    return [curve for curve in family if curve.method in (None, method, *words(method))]


def _greedy_unless_told(asked: Drafting) -> Drafting:
    return replace(asked, draft_sample_method=asked.draft_sample_method or "greedy")


def _family(asked: Drafting) -> str:
    return "gqa" if "gqa" in (asked.draft_model or "").lower() else "default"


def _best(curves: list[Curve], asked: Drafting, own: list[Curve]) -> list[Curve]:
    """Those that may win: one with an unknown condition does not put the others out."""
    dtype = str(asked.extras.get(_KV_KEY)).lower()
    traits = {
        (FAMILY, _family(asked)),
        (SAMPLER, asked.draft_sample_method),
        (VERIFIER, asked.verifier),
        (DRAFT_KV, _DTYPES.get(dtype, dtype)),
        *((WORD, word) for word in words((asked.draft_model or "").replace("/", " "))),
    }

    def rank(curve: Curve) -> tuple[bool, bool, int]:
        return curve in own, curve.method is not None, len(curve.select.needs) + len(curve.select.unknown)

    fitting = [curve for curve in curves if curve.select.needs <= traits]
    sure = [rank(curve) for curve in fitting if not curve.select.unknown]
    return [curve for curve in fitting if not sure or rank(curve) >= max(sure)]


def _the_one(best: list[Curve]) -> Curve:
    if why := why_undecided(best):
        raise UndecidedCurve(f"{why} Upgrade agentbench.")
    _refuse_tie(best)
    if not best[0].lengths:
        raise NoCurve(f"{IDENTITIES} chooses {best[0].path.name}, which is not in its folder. Add it.")
    return best[0]


def _refuse_tie(best: list[Curve]) -> None:
    if len(best) > 1 and not why_undecided(best):
        names = " and ".join(f"{curve.path.name} ({curve.model})" for curve in best)
        raise AmbiguousCurve(f"The golden curves {names} fit equally well. Keep one in their folder.")


def _what_they_need(curves: list[Curve]) -> str:
    needs = (" and ".join(map(" ".join, sorted(curve.select.needs))) for curve in curves)
    return f" Its curves need {', or '.join(dict.fromkeys(needs))}." if curves else ""


def _open_settings(info: ServerInfo, curves: list[Curve]) -> Iterator[tuple[str, str, str]]:
    methods = sorted({curve.method or "mtp" for curve in curves})
    # A draft model's name tells its method and its kind, unless it is only some folder's.
    named = [word for word in words(info.draft_model or "") if word in methods]
    kinds = {" ".join(sorted(v for key, v in c.select.needs if key in (FAMILY, WORD))) for c in curves}
    return product(
        [info.spec_method] if info.spec_method else named or methods,
        [f"{info.draft_model or ''} {kind}" for kind in ([""] if named else sorted(kinds))],
        [info.draft_sample_method] if info.draft_sample_method else SAMPLE_METHODS,
    )


def _hidden_settings(info: ServerInfo, asked: Drafting, curves: list[Curve]) -> Iterator[Drafting]:
    """First as not given, then with each verifier and draft KV type that one of the curves asks for."""

    def values(key: str) -> list[str | None]:
        return [None, *sorted(set(filter(None, (curve.select.need(key) for curve in curves))))]

    told = info.verification if info.verification in VERIFIERS else asked.verifier
    verifiers = [told] if told or info.engine in _WITHOUT_VERIFIER else values(VERIFIER)
    for verifier, dtype in product(verifiers, values(DRAFT_KV)):
        yield Drafting(verifier=verifier, extras={_KV_KEY: dtype} if dtype else asked.extras)
