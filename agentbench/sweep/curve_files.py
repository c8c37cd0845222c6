"""Reads a folder of golden curves, in InferenceX's layouts.

A file holds figures. Which runs they are for stands in identities.yaml, or else in the file's name:
MODEL__METHOD__DRAFT__SAMPLER-VERIFIER.yaml, or PREFIX_METHOD[_QUALIFIER...].yaml.
"""

import re
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Annotated, Any

import msgspec

from agentbench.core.errors import InputError
from agentbench.core.files import shipped, user_path
from agentbench.core.point import SAMPLE_METHODS
from agentbench.core.yaml_file import YamlFile

IDENTITIES = "identities.yaml"
# What a curve may ask of a run: the keys of a `select` block, and a word in the draft model's name.
FAMILY, SAMPLER, VERIFIER, DRAFT_KV = "draft_family", "draft_sample", "verify", "draft_kv_cache_dtype"
WORD = "word"
Trait = tuple[str, str]

_MODES = ("thinking_on", "thinking_off")
_BESIDE_MODEL = ("source_run", "collection")
_OF_IDENTITY = ("select", "collection", "provisional", "edition")
_METHODS = ("mtp", "eagle3", "eagle", "dspark", "dflash", "medusa", "ngram", "suffix", "draft")
# Words of a short name that select nothing.
_FILLER = {"sample", "method", "block", "standard", "rejection", "model", "gpu"}
_PRECISION = re.compile(r"(nv|mx)?fp\d+|bf16|int\d")
_LONG_NAME = re.compile(r"(.+?)__(.+?)__(.+?)__([a-z]+)-([a-z]+)(?:__draft-kv-(\w+))?(?:__(.+))?")


class NoCurve(InputError):
    """No golden curve is for these drafts."""


@dataclass(frozen=True, slots=True)
class Selector:
    """The runs that a curve is for."""

    prefixes: tuple[str, ...]
    method: str | None  # None: the name gives none, and the curve serves any
    needs: frozenset[Trait] = frozenset()
    unknown: tuple[str, ...] = ()  # further conditions, which this release cannot evaluate

    def need(self, key: str) -> str | None:
        return next((value for name, value in self.needs if name == key), None)


@dataclass(frozen=True, slots=True, kw_only=True)
class Curve:
    path: Path
    model: str
    select: Selector
    lengths: dict[str, dict[int, float | None]]  # by thinking mode, then draft tokens
    source_run: str | None = None
    simulated: bool = False
    edition: int = 1  # of the shipped curves: the first that held it

    @property
    def prefix(self) -> str:
        return self.select.prefixes[0]

    @property
    def method(self) -> str | None:
        return self.select.method

    def cells(self, *, thinking: bool) -> dict[int, float]:
        lengths = self.lengths.get("thinking_on" if thinking else "thinking_off", {})
        return {tokens: length for tokens, length in sorted(lengths.items()) if length is not None}

    @property
    def drafting(self) -> str:
        plain = {value for key, value in self.select.needs if key in (FAMILY, SAMPLER, WORD)}
        verifier, dtype = self.select.need(VERIFIER), self.select.need(DRAFT_KV)
        drafts = " ".join((self.method or "any method", *sorted(plain - {"default", "greedy"})))
        further = (verifier and f"{verifier} verifier", dtype and f"{dtype} draft KV", *self.select.unknown)
        return ", ".join((drafts, *filter(None, (*further, "SIMULATED" * self.simulated))))

    def title(self, *, thinking: bool) -> str:
        return f"{self.model}, thinking {'on' if thinking else 'off'}, {self.drafting}: {self.path.name}"


@dataclass(frozen=True, slots=True)
class Folder:
    curves: list[Curve]  # one that identities.yaml names, but whose file is missing, has no lengths
    submitted: list[Curve]  # those that InferenceX's own code can choose, with the selectors it has
    notes: list[str]  # one for each key that this release does not know


class _Select(msgspec.Struct):
    model_prefixes: Annotated[list[str], msgspec.Meta(min_length=1)]
    method: str


