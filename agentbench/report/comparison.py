"""A comparison for a terminal or a program."""

from collections.abc import Iterator
from statistics import fmean
from typing import Any

from agentbench.compare.arms import Side
from agentbench.compare.comparison import Comparison
from agentbench.compare.differences import Difference
from agentbench.compare.gate import Gate, Limits
from agentbench.compare.objections import who_has
from agentbench.compare.ratios import SMALLEST_WIN, Pair, Ratio
from agentbench.core.text import ABSENT, columns, listed, markdown, number, one_line, percent, wrapped
from agentbench.report import answer
from agentbench.report.table import banners
from agentbench.results.counters import SHARES
from agentbench.results.metrics import Metric

EXPECTED = (*SHARES, "delivered_share")
LEGEND = (
    "Each ratio is arm / baseline. The 95% confidence intervals hold jointly, so more arms and "
    "concurrencies widen them. Latencies are over the requests that both completed. "
    f"A verdict needs the whole interval to lie more than {SMALLEST_WIN:.0%} from 1."
)


def _shares(side: Side, *, expected: bool) -> dict[str, float | None]:
    """The mean over its repeats."""
    each = [result.expected_cache if expected else result.figures.cache for result in side.results]
    found = {name: [getattr(one, name, None) for one in each] for name in (EXPECTED if expected else SHARES)}
    return {name: None if None in values else fmean(n or 0 for n in values) for name, values in found.items()}


def _cache_rows(pair: Pair) -> Iterator[list[str]]:
    for title, expected, names in (
        ("GPU / host / computed", False, SHARES),
        ("  expected of its caches", True, SHARES),
        ("host reuse delivered", True, ("delivered_share",)),
    ):
        sides = [_shares(side, expected=expected) for side in (pair.baseline, pair.arm)]
        if not expected or any(side[name] is not None for side in sides for name in names):
            cells = (" / ".join(percent(side[name], 0) for name in names) for side in sides)
            yield [title, *cells, "", "", ""]


def value_text(metric: Metric, value: float | None) -> str:
    return ABSENT if value is None else f"{number(value, metric.scale)} {metric.unit}"


def ratio_text(ratio: float) -> str:
    return f"{ratio:.2e}" if not 0.002 <= ratio < 1e4 else f"{ratio:.3f}" if ratio < 10 else f"{ratio:.1f}"


def interval_text(ratio: Ratio) -> str:
    return " to ".join(map(ratio_text, ratio.interval)) if ratio.interval else ABSENT


def basis(pair: Pair) -> str:
    """What a pair's figures rest on."""
    repeats = len(pair.baseline.results), len(pair.arm.results)
    parts = list(dict.fromkeys(mark for result in pair.results for mark in result.marks))
    if pair.shared_share is not None:
        parts.append(f"{pair.shared_share:.0%} of the requests in common" if pair.paired else "not paired")
    return ", ".join(parts + [f"{repeats[1]} runs against {repeats[0]}"] * (max(repeats) > 1))


def difference_text(difference: Difference, comparison: Comparison) -> tuple[str, str]:
    """The setting, and who has which value."""
    # With no pairs, the arms share no concurrency, and each is taken at its capacity.
    everywhere = set(difference.concs) >= {pair.conc for pair in comparison.pairs}
    where = "" if everywhere else f" (concurrency {listed(difference.concs)})"
    kind = {"argument": "", "server": "the server's "}.get(difference.kind, f"{difference.kind} ")
    return one_line(f"{kind}{difference.name}{where}"), one_line(who_has(list(difference.values)))


def as_json(comparison: Comparison) -> list[dict[str, Any]]:
    return [
        {
            "conc": pair.conc,
            "metric": ratio.metric.name,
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
            "baseline_cache": _shares(pair.baseline, expected=False),
            "arm_cache": _shares(pair.arm, expected=False),
            "baseline_expected_cache": _shares(pair.baseline, expected=True),
            "arm_expected_cache": _shares(pair.arm, expected=True),
            "simulated": any(result.simulated for result in pair.results),
            "dry": any(result.dry for result in pair.results),
            "valid": all(result.valid for result in pair.results),
            "forced": bool(comparison.plan.objections),
        }
        for pair in comparison.pairs
        for ratio in pair.ratios
    ]


