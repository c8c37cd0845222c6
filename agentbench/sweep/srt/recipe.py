"""A recipe of srt-slurm's: its variants, and the workers that one of them starts."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import yaml

from agentbench.core.errors import InputError
from agentbench.core.point import VLLM
from agentbench.core.yaml_file import parse_yaml
from agentbench.engines import READERS
from agentbench.offload import sidecar_words
from agentbench.shell.unknown import Place

AGGREGATED, PREFILL, DECODE = "aggregated", "prefill", "decode"
MAX_VARIANTS = 2000
WORKSPACE = "/infmax-workspace"  # where its containers have the checkout
TRANSFER = "kv-transfer-config"

_ROLES = {"agg": AGGREGATED, PREFILL: PREFILL, DECODE: DECODE}
_ROLES_ON = {"agg_nodes": (AGGREGATED,), "prefill_nodes": (PREFILL, DECODE)}
_ENGINES = {reader.recipe_key: name for name, reader in READERS.items() if reader.recipe_key}
_NO_TIER = ("none", "nixl", "moriio")  # of srt-slurm's own connectors

Keys = dict[str, Any]


class BadRecipe(InputError):
    """It would not run or, unless `is_sure`, we cannot tell what it would start."""

    def __init__(self, why: str, place: Place | None = None, *, is_sure: bool = True) -> None:
        super().__init__(why)
        self.place, self.is_sure = place, is_sure


@dataclass(frozen=True, slots=True, kw_only=True)
class Role:
    name: str
    engine: str
    args: Keys  # as they are written
    env: dict[str, str]
    extra_args: tuple[str, ...] = ()
    connector: Any = None  # the recipe's, for a role that names none
    keys: Keys = field(default_factory=dict)

    @property
    def own_connector(self) -> str | None:
        """One whose settings srt-slurm makes up."""
        connector = str(self.args.get("connector", self.connector))
        is_written = connector.startswith("{") and TRANSFER not in self.args
        return None if is_written or connector.lower() in _NO_TIER else connector

    @property
    def options(self) -> Keys:
        """As the engine gets them."""
        options = {str(name): value for name, value in self.args.items()}
        if str(connector := options.pop("connector", self.connector)).startswith("{"):
            options.setdefault(TRANSFER, connector)
        if extra := options.pop("extra-kv-connectors", None):  # ATOM's
            options[TRANSFER] = json.dumps({"kv_connector": "multi", "connectors": extra}, default=str)
        return {name: value for name, value in options.items() if value is not None and value is not False}

    @property
    def flags(self) -> Keys:
        """Its options, with dashes in their names."""
        return {name.replace("_", "-"): value for name, value in self.options.items()}

    def size(self, *names: str) -> int:
        flags = self.flags
        return int(next((flags[name] for name in names if name in flags), 1))

    @property
    def tp(self) -> int:
        return self.size("tensor-parallel-size", "tp-size")

    @property
    def dp(self) -> int:
        return self.size("data-parallel-size", "dp-size")

    @property
    def dp_attn(self) -> bool:
        """vLLM has no flag for it: each data-parallel engine has its own attention."""
        return (
            self.dp > 1
            if self.engine == VLLM
            else any(map(self.flags.get, ("enable-dp-attention", "enable-attention-dp")))
        )


@dataclass(frozen=True, slots=True)
class Recipe:
    """One variant."""

    name: str  # of its file
    text: str
    variant: str
    keys: Keys
    roles: tuple[Role, ...]
    shared: "Recipe | None" = None  # the block beneath it, for its text

    @property
    def generating(self) -> Role | None:
        """The role whose drafts are verified."""
        return next((r for name in (DECODE, AGGREGATED) for r in self.roles if r.name == name), None)

    @property
    def labels(self) -> Keys:
        """The variables by which a variant names its point."""
        return dict((self.keys.get("benchmark") or {}).get("env") or {})

    @property
    def services(self) -> list[Keys]:
        return [dict(service) for service in self.keys.get("services") or ()]

    @property
    def sidecars(self) -> list[tuple[str, ...]]:
        """For each service, its command if it is a backend's. A type stands for a command."""
        commands = ((one.get("command") or str(one.get("type")).split("-"), one) for one in self.services)
        return [
            sidecar_words([*map(str, command), *map(str, one.get("args") or ())]) for command, one in commands
        ]

    @property
    def store(self) -> Keys:
        """Mooncake's config."""
        configs = ((one.get("options") or {}).get("store_config") for one in self.services)
        earlier = (self.keys.get("backend") or {}).get("mooncake_kv_store")
        return dict(next(filter(None, configs), earlier) or {})

    def locate(self, pattern: str = "", role: str = "") -> Place:
        """The last line that has it, within that role's settings and this variant if possible."""
        best, within, section, chosen = (False, False, 1), "", "", self.variant.partition("[")[0]
        search = re.compile(pattern).search if pattern else None
        for number, line in enumerate(self.text.split("\n"), 1):
            if heading := re.match(r"\s*(prefill|decode|aggregated|agg)(_environment)?:", line):
                within = _ROLES.get(heading[1], heading[1])
            if top := re.match(r"[\w-]+", line):
                section = top[0]
                best = max(best, (False, False, number)) if section == chosen else best
            is_ours = "override" not in section or section == chosen
            if search and is_ours and not line.lstrip().startswith("#") and search(line):
                best = max(best, (True, within == role, number))
        if pattern and not best[0] and self.shared and re.search(pattern, self.shared.text, re.MULTILINE):
            return self.shared.locate(pattern, role)
        return self.name, best[2]


