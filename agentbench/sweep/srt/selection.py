"""Finds the variant of a recipe that InferenceX would submit for a row."""

import re
from collections.abc import Iterator
from typing import Any

from agentbench.core.point import BYTES_PER_GB, VLLM
from agentbench.core.scenario import AGENTIC
from agentbench.engines import READERS
from agentbench.sweep.rows import ConfigRow
from agentbench.sweep.srt.injection import drafting_of, frameworks, is_garbled
from agentbench.sweep.srt.recipe import (
    BadRecipe,
    Keys,
    Recipe,
    Role,
    reading,
    recipe_of,
    variants,
)
from agentbench.sweep.srt.tree import Tree
from agentbench.sweep.srt.unknown import UnknownKey

SHARED = "configs/srt-recipes"
_DRAM = "@dram."
_KNOWN = (
    "schema name model identity resources frontend observability engine health_check setup_script services "
    "roles benchmark environment slurm sbatch_directives srun_options dynamo telemetry infra extra_mount "
    "container_mounts profiling output reporting enable_config_dump post_eval"
)
_KNOWN_IN_ROLES = "nodes workers gpus args extra_args env engine container kv_events"

Pair = tuple[str, object, object]  # what is compared, the variant's and the row's. None: not written


def recipes_folder(*, multinode: bool) -> str:
    return f"benchmarks/{'multi' if multinode else 'single'}_node/srt-slurm-recipes"


def reference(row: ConfigRow, *, accuracy: bool = False) -> str:
    """`file[:selector]`, in whichever way the row names its recipe. Empty if it names none."""
    settings, folder = row.settings, recipes_folder(multinode=row.entry.multinode)
    typed = (accuracy and row.row.eval_srt_recipe) or row.row.srt_recipe
    if typed and row.entry.srt_recipe_dir:
        return f"{folder}/{row.entry.srt_recipe_dir}/{typed}"
    typed = typed or (accuracy and settings.get("EVAL_CONFIG_FILE")) or settings.get("CONFIG_FILE", "")
    return folder + typed.removeprefix("recipes") if typed.startswith("recipes/") else typed


def is_submitted(tree: Tree, row: ConfigRow) -> bool:
    """Whether InferenceX's Python submits its recipe. Else, as with any of schema 1, shell scripts do."""
    if row.row.srt_recipe or not (tree.injects and (name := reference(row).partition(":")[0])):
        return bool(row.row.srt_recipe)
    return not re.search(r"(?m)^ {0,4}backend:\s*$", text := tree.text(name) or "") or "roles:" in text


def files_of(tree: Tree, row: ConfigRow, *, accuracy: bool = False) -> list[str]:
    """The recipe, then the shared blocks that may lie beneath it. The first that exists does."""
    kind, nodes = (
        "agentic" if row.kind == AGENTIC else "fixed-sequence",
        "multi" if row.entry.multinode else "single",
    )
    own = reference(row, accuracy=accuracy).partition(":")[0]
    return [tree.real_name(name) for name in (own, f"{SHARED}/{kind}-{nodes}.yaml", f"{SHARED}/{kind}.yaml")]


def recipe_for(tree: Tree, row: ConfigRow, conc: int, *, accuracy: bool = False) -> Recipe:
    """With its `@dram.*` sizes filled in. Raises BadRecipe."""
    name, *blocks = files_of(tree, row, accuracy=accuracy)
    if (text := tree.text(name)) is None:
        if row.row.srt_recipe and not tree.find(name):
            raise BadRecipe(f"its recipe, {name}, does not exist")
        raise BadRecipe("its recipe is not in this checkout, or is too large", is_sure=False)
    shared = next((Recipe(one, its, "", {}, ()) for one in blocks if (its := tree.text(one))), None)
    with reading(name):
        chosen = _selected(
            variants(name, text, shared.text if shared else ""), reference(row, accuracy=accuracy)
        )
        # Most of a single-node file's variants are for other concurrencies.
        near = [
            one for one, keys in chosen.items() if row.entry.multinode or _conc_of(keys) in (None, str(conc))
        ]
        recipes = [recipe_of(name, text, one, chosen[one], shared) for one in near]
        for one in (one for one in recipes if any(map(is_garbled, one.roles))):
            raise BadRecipe("its speculative-config is not a JSON object", one.locate("speculative-config"))
        recipe, *others = recipes if row.entry.multinode else _fitting(tree, row, conc, recipes)
        if others:
            names = ", ".join(one.variant for one in (recipe, *others[:3]))
            seen = f"{1 + len(others)} variants of its recipe fit, where exactly one must: {names}"
            raise BadRecipe(seen, is_sure=bool(row.row.srt_recipe) and not _may_fit_otherwise(row))
        return recipe_of(name, text, recipe.variant, _sized(recipe.keys, _sizes(tree, row), recipe), shared)


