"""The workers that srt-slurm starts from a recipe."""

import contextlib
import json
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pprint import pformat

import yaml

from agentbench.core.yaml_file import parse_yaml
from agentbench.engines import READERS, sglang
from agentbench.inferencex import patches
from agentbench.inferencex.outcome import Outcome, Patch, Started
from agentbench.shell.command import SettingsFile
from agentbench.shell.tree import Stuck
from agentbench.sweep.srt.recipe import BadRecipe, Recipe, Role, reading, recipe_of, variants, words


def read_recipe(name: str, text: str, selector: str) -> Recipe:
    """As a script submits it. `selector` is what follows `:` in CONFIG_FILE."""
    try:
        with reading(name):
            every = variants(name, text)
            return recipe_of(name, text, selector, every.get("") or every[selector])
    except BadRecipe as why:
        raise Stuck(str(why), why.place) from None


def worker(recipe: Recipe, role: Role) -> Started:
    in_file = READERS[role.engine].settings_flags
    options = dict(sorted(role.options.items()))  # as srt-slurm has them
    return Started(
        engine=role.engine,
        words=(*((in_file[0], "recipe") if in_file else words(options)), *role.extra_args),
        env=role.env,
        locate=partial(recipe.locate, role=role.name),
        role=role.name,
        settings=SettingsFile(json.dumps(options, indent=0, default=str) if in_file else "", is_whole=True),
        store=json.dumps(recipe.store, default=str),
        sidecars=tuple(filter(None, recipe.sidecars)),
    )


def note_recipe(outcome: Outcome, recipe: Recipe) -> list[Started]:
    """Adds what srt-slurm does around the workers, and gives those whose engine we read."""
    keys = recipe.keys
    outcome.recipe = pformat(keys | {"name": ""}, width=2**30)  # which sorts keys of any type
    if any(role.own_connector for role in recipe.roles):
        outcome.may_hide_tier = True
        outcome.doubt = "srt-slurm makes a connector of its own", recipe.locate("^ *connector:")
    if isinstance(model := keys.get("model"), dict) and isinstance(image := model.get("container"), str):
        outcome.images.append((image, recipe.locate(r"^ *container: *[^\s{]")))
    # Prefill may be another engine, in an image of its own.
    if (role := recipe.generating) and isinstance(image := role.keys.get("container"), str):
        outcome.images.append((image, recipe.locate("^ *container:", role.name)))
    mounts = [keys.get("extra_mount"), keys.get("container_mounts")]
    if any(mounts) and patches.mounted([re.sub(r"\s", "", str(mounts))]):
        place = recipe.locate("^ *(extra|container)_mount")
        outcome.patches.append(Patch("mounts files over installed code", place))
    return [worker(recipe, role) for role in recipe.roles if role.engine in READERS]


def with_config_file(given: tuple[str, ...], read: Callable[[str], str]) -> tuple[str, ...]:
    """vLLM and SGLang take options from --config's YAML too, and the command's own come last and win."""
    for number, (flag, name) in enumerate(pairwise(given)):
        if flag == "--config":
            with contextlib.suppress(yaml.YAMLError, AttributeError, ValueError):
                rest, model = (*given[:number], *given[number + 2 :]), not given[0].startswith("-")
                return (*rest[:model], *words(parse_yaml(read(name))), *rest[model:])
    return given


def injected(started: Started, length: str) -> Started:
    """As the injector of the shell launchers rewrites a recipe: vLLM's config, or SGLang's variables."""
    if started.engine == sglang.ENGINE.name:
        return replace(started, env=started.env | sglang.pins(length))
    given = list(started.words)
    for number, word in enumerate(given[:-1]):
        if word == "--speculative-config":
            with contextlib.suppress(ValueError, TypeError, RecursionError):
                keys = {"rejection_sample_method": "synthetic", "synthetic_acceptance_length": length}
                given[number + 1] = json.dumps(json.loads(given[number + 1]) | keys, ensure_ascii=False)
    return replace(started, words=tuple(given))
