"""Golden acceptance curves, in InferenceX's layout.

A file holds figures only. What they were measured with stands in its name:
PREFIX_METHOD[_QUALIFIER...].yaml, as in minimaxm3_eagle3_gqa.yaml.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

from agentbench.core.errors import InputError, choices_hint
from agentbench.core.files import shipped, user_path
from agentbench.core.point import SAMPLE_METHODS
from agentbench.core.records import ServerInfo
from agentbench.core.yaml_file import read_yaml

_METHODS = ("mtp", "eagle3", "eagle", "dspark", "dflash", "medusa", "ngram", "suffix", "draft")
# Words of a file name that say nothing of the drafts. Verification is replaced by the synthetic kind.
_FILLER = {"sample", "method", "block", "standard", "rejection", "model", "gpu"}
_PRECISION = re.compile(r"(nv|mx)?fp\d+|bf16|int\d")


@dataclass(frozen=True, slots=True, kw_only=True)
class Curve:
    path: Path
    model: str
    prefix: str
    method: str | None  # None: the name gives none, and the curve serves any
    qualifiers: frozenset[str]
    lengths: dict[str, dict[int, float | None]]  # by thinking mode, then draft tokens

    def cells(self, *, thinking: bool) -> dict[int, float]:
        lengths = self.lengths.get("thinking_on" if thinking else "thinking_off", {})
        return {tokens: length for tokens, length in sorted(lengths.items()) if length is not None}

    @property
    def drafting(self) -> str:
        return " ".join((self.method or "any method", *sorted(self.qualifiers)))

    def title(self, *, thinking: bool) -> str:
        return f"{self.model}, thinking {'on' if thinking else 'off'}, {self.drafting}: {self.path.name}"


@dataclass(frozen=True, slots=True, kw_only=True)
class Drafting:
    """None: not given."""

    draft_tokens: int | None = None
    method: str | None = None
    draft_model: str | None = None
    draft_sample_method: str | None = None
    acceptance_length: float | None = None
    model_prefix: str | None = None
    thinking: bool | None = None
    golden: Path | None = None
    extras: dict[str, Any] = field(default_factory=dict)

    @property
    def flags(self) -> list[str]:
        """Those given that mean nothing without drafts."""
        names = ("--spec-method", "--draft-model", "--draft-sample-method", "--acceptance-length")
        given = (self.method, self.draft_model, self.draft_sample_method, self.acceptance_length)
        return [name for name, value in zip(names, given, strict=True) if value is not None]


@cache
def load_curves(folder: Path | None) -> list[Curve]:
    folder = user_path(folder) if folder else shipped("golden_al_distribution")
    paths = sorted(p for p in folder.glob("[!.]*") if p.suffix.lower() in (".yaml", ".yml"))
    if not paths:
        raise InputError(f"{folder}: not a folder with golden curves (.yaml files).")
    return [curve for path in paths for curve in _read(path)]


def with_prefix(asked: Drafting) -> list[Curve]:
    """The curves that --model-prefix names, or all without it."""
    curves, prefix = load_curves(asked.golden), (asked.model_prefix or "").lower()
    if named := [curve for curve in curves if prefix in ("", curve.prefix, curve.model.lower())]:
        return named
    hint = choices_hint(prefix, {curve.prefix for curve in curves})
    raise InputError(f"No golden curve has the prefix {asked.model_prefix}. {hint}")


def prefix_of(path: Path) -> str:
    return next(iter(_words(path.stem)), "")


def find_curve(asked: Drafting, model: str) -> Curve | None:
    """The most specific curve that fits. Without a method, that of the model's own curve is taken."""
    own, family = _of_model(asked, model)
    methods = {curve.method for curve in own or family}
    method = asked.method or (methods.pop() if len(methods) == 1 else None) or "mtp"
    named = set(_words((asked.draft_model or "").replace("/", " "))) - set(SAMPLE_METHODS)
    drafts = {asked.draft_sample_method or "greedy", *named}
    fitting = [c for c in family if c.method in (None, *_words(method)) and c.qualifiers <= drafts]

    def rank(curve: Curve) -> tuple[bool, bool, int]:
        return curve in own, curve.method is not None, len(curve.qualifiers)

    best = [curve for curve in fitting if rank(curve) == max(map(rank, fitting))]
    if len(best) > 1:
        names = " and ".join(f"{curve.path.name} ({curve.model})" for curve in best)
        raise InputError(f"The golden curves {names} fit equally well. Keep one in the --golden folder.")
    return best[0] if best else None