class _Identity(msgspec.Struct):
    select: _Select
    edition: int = 1


# Without identities.yaml, InferenceX opens PREFIX_METHOD.yaml, but for these names in its code.
_KIMI_SAMPLERS = {"greedy": "", "probabilistic": "_probabilistic_sample_method_block_rejection_sample_method"}
_IN_CODE = {
    f"{prefix}_dspark{ending}": Selector((prefix,), "dspark", frozenset({(SAMPLER, sampler)}))
    for prefix in ("kimik3", "kimik3.1")
    for sampler, ending in _KIMI_SAMPLERS.items()
} | {
    "dsv4-pro-0813-dspark": Selector(("dsv4", "dsv4dspark", "dsv4dsparkprob"), "dspark"),
    "minimaxm3_eagle3": Selector(("minimaxm3",), "eagle3", frozenset({(FAMILY, "default")})),
    "minimaxm3_eagle3_gqa": Selector(("minimaxm3",), "eagle3", frozenset({(FAMILY, "gqa")})),
}


def load_curves(folder: Path | None) -> list[Curve]:
    return read_folder(folder).curves


@cache
def read_folder(folder: Path | None) -> Folder:
    """None: the shipped one."""
    folder = user_path(folder) if folder else shipped("golden_al_distribution")
    paths = sorted(p for p in folder.glob("[!.]*") if p.suffix.lower() in (".yaml", ".yml"))
    has_identities, paths = folder / IDENTITIES in paths, [p for p in paths if p.name != IDENTITIES]
    if not paths:
        raise NoCurve(f"{folder}: not a folder with golden curves (.yaml files).")
    unknown: dict[str, str] = {}  # each key, and where it was first seen
    listed, named = [], []
    identities = _identities(folder / IDENTITIES, unknown) if has_identities else {}
    for path, (select, edition) in identities.items():
        missing = Curve(path=path, model=path.stem.partition("__")[0], select=select, lengths={})
        curves = _read(path, select, unknown) if path in paths else [missing]
        listed += [replace(curve, edition=edition) for curve in curves]
    unlisted = [path for path in paths if path not in identities]
    for path in unlisted:
        named += _read(path, _by_long_name(path, unlisted) or _by_short_name(path), unknown)
    in_code = [replace(curve, select=_in_code(curve.path)) for curve in named if curve.path.suffix == ".yaml"]
    notes = [f"{place}: this release does not know the key {key}." for key, place in unknown.items()]
    return Folder(listed + named, listed if has_identities else in_code, notes)


def prefix_of(path: Path) -> str:
    """As far as the file's name tells. --model-prefix takes it."""
    if not (name := _LONG_NAME.fullmatch(path.stem.lower())):
        return next(iter(words(path.stem)), "")
    model = plain_name(name[1])
    return next((curve.prefix for curve in load_curves(None) if plain_name(curve.model) == model), model)


def words(name: str) -> list[str]:
    return re.findall(r"[a-z0-9.]+", name.rstrip("/").rpartition("/")[2].lower())


@cache
def plain_name(name: str) -> str:
    """A curve holds for a model of any owner, at any precision."""
    return "-".join(word for word in words(name) if not _PRECISION.fullmatch(word))


def _identities(path: Path, unknown: dict[str, str]) -> dict[Path, tuple[Selector, int]]:
    file, found = YamlFile(path), {}
    for name, entry in file.convert(dict[str, Any]).items():
        curve = path.parent / f"{name}.yaml"
        if not (isinstance(entry, dict) and "select" in entry) and not curve.is_file():
            unknown.setdefault(name, file.find((name,))[0])
            continue
        identity = file.convert(_Identity, (name,))
        asked = {(str(key), str(value)) for key, value in entry["select"].items() if value is not None}
        asked = {trait for trait in asked if trait[0] not in _Select.__struct_fields__}
        needs = {trait for trait in asked if trait[0] in (SAMPLER, VERIFIER, DRAFT_KV)}
        needs |= asked & {(FAMILY, "default"), (FAMILY, "gqa")}
        for key in (key for key in entry if key not in _OF_IDENTITY):
            unknown.setdefault(key, file.find((name, key))[0])
        for key, value in sorted(asked - needs):
            unknown.setdefault(f"{key}: {value}" if key == FAMILY else key, file.find((name, "select"))[0])
        others = tuple(f"{key}: {value}" for key, value in sorted(asked - needs))
        prefixes, method = tuple(identity.select.model_prefixes), identity.select.method
        found[curve] = Selector(prefixes, method, frozenset(needs), others), identity.edition
    return found


