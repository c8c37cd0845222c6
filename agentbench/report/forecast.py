"""A prediction, as text."""

from agentbench.core.groups import grouped
from agentbench.core.text import DRY, columns, listed, number, one_line, percent, tokens_text, wrapped
from agentbench.predict.band import BAND_SHARE, Band
from agentbench.predict.forecast import PredictedCapacity, Prediction
from agentbench.report.table import arm_finding_lines, heads
from agentbench.results.counters import SHARES
from agentbench.results.metrics import OUTPUT, TOTAL, TPOT, TTFT
from agentbench.simulator.reuse import ENOUGH_SHARE

PREDICTED = "PREDICTED by the simulator's model: nothing here was measured, and times are rough."
_PREDICTED_DRY = (
    "PREDICTED by vLLM's own scheduler, with simulated step times: nothing here was measured. A band or a "
    "DRAM size comes from the fast model, at vLLM's sizes."
)
_METRICS = (TTFT.at(50), TTFT.at(90), TPOT.at(50), OUTPUT, TOTAL)


def render(summaries: list[Prediction]) -> str:
    arms = grouped(summaries, _arm)
    varying = [i for i, words in enumerate(zip(*arms, strict=True)) if len(set(words)) > 1] or [3]
    names = {arm: one_line(" ".join(filter(None, (arm[i] for i in varying)))) for arm in arms}
    first = summaries[0]
    title = [word for i, word in enumerate(next(iter(arms))) if word and i not in varying]
    title += sorted({f"traces: {summary.traces.source}" for summary in summaries if summary.traces})
    upper, lower, _ = zip(*heads(_METRICS), strict=True)
    rows = [["", "", "prompt from", "", "", *upper], ["", "conc", "GPU", "host", "computed", *lower]]
    rows += (
        _row(names[arm], summary)
        for arm, same in arms.items()
        for summary in sorted(same, key=lambda s: s.point.conc)
    )
    lines = [_PREDICTED_DRY, DRY] if first.dry else [PREDICTED]
    lines += (one_line(", ".join(title)), "", *columns(rows, left=1))
    if first.seeds > 1:
        lines.append(f"Each figure is the mean of {first.seeds} seeds, with their range in brackets.")
    for arm, same in arms.items():
        remarks = (line for text in _remarks(same) for line in wrapped(text, "  ", "    "))
        lines += ("", f"{names[arm]}:", *remarks)
    lines += map(one_line, arm_finding_lines(summaries, but="traces-left-out"))  # which is among the caveats
    return "\n".join(lines)


def _remarks(arm: list[Prediction]) -> list[str]:
    top = max(arm, key=lambda summary: summary.point.conc)  # from which both searches were made
    said = [_capacity(top.capacity), *_band(top.band), *_dram(top)]
    preempted = [f"{n:,.0f} at conc {s.point.conc}" for s in arm if (n := s.figures.preemptions)]
    return [*said, f"Preemptions: {listed(preempted)}."] if preempted else said


def _arm(summary: Prediction) -> tuple[str, ...]:
    p = summary.point
    return (
        p.key or "",
        f"{p.isl}/{p.osl}" if p.isl else p.scenario,
        f"{p.layout} dcp{p.dcp}",
        f"{p.offload}{' lazy' * p.lazy_offload}",
        f"{p.dram_gb:g}GB" if "dram_gb" in p.swept else "",
        f"k{p.draft_tokens}" if "draft_tokens" in p.swept else "",
        "" if p.spec_decoding == "none" else p.spec_decoding or "",
        p.variant or "",
    )


def _row(name: str, summary: Prediction) -> list[str]:
    def share(key: str) -> str:
        ends = summary.seeds > 1 and summary.spread[f"cache.{key}"]
        among = f" ({ends[0] * 100:.0f}-{ends[1] * 100:.0f})" if ends else ""
        return percent(getattr(summary.figures.cache, key), 0) + among

    # Two digits are all that a prediction can back.
    rough = (number((value := m.of(summary.figures)) and float(f"{value * m.scale:.2g}")) for m in _METRICS)
    return [name, str(summary.point.conc), *map(share, SHARES), *rough]


def _capacity(found: PredictedCapacity) -> str:
    whose = "The" if found.engines == 1 else f"On each of {found.engines} engines, the"
    said = f"{whose} GPU holds {tokens_text(found.gpu_tokens)} tokens ({found.gpu_source})"
    if found.host_tokens:
        said += f", and the host {tokens_text(found.host_tokens)} ({found.host_source})"
    if found.host_usable_tokens < found.host_tokens:
        said += f", of which it fills {tokens_text(found.host_usable_tokens)} before it evicts"
    return f"{said}."


def _band(band: Band | None) -> list[str]:
    if not band:
        return []
    peak = f"{band.peak_share:.0%} at {band.peak}"
    if band.low is None:
        most = f": at most {peak}" if band.peak_share >= 0.005 else ""
        return [
            f"No band: from concurrency {band.tried[0]} to {band.tried[1]}, the host never serves "
            f"{BAND_SHARE:.0%} of the prompt tokens{most}."
        ]
    high = band.high or f"over {band.tried[1]}"
    return [
        f"Predicted band: concurrency {band.low} to {high}, where the host serves "
        f"{BAND_SHARE:.0%} of the prompt tokens or more, with a peak of {peak}.",
        f"Worth measuring: --conc {','.join(map(str, band.suggested))}",
    ]


def _dram(summary: Prediction) -> list[str]:
    if not (needed := summary.dram):
        return []
    conc, wait = f"Concurrency {needed.conc}", f"p90 TTFT is then {number(needed.ttft_p90_s)} s"
    aim = "the target" if summary.figures.slo else f"{ENOUGH_SHARE:.0%} of the possible reuse"
    if needed.dram_gb is None:
        return [f"{conc} misses the target with any amount of DRAM: without a limit, {wait}."]
    if not needed.host_tokens:
        return [f"{conc} needs no DRAM: the GPU alone gives {aim}, and {wait}."]
    rough_gb = float(f"{needed.dram_gb:.2g}")
    return [
        f"{conc} needs about {rough_gb:,g} GB of DRAM ({tokens_text(needed.host_tokens)} tokens) for {aim}; "
        f"it has {summary.point.dram_gb:,.4g}. At that size {wait.replace(' then', '')}."
    ]
