"""A single-node vLLM recipe in the terms of our own configs, so that it is planned and run like one."""

import json
from collections import Counter
from dataclasses import replace
from typing import Any

from msgspec import structs

from agentbench.core.arguments import SPECULATIVE, json_or_text, spells, split_argument
from agentbench.core.errors import InputError, Keys, Refusal
from agentbench.core.point import VERIFIERS, VLLM, Point, Speculation
from agentbench.core.service import Site
from agentbench.engines import READERS
from agentbench.offload import BACKENDS, offload_for
from agentbench.offload.backend import Backend
from agentbench.shell.command import Unreadable, is_flag, parse_launch
from agentbench.sweep.golden import Drafting
from agentbench.sweep.rows import ConfigRow
from agentbench.sweep.schema import BackendKeys, ServerKeys
from agentbench.sweep.speculation import unpinned
from agentbench.sweep.srt.injection import drafting_of, pin_for
from agentbench.sweep.srt.recipe import TRANSFER, WORKSPACE, BadRecipe, Recipe, words
from agentbench.sweep.srt.selection import unknown_keys
from agentbench.sweep.srt.tree import Tree

_FABRIC = "@fabric."  # a fact of one of InferenceX's clusters, such as its network devices
_EXTRAS = "kv_connector_extra_config"
# The row has the same sizes, since the variant fits it.
_FROM_POINT = (
    "tensor-parallel-size data-parallel-size pipeline-parallel-size enable-expert-parallel "
    "decode-context-parallel-size prefill-context-parallel-size served-model-name host port "
    f"enable-prompt-tokens-details {TRANSFER} {SPECULATIVE[2:]}"
).split()


def as_stated(tree: Tree, row: ConfigRow, recipe: Recipe) -> ConfigRow:
    """The row, with all but the drafts of its recipe in our keys. Raises a Refusal if they cannot hold it."""
    (role,) = recipe.roles
    _refuse_others(tree, row, recipe)
    args = {name: value for name, value in role.flags.items() if name not in _FROM_POINT}
    if args.get("enable-prefix-caching") is True:  # as we launch it anyway
        del args["enable-prefix-caching"]
    if (template := str(args.get("chat-template"))).startswith(f"{WORKSPACE}/"):
        args["chat-template"] = str(tree.own(template.removeprefix(f"{WORKSPACE}/")).absolute())
    if name := next(
        (name for name, value in args.items() if _FABRIC in str(value) or WORKSPACE in str(value)), None
    ):
        raise Refusal(f"{name} takes its value from a cluster or a container of InferenceX's.", "args", name)
    # The sidecar gets the engine's variables.
    variables = {**{k: v for one in recipe.services for k, v in (one.get("env") or {}).items()}, **role.env}
    env: dict[str, str | None] = {str(k): str(v) for k, v in variables.items() if _FABRIC not in str(v)}
    backend, dram_gb = _backend(row, recipe)
    # A user may add a block, as for the weights' place. It goes over the recipe.
    own = row.entry.server or ServerKeys()
    server = structs.replace(own, args=args | own.args, env=env | own.env)
    # A variant without drafts may keep its row's label. Ours says what ran.
    label = row.spec_decoding if drafting_of(role, VLLM) else "none"
    return replace(
        row,
        entry=structs.replace(row.entry, server=server),
        group=structs.replace(row.group, dram_gb=dram_gb),
        row=structs.replace(row.row, kv_offload_backend=backend, spec_decoding=label),
    )


