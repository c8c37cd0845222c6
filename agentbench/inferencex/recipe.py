"""The workers that srt-slurm starts from a recipe."""

import contextlib
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache, partial
from itertools import pairwise
from typing import Any

import yaml

from agentbench.core.yaml_file import parse_yaml
from agentbench.engines import READERS, sglang
from agentbench.inferencex.outcome import Started
from agentbench.shell.command import SettingsFile
from agentbench.shell.tree import Stuck
from agentbench.shell.unknown import Place
from agentbench.sweep.args import merge

_ENGINES = {reader.recipe_key: name for name, reader in READERS.items() if reader.recipe_key}
_ROLES = ("prefill", "decode", "aggregated")
_ROLES_ON = {"agg_nodes": ("aggregated",), "prefill_nodes": ("prefill", "decode")}


@lru_cache(maxsize=1024)
def read_recipe(name: str, text: str, selector: str) -> tuple[list[Started], dict[str, Any]]:
    """Its workers, and its keys. `selector` is what follows `:` in CONFIG_FILE."""
    try:
        recipe = _selected(_parsed(text), selector)
        return list(_workers(recipe, partial(_locate, name, text, selector))), recipe
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        raise Stuck("its recipe is not valid YAML", (name, mark.line + 1 if mark else 1)) from None
    except (AttributeError, TypeError, LookupError, ValueError):
        raise Stuck("its recipe does not have the shape of srt-slurm's", (name, 1)) from None


@lru_cache(maxsize=16)
def _parsed(text: str) -> Any:
    return parse_yaml(text.encode("latin-1", "replace").decode(errors="replace"))


def _selected(data: Any, selector: str) -> dict[str, Any]:
    """A file may hold a `base`, and overrides of it. Of a zip_override[N], each list gives its item N."""
    if "base" not in data:
        return dict(data)
    name, _, index = selector.removesuffix("]").partition("[")
    if name == "base":
        return dict(data["base"])

    def pick(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: pick(item) for key, item in value.items()}
        return value[int(index) if len(value) > 1 else 0] if isinstance(value, list) and value else value

    return merge(data["base"], pick(data[name]) if name.startswith("zip_") else data[name])


def _workers(recipe: dict[str, Any], locate: Callable[[str, str], Place]) -> Iterator[Started]:
    backend = recipe["backend"]
    ((engine, roles),) = ((engine, backend[key]) for key, engine in _ENGINES.items() if backend.get(key))
    resources = recipe.get("resources") or {}
    # A recipe may keep the settings of roles for which it has no worker.
    used = next((used for nodes, used in _ROLES_ON.items() if resources.get(nodes)), _ROLES)
    for role in (role for role in used if roles.get(role) is not None):
        env = (recipe.get("environment") or {}) | (backend.get(f"{role}_environment") or {})
        in_file = READERS[engine].settings_flags
        settings = json.dumps(roles[role], indent=0, default=str) if in_file else ""
        yield Started(
            engine=engine,
            words=(in_file[0], "recipe") if in_file else tuple(_words(roles[role])),
            env={str(name): str(value) for name, value in env.items() if value is not None},
            locate=partial(locate, role),
            role=role,
            settings=SettingsFile(settings, is_whole=True),
            store=json.dumps(backend.get("mooncake_kv_store") or {}, default=str),
        )


def _words(options: dict[str, Any]) -> Iterator[str]:
    for name, value in options.items():
        if value is not None and value is not False:
            yield f"--{name}"
            for item in value if isinstance(value, list) else () if value is True else (value,):
                yield json.dumps(item, default=str) if isinstance(item, dict) else str(item)


def with_config_file(words: tuple[str, ...], read: Callable[[str], str]) -> tuple[str, ...]:
    """vLLM and SGLang take options from --config's YAML too, and the command's own come last and win."""
    for number, (flag, name) in enumerate(pairwise(words)):
        if flag == "--config":
            with contextlib.suppress(yaml.YAMLError, AttributeError, ValueError):
                rest, model = (*words[:number], *words[number + 2 :]), not words[0].startswith("-")
                return (*rest[:model], *_words(parse_yaml(read(name))), *rest[model:])
    return words


def _locate(name: str, text: str, selector: str, role: str, pattern: str) -> Place:
    """The last line that has it, within that role's settings and this override if possible."""
    best, within, section, chosen = (False, 1), "", "", selector.partition("[")[0]
    for number, line in enumerate(text.split("\n") if pattern else (), 1):
        if heading := re.match(r"\s*(prefill|decode|aggregated)(_environment)?:", line):
            within = heading[1]
        section = top[0] if (top := re.match(r"\w+", line)) else section
        if not line.lstrip().startswith("#") and ("override" not in section or section == chosen):
            best = max(best, (within == role, number)) if re.search(pattern, line) else best
    return name, best[1]


def injected(worker: Started, length: str) -> Started:
    """As InferenceX's injector rewrites a recipe: each vLLM speculative config, or SGLang's variables."""
    if worker.engine == sglang.ENGINE.name:
        return replace(worker, env=worker.env | sglang.pins(length))
    words = list(worker.words)
    for number, word in enumerate(words[:-1]):
        if word == "--speculative-config":
            with contextlib.suppress(ValueError, TypeError, RecursionError):
                keys = {"rejection_sample_method": "synthetic", "synthetic_acceptance_length": length}
                words[number + 1] = json.dumps(json.loads(words[number + 1]) | keys, ensure_ascii=False)
    return replace(worker, words=tuple(words))
