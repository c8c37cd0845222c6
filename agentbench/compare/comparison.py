"""A whole comparison, ready to be shown: its pairs, what differs, the cautions and the answer."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from agentbench.compare.answer import answer
from agentbench.compare.arms import Arm, Contest, Side, find_contests
from agentbench.compare.differences import Difference, find_differences
from agentbench.compare.objections import invalid_points, objections, unknown_budgets
from agentbench.compare.ratios import SMALLEST_WIN, Pair, compare_sides
from agentbench.core.groups import grouped
from agentbench.core.text import listed
from agentbench.results.expected import MOST_REQUESTS

_NAMED_IN_ANSWER = 3
_LOST_SHARE = 0.01
_FEWEST_CONVERSATIONS = 5


@dataclass(frozen=True, slots=True, kw_only=True)
class Plan:
    contests: list[Contest]
    twins: bool
    objections: list[str]


@dataclass(frozen=True, slots=True, kw_only=True)
class Comparison:
    pairs: list[Pair]
    differences: list[Difference]
    notes: list[str]
    answer: list[str]
    unmatched: list[Contest]  # those in which some arm met no other
    twins: bool
    forced: list[str]  # the objections that were overruled


def plan_comparison(arms: list[Arm], baseline: str | None, *, gating: bool = False) -> Plan:
    contests, twins = find_contests(arms, baseline, gating=gating)
    found = grouped(((c, why) for c in contests if c.pairs() for why in objections(c)), lambda one: one[1])
    reasons = [f"At concurrency {listed(c.conc for c, _ in same)}, {why}." for why, same in found.items()]
    reasons += (f"{why}." for why in invalid_points([result for arm in arms for result in arm.results]))
    return Plan(contests=contests, twins=twins, objections=reasons)


def without_objections(plan: Plan, *, first_as_baseline: bool) -> Plan:
    """Leaves out the invalid points, and then the concurrencies that still cannot be compared."""
    kept = []
    for contest in plan.contests:
        sides = contest.valid_sides
        baselines = [side for side in sides if side.arm in [one.arm for one in contest.baselines]]
        contest = replace(contest, sides=sides, baselines=baselines or sides[:first_as_baseline])
        kept += [contest] if sides and not objections(contest) else []
    return replace(plan, contests=kept, objections=[])


def carry_out(plan: Plan) -> Comparison:
    compared: dict[tuple[Side, Side], Pair] = {}

    def known(baseline: Side, arm: Side) -> Pair:
        if (baseline, arm) not in compared:
            compared[baseline, arm] = pair = compare_sides(baseline, arm)
            compared[arm, baseline] = pair.turned()
        return compared[baseline, arm]

    held = [contest for contest in plan.contests if contest.pairs()]
    pairs = [known(baseline, arm) for contest in held for baseline, arm in contest.pairs()]
    differences = find_differences(held)
    sentences = answer(held, known, twins=plan.twins)
    if sentences and (unexplained := list(dict.fromkeys(d.name for d in differences if not d.labelled))):
        more = len(unexplained) - _NAMED_IN_ANSWER
        names = listed(unexplained[:_NAMED_IN_ANSWER] + [f"{more} more"] * (more > 0))
        sentences.append(f"The arms also differ in {names}, which may be the cause.")
    if plan.objections:
        sentences.insert(0, "FORCED: this comparison is not of like with like.")
    unmatched = [contest for contest in plan.contests if not contest.pairs()]
    notes = [*_scope(plan, unmatched), *_cautions(held, pairs)] if pairs else []
    return Comparison(
        pairs=pairs,
        differences=differences,
        notes=notes,
        answer=sentences,
        unmatched=unmatched,
        twins=plan.twins,
        forced=plan.objections,
    )


def _scope(plan: Plan, unmatched: list[Contest]) -> Iterator[str]:
    if plan.twins:
        yield (
            "The runs have arms in common, so each arm is held against its twin. --as-repeats pools them, "
            "and --baseline with one arm's name ranks them all."
        )
    alone = grouped(((side.arm.name, c.conc) for c in unmatched for side in c.sides), lambda one: one[0])
    for name, same in alone.items():
        yield f"{name} has nothing to be held against at concurrency {listed(conc for _, conc in same)}."


def _cautions(contests: list[Contest], pairs: list[Pair]) -> Iterator[str]:
    def where(chosen: list[Pair]) -> str:
        arms = grouped(chosen, lambda pair: pair.arm.arm.name)
        return "; ".join(f"{name} at {listed(pair.conc for pair in same)}" for name, same in arms.items())

    measured = [pair for pair in pairs if all(result.records for result in pair.results)]
    if len(measured) < len(pairs):
        yield (
            "Published results have no requests, so their ratios have no interval and no verdict, and their "
            "workload and launch are unchecked. Beside them, our throughput follows InferenceX's formula."
        )
    if single := [pair for pair in measured if len(pair.results) == 2]:
        yield (
            f"One run of each arm{'' if len(single) == len(measured) else f' ({where(single)})'} cannot show "
            "run-to-run variation: the intervals hold only the noise within a run. Use --repeats 3."
        )
    if few := [p for p in measured if p.conversations and p.conversations < _FEWEST_CONVERSATIONS]:
        yield f"Under {_FEWEST_CONVERSATIONS} conversations stand behind {where(few)}: others may differ."
    for lacking, same in grouped((pair for pair in pairs if pair.lacking), lambda pair: pair.lacking).items():
        yield f"For {where(same)}, only one side observed {listed(lacking)}."
    if apart := [pair for pair in measured if not pair.paired]:
        yield f"The calls cannot be paired for {where(apart)}, so those latencies are over all calls."
    if turned := [pair for pair in measured if _turns_round(pair)]:
        yield (
            f"For {where(turned)}, a decided latency points the other way over all calls, as the report "
            "draws them. The quicker arm reached later calls that the other did not: raise --duration."
        )
    sides = dict.fromkeys(side for pair in measured for side in (pair.baseline, pair.arm))
    for side in sides:
        counts = [result.figures.requests for result in side.results]
        lost = sum(count["failed"] + count["overflow"] + count["cut"] for count in counts)
        if lost > _LOST_SHARE * (total := sum(sum(count.values()) for count in counts)):
            yield (
                f"{side.arm.name} at {side.results[0].point.conc} did not complete {lost:,} of {total:,} "
                "requests. Latencies leave those out, which flatters it."
            )
    if any(r.expected_cache and r.expected_cache.partial for side in sides for r in side.results):
        yield f"Expected shares are of a point's first {MOST_REQUESTS:,} requests, and the observed of all."
    attached = dict.fromkeys(s.arm.name for s in sides if "argument" not in s.results[0].settings)
    if attached:
        yield f"The arguments and variables of an attached server are unknown ({listed(attached)})."
    for names in dict.fromkeys(filter(None, map(unknown_budgets, contests))):
        yield f"The DRAM budget of {names} is unknown, so the budgets may be unequal."
    unconfirmed = dict.fromkeys(
        side.arm.name
        for side in sides
        for result in side.results
        if any(found.level == "unknown" for found in result.findings)
    )
    if unconfirmed:
        yield f"Some checks of {listed(unconfirmed)} are undecided: agentbench check lists them."


def _turns_round(pair: Pair) -> bool:
    return any(
        r.verdict != "undecided"
        and (r.ratio - 1) * (r.unpaired - 1) < 0
        and abs(r.unpaired - 1) > SMALLEST_WIN
        for r in pair.ratios
    )
