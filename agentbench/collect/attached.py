"""One cell of a running server, held against its golden curve."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from agentbench.collect.cell import Cell, against, caution
from agentbench.collect.method import OFF, ON, Method, Wishes, read_collection, settle
from agentbench.collect.prompts import GOLDEN_DIGEST
from agentbench.collect.send import refuse_unreal
from agentbench.collect.server import measure
from agentbench.core.endpoint import open_session
from agentbench.core.errors import InputError
from agentbench.core.findings import Finding, finding
from agentbench.core.records import ServerInfo
from agentbench.core.text import listed, tell
from agentbench.results.counters import UNKNOWN, Growth
from agentbench.runner.attach import attach
from agentbench.runner.launch import Launch
from agentbench.runner.sweep import watch_signals
from agentbench.serving.info import combined
from agentbench.sweep.choices import Choices
from agentbench.sweep.golden import Curve, Drafting, open_curves, why_undecided, with_prefix


async def check_cell(
    url: str, model: str | None, workers: Sequence[str], choices: Choices, wishes: Wishes, tolerance: float
) -> tuple[Cell, float | None, bool]:
    """With the golden length, and whether we were interrupted."""
    sweep = await attach(url, model, replace(choices, verified=True), [], workers, None)
    point, thinks = sweep.planned[0].point, choices.drafting.thinking is not False
    launch = Launch(sweep.target, point, Path())
    async with open_session() as session:
        info = combined(await launch.infos(endpoints := launch.endpoints(session)))
        so_far = Growth({}, await launch.counters(endpoints))
    if info.engine:
        raise InputError(f"The server is {info.engine}, and only vLLM's acceptance is measured.")
    refuse_unreal(info, so_far if info.synthetic is None else UNKNOWN)
    if not point.draft_tokens:
        seen = "does not speculate" if info.draft_tokens == 0 else "shows no counters of drafts"
        raise InputError(f"The server {seen}. Check its launch or, behind a router, give --metrics-url.")
    curve = _curve(info, choices.drafting)
    golden = curve.cells(thinking=thinks).get(point.draft_tokens) if curve else None
    wanted = Cell(
        mode=ON if thinks else OFF, draft_tokens=point.draft_tokens, simulated=sweep.target.simulated
    )
    method = settle(wishes, curve.path if curve else None, point.request.extra_body)
    missing = f"{curve.path.name} has no value for {wanted.title}." if curve else "No golden curve fits."
    tell(f"The curve is {curve.title(thinking=thinks)}" if curve and golden else missing)
    interrupted, two_modes = watch_signals(), bool(curve and curve.cells(thinking=not thinks))
    cell = await measure(launch, method, wanted, interrupted, two_modes=two_modes)
    found = list(cell.findings)
    if not (curve and golden):
        found.append(finding("acceptance-no-curve", "unknown", missing, "Give --golden or --model-prefix."))
    elif cell.batches:
        # A length of another mode, or a synthetic one, says nothing against the curve either.
        is_open = any(one.level == "unknown" for one in found)
        found += (*_unlike(method, cell.mode, curve), *(() if is_open else against(cell, golden, tolerance)))
    return structs.replace(cell, findings=found), golden, interrupted.is_set()


def _curve(info: ServerInfo, asked: Drafting) -> Curve | None:
    with_prefix(asked)  # refuses one that is misspelt
    claimed = structs.replace(
        info,
        spec_method=info.spec_method or asked.method,
        draft_model=info.draft_model or asked.draft_model,
        draft_sample_method=info.draft_sample_method or asked.draft_sample_method,
    )
    curves = open_curves(claimed, asked)
    if why := why_undecided(curves):
        raise InputError(f"{why} Upgrade agentbench.")
    if len(curves) > 1:
        seen = f"The server's settings leave {listed(curve.path.name for curve in curves)} open."
        raise InputError(finding("acceptance-curve-open", "warning", seen).message)
    return curves[0] if curves else None


def _unlike(method: Method, mode: str, curve: Curve) -> Iterator[Finding]:
    theirs = read_collection(curve.path)
    own = settle(Wishes(prompts=method.prompts, collection=None, max_tokens=None, batch=None), curve.path, {})
    differences = {
        "other prompts": method.prompts.digest != (theirs.prompts_sha256 if theirs else GOLDEN_DIGEST),
        f"replies of up to {own.max_tokens:,} tokens": method.max_tokens != own.max_tokens,
        "other sampling or template keys": theirs and method.recorded(mode) != own.recorded(mode),
        "sampling that it does not record": not (theirs and mode in theirs.modes),
        "a SIMULATED server": theirs and theirs.simulated,
    }
    if named := [name for name, differs in differences.items() if differs]:
        yield caution(f"The curve was measured with {listed(named)}.", "That alone can move the length.")