@contextmanager
def reading(name: str) -> Iterator[None]:
    """A recipe may hold anything, and is not checked key by key."""
    try:
        yield
    except BadRecipe:
        raise
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        raise BadRecipe("its recipe is not valid YAML", (name, mark.line + 1 if mark else 1)) from None
    except (AttributeError, TypeError, LookupError, ValueError, OverflowError):
        raise BadRecipe(
            "its recipe does not have the shape of srt-slurm's", (name, 1), is_sure=False
        ) from None


@lru_cache(maxsize=256)
def variants(name: str, text: str, shared: str = "") -> dict[str, Keys]:
    """By selector. A file without `base` has one, without a name. `shared` is the block beneath it."""
    written, beneath = _parsed(text), _parsed(shared) or {}
    if "base" not in written:
        return {"": _merged(beneath, written, deletes=False)}
    found = {"base": (base := _merged(beneath, written["base"], deletes=False))}
    for key, block in written.items():
        if key.startswith("override_"):
            found[key] = _merged(base, block)
        elif key.startswith("zip_override_"):
            counts = set(_counts(block))
            if 0 in counts or not counts or len(counts - {1}) > 1:
                raise BadRecipe(
                    f"the lists of {key} do not have one length", Recipe(name, text, key, {}, ()).locate()
                )
            if len(found) + max(counts) > MAX_VARIANTS:
                raise BadRecipe(f"its recipe has over {MAX_VARIANTS:,} variants", (name, 1), is_sure=False)
            found |= {f"{key}[{n}]": _merged(base, _item(block, n)) for n in range(max(counts))}
    return found


def _parsed(text: str) -> Any:
    return parse_yaml(text.encode("latin-1", "replace").decode(errors="replace"))


def _merged(base: Keys, over: Keys, *, deletes: bool = True) -> Keys:
    merged = dict(base)
    for key, value in over.items():
        if value is None and deletes:
            merged.pop(key, None)
        elif isinstance(value, dict) and isinstance(base.get(key), dict):
            merged[key] = _merged(base[key], value, deletes=deletes)
        else:
            merged[key] = value
    return merged


def _counts(block: Keys) -> Iterator[int]:
    for value in block.values():
        yield from (
            _counts(value) if isinstance(value, dict) else [len(value)] if isinstance(value, list) else ()
        )


def _item(value: Any, index: int) -> Any:
    """A list of one item serves every index."""
    if isinstance(value, dict):
        return {key: _item(item, index) for key, item in value.items()}
    return value[index if len(value) > 1 else 0] if isinstance(value, list) else value


def recipe_of(name: str, text: str, variant: str, keys: Keys, shared: Recipe | None = None) -> Recipe:
    """Call it while `reading`: all that may be misshapen is read here."""
    recipe = Recipe(
        name, text, variant, keys, tuple(_roles(keys) if "roles" in keys else _first_roles(keys)), shared
    )
    _ = (
        recipe.labels,
        recipe.sidecars,
        recipe.store,
        [(one.get("env") or {}).items() for one in recipe.services],
        [(role.tp, role.dp) for role in recipe.roles if role.keys],
    )
    return recipe


def _roles(keys: Keys) -> Iterator[Role]:
    for name, role in keys["roles"].items():
        engine = role.get("engine") or keys["engine"]
        engine = engine if isinstance(engine, dict) else {"type": engine}
        # `vllm serve` on its own takes no connector but the role's.
        is_alone = name == "agg" and (keys.get("frontend") or {}).get("type") != "dynamo"
        if name in _ROLES:
            yield Role(
                name=_ROLES[name],
                engine=engine_name(str(engine["type"])),
                args=dict(role.get("args") or {}),
                extra_args=tuple(map(str, role.get("extra_args") or ())),
                env=_variables(role.get("env"), keys.get("environment")),
                connector=None if is_alone else engine.get("connector"),
                keys=role,
            )


def _first_roles(keys: Keys) -> Iterator[Role]:
    """Of schema 1."""
    backend, resources = keys["backend"], keys.get("resources") or {}
    ((engine, roles),) = ((engine, backend[key]) for key, engine in _ENGINES.items() if backend.get(key))
    # A recipe may keep the settings of roles for which it has no worker.
    used = next(
        (used for nodes, used in _ROLES_ON.items() if resources.get(nodes)), (PREFILL, DECODE, AGGREGATED)
    )
    for name in (name for name in used if roles.get(name) is not None):
        env = _variables(keys.get("environment"), backend.get(f"{name}_environment"))
        yield Role(
            name=name, engine=engine, args=dict(roles[name]), env=env, connector=backend.get("connector")
        )


def engine_name(theirs: str) -> str:
    return _ENGINES.get(f"{theirs}_config", theirs)


def _variables(under: Keys | None, over: Keys | None) -> dict[str, str]:
    return {
        str(name): str(value) for name, value in ((under or {}) | (over or {})).items() if value is not None
    }


def words(options: Keys) -> Iterator[str]:
    for name, value in options.items():
        if value is not None and value is not False:
            yield f"--{name}"
            for item in value if isinstance(value, list) else () if value is True else (value,):
                yield json.dumps(item, default=str) if isinstance(item, dict) else str(item)
