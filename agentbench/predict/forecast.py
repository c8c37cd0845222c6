"""Runs the trials, and gives each point a summary like a measured one's."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from operator import attrgetter
from statistics import fmean, median_high
from typing import Any

import msgspec
from msgspec import structs

from agentbench.core.cores import shared_out
from agentbench.core.findings import finding
from agentbench.core.groups import grouped
from agentbench.core.records import FORMAT, ClientEvent, Event, Manifest, WindowEvent
from agentbench.core.terms import Terms
from agentbench.core.text import counting
from agentbench.predict.band import (
    UNLIMITED_TOKENS,
    Band,
    find_band,
    has_enough_reuse,
    needed_host_tokens,
    with_host,
)
from agentbench.predict.capacity import capacity, settled
from agentbench.predict.engines import Engines
from agentbench.predict.prepare import Case
from agentbench.predict.virtual import Trial, replay
from agentbench.results.bracket import Guess, bracket
from agentbench.results.counters import SHARES
from agentbench.results.figures import figures
from agentbench.results.folder import Run
from agentbench.results.metrics import OUTPUT, PERCENTS, TOTAL, TTFT
from agentbench.results.slo import typical
from agentbench.results.summary import CacheShares, Figures, Summary
from agentbench.runner.sizing import host_gb, shadow_warning
from agentbench.validity.measurement import check_hashes
from agentbench.workload.corpus import few_traces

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
    host_tokens: int | None  # None: no size meets the target
    dram_gb: float | None
    ttft_p90_s: float | None  # at that size, or else without a limit


class Prediction(Summary, frozen=True, kw_only=True):
    seeds: int
    spread: dict[str, list[float] | None]  # the least and the most over the seeds, by a figure's path
    capacity: PredictedCapacity
    band: Band | None
    dram: NeededDram | None
    caveats: tuple[str, ...]
    terms: Terms


Tried = tuple[Case, list[Figures]]  # for each seed


def forecast(
    cases: list[Case],
    seeds: int,
    target_conc: int | None,
    *,
    search: bool,
    trials: list[list[Figures]] | None = None,
) -> list[Prediction]:
    """`trials` are each case's figures, where they have been made already. Searches use the fast model."""
    if not trials:
        work = {
            (n, more): partial(trial_figures, case, more)
            for n, case in enumerate(cases)
            for more in range(seeds)
        }
        done = _shared("Trials", work)
        trials = [[done[n, more] for more in range(seeds)] for n in range(len(cases))]
    arms = grouped(zip(cases, trials, strict=True), lambda tried: tried[0].point.arm)
    searches: dict[Any, Callable[[], Any]] = {}
    for name, listed in arms.items():
        # The arguments of its highest concurrency, whose limit on sequences is the least in the way.
        top = max((case for case, _ in listed), key=lambda case: case.point.conc)
        if search and top.searchable and not top.trial.traces[0].open_loop:
            searches["sizes", name] = partial(_sizes, listed, target_conc)
            if top.point.dram_gb and not top.point.isl:
                searches["band", name] = partial(find_band, top.trial)
    found = _shared("Searches", searches)
    sizes = {name: found.get(("sizes", name), ({}, None)) for name in arms}
    further = ((_at(arms[name], conc), one) for name in arms for conc, one in sizes[name][0].items())
    tried = [*zip(cases, trials, strict=True), *further]
    few = few_traces(
        cases[0].trial.traces, cases[0].trial.scenario, max(case.point.conc for case, _ in tried)
    )
    return [
        _prediction(case, figures, found.get(("band", case.point.arm)), sizes[case.point.arm][1], few)
        for case, figures in tried
    ]


def _shared(what: str, work: Mapping[Any, Callable[[], Any]]) -> dict[Any, Any]:
    tasks = list(work.values())
    with counting(what, len(tasks)) as step:
        done = shared_out(lambda number: tasks[number](), len(tasks), worth_it=True, on_done=step)
    return dict(zip(work, done, strict=True))


