"""A prediction, as text."""

from typing import Any

from agentbench.core.groups import grouped
from agentbench.core.point import layout
from agentbench.core.text import (
    ABSENT,
    DRY,
    columns,
    listed,
    number,
    one_line,
    percent,
    tokens_text,
    wrapped,
)
from agentbench.report.table import Summary, finding_lines
from agentbench.results.counters import SHARES

PREDICTED = "PREDICTED by the simulator's model: nothing here was measured, and times are rough."
_PREDICTED_DRY = (
    "PREDICTED by vLLM's own scheduler, with simulated step times: nothing here was measured. A band or a "
    "DRAM size comes from the fast model, at vLLM's sizes."
)


def render(summaries: list[Summary], band_share: float, enough_share: float) -> str:
    arms = grouped(summaries, _arm)
    varying = [i for i, words in enumerate(zip(*arms, strict=True)) if len(set(words)) > 1] or [3]
    names = {arm: one_line(" ".join(filter(None, (arm[i] for i in varying)))) for arm in arms}
    first = summaries[0]
    title = [word for i, word in enumerate(next(iter(arms))) if word and i not in varying]
    title += sorted({f"traces: {summary['traces']['source']}" for summary in summaries})
    rows = [
        ["", "", "prompt from", "", "", "TTFT ms", "", "TPOT ms", "tokens/s", ""],
        ["", "conc", "GPU", "host", "computed", "p50", "p90", "p50", "output", "total"],
    ]
    rows += (_row(names[arm], summary) for arm, same in arms.items() for summary in same)
    lines = [
        *([_PREDICTED_DRY, DRY] if first["dry"] else [PREDICTED]),
        one_line(", ".join(title)),
        "",
        *columns(rows, left=1),
    ]
    if first["seeds"] > 1:
        lines.append(f"Each figure is the mean of {first['seeds']} seeds, with their range in brackets.")
    for arm, same in arms.items():
        preempted = [
            f"{s['preemptions']:,.0f} at conc {s['point']['conc']}" for s in same if s["preemptions"]
        ]
        top = max(same, key=lambda summary: summary["point"]["conc"])  # from which both searches were made
        said = (*_capacity(top["capacity"]), *_band(top["band"], band_share), *_dram(top, enough_share))
        said += (f"Preemptions: {listed(preempted)}.",) if preempted else ()
        lines += ("", f"{names[arm]}:", *(line for text in said for line in wrapped(text, "  ", "    ")))
    return "\n".join((*lines, *map(one_line, finding_lines(summaries))))


def _arm(summary: Summary) -> tuple[str, ...]:
    p = summary["point"]
    return (
        p["key"],
        f"{p['isl']}/{p['osl']}" if p["isl"] else p["scenario"],
        f"{layout(p['tp'], p['ep'], p['dp_attn'], p['pp'], p['pcp'])} dcp{p['dcp']}",
        p["offload"] + " lazy" * p["lazy_offload"],
        "" if p["spec_decoding"] == "none" else p["spec_decoding"],
        p["variant"] or "",
    )


def _row(name: str, summary: Summary) -> list[str]:
    def share(key: str) -> str:
        if summary["seeds"] == 1:
            return percent(summary["cache"][key], 0)
        ends = summary["spread"][f"cache.{key}"]
        return (
            f"{percent(summary['cache'][key], 0)} ({ends[0] * 100:.0f}-{ends[1] * 100:.0f})"
            if ends
            else ABSENT
        )

    def rough(value: float | None, scale: float = 1.0) -> str:
        """Two digits are all that a prediction can back."""
        return number(value and float(f"{value * scale:.2g}"))

    return [
        name,
        str(summary["point"]["conc"]),
        *map(share, SHARES),
        *(
            rough(summary[group][key], 1e3)
            for group, key in (("ttft_s", "p50"), ("ttft_s", "p90"), ("tpot_s", "p50"))
        ),
        *(rough(summary["throughput"][key]) for key in ("output_tps", "total_tps")),
    ]


def _capacity(found: dict[str, Any]) -> list[str]:
    whose = "The" if found["engines"] == 1 else f"On each of {found['engines']} engines, the"
    said = f"{whose} GPU holds {tokens_text(found['gpu_tokens'])} tokens ({found['gpu_source']})"
    if found["host_tokens"]:
        said += f", and the host {tokens_text(found['host_tokens'])} ({found['host_source']})"
    if found["host_usable_tokens"] < found["host_tokens"]:
        said += f", of which it fills {tokens_text(found['host_usable_tokens'])} before it evicts"
    return [f"{said}."]


def _band(band: dict[str, Any] | None, least_share: float) -> list[str]:
    if not band:
        return []
    peak = f"{band['peak_share']:.0%} at {band['peak']}"
    if band["low"] is None:
        low, high = band["tried"]
        most = f": at most {peak}" if band["peak_share"] >= 0.005 else ""
        return [
            f"No band: from concurrency {low} to {high}, the host never serves {least_share:.0%} "
            f"of the prompt tokens{most}."
        ]
    high = band["high"] or f"over {band['tried'][1]}"
    return [
        f"Predicted band: concurrency {band['low']} to {high}, where the host serves "
        f"{least_share:.0%} of the prompt tokens or more, with a peak of {peak}.",
        f"Worth measuring: --conc {','.join(map(str, band['suggested']))}",
    ]


def _dram(summary: Summary, enough_share: float) -> list[str]:
    if not (needed := summary["dram"]):
        return []
    if not needed["host_tokens"]:
        return [
            f"Concurrency {needed['conc']} needs no DRAM: "
            f"the GPU alone gives {enough_share:.0%} of the possible reuse."
        ]
    rough_gb = float(f"{needed['dram_gb']:.2g}")
    return [
        f"Concurrency {needed['conc']} needs about {rough_gb:,g} GB of DRAM "
        f"({tokens_text(needed['host_tokens'])} tokens) for {enough_share:.0%} of the possible reuse; "
        f"it has {summary['point']['dram_gb']:,.4g}."
    ]
