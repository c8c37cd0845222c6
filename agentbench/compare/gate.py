"""The verdict of --fail-on-regression."""

from agentbench.compare.comparison import Comparison
from agentbench.compare.ratios import Pair
from agentbench.compare.shown import interval_text, marks, ratio_text
from agentbench.core.groups import grouped
from agentbench.core.text import listed

# So far past the limit, an undecided metric is too much to wave through as noise.
_FAR_PAST_SHARE = 0.25


def gate(comparison: Comparison, limit_share: float) -> tuple[int, list[str]]:
    """The exit status, and why. What could not be judged is no pass."""
    past = [(pair, ratio) for pair in comparison.pairs for ratio in pair.telling if ratio.loss > limit_share]

    def said(decided: bool) -> list[str]:
        return [
            f"  {r.metric} of {pair.arm.arm.name} at concurrency {pair.conc} is {r.loss:.1%} worse "
            f"(ratio {ratio_text(r.ratio)}, interval {interval_text(r)})"
            for pair, r in past
            if (r.verdict == "worse") == decided
        ]

    limit = f"{limit_share * 100:g}%"
    if said(True):
        return 1, [f"Failed: worse than the baseline by more than {limit}.", *said(True)]
    unjudged = [
        f"  {pair.arm.arm.name} at concurrency {pair.conc}: {why}"
        for pair in comparison.pairs
        if (why := _unjudged(pair, limit_share))
    ]
    baselines = {pair.baseline.arm for pair in comparison.pairs}
    unjudged += (
        f"  only {side.arm.name} has concurrency {contest.conc}"
        for contest in comparison.unmatched
        for side in contest.baselines
        if comparison.twins or side.arm in baselines
    )
    # A third arm keeps a concurrency matched, though one of the others has no point there.
    for baseline, pairs in grouped(comparison.pairs, lambda pair: pair.baseline.arm).items():
        unjudged += (
            f"  {arm.name} lacks concurrency {conc}, which {baseline.name} has"
            for arm in dict.fromkeys(pair.arm.arm for pair in pairs)
            for conc in sorted({pair.conc for pair in pairs} - {one.point.conc for one in arm.results})
        )
    if unjudged:
        return 3, [f"Undecided: a regression of more than {limit} cannot be ruled out.", *unjudged]
    noise = ["These are past it, but within the noise:", *said(False)] if past else []
    return 0, [f"Passed: nothing is detectably worse than the baseline by more than {limit}.", *noise]


def _unjudged(pair: Pair, limit_share: float) -> str | None:
    if "INVALID" in marks(pair):
        return "a point is invalid"
    if pair.lacking:
        return f"only one side observed {listed(pair.lacking)}"
    if not any(ratio.interval for ratio in pair.ratios):
        return "there is no interval"
    far = [r for r in pair.telling if r.loss > limit_share + (_FAR_PAST_SHARE if r.interval else 0)]
    return f"{far[0].metric} is {far[0].loss:.0%} worse, on too little evidence" if far else None
