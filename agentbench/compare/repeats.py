"""Which points of a sweep are worth another run."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import permutations

from agentbench.compare.arms import Side, find_arms
from agentbench.compare.comparison import comparer, plan_comparison, standard_of, without_objections
from agentbench.compare.noise import RUN_SPREAD, Standard, margin
from agentbench.compare.payoff import Compare, host_served, offload_pairs, pays
from agentbench.compare.ratios import Pair
from agentbench.core.groups import grouped
from agentbench.inputs.result import Result

# A smaller difference is not worth a node's hours to find.
_WORTH_HAVING = 0.10
# Every metric must rule such a difference out, so they need not share the error rate.
_EACH_ALONE = Standard(RUN_SPREAD, intervals=1)


def worth_repeating(results: list[Result]) -> list[Result]:
    """One result for each point that should be run once more, in the order given.

    Noisy arms may stay open for any number of runs, so the caller needs a budget.
    """
    plan = without_objections(plan_comparison(find_arms(results), None))
    compare = _sequential(standard_of(plan.held, RUN_SPREAD))
    wanted = {
        side.results[0]
        for contest in plan.held
        for pair in _deciding([side for side in contest.sides if side.measured], compare)
        if _is_open(pair)
        for side in (pair.baseline, pair.arm)
    }
    return [result for result in results if result in wanted]


def _sequential(standard: Standard) -> Compare:
    """To stop at the first verdict would give chance a try each round, so the nth gets 1/n² of the error."""
    known = comparer(standard)

    def compare(baseline: Side, arm: Side) -> Pair:
        pair, runs = known(baseline, arm), min(len(baseline.results), len(arm.results))
        stricter = replace(standard, intervals=standard.intervals * runs**2)
        ratios = [replace(r, margin=margin(r.noise, stricter)) if r.noise else r for r in pair.ratios]
        return replace(pair, ratios=ratios)

    return compare


def _deciding(sides: list[Side], compare: Compare) -> Iterator[Pair]:
    """The pairs on which it hangs who wins at this concurrency, and whether offload pays there."""
    pairs = [compare(baseline, arm) for baseline, arm in permutations(sides, 2)]
    losers = {pair.arm for pair in pairs if pair.decided("worse")}
    contenders = [side for side in sides if side not in losers]
    # While several may win, how each stands against the losers names no winner.
    rivals = contenders if len(contenders) > 1 else sides
    yield from (pair for pair in pairs if pair.arm in contenders and pair.baseline in rivals)
    for same in grouped(offload_pairs(sides, compare), lambda pair: pair.baseline).values():
        if not any(map(pays, same)):
            yield from (pair for pair in same if host_served(pair.arm))


def _is_open(pair: Pair) -> bool:
    """One without an interval is not: it needs longer runs, not more."""
    reach = (max(r.ratio, 1 / r.ratio) * margin(r.noise, _EACH_ALONE) for r in pair.telling if r.noise)
    return not (pair.decided("better") or pair.decided("worse")) and max(reach, default=1) > 1 + _WORTH_HAVING