def _sizes(
    listed: list[Tried], target_conc: int | None
) -> tuple[dict[int, list[Figures]], NeededDram | None]:
    """The further points that settle an arm's capacity, and the DRAM that it needs."""
    (first, trials), more = listed[0], dict[int, list[Figures]]()
    conc = max(case.point.conc for case, _ in listed)

    def meets(conc: int) -> bool:
        more[conc] = [trial_figures(_at(listed, conc), seed) for seed in range(len(trials))]
        return _meets(more[conc])

    # A dry trial is of another model, so a bracket must not mix it with these.
    if (slo := first.terms.slo) and not first.point.dry:
        guess = Guess(capacity(lambda conc: _at(listed, conc).trial, slo), True)
        verdicts = settled(meets, {case.point.conc: _meets(figures) for case, figures in listed}, guess)
        conc = conc if conc > 1 else bracket(verdicts).met or 1
    has_tier = first.point.dram_gb and not first.point.isl
    return more, _dram(_at(listed, target_conc or conc), len(trials)) if has_tier else None


def _at(listed: list[Tried], conc: int) -> Case:
    return min((case for case, _ in listed), key=lambda case: abs(case.point.conc - conc)).at(conc)


def _meets(seeds: list[Figures]) -> bool:
    return bool(typical([one.slo for one in seeds if one.slo]).met)


def _dram(case: Case, seeds: int) -> NeededDram:
    def figures_with(trial: Trial) -> list[Figures]:
        return [
            trial_figures(replace(case, trial=trial), more) for more in range(seeds if case.terms.slo else 1)
        ]

    trial, tokens = case.trial, None
    if not case.terms.slo:
        tokens = needed_host_tokens(trial, has_enough_reuse(trial))
    elif _meets(figures_with(with_host(trial, UNLIMITED_TOKENS))):
        tokens = needed_host_tokens(trial, lambda sized: _meets(figures_with(sized)))
    at_size = figures_with(with_host(trial, UNLIMITED_TOKENS if tokens is None else tokens))
    size_gb = None if tokens is None else host_gb(case.point, trial.setup.tiers, tokens)
    waits_s = [one.ttft_s.p90 for one in at_size if one.ttft_s.p90]
    return NeededDram(trial.conc, tokens, size_gb, median_high(waits_s) if waits_s else None)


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
        open_loop=trial.traces[0].open_loop,
        terms=case.terms,
    )
    events: list[Event] = [WindowEvent(outcome.open_s, end_s), ClientEvent(end_s, 0.0, 0.0, 0.0, [])]
    found = figures(Run(manifest, outcome.requests, [], events))
    if any(outcome.prompt_tokens):
        gpu, host, computed = outcome.shares
        found = structs.replace(found, cache=CacheShares(gpu, host, computed, found.cache.ideal_share))
    return structs.replace(found, preemptions=outcome.preemptions)


def _prediction(
    case: Case, seeds: list[Figures], band: Band | None, dram: NeededDram | None, few: list[str]
) -> Prediction:
    tiers, sizes, selection = case.trial.setup.tiers, case.sizes, case.selection
    findings = []
    if warning := shadow_warning(case.point, tiers.gpu_tokens, tiers.host_tokens):
        findings.append(finding("offload-too-small", "warning", warning, ""))
    if selection.left_out:
        share = f"{selection.left_out} of {selection.used + selection.left_out}"
        seen = f"For the limit of {selection.max_context_tokens:,} tokens, {share} traces were left out."
        findings.append(finding("traces-left-out", "warning", seen, ""))
    findings += check_hashes(selection)
    slo = typical([one.slo for one in seeds if one.slo]) if case.terms.slo else None
    mean: Figures = structs.replace(_mean([structs.replace(one, slo=None) for one in seeds]), slo=slo)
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
        terms=case.terms,
        caveats=(*case.caveats, *few),
    )


def _mean(values: list[Any]) -> Any:
    if isinstance(values[0], msgspec.Struct):
        return type(values[0])(**_mean(list(map(structs.asdict, values))))
    if isinstance(values[0], dict):
        return {key: _mean([value[key] for value in values]) for key in values[0]}
    known = [value for value in values if value is not None]
    return (known[0] if len(set(known)) == 1 else fmean(known)) if known else None
