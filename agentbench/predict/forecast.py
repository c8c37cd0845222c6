"""Runs the trials, and gives each point a summary like a measured one's."""

from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from statistics import fmean
from typing import Any

import msgspec

from agentbench.core.cores import shared_out
from agentbench.core.findings import finding
from agentbench.core.groups import grouped
from agentbench.core.records import FORMAT, ClientEvent, Event, Manifest, WindowEvent
from agentbench.predict.band import find_band, needed_host_tokens
from agentbench.predict.engines import Engines
from agentbench.predict.prepare import Case
from agentbench.predict.virtual import replay
from agentbench.results.counters import SHARES
from agentbench.results.folder import Run
from agentbench.results.metrics import figures
from agentbench.runner.sizing import host_gb, shadow_warning

_SPREAD = {"cache": SHARES, "ttft_s": ("p50", "p90"), "throughput": ("output_tps", "total_tps")}
_CUT_SHARE = 0.15

Summary = dict[str, Any]


def forecast(
    cases: list[Case],
    seeds: int,
    target_conc: int | None,
    *,
    search: bool,
    trials: list[list[Summary]] | None = None,
) -> list[Summary]:
    """`trials` are each case's figures, where they have been made already. Searches use the fast model."""
    arms = grouped(cases, lambda case: case.point.arm)
    work: dict[Any, Callable[[], Any]] = {}
    for name, same in arms.items():
        top = max(same, key=lambda case: case.point.conc)
        sets_own_load = top.point.isl or top.trial.traces[0].open_loop
        if search and top.searchable and top.point.dram_gb and not sets_own_load:
            # The arguments of its highest concurrency, whose limit on sequences is the least in the way.
            work["band", name] = partial(_band, top)
            work["dram", name] = partial(_dram, top, target_conc or top.point.conc)
    work |= {
        (number, more): partial(trial_figures, case, more)
        for number, case in enumerate(() if trials else cases)
        for more in range(seeds)
    }
    tasks = list(work.values())
    done = dict(zip(work, shared_out(lambda number: tasks[number](), len(tasks), worth_it=True), strict=True))
    return [
        _summary(case, trials[number] if trials else [done[number, more] for more in range(seeds)])
        | {kind: done.get((kind, case.point.arm)) for kind in ("band", "dram")}
        for number, case in enumerate(cases)
    ]


def _band(case: Case) -> dict[str, Any]:
    return asdict(find_band(case.trial))


def _dram(case: Case, conc: int) -> dict[str, Any]:
    tokens = needed_host_tokens(replace(case.trial, conc=conc))
    return {
        "conc": conc,
        "host_tokens": tokens,
        "dram_gb": host_gb(case.point, case.trial.setup.tiers, tokens),
    }


def trial_figures(case: Case, more: int, engines: Engines | None = None) -> Summary:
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
        found["cache"] |= dict(zip(SHARES, outcome.shares, strict=True))
    return found | {"preemptions": outcome.preemptions}


def _summary(case: Case, seeds: list[Summary]) -> Summary:
    tiers, sizes, selection = case.trial.setup.tiers, case.sizes, case.selection
    findings = []
    if warning := shadow_warning(case.point, tiers.gpu_tokens, tiers.host_tokens):
        findings.append(finding("offload-too-small", "warning", warning, ""))
    if selection.left_out:
        share = f"{selection.left_out} of {selection.used + selection.left_out}"
        seen = f"For the limit of {selection.max_context_tokens:,} tokens, {share} traces were left out."
        findings.append(finding("traces-left-out", "warning", seen, ""))
    mean = _mean(seeds)
    if (cut := mean["requests"]["cut"] / max(1, sum(mean["requests"].values()))) > _CUT_SHARE:
        seen = f"{cut:.0%} of the requests would still be running at the end."
        findings.append(finding("requests-cut", "warning", seen, "TTFT leaves them out, and so is too low."))
    mean["requests"] = {status: round(count) for status, count in mean["requests"].items()}
    spread = {
        f"{group}.{name}": [min(known), max(known)] if known else None
        for group, names in _SPREAD.items()
        for name in names
        for known in [[one[group][name] for one in seeds if one[group][name] is not None]]
    }
    assert sizes.gpu and sizes.host
    return {
        "format": FORMAT,
        "simulated": True,
        "dry": bool(case.point.dry),
        "predicted": True,
        "valid": True,
        "point": case.point.labels(),
        "findings": msgspec.to_builtins(findings),
        **mean,
        "expected_cache": None,
        "host_tier_proven": None,
        "traces": msgspec.to_builtins(selection),
        "seeds": len(seeds),
        "spread": spread,
        "capacity": {
            "engines": case.point.engines,
            "gpu_tokens": tiers.gpu_tokens,
            "gpu_source": sizes.gpu[1],
            "host_tokens": tiers.host_tokens,
            "host_usable_tokens": tiers.usable_host_tokens,
            "host_source": sizes.host[1],
            "kv_bytes_per_token": sizes.kv and sizes.kv.token_bytes,
            "block_tokens": tiers.block_tokens,
        },
    }


def _mean(values: list[Any]) -> Any:
    if isinstance(values[0], dict):
        return {key: _mean([value[key] for value in values]) for key in values[0]}
    known = [value for value in values if value is not None]
    return (known[0] if len(set(known)) == 1 else fmean(known)) if known else None