def _refuse_others(tree: Tree, row: ConfigRow, recipe: Recipe) -> None:
    (role,) = recipe.roles
    if len(role.flags) < len(role.options):
        ((name, _),) = Counter(name.replace("_", "-") for name in role.options).most_common(1)
        raise Refusal(f"{name} is given twice, in two spellings.", "args", name)
    if role.extra_args:
        raise Refusal("agentbench launches a recipe's args. Move its extra_args there.", "args", "extra_args")
    if row.geometry.dp_attn and role.tp != 1:
        raise Refusal("agentbench gives each data-parallel engine one GPU.", "args", "tensor-parallel-size")
    if role.own_connector:
        raise Refusal("srt-slurm makes this connector's settings. Write them as JSON.", "args", "connector")
    for one in unknown_keys(tree, recipe):
        if one.bears_on("acceptance") or one.bears_on("host memory"):
            raise Refusal(f"The key {one.name} is not known, and may change the launch.", "args", one.name)


def _connector(recipe: Recipe) -> dict[str, Any]:
    given = recipe.roles[0].options.get(TRANSFER) or {}
    connector = json_or_text(given) if isinstance(given, str) else given
    if not (isinstance(connector, dict) and isinstance(connector.get(_EXTRAS) or {}, dict)):
        raise Refusal(f"{TRANSFER} is not a JSON object.", "args", TRANSFER)
    return connector


def _backend(row: ConfigRow, recipe: Recipe) -> tuple[BackendKeys | None, float]:
    """And the GB that the recipe gives it, which may be more or less than the row's budget."""
    (role,) = recipe.roles
    sidecars = tuple(filter(None, recipe.sidecars))
    try:
        command = parse_launch(VLLM, list(words(role.options)), role.env)
        command = replace(command, sidecars=sidecars, store=json.dumps(recipe.store, default=str))
        if (tiers := READERS[VLLM].tiers(command) or ["none"]) != [row.offload]:
            raise Unreadable(f"the row has offload {row.offload}, and its recipe {' and '.join(tiers)}")
        if row.offload not in BACKENDS or not row.row.kv_offload_backend:
            return row.row.kv_offload_backend, 0
        backend = BACKENDS[row.offload]
        if not (dram_gb := backend.read_budget(command, row.geometry.gpus).gb_per_gpu * row.geometry.gpus):
            raise Unreadable("its size is 0")
    except Unreadable as why:
        raise Refusal(f"Its host tier cannot be launched: {why}.", "args", TRANSFER) from None
    extras, flags = _connector(recipe).get(_EXTRAS) or {}, _flags(sidecars[0] if sidecars else ())
    chunk = str(flags.get("chunk-size", ""))
    keys = structs.replace(
        row.row.kv_offload_backend,
        lazy="lazy" in backend.settings and bool(extras.get("lazy_offload")),
        chunk_size=int(chunk) if chunk.isdecimal() else None,
        extra_config=_not_owned(extras, backend, "extra-config"),
        args=_not_owned(flags, backend, "args"),
        store=_not_owned(recipe.store, backend, "store"),
    )
    return keys, round(dram_gb, 9)


def _flags(command: tuple[str, ...]) -> dict[str, Any]:
    """As a config's `args` has them."""
    flags: dict[str, list[str]] = {}
    values: list[str] = []  # before the first flag, the program's own words
    for word in command:
        if not is_flag(word):
            values.append(word)
            continue
        flag, _, value = split_argument(word)
        if flag.lstrip("-") in flags:
            raise Refusal(f"agentbench gives the sidecar's {flag} only once.", "args", flag)
        flags[flag.lstrip("-")] = values = [] if value is None else [value]
    return {name: given[0] if len(given) == 1 else given or True for name, given in flags.items()}


def _not_owned(given: dict[str, Any], backend: Backend, setting: Any) -> dict[str, Any]:
    """The size is the point's, and addresses are chosen at launch."""
    owned = backend.settings.get(setting, ())
    return {
        name: value
        for name, value in given.items()
        if not (name in owned or any(spells(f"--{name}", one) for one in owned) or _FABRIC in str(value))
    }