def _selected(every: dict[str, Keys], typed: str) -> dict[str, Keys]:
    """Without a selector, all but `base`."""
    selector = typed.partition(":")[2]
    chosen = {
        one: keys
        for one, keys in every.items()
        if (selector in (one, one.partition("[")[0]) if selector else one != "base")
    }
    if not chosen:
        raise BadRecipe(f"its recipe has no variant {selector or 'beside base'}")
    if not all("roles" in keys for keys in chosen.values()):
        raise BadRecipe("its recipe has no roles, as schema 2 has", is_sure=False)
    return chosen


def _conc_of(keys: Keys) -> str | None:
    conc = ((keys.get("benchmark") or {}).get("env") or {}).get("CONC")
    return None if conc is None else str(conc)


def _may_fit_otherwise(row: ConfigRow) -> bool:
    return any(one.bears_on("variant") for one in row.unknown)


def _fitting(tree: Tree, row: ConfigRow, conc: int, recipes: list[Recipe]) -> list[Recipe]:
    misfits = [
        [
            f"{what} {its} where the row has {ours}"
            for what, its, ours in _pairs(tree, row, one)
            if _differ(its, ours)
        ]
        for one in recipes
    ]
    if fitting := [one for one, misfit in zip(recipes, misfits, strict=True) if not misfit]:
        return fitting
    if not recipes:
        raise BadRecipe(f"no variant of its recipe is for CONC {conc}", is_sure=not _may_fit_otherwise(row))
    nearest, misfit = min(
        zip(recipes, misfits, strict=True), key=lambda pair: ("KV_OFF" in str(pair[1]), len(pair[1]))
    )
    seen = f"no variant of its recipe fits, and {nearest.variant or 'it'} has {', and '.join(misfit)}"
    in_doubt = _may_fit_otherwise(row) or any(one.bears_on("variant") for one in unknown_keys(tree, nearest))
    raise BadRecipe(seen, nearest.locate(), is_sure=not in_doubt)


def _differ(its: object, ours: object) -> bool:
    return its is not None and ours is not None and str(its) != str(ours)


def _pairs(tree: Tree, row: ConfigRow, recipe: Recipe) -> Iterator[Pair]:
    """A fragment leaves out what the row gives it. What it does write must agree."""
    entry, labels, role = row.entry, recipe.labels, recipe.roles[0]
    model = recipe.keys.get("model") or {}
    yield "the roles", " and ".join(recipe.keys["roles"]), "agg"
    yield "the engine", role.engine, frameworks(tree).get(entry.framework)
    yield "the model", model.get("path"), f"hf:{entry.model}"
    yield "the image", model.get("container"), entry.image
    yield "the precision", model.get("precision"), entry.precision
    yield from _geometry(row, role)
    yield from ((name, role.keys.get(name), 1) for name in ("nodes", "workers"))
    yield "gpus", role.keys.get("gpus"), row.geometry.gpus
    speculates = "mtp" if drafting_of(role, role.engine) else labels.get("SPEC_DECODING", "none")
    yield "spec-decoding", speculates, "mtp" if row.spec_decoding == "draft_model" else row.spec_decoding
    yield "MODEL", labels.get("MODEL"), entry.model
    if row.kind == AGENTIC:
        yield "KV_OFFLOADING", labels.get("KV_OFFLOADING"), "none" if row.offload == "none" else "dram"
        yield "TOTAL_CPU_DRAM_GB", labels.get("TOTAL_CPU_DRAM_GB"), tree.budget_gb(row)
    else:
        yield from (
            (name.upper(), labels.get(name.upper()), getattr(row.group, name)) for name in ("isl", "osl")
        )
    if command := (recipe.keys.get("benchmark") or {}).get("command"):
        yield "the client for", AGENTIC if "agentic" in command else "fixed-seq-len", row.kind


