"""Expands a config's rows into points."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from msgspec import structs

from agentbench.core.arguments import check_additions
from agentbench.core.errors import InputError, Placed, Refusal, choice
from agentbench.core.files import find_settings, user_path
from agentbench.core.mistakes import Mistakes, together
from agentbench.core.point import VLLM, Point, Server, Speculation
from agentbench.core.scenario import AGENTIC, FIXED, Scenario
from agentbench.core.text import listed
from agentbench.engines import LAUNCHERS, titles
from agentbench.offload import offered
from agentbench.sweep.args import argument_words
from agentbench.sweep.axes import along_axes
from agentbench.sweep.choices import Choices
from agentbench.sweep.golden import Drafting
from agentbench.sweep.planned import Planned, Stated, located
from agentbench.sweep.request import from_config, overlaid
from agentbench.sweep.rows import ConfigRow, is_chosen, read_rows, with_keys
from agentbench.sweep.runners import Runners, budget_gb
from agentbench.sweep.scenarios import load_scenario, source_beside
from agentbench.sweep.schema import AgenticGroup, FixedGroup, ServerKeys
from agentbench.sweep.settings import drafting_for, listed_lengths, merge_servers, server_for, variables_of
from agentbench.sweep.speculation import for_launch
from agentbench.sweep.srt import launch
from agentbench.sweep.srt.master import is_master
from agentbench.sweep.srt.recipe import Recipe
from agentbench.sweep.srt.selection import recipe_for, unknown_keys
from agentbench.sweep.srt.tree import Tree, root_above, tree_root
from agentbench.sweep.srt.unknown import notes_on
from agentbench.sweep.templates import fill
from agentbench.sweep.workers import with_workers

MAX_POINTS = 50_000

_NOT_THE_SCRIPT = (
    "InferenceX launches some of these rows by a script, which agentbench does not run. They get "
    "agentbench's own arguments, and so are not the submitted launch."
)


def expand_config(
    name_or_path: str, choices: Choices, mistakes: Mistakes | None = None
) -> tuple[list[Planned], list[str]]:
    """The points of a config or of a checkout's master configs, and notes on how they were chosen.

    Once `mistakes` holds one, the points serve only to find more.
    """
    with together(mistakes) as found:
        return _expand(name_or_path, choices, found)


def _expand(name_or_path: str, choices: Choices, mistakes: Mistakes) -> tuple[list[Planned], list[str]]:
    root, runners = tree_root(user_path(name_or_path)), runners_for(name_or_path, choices)
    path = root or find_settings(name_or_path, "configs", "config")
    if "srt-slurm-recipes" in path.parts:
        raise InputError(
            f"{path}: a recipe is launched with its row. Give the checkout, and the row's --key."
        )
    tree = Tree(root or root_above(path) or path.parent, runners)
    rows, unknown = tree.masters if root else read_rows(path, mistakes)
    if sum(len(row.concs) * max(1, len(row.row.variants)) for row in rows) > MAX_POINTS:
        raise InputError(f"{path}: has more than the limit of {MAX_POINTS:,} points. Split it.")
    picked = _pick_rows(rows, choices)
    concs, notes = _pick_concurrencies(picked, choices.grid.conc)
    twins = _number_twins(rows)
    planned = []
    for row in picked:
        for tried in (row, *row.plain()):
            with mistakes.noted():
                expand = partial(_row_points, tried, concs.get(row.keys, []), twins.get(row.keys), tree)
                for one in along_axes(_with_axes(tried, choices), expand):
                    mistakes.add(None if choices.reviewing else one.refusal)
                    planned.append(one)
                break
    if mistakes:
        return planned, []
    for name, count in Counter(one.point.name for one in planned).items():
        if count > 1 and not choices.reviewing:
            second = [one for one in planned if one.point.name == name][1]
            raise InputError(
                f"{second.locate(())}Two points would share the folder {name}. Rename a variant."
            )
    notes += notes_on(one for one in unknown if is_chosen(str(one.keys[0]), choices.keys))
    notes += dict.fromkeys(note for one in planned for note in one.notes)
    return planned, [*notes, *_check_use(picked, planned, choices)]


def runners_for(config: str, choices: Choices) -> Runners:
    if not choices.runners:
        if root := tree_root(user_path(config)):
            return Tree(root).runners
        return Runners(find_settings(config, "configs", "config").with_name("runners.yaml"))
    if not user_path(choices.runners).is_file():
        raise InputError(f"--runners {choices.runners}: no such file.")
    return Runners(user_path(choices.runners))


def _check_use(rows: list[ConfigRow], planned: list[Planned], choices: Choices) -> list[str]:
    """Refuses a flag that reaches no point, and gives notes on a block that reaches none."""
    points, asked = [one.point for one in planned], choices.drafting
    speculating = {point.key for point in points if point.spec_decoding != "none"}
    for flag, given, used, lacking in (
        ("A speculation flag", asked.draft_tokens or asked.flags, speculating, "has spec-decoding"),
        ("--dram-gb", choices.grid.dram_gb, any(point.dram_gb for point in points), "offloads"),
        ("--traces", choices.traces, not all(point.isl for point in points), "is agentic"),
    ):
        if given and not used:
            raise InputError(
                f"{flag} is given, but no chosen row {lacking}. Leave it out, or change the rows."
            )
    unused = {row.key: row for row in rows if row.entry.speculative and row.key not in speculating}
    return [
        f"{row.locate(('speculative',))}no chosen row has spec-decoding, so none speculates."
        for row in unused.values()
    ]


def _pick_rows(rows: list[ConfigRow], choices: Choices) -> list[ConfigRow]:
    rows, grid = with_keys(rows, choices.keys), choices.grid
    kinds = [kind for kind in (AGENTIC, FIXED) if kind == (choices.scenario or "").lower()]
    rows = _having(rows, "--scenario", kinds, lambda row: row.kind)
    rows = _having(rows, "--tp", [grid.tp] if grid.tp else [], lambda row: row.geometry.tp)
    rows = _having(rows, "--dcp", grid.dcp, lambda row: row.geometry.dcp_size)
    return _having(rows, "--offload", grid.offload, lambda row: row.offload)


def _having(
    rows: list[ConfigRow], flag: str, wanted: Sequence[Any], value_of: Callable[[ConfigRow], Any]
) -> list[ConfigRow]:
    present = set(map(value_of, rows))
    for value in wanted:
        if value not in present:
            listed = ", ".join(sorted(map(str, present)))
            raise InputError(f"With a config, {flag} picks rows, and none has {value}. They have: {listed}.")
    return [row for row in rows if not wanted or value_of(row) in wanted]


def _pick_concurrencies(
    rows: list[ConfigRow], wanted: tuple[int, ...]
) -> tuple[dict[Any, list[int]], list[str]]:
    if not wanted:
        return {row.keys: row.concs for row in rows}, []
    listed = sorted({conc for row in rows for conc in row.concs})
    nearest = {conc: min((abs(other - conc), other) for other in listed)[1] for conc in wanted}
    notes = [
        f"Concurrency {c} runs with the settings that the config gives for {n}."
        for c, n in nearest.items()
        if c != n
    ]
    return {row.keys: [conc for conc in wanted if nearest[conc] in row.concs] for row in rows}, notes


def _number_twins(rows: list[ConfigRow]) -> dict[Any, str]:
    """Rows that differ only in what no name shows, such as their arguments, are told apart by their order."""
    seen: dict[Any, list[set[int]]] = {}
    twins = {}
    for row in rows:
        lengths = (row.group.isl, row.group.osl) if isinstance(row.group, FixedGroup) else None
        speculates = row.spec_decoding != "none"
        alike = _bare_point(row, 1).name, row.kind, lengths, speculates, tuple(row.row.variants)
        earlier = seen.setdefault(alike, [])
        if any(concs.intersection(row.concs) for concs in earlier):
            twins[row.keys] = f"row{len(earlier) + 1}"
        earlier.append(set(row.concs))
    return twins


def _bare_point(row: ConfigRow, conc: int) -> Point:
    entry, backend = row.entry, row.row.kv_offload_backend
    return Point(
        key=row.key,
        model=entry.model,
        scenario=row.kind,
        conc=conc,
        **row.geometry.workers(1).sizes,
        workers=tuple(keys.workers(keys.num_worker) for keys in row.workers),
        offload=row.offload,
        lazy_offload=bool(backend and backend.lazy),
        chunk_tokens=backend.chunk_size if backend else None,
        backend_version=backend.version if backend else None,
        framework=entry.framework.lower(),
        model_prefix=entry.model_prefix,
        precision=entry.precision,
        image=entry.image,
        runner=entry.runner,
    )


def _with_axes(row: ConfigRow, choices: Choices) -> Choices:
    """A list in the config is an axis, unless a flag goes over it."""
    if isinstance(budgets_gb := row.group.dram_gb, list) and not choices.grid.dram_gb:
        choices = replace(choices, budgets_gb=tuple(budgets_gb))
    with located(row.locate):
        lengths = listed_lengths((row.entry.speculative, row.row.speculative))
    return replace(choices, draft_lengths=lengths) if choices.drafting.draft_tokens is None else choices


def _row_points(
    row: ConfigRow, concs: list[int], twin: str | None, tree: Tree, choices: Choices
) -> Iterator[Planned]:
    def at_conc(variant: str | None, conc: int) -> Planned:
        one = next(
            one for one in _row_points(row, [conc], twin, tree, choices) if one.point.variant == variant
        )
        if one.refusal:
            raise one.refusal
        return one

    planned: Iterable[Planned] = ()
    if row.row.srt_recipe and row.engine == VLLM and not row.workers:
        planned = (one for conc in concs for one in _recipe_points(row, conc, twin, tree, choices))
    elif concs:
        planned = _stated_points(row, concs, twin, tree.runners, choices)
    return (replace(one, expand_at=partial(at_conc, one.point.variant)) for one in planned)


def _recipe_points(
    row: ConfigRow, conc: int, twin: str | None, tree: Tree, choices: Choices
) -> list[Planned]:
    """One that cannot be launched is listed with the reason, as the rest of a master config may be."""
    recipe: Recipe | None = None
    try:
        recipe = recipe_for(tree, row, conc, accuracy=choices.verified)
        verified = choices.verified or row.kind != AGENTIC
        speculation = launch.speculation_for(tree, row, recipe, choices.drafting, verified=verified)
        stated, locate = launch.as_stated(tree, row, recipe), partial(launch.place_of, tree, row, recipe)
        planned = []
        for one in _stated_points(stated, [conc], twin, tree.runners, choices, speculation):
            if one.refusal:
                raise one.refusal
            notes = (*launch.differences(tree, recipe, one.point), *notes_on(unknown_keys(tree, recipe)))
            planned.append(replace(one, locate=locate, from_recipe=True, notes=notes))
        return planned
    except InputError as error:
        reason = launch.why_not(tree, row, recipe, error.cause if isinstance(error, Placed) else error)
    with located(row.locate, "scenario"):
        scenario = _scenario(row, choices)
    labels = {"scenario": scenario.name, "isl": scenario.isl, "osl": scenario.osl, "variant": twin}
    point = structs.replace(
        _bare_point(row, conc), **labels, spec_decoding=row.spec_decoding, dram_gb=tree.budget_gb(row)
    )
    return [Planned(point=point, scenario=scenario, locate=row.locate, reason=reason, has_recipe=False)]


def _stated_points(
    row: ConfigRow,
    concs: list[int],
    twin: str | None,
    runners: Runners,
    choices: Choices,
    speculation: Speculation | None = None,
) -> Iterator[Planned]:
    """`speculation` is that of a recipe."""
    with located(row.locate), together() as mistakes:
        with mistakes.noted():
            dram_gb = _budget_gb(row, runners, choices.grid.dram_gb)
        with mistakes.noted():
            label = choice(row.row.spec_decoding or "none", ("none", "mtp", "draft_model"), "spec-decoding")
            if label == "none" and row.row.speculative:
                raise Refusal(
                    "The row has a speculative block, but does not speculate. Add `spec-decoding: mtp`."
                )
        if row.engine == VLLM and not row.workers:
            with mistakes.noted():
                choice(row.offload, offered(VLLM), "kv-offload-backend", "name")
    with located(row.locate, "scenario"):
        scenario = _scenario(row, choices)
    reason = _why_not(row, label != "none" and not speculation, choices.drafting)
    for variant, overrides in (row.row.variants or {"": None}).items():
        locate = partial(row.locate, variant=variant)
        levels = [level for level in (row.entry.server, row.row.server, overrides) if level]
        server = merge_servers(levels)
        stated = Stated(
            profile=_beside(row, server.profile),
            model_config=_beside(row, server.model_config, os.path.exists),
            gpu=server.gpu and server.gpu.strip().lower(),
            gpu_tokens=server.gpu_kv_tokens,
            host_tokens=None if choices.grid.dram_gb else server.host_kv_tokens,  # of the config's budget
        )
        with located(locate):
            ca_file = server.ca_file and str(row.file.path.parent.absolute() / user_path(server.ca_file))
            request = from_config((level.headers for level in levels), server.extra_body, ca_file)
        for conc in concs:
            point = structs.replace(
                _bare_point(row, conc),
                scenario=scenario.name,
                isl=scenario.isl,
                osl=scenario.osl,
                dram_gb=dram_gb,
                spec_decoding=label,
                speculation=speculation,
                variant="-".join(filter(None, (variant, twin))) or None,
                request=overlaid(request, choices.request),
            )
            refusal = None
            try:
                with located(locate, "speculative"), together() as mistakes:
                    if not reason:
                        point = _with_settings(point, row, levels, choices, mistakes)
                        point = with_workers(point, row, overrides, runners) if row.workers else point
            except Placed as error:
                refusal = error
            yield Planned(
                point=point,
                scenario=scenario,
                locate=locate,
                reason=reason,
                refusal=refusal,
                has_recipe=row.has_recipe,
                notes=(_NOT_THE_SCRIPT,) * (is_master(row.file) and not (row.has_recipe or reason)),
                load_s=server.load_estimate,
                warmup_s=server.warmup_estimate,
                stated=stated,
                terms=runners.prices(row.entry.runner).under(row.terms),
            )


def _beside(
    row: ConfigRow, name: str | None, is_there: Callable[[Path], bool] = os.path.isfile
) -> str | None:
    """A file beside the config, or else a name that is looked up elsewhere."""
    return str(path) if name and is_there(path := row.file.path.parent / user_path(name)) else name


def _why_not(row: ConfigRow, speculates: bool, flags: Drafting) -> str | None:
    if row.engine not in LAUNCHERS:
        engine = f"agentbench launches {listed(titles(LAUNCHERS))}, not {row.entry.framework}"
        return f"{row.locate(('framework',))}{engine}. Start it yourself, and use --url."
    if row.row.srt_recipe and not row.has_recipe:
        seen = "Of InferenceX's recipes, agentbench launches those of vLLM on one node"
        return f"{row.locate(('framework',))}{seen}. Give this row's arguments in a server block."
    if not row.has_recipe and any(worker.additional_settings for worker in row.workers):
        seen = "The workers' additional-settings are for a script of InferenceX's"
        return f"{row.locate(('multinode',))}{seen}. Give their arguments in a server block."
    if speculates and not (row.entry.speculative or row.row.speculative or flags.draft_tokens):
        seen = f"The row has spec-decoding {row.row.spec_decoding}, but nothing says how"
        remedy = "Add a speculative block with draft-tokens"
        if is_master(row.file) and not row.has_recipe:
            seen += ", except its script, which agentbench does not run"
            remedy = "Start that yourself and use --url, or add a server and a speculative block"
        return f"{row.locate(('spec-decoding',))}{seen}. {remedy}."
    return None


def _with_settings(
    point: Point, row: ConfigRow, levels: list[ServerKeys], choices: Choices, mistakes: Mistakes
) -> Point:
    """But for those that are wrong."""
    keys = merge_servers(levels)
    speculation, server = point.speculation, Server(kv_block_tokens=keys.kv_block_size)
    if point.spec_decoding != "none" and not speculation:
        with mistakes.noted():
            speculation = _speculation(point, row, choices)
    # Where the drafts are wrong, 0 could make a sound expression fail.
    variables = variables_of(point) | {
        "draft_tokens": speculation.draft_tokens if speculation else int(bool(mistakes))
    }
    with mistakes.noted():
        server = server_for(keys, variables)
    point = structs.replace(point, speculation=speculation, server=server)
    with mistakes.noted():
        words = argument_words((level.args for level in levels), variables, ("server", "args"), mistakes)
        check_additions(words, keys.extra_args or (), "in extra-args")
        point = structs.replace(point, engine_args=(*words, *(keys.extra_args or ())))
    if backend := row.row.kv_offload_backend:
        here = ("kv-offload-backend",)
        with mistakes.noted():
            point = structs.replace(
                point,
                connector_extras=fill(backend.extra_config, variables, (*here, "extra-config"), mistakes),
                sidecar_args=argument_words([backend.args], variables, (*here, "args"), mistakes),
                store=fill(backend.store, variables, (*here, "store"), mistakes),
            )
    return point


def _speculation(point: Point, row: ConfigRow, choices: Choices) -> Speculation | None:
    variables = variables_of(point)
    del variables["draft_tokens"]
    asked = drafting_for((row.entry.speculative, row.row.speculative), variables, choices.drafting)
    if not asked.draft_tokens:
        seen = f"The row has spec-decoding {point.spec_decoding}, but no draft tokens at conc {point.conc}."
        raise Refusal(
            f"{seen} Set draft-tokens, or give that conc a row of its own.", "speculative", "draft-tokens"
        )
    verified = bool(point.isl or choices.verified)
    if verified:  # an entry's length is meant for its agentic rows
        asked = replace(asked, acceptance_length=choices.drafting.acceptance_length)
    speculation = for_launch(asked, point.model, verified=verified, prefix=point.model_prefix)
    if speculation and point.spec_decoding == "draft_model" and speculation.label == "mtp":
        raise Refusal(
            f"The method {speculation.method} is labelled mtp. Change spec-decoding.", "spec-decoding"
        )
    return speculation


def _budget_gb(row: ConfigRow, runners: Runners, flag_gb: float | None) -> float | None:
    group, geometry = row.group, row.geometry
    if row.offload == "none":
        return 0
    if stated_gb := flag_gb or group.dram_gb:
        assert not isinstance(stated_gb, list)  # which is an axis, and so comes as the flag
        return stated_gb
    if not group.dram_utilization and row.row.srt_recipe and not row.has_recipe:  # which is only listed
        return None
    if not group.dram_utilization:
        raise InputError(
            "An offloading row needs a budget. Add dram-utilization or dram-gb beside search-space."
        )
    return budget_gb(
        runners.node(row.entry.runner), group.dram_utilization, geometry.gpus, multinode=row.entry.multinode
    )


def _scenario(row: ConfigRow, choices: Choices) -> Scenario:
    group, folder = row.group, row.file.path.parent
    # The name of one of the two kinds only picks rows.
    name = None if (choices.scenario or "").lower() in (AGENTIC, FIXED) else choices.scenario
    name = name or _beside(row, group.scenario)
    duration_s = group.duration if choices.duration_s is None else choices.duration_s
    if isinstance(group, AgenticGroup):
        traces = source_beside(group.traces, folder) if choices.traces is None else choices.traces
        scenario = _load_scenario(name, AGENTIC, traces=traces, duration_s=duration_s)
        if scenario.isl:
            raise InputError(
                f"The scenario {name} has fixed lengths, and this row is agentic. Choose another."
            )
        return scenario
    assert isinstance(group, FixedGroup)
    scenario = _load_scenario(name, FIXED, duration_s=duration_s)
    # Another scenario gives only its timing: the lengths are the row's label.
    return structs.replace(
        scenario, isl=group.isl, osl=group.osl, traces=None, shrink_tokens=1, output_tokens=None
    )


_load_scenario = cache(load_scenario)
