"""A comparison for a terminal or a program."""

from statistics import fmean
from typing import Any

from agentbench.compare.arms import Side
from agentbench.compare.comparison import Comparison
from agentbench.compare.differences import Difference
from agentbench.compare.objections import who_has
from agentbench.compare.ratios import SMALLEST_WIN, Pair, Ratio
from agentbench.core.text import ABSENT, banners, columns, listed, number, one_line, percent, wrapped
from agentbench.results.counters import SHARES

LEGEND = (
    "Each ratio is arm / baseline, with its 95% interval. Latencies are over the calls that both reached. "
    f"A verdict needs the whole interval to lie more than {SMALLEST_WIN:.0%} from 1."
)


def marks(pair: Pair) -> list[str]:
    return list(dict.fromkeys(mark for result in pair.results for mark in result.marks))


def shares(side: Side, group: str = "cache") -> dict[str, float | None]:
    """The mean over its repeats."""
    names = SHARES if group == "cache" else (*SHARES, "delivered_share")
    found = {name: [(result.summary[group] or {}).get(name) for result in side.results] for name in names}
    return {
        name: None if None in values else fmean(value or 0.0 for value in values)
        for name, values in found.items()
    }


def _cache_rows(pair: Pair) -> list[list[str]]:
    def row(title: str, group: str, *names: str) -> list[str]:
        found = (shares(side, group) for side in (pair.baseline, pair.arm))
        return [title, *(" / ".join(percent(one[name], 0) for name in names) for one in found), "", "", ""]

    expected = (
        row("  expected of its caches", "expected_cache", *SHARES),
        row("host reuse delivered", "expected_cache", "delivered_share"),
    )
    return [row("GPU / host / computed", "cache", *SHARES), *(one for one in expected if "%" in "".join(one))]


def value_text(metric: str, value: float | None) -> str:
    unit, scale = ("ms", 1e3) if metric.split(".")[0].endswith("_s") else ("tok/s", 1)
    return ABSENT if value is None else f"{number(value, scale)} {unit}"


def ratio_text(ratio: float) -> str:
    return f"{ratio:.2e}" if not 0.002 <= ratio < 1e4 else f"{ratio:.3f}" if ratio < 10 else f"{ratio:.1f}"


def interval_text(ratio: Ratio) -> str:
    return " to ".join(map(ratio_text, ratio.interval)) if ratio.interval else ABSENT


def basis(pair: Pair) -> str:
    """What a pair's figures rest on."""
    repeats = len(pair.baseline.results), len(pair.arm.results)
    parts = marks(pair)
    if pair.shared_share is not None:
        parts.append(f"both reached {pair.shared_share:.0%} of the calls" if pair.paired else "not paired")
    return ", ".join(parts + [f"{repeats[1]} runs against {repeats[0]}"] * (max(repeats) > 1))


def difference_text(difference: Difference, comparison: Comparison) -> tuple[str, str]:
    """The setting, and who has which value."""
    everywhere = set(difference.concs) == {pair.conc for pair in comparison.pairs}
    where = "" if everywhere else f" (concurrency {listed(difference.concs)})"
    kind = {"argument": "", "server": "the server's "}.get(difference.kind, f"{difference.kind} ")
    return one_line(f"{kind}{difference.name}{where}"), one_line(who_has(list(difference.values)))


def as_json(comparison: Comparison) -> list[dict[str, Any]]:
    return [
        {
            "conc": pair.conc,
            "metric": ratio.metric,
            "baseline": pair.baseline.arm.name,
            "arm": pair.arm.arm.name,
            "ratio": ratio.ratio,
            "low": ratio.interval[0] if ratio.interval else None,
            "high": ratio.interval[1] if ratio.interval else None,
            "verdict": ratio.verdict,
            "baseline_value": ratio.baseline_value,
            "arm_value": ratio.arm_value,
            "unpaired_ratio": ratio.unpaired,
            "paired_share": pair.shared_share if pair.paired else None,
            "baseline_cache": shares(pair.baseline),
            "arm_cache": shares(pair.arm),
            "baseline_expected_cache": shares(pair.baseline, "expected_cache"),
            "arm_expected_cache": shares(pair.arm, "expected_cache"),
            "simulated": any(result.simulated for result in pair.results),
            "dry": any(result.dry for result in pair.results),
            "valid": all(result.valid for result in pair.results),
            "forced": bool(comparison.forced),
        }
        for pair in comparison.pairs
        for ratio in pair.ratios
    ]


def tables(comparison: Comparison) -> list[str]:
    lines = banners(result.summary for pair in comparison.pairs for result in pair.results) + wrapped(LEGEND)
    for pair in comparison.pairs:
        baseline, arm = pair.baseline.arm.name, pair.arm.arm.name
        rows = [["", baseline, arm, "ratio", "95% interval", "verdict"]]
        for r in pair.telling:
            values = (value_text(r.metric, value) for value in (r.baseline_value, r.arm_value))
            rows.append([r.metric, *values, ratio_text(r.ratio), interval_text(r), r.verdict])
        rows += _cache_rows(pair)
        lines += ("", f"Concurrency {pair.conc}: {arm} against {baseline} ({basis(pair)})")
        lines += (f"  {row}" for row in columns(rows, left=1))
    return lines


def remarks(comparison: Comparison) -> list[str]:
    """All that follows the tables. The answer comes last."""
    lines: list[str] = []
    for labelled, title in (
        (False, "Differences beyond the arms' labels"),
        (True, "Differences that the labels set"),
    ):
        found = [difference_text(d, comparison) for d in comparison.differences if d.labelled == labelled]
        lines += ("", f"{title}:") if found else () if labelled else ("", f"{title}: none recorded.")
        lines += (f"  {name}: [{values}]" for name, values in found)
    for title, said in (("Overruled by --force", comparison.forced), ("Notes", comparison.notes)):
        lines += ("", f"{title}:") if said else ()
        lines += (line for note in said for line in wrapped(note, "  - ", "    "))
    return [*lines, "", *(line for sentence in comparison.answer for line in wrapped(sentence))]
