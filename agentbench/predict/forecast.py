"""Runs the trials, and gives each point a summary like a measured one's."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from operator import attrgetter
from statistics import fmean
from typing import Any

import msgspec
from msgspec import structs

from agentbench.core.cores import shared_out
from agentbench.core.findings import finding
from agentbench.core.groups import grouped
from agentbench.core.records import FORMAT, ClientEvent, Event, Manifest, WindowEvent
from agentbench.predict.band import Band, find_band, needed_host_tokens
from agentbench.predict.engines import Engines
from agentbench.predict.prepare import Case
from agentbench.predict.virtual import replay
from agentbench.results.counters import SHARES
from agentbench.results.figures import figures
from agentbench.results.folder import Run
from agentbench.results.metrics import OUTPUT, PERCENTS, TOTAL, TTFT
from agentbench.results.summary import CacheShares, Figures, Summary
from agentbench.runner.sizing import host_gb, shadow_warning
from agentbench.validity.measurement import check_hashes

_SPREAD = (*(f"cache.{name}" for name in SHARES), *(m.name for m in (*map(TTFT.at, PERCENTS), OUTPUT, TOTAL)))
_CUT_SHARE = 0.15


class PredictedCapacity(msgspec.Struct, frozen=True):
    engines: int
    gpu_tokens: int
    gpu_source: str
    host_tokens: int
    host_usable_tokens: int
    host_source: str
    kv_bytes_per_token: float | None
    block_tokens: int


class NeededDram(msgspec.Struct, frozen=True):
    conc: int
    host_tokens: int
    dram_gb: float


class Prediction(Summary, frozen=True, kw_only=True):
    seeds: int
    spread: dict[str, list[float] | None]  # the least and the most over the seeds, by a figure's path
    capacity: PredictedCapacity
    band: Band | None
    dram: NeededDram | None


def forecast(
    cases: list[Case],
    seeds: int,
    target_conc: int | None,
    *,
    search: bool,
    trials: list[list[Figures]] | None = None,
) -> list[Prediction]:
    """`trials` are each case's figures, where they have been made already. Searches use the fast model."""
    work: dict[Any, Callable[[], Any]] = {}
    for name, same in grouped(cases, lambda case: case.point.arm).items():
        top = max(same, key=lambda case: case.point.conc)
        sets_own_load = top.point.isl or top.trial.traces[0].open_loop
        if search and top.searchable and top.point.dram_gb and not sets_own_load:
            # The arguments of its highest concurrency, whose limit on sequences is the least in the way.
            work["band", name] = partial(find_band, top.trial)
            work["dram", name] = partial(_dram, top, target_conc or top.point.conc)
    work |= {
        (number, more): partial(trial_figures, case, more)
        for number, case in enumerate(() if trials else cases)
        for more in range(seeds)
    }
    tasks = list(work.values())
    done = dict(zip(work, shared_out(lambda number: tasks[number](), len(tasks), worth_it=True), strict=True))
    trials = trials or [[done[number, more] for more in range(seeds)] for number in range(len(cases))]
    return [
        _prediction(case, found, done.get(("band", case.point.arm)), done.get(("dram", case.point.arm)))
        for case, found in zip(cases, trials, strict=True)
    ]


def _dram(case: Case, conc: int) -> NeededDram:
    tokens = needed_host_tokens(replace(case.trial, conc=conc))
    return NeededDram(conc, tokens, host_gb(case.point, case.trial.setup.tiers, tokens))


def trial_figures(case: Case, more: int, engines: Engines | None = None) -> Figures:
    trial = replace(case.trial, seed=case.trial.seed + more)
    outcome = replay(trial, engines)
    end_s = outcome.open_s + trial.scenario.duration_s
    manifest = Manifest(
        format=FORMAT,
        simulated=True,
        started_at="",
        point=case.point,
        scenario=trial.scenario,
        seed=trial.seed,
        nonce="",
        url="",
        versions={},
        commands=[],
    )
    events: list[Event] = [WindowEvent(outcome.open_s, end_s), ClientEvent(end_s, 0.0, 0.0, 0.0, [])]
    found = figures(Run(manifest, outcome.requests, [], events))
    if any(outcome.prompt_tokens):
        gpu, host, computed = outcome.shares
        found = structs.replace(found, cache=CacheShares(gpu, host, computed, found.cache.ideal_share))
    return structs.replace(found, preemptions=outcome.preemptions)


def _prediction(case: Case, seeds: list[Figures], band: Band | None, dram: NeededDram | None) -> Prediction:
    tiers, sizes, selection = case.trial.setup.tiers, case.sizes, case.selection
    findings = []
    if warning := shadow_warning(case.point, tiers.gpu_tokens, tiers.host_tokens):
        findings.append(finding("offload-too-small", "warning", warning, ""))
    if selection.left_out:
        share = f"{selection.left_out} of {selection.used + selection.left_out}"
        seen = f"For the limit of {selection.max_context_tokens:,} tokens, {share} traces were left out."
        findings.append(finding("traces-left-out", "warning", seen, ""))
    findings += check_hashes(selection)
    mean: Figures = _mean(seeds)
    if (cut := mean.requests["cut"] / max(1, sum(mean.requests.values()))) > _CUT_SHARE:
        seen = f"{cut:.0%} of the requests would still be running at the end."
        findings.append(finding("requests-cut", "warning", seen, "TTFT leaves them out, and so is too low."))
    each = {path: [n for n in map(attrgetter(path), seeds) if n is not None] for path in _SPREAD}
    assert sizes.gpu and sizes.host
    return Prediction(
        simulated=True,
        dry=bool(case.point.dry),
        predicted=True,
        valid=True,
        point=case.point,
        findings=findings,
        figures=structs.replace(mean, requests={status: round(n) for status, n in mean.requests.items()}),
        expected_cache=None,
        host_tier_proven=None,
        traces=selection,
        seeds=len(seeds),
        spread={path: [min(known), max(known)] if known else None for path, known in each.items()},
        capacity=PredictedCapacity(
            engines=case.point.engines,
            gpu_tokens=tiers.gpu_tokens,
            gpu_source=sizes.gpu[1],
            host_tokens=tiers.host_tokens,
            host_usable_tokens=tiers.usable_host_tokens,
            host_source=sizes.host[1],
            kv_bytes_per_token=sizes.kv.token_bytes if sizes.kv else None,
            block_tokens=tiers.block_tokens,
        ),
        band=band,
        dram=dram,
    )


def _mean(values: list[Any]) -> Any:
    if isinstance(values[0], msgspec.Struct):
        return type(values[0])(**_mean(list(map(structs.asdict, values))))
    if isinstance(values[0], dict):
        return {key: _mean([value[key] for value in values]) for key in values[0]}
    known = [value for value in values if value is not None]
    return (known[0] if len(set(known)) == 1 else fmean(known)) if known else None