def _of_model(asked: Drafting, model: str) -> tuple[list[Curve], list[Curve]]:
    """Its own curves, and all those of its family."""
    curves = load_curves(asked.golden)
    own = [curve for curve in curves if _model_words(curve.model) == _model_words(model)]
    prefixes = {asked.model_prefix.lower()} if asked.model_prefix else {curve.prefix for curve in own}
    family = [curve for curve in curves if curve.prefix in prefixes or curve.model.lower() in prefixes]
    return [curve for curve in own if curve in family], family


def open_curves(info: ServerInfo, asked: Drafting) -> list[Curve]:
    """Each curve that would be chosen for some value of the settings that the server leaves open.

    A name that a curve knows goes before --model-prefix, which can so serve a review of several models.
    """
    unprefixed = Drafting(golden=asked.golden)
    known = next((n for n in (info.weights_name, info.model) if n and _of_model(unprefixed, n)[0]), "")
    base = unprefixed if known else replace(unprefixed, model_prefix=asked.model_prefix)
    found = (
        find_curve(replace(base, method=method, draft_model=draft, draft_sample_method=sampling), known)
        for method, draft, sampling in _open_settings(info, load_curves(asked.golden))
    )
    return list({(curve.path, curve.model): curve for curve in found if curve}.values())


def _open_settings(info: ServerInfo, curves: list[Curve]) -> Iterator[tuple[str, str, str]]:
    methods = sorted({curve.method or "mtp" for curve in curves})
    # A draft model's name tells its method and its kind, unless it is only some folder's.
    named = [word for word in _words(info.draft_model or "") if word in methods]
    kinds = sorted({" ".join(sorted(curve.qualifiers - set(SAMPLE_METHODS))) for curve in curves})
    return product(
        [info.spec_method] if info.spec_method else named or methods,
        [f"{info.draft_model or ''} {kind}" for kind in ([""] if named else kinds)],
        [info.draft_sample_method] if info.draft_sample_method else SAMPLE_METHODS,
    )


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
    return lengths[draft_tokens]


def _read(path: Path) -> list[Curve]:
    prefix, words = prefix_of(path), _words(path.stem)[1:]
    method = next((word for word in words if word in _METHODS), None)
    qualifiers = frozenset(words[words.index(method) + 1 :] if method else ()) - _FILLER
    curves = []
    for model, modes in read_yaml(path, dict[str, dict[str, dict[int, float | None]]]).items():
        for mode, lengths in modes.items():
            for tokens, length in lengths.items():
                if length is not None and not 1 <= length <= tokens + 1:
                    raise InputError(
                        f"{path}: {mode} gives {length:g} for {tokens} draft tokens, "
                        f"where an acceptance length is from 1 to {tokens + 1}."
                    )
        by_mode = {mode.lower(): lengths for mode, lengths in modes.items()}
        curves.append(
            Curve(
                path=path, model=model, prefix=prefix, method=method, qualifiers=qualifiers, lengths=by_mode
            )
        )
    return curves


def _words(name: str) -> list[str]:
    return re.findall(r"[a-z0-9.]+", name.rstrip("/").rpartition("/")[2].lower())


def _model_words(name: str) -> list[str]:
    """A curve holds for a model at any precision."""
    return [word for word in _words(name) if not _PRECISION.fullmatch(word)]