def speculation_for(
    tree: Tree, row: ConfigRow, recipe: Recipe, flags: Drafting, *, verified: bool
) -> Speculation | None:
    """With the length that InferenceX would inject. The command line's flags go over the recipe."""
    if flags.acceptance_length or row.entry.speculative or row.row.speculative:
        raise InputError(
            "A row with a recipe takes its drafts from there, and its length from the golden curve."
        )
    (role,) = recipe.roles
    if not (drafting := drafting_of(role, VLLM)):
        if any(spells(f"--{name}".replace("_", "-"), SPECULATIVE) for name in role.options):
            raise Refusal(
                f"InferenceX reads only {SPECULATIVE[2:]}, as a JSON object.", "args", "speculative"
            )
        return None
    names = ("draft_tokens", "method", "draft_model", "draft_sample_method", "verifier")
    drafting = replace(drafting, **{name: getattr(flags, name) for name in names if getattr(flags, name)})
    verifier = "block" if drafting.verifier == "synthetic" else drafting.verifier
    if not (drafting.draft_tokens and drafting.method and verifier in (None, *VERIFIERS)):
        seen = "agentbench needs a method, num_speculative_tokens, and the standard or block verifier."
        raise Refusal(seen, "speculative")
    if verified:
        return unpinned(replace(drafting, verifier=verifier), drafting.method)
    pin = pin_for(tree, row, drafting, flags)
    speculation = unpinned(replace(pin.drafting, verifier=verifier or "standard"), drafting.method)
    length, curve = pin.length, pin.curve.path.name
    return structs.replace(speculation, acceptance_length=length, golden_length=length, golden_curve=curve)


def differences(tree: Tree, recipe: Recipe, point: Point) -> list[str]:
    """Notes on what our launch leaves out. Raises a Refusal if it would have another connector."""
    theirs, ours = _connector(recipe), offload_for(point, Site(), VLLM).connector or {}
    for key in theirs.keys() - {_EXTRAS}:
        if theirs[key] != ours.get(key):
            seen = f"agentbench launches {point.offload} with {key} {ours.get(key, 'unset')}"
            raise Refusal(f"{seen}, and the recipe has {theirs[key]}.", "args", TRANSFER)
    frontend = recipe.keys.get("frontend")
    router = frontend.get("type") if isinstance(frontend, dict) else None
    others = [one for one, command in zip(recipe.services, recipe.sidecars, strict=True) if not command]
    scripts = [recipe.keys.get("setup_script"), *(one.get("preamble") for one in recipe.services)]
    left_out = {
        "its setup scripts are not run, so install what they would": any(scripts),
        f"{router} is not started, and each conversation keeps to one engine": router not in (None, VLLM),
        f"the services {', '.join(str(one.get('name')) for one in others)} are not started": others,
        "its mounts are not made": any(map(recipe.keys.get, ("extra_mount", "container_mounts"))),
        f"settings with {_FABRIC}* are left to this machine": _FABRIC in str(recipe.keys),
    }
    return [f"{tree.root / recipe.name}: {note}." for note, applies in left_out.items() if applies]


def place_of(tree: Tree, row: ConfigRow, recipe: Recipe, keys: Keys) -> str:
    """`file:line: ` of one of our keys, which is in the recipe unless it is the row's own."""
    if keys[:1] not in (("args",), ("server",), ("speculative",), ("kv-offload-backend",)) or row.has_recipe:
        return row.locate(keys)
    name = "".join("[-_]" if c in "-_" else c if c.isalnum() else "." for c in str(keys[-1]).lstrip("-"))
    file, line = recipe.locate(name)
    return f"{tree.root / file}:{line}: "


def why_not(tree: Tree, row: ConfigRow, recipe: Recipe | None, error: InputError) -> str:
    if isinstance(error, BadRecipe):
        place = (
            f"{tree.root / error.place[0]}:{error.place[1]}: " if error.place else row.locate(("srt-recipe",))
        )
        return f"{place}The row cannot be launched: {error}."
    keys = error.keys if isinstance(error, Refusal) else ("speculative",)
    return f"{place_of(tree, row, recipe, keys) if recipe else row.locate(())}{error}"
