"""Whether a gain can be credited to offload."""

from collections.abc import Callable, Iterator
from operator import attrgetter

from agentbench.compare.arms import Side
from agentbench.compare.ratios import Pair
from agentbench.results.metrics import INTERACTIVITY, PER_GPU, PERCENTS, TPOT, TTFT

Compare = Callable[[Side, Side], Pair]  # the second against the first

# Below this share of the prompt tokens, the host tier cannot be the cause of a gain.
_LEAST_HOST_SHARE = 0.005


def promise(side: Side) -> float:
    """Only an order among arms that the intervals leave open."""
    figures = side.results[0].figures
    rate, pace, wait = (metric.of(figures) or 1 for metric in (PER_GPU, INTERACTIVITY.at(90), TTFT.at(50)))
    return rate * pace / wait


def host_served(side: Side) -> bool:
    """Or may have, where no counter tells."""
    shares = [result.figures.cache.host_share for result in side.results]
    return any(share is None or share >= _LEAST_HOST_SHARE for share in shares)


def is_idle(side: Side) -> bool:
    return side.results[0].point.offloads and not host_served(side)


def differ_by_offload_alone(one: Side, other: Side) -> bool:
    backends = {(side.arm.labels["offload"], side.arm.labels["dram_gb"]) for side in (one, other)}
    return len(backends) > 1 and _setup(one) == _setup(other)


def _setup(side: Side) -> object:
    return [value for name, value in side.arm.labels.items() if name not in ("offload", "dram_gb", "variant")]


def without_offload(side: Side, others: list[Side]) -> list[Side]:
    """Only an arm that differs from this one by offload alone can tell whether it pays."""
    point = side.results[0].point
    if not (side.is_ranked and point.offloads):
        return []
    plain = [s for s in others if s.results[0].point.offload == "none" and differ_by_offload_alone(s, side)]
    # The draft length may follow the concurrency, so it counts only at an equal one.
    plain = [
        s
        for s in plain
        if (p := s.results[0].point).conc != point.conc or p.draft_tokens == point.draft_tokens
    ]
    for same in map(attrgetter, ("point.variant", "point.key", "source")):
        plain = [s for s in plain if same(s.results[0]) == same(side.results[0])] or plain
    return plain


def offload_pairs(sides: list[Side], compare: Compare) -> Iterator[Pair]:
    """Each offloading arm against its setup without offload: of several, the best."""
    for side in sides:
        plain = without_offload(side, sides)
        if plain and (pair := compare(max(plain, key=promise), side)).has_intervals:
            yield pair


def pays(pair: Pair) -> bool:
    """It may cost TPOT, since more requests then run at once."""
    verdicts = {ratio.verdict for ratio in pair.telling if ratio.metric not in map(TPOT.at, PERCENTS)}
    return host_served(pair.arm) and "better" in verdicts and "worse" not in verdicts
