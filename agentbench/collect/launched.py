"""A curve's cells, each on a server of its own."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from agentbench.accuracy.points import highest, verifying
from agentbench.collect import folder
from agentbench.collect.cell import Cell
from agentbench.collect.curve import curve_files
from agentbench.collect.method import MODES, Method, Wishes, settle, stated_verifier
from agentbench.collect.server import measure
from agentbench.core.errors import InputError
from agentbench.core.point import VLLM, Point
from agentbench.core.scenario import FIXED
from agentbench.core.secrets import mask_arguments, mask_values, point_secrets, recorded_variables
from agentbench.core.service import Site
from agentbench.core.text import listed
from agentbench.runner.launch import Launch
from agentbench.runner.sweep import watch_signals
from agentbench.runner.target import Sweep, expand
from agentbench.serving.deployment import services_for
from agentbench.serving.machine import inherited_variables
from agentbench.sweep.choices import Choices
from agentbench.sweep.golden import Drafting, find_curve
from agentbench.sweep.planned import Planned


def plan_cell(config: str | None, model: str, choices: Choices, tokens: int) -> Planned:
    asked = replace(choices, drafting=replace(choices.drafting, draft_tokens=tokens), verified=True)
    planned, _ = expand(config, model, asked if config else replace(asked, scenario=FIXED))
    one, *others = highest([one for one in planned if one.point.speculation] or planned)
    if others:
        names = listed(other.point.name for other in (one, *others[:3]))
        seen = f"A curve is of one server, and {1 + len(others)} are chosen, such as {names}."
        raise InputError(f"{seen} Pick one with --key, --scenario, --tp, --dcp or --offload.")
    if one.point.engine != VLLM:
        raise InputError(f"The row is for {one.point.engine}, and only vLLM's acceptance is measured.")
    return verifying(one, asked.drafting.verifier) if asked.drafting.verifier else one


def settle_for(point: Point, asked: Drafting, wishes: Wishes) -> tuple[Method, str | None]:
    """And the prefix. A model that has a curve is measured as that was, so that the two can be compared."""
    drafts, prefix = point.speculation, asked.model_prefix or point.model_prefix
    assert drafts
    launched = replace(
        asked,
        method=drafts.method,
        draft_model=drafts.draft_model,
        draft_sample_method=drafts.draft_sample_method,
        verifier=stated_verifier(point) or "standard",
        model_prefix=prefix,
        extras=drafts.extras,
    )
    curve = find_curve(launched, point.model)
    method = settle(wishes, curve.path if curve else None, point.request.extra_body)
    return method, prefix or (curve.prefix if curve else None)


async def measure_curve(
    sweep: Sweep, method: Method, wanted: Sequence[tuple[int, str]], prefix: str | None, out: Path
) -> tuple[list[Cell], bool]:
    """The folder's cells and those that failed, and whether we were interrupted.

    The sweep has a point for each draft length that is wanted or stored.
    """
    points = {one.point.draft_tokens: one.point for one in sweep.planned}
    settings = {
        "prompts": method.prompts.digest,
        "--max-tokens": method.max_tokens,
        "--batch": method.batch,
        "sampling or template keys": {mode: method.recorded(mode) for mode in MODES},
    }
    cells, failed = folder.read(out).cells, list[Cell]()
    folder.refuse_mixing(out, settings, {tokens: _recorded(point) for tokens, point in points.items()})
    two_modes = len({mode for _, mode in wanted} | {cell.mode for cell in cells}) > 1

    def store() -> None:
        folder.write(out, settings, cells, curve_files(sweep.planned[0].point, prefix, method, cells))

    if cells:  # a kill may have come between the record and the curve
        store()
    interrupted = watch_signals()
    for tokens, mode in wanted:
        # If the very first fails, the others would too.
        if interrupted.is_set() or (failed and not cells):
            break
        if any((cell.draft_tokens, cell.mode) == (tokens, mode) for cell in cells):
            continue
        folder.begin(out)
        logs = next(path for n in count(1) if not (path := out / f"{mode}_k{tokens}_try{n}").exists())
        logs.mkdir()
        version = cells[0].version if cells else None
        cell = Cell(mode=mode, draft_tokens=tokens, version=version, launch=_recorded(points[tokens]))
        launch = Launch(sweep.target, points[tokens], logs)
        cell = await measure(launch, method, cell, interrupted, two_modes=two_modes)
        (cells if cell.batches else failed).append(cell)
        if cell.batches:
            store()
    return [*cells, *failed], interrupted.is_set()


def _recorded(point: Point) -> dict[str, Any]:
    services, secrets = services_for(point, Site()), point_secrets([point])
    return {
        "commands": [mask_arguments(service.command, secrets) for service in services],
        "env": [mask_values(service.env, secrets) for service in services],
        "inherited_env": recorded_variables(inherited_variables(services[-1].env)),
    }