def _banners(comparison: Comparison) -> list[str]:
    return banners(result for arm in comparison.plan.arms for result in arm.results)


def opening(comparison: Comparison) -> list[str]:
    said = [line for sentence in left_out(comparison) for line in wrapped(sentence)]
    lines = [*_banners(comparison), *said, *answer.as_lines(comparison.answer)]
    return lines[lines[:1] == [""] :]


def tables(comparison: Comparison) -> list[str]:
    lines = ["", *wrapped(LEGEND)] if comparison.evidence else []
    for pair in comparison.evidence:
        baseline, arm = pair.baseline.arm.name, pair.arm.arm.name
        rows = [["", baseline, arm, "ratio", "95% interval", "verdict"]]
        for r in pair.telling:
            values = (value_text(r.metric, value) for value in (r.baseline_value, r.arm_value))
            rows.append([r.metric.name, *values, ratio_text(r.ratio), interval_text(r), r.verdict])
        rows += _cache_rows(pair)
        lines += ("", f"Concurrency {pair.conc}: {arm} against {baseline} ({basis(pair)})")
        lines += (f"  {row}" for row in columns(rows, left=1))
    return lines


def left_out(comparison: Comparison) -> list[str]:
    return [f"Not compared: {reason}" for reason in comparison.plan.left_out]


def remarks(comparison: Comparison) -> list[str]:
    """All that follows the tables."""
    lines: list[str] = []
    for labelled, title in (
        (False, "Differences beyond the arms' labels"),
        (True, "Differences that the labels set"),
    ):
        found = [difference_text(d, comparison) for d in comparison.differences if d.labelled == labelled]
        lines += ("", f"{title}:") if found else () if labelled else ("", f"{title}: none recorded.")
        lines += (f"  {name}: [{values}]" for name, values in found)
    for title, said in (("Overruled by --force", comparison.plan.objections), ("Notes", comparison.notes)):
        lines += ("", f"{title}:") if said else ()
        lines += (line for note in said for line in wrapped(note, "  - ", "    "))
    return lines


def gate_lines(gate: Gate, limits: Limits) -> list[str]:
    """The verdict, and then its reasons."""
    limit, *others = (f"{share * 100:g}%" for share in set(limits.values()))
    limit = "its limit" if others else limit
    if gate.unjudged:
        reasons = (f"  {why}" for why in gate.unjudged)
        return [f"Undecided: a regression of more than {limit} cannot be ruled out.", *reasons]
    past = [
        f"  {r.metric.name} of {pair.arm.arm.name} at concurrency {pair.conc} is {r.loss:.1%} worse "
        f"({f'limit {limits[r.metric] * 100:g}%, ' * bool(others)}ratio {ratio_text(r.ratio)}, "
        f"interval {interval_text(r)})"
        for pair, r in gate.past
    ]
    if gate.status:
        return [f"Failed: worse than the baseline by more than {limit}.", *past]
    noise = ["These are past it, but within the noise:", *past] if past else []
    return [f"Passed: nothing is detectably worse than the baseline by more than {limit}.", *noise]


def as_markdown(comparison: Comparison, verdict: list[str]) -> str:
    """For a job's summary. `verdict` has the gate's lines, if there is one."""
    lines = [f"### {markdown(verdict[0]) if verdict else 'Comparison'}", ""]
    lines += (f"- {markdown(line.strip())}" for line in (*verdict[1:], *left_out(comparison)))
    lines += (line for banner in _banners(comparison) for line in ("", banner))
    lines += ("", *answer.as_markdown(comparison.answer), "", "<details><summary>All ratios</summary>", "")
    rows = [["conc", "arm", "baseline", "metric", "arm's", "baseline's", "ratio", "95% interval", "verdict"]]
    for pair, r in ((one, ratio) for one in comparison.pairs for ratio in one.telling):
        names = str(pair.conc), pair.arm.arm.name, pair.baseline.arm.name, r.metric.name
        values = (value_text(r.metric, value) for value in (r.arm_value, r.baseline_value))
        rows.append([*names, *values, ratio_text(r.ratio), interval_text(r), r.verdict])
    return "\n".join((*lines, *answer.markdown_table(rows), "", LEGEND, "", "</details>", "", ""))