def _geometry(row: ConfigRow, role: Role) -> Iterator[Pair]:
    sizes, args, size = row.geometry, role.flags, role.size
    if role.engine not in READERS:
        return
    if role.engine == VLLM:  # whose data-parallel engines each have their own TP
        yield "TP times DP", role.tp * role.dp, sizes.tp
    else:
        yield (
            "TP",
            None if role.engine == "atom" else role.tp,
            sizes.tp,
        )  # srt-slurm gives ATOM the role's gpus
        yield "DP", role.dp if role.engine == "sglang" else None, sizes.tp if sizes.dp_attn else 1
    yield "dp-attn", role.dp_attn, sizes.dp_attn
    if role.engine in (VLLM, "atom"):
        yield "expert parallelism", bool(args.get("enable-expert-parallel")), sizes.ep > 1
    else:
        yield "EP", size("expert-parallel-size", "ep-size", "moe-expert-parallel-size"), sizes.ep
    yield "DCP", size(*(flag[2:] for flag in READERS[role.engine].dcp_flags)), sizes.dcp_size
    yield "PP", size("pipeline-parallel-size", "pp-size"), sizes.pp
    yield "PCP", size("prefill-context-parallel-size"), sizes.pcp_size


def _sizes(tree: Tree, row: ConfigRow) -> dict[str, int] | None:
    """In decimal GB, and rounded down. None where the budget is not known."""
    if not (gb := tree.budget_gb(row)):
        return None if gb is None else {}
    gpus = min(row.geometry.gpus, tree.runners.node(row.entry.runner).gpus_per_node)
    totals = {"gb": gb, "bytes": gb * BYTES_PER_GB}
    shares = (("total", 1), ("per-gpu", gpus))
    return {f"{_DRAM}{of}-{unit}": n // parts for unit, n in totals.items() for of, parts in shares}


def _sized(value: Any, sizes: dict[str, int] | None, recipe: Recipe) -> Any:
    """A size stands for a whole value, within JSON too."""
    if sizes is None or _DRAM not in str(value):
        return value
    if isinstance(value, dict):
        return {key: _sized(item, sizes, recipe) for key, item in value.items()}
    if isinstance(value, list):
        return [_sized(item, sizes, recipe) for item in value]
    value = sizes.get(value) or re.sub(r'"(@dram[\w.-]+)"', lambda m: str(sizes.get(m[1], m[0])), value)
    if left := re.search(r"@dram[\w.-]+", str(value)):
        why = (
            "is not a size that is known, or not a whole value" if sizes else "has no budget without offload"
        )
        raise BadRecipe(
            f"{left[0]} {why}", recipe.locate(re.escape(left[0])), is_sure=not sizes or left[0] in sizes
        )
    return value


def unknown_keys(tree: Tree, recipe: Recipe) -> Iterator[UnknownKey]:
    for keys, known in (
        (recipe.keys, _KNOWN),
        (recipe.keys["roles"], "agg prefill decode"),
        *((role.keys, _KNOWN_IN_ROLES) for role in recipe.roles),
    ):
        for key in (key for key in keys if key not in known.split()):
            name, line = recipe.locate(rf"(?<![\w-]){re.escape(str(key))}:")
            yield UnknownKey((key,), str(tree.root / name), line, keys[key])