def _by_long_name(path: Path, paths: list[Path]) -> Selector | None:
    """It says how the curve was measured. A part selects only where it sets the file apart from others."""
    if not (name := _LONG_NAME.fullmatch(path.stem.lower())):
        return None
    names = filter(None, (_LONG_NAME.fullmatch(other.stem.lower()) for other in paths))
    rivals = [other for other in names if (plain_name(other[1]), other[2]) == (plain_name(name[1]), name[2])]
    shared = set.intersection(*(set(words(other[3])) for other in rivals))
    needs = {(WORD, word) for word in words(name[3]) if word not in {*shared, "native"}}
    for part, key in enumerate((SAMPLER, VERIFIER, DRAFT_KV), 4):
        rivals = [other for other in rivals if other[part - 1] == name[part - 1]]
        if name[part] not in (None, "default") and any(other[part] != name[part] for other in rivals):
            needs.add((key, name[part]))
    unknown = (name[7],) if name[7] and any(other[7] != name[7] for other in rivals) else ()
    return Selector((prefix_of(path),), name[2], frozenset(needs), unknown)


def _by_short_name(path: Path) -> Selector:
    named = words(path.stem)[1:]
    method = next((word for word in named if word in _METHODS), None)
    qualifiers = set(named[named.index(method) + 1 :] if method else ()) - _FILLER
    needs = frozenset((SAMPLER if word in SAMPLE_METHODS else WORD, word) for word in qualifiers)
    return Selector((prefix_of(path),), method, needs)


def _in_code(path: Path) -> Selector:
    prefix, _, method = path.stem.partition("_")
    return _IN_CODE.get(path.stem) or Selector((prefix,), method)


def _read(path: Path, select: Selector, unknown: dict[str, str]) -> list[Curve]:
    file = YamlFile(path)
    keys = file.convert(dict[str, Any])
    rest = [key for key in keys if key not in _BESIDE_MODEL]
    models = [key for key in rest if isinstance(keys[key], dict) and _modes(keys[key])]
    # Further figures may come to stand beside the model's, in the same shape.
    models = [key for key in models if words(key) == words(path.stem.partition("__")[0])] or models
    if not models:
        raise InputError(f"{path}: no model has thinking_on or thinking_off, with lengths by draft tokens.")
    strange: list[tuple[str, ...]] = [(key,) for key in rest if key not in models]
    strange += [(model, key) for model in models for key in keys[model] if key not in _modes(keys[model])]
    for place in strange:
        unknown.setdefault(place[-1], file.find(place)[0])
    source = run if isinstance(run := keys.get("source_run"), str) else None
    simulated = isinstance(how := keys.get("collection"), dict) and how.get("simulated") is True
    return [
        Curve(
            path=path,
            model=model,
            select=select,
            lengths=_lengths(file, model),
            source_run=source,
            simulated=simulated,
        )
        for model in models
    ]


def _modes(keys: dict[Any, Any]) -> list[str]:
    return [key for key in keys if str(key).lower() in _MODES]


def _lengths(file: YamlFile, model: str) -> dict[str, dict[int, float | None]]:
    modes = {
        mode.lower(): file.convert(dict[int, float | None], (model, mode)) if file.data[model][mode] else {}
        for mode in _modes(file.data[model])
    }
    for mode, lengths in modes.items():
        for tokens, length in lengths.items():
            if length is not None and not 1 <= length <= tokens + 1:
                raise InputError(
                    f"{file.path}: {mode} gives {length:g} for {tokens} draft tokens, "
                    f"where an acceptance length is from 1 to {tokens + 1}."
                )
    return modes
