"""A whole comparison, ready to be shown: its pairs, what differs, the cautions and the answer."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import comb
from operator import itemgetter

from agentbench.compare.answer import Answer, Table
from agentbench.compare.arms import Arm, Contest, Side, by_subject, find_contests, group_title, with_results
from agentbench.compare.capacity import capacities, changes, target_of, unlike
from agentbench.compare.caveats import warnings_sentence
from agentbench.compare.differences import Difference, find_differences
from agentbench.compare.noise import RUN_SPREAD, Standard
from agentbench.compare.objections import invalid_points, objections, unknown_budgets
from agentbench.compare.payoff import Compare, differ_by_offload_alone
from agentbench.compare.ratios import SMALLEST_WIN, TELLING_COUNT, Pair, compare_sides
from agentbench.compare.serving import serving_table
from agentbench.compare.steps import search_step
from agentbench.compare.winners import winners_table
from agentbench.core.groups import grouped
from agentbench.core.text import listed, one_line
from agentbench.results.expected import MOST_REQUESTS

_NAMED_IN_ANSWER = 3
_LOST_SHARE = 0.01
_FEWEST_CONVERSATIONS = 5


@dataclass(frozen=True, slots=True, kw_only=True)
class ComparisonPlan:
    arms: list[Arm]
    slo: str | None  # the target of them all
    contests: list[Contest]
    twins: bool
    objections: list[str]  # in a comparison, those that were overruled
    left_out: list[str]  # each a sentence

    @property
    def held(self) -> list[Contest]:
        return [contest for contest in self.contests if contest.pairs()]

    @property
    def unmatched(self) -> list[Contest]:
        return [contest for contest in self.contests if not contest.pairs()]


@dataclass(frozen=True, slots=True, kw_only=True)
class Comparison:
    plan: ComparisonPlan
    pairs: list[Pair]
    differences: list[Difference]
    notes: list[str]
    answer: Answer

    @property
    def evidence(self) -> list[Pair]:
        """Each arm against its baseline, and the other pairs that the answer names."""
        found: dict[object, Pair] = {}
        for pair in (*self.pairs, *(pair for table in self.answer.tables for pair in table.evidence)):
            found.setdefault(frozenset((pair.baseline.arm, pair.arm.arm, pair.conc)), pair)
        return sorted(found.values(), key=lambda pair: pair.conc)


def plan_comparison(
    arms: list[Arm], baseline: str | None, *, gating: bool = False, force: bool = False
) -> ComparisonPlan:
    """Invalid points are left out, unless forced."""
    contests, twins = find_contests(arms, baseline, gating=gating)
    results = [result for arm in arms for result in arm.results]
    invalid = [f"{why}." for why in invalid_points(with_results(arms))]
    # A gate or a twin is held against that baseline or none: another would answer another question.
    any_baseline = baseline is None and not (gating or twins)
    contests = [kept for contest in contests if (kept := _usable(contest, any_baseline, force)).sides]
    found = grouped(((c, why) for c in contests if c.pairs() for why in objections(c)), lambda one: one[1])
    reasons = [f"At concurrency {listed(c.conc for c, _ in same)}, {why}." for why, same in found.items()]
    if (slo := target_of(results)) and not reasons:
        reasons = [
            f"Over the arms, {why}." for same in by_subject(arms).values() for why in unlike(capacities(same))
        ]
    overruled, left_out = (invalid, []) if force else ([], invalid)
    return ComparisonPlan(
        arms=arms, slo=slo, contests=contests, twins=twins, objections=reasons + overruled, left_out=left_out
    )


def _usable(contest: Contest, any_baseline: bool, force: bool) -> Contest:
    def usable(side: Side) -> Side:
        return Side(side.arm, [r for r in side.results if r.valid or (force and not r.left_early)])

    kept = map(usable, contest.sides)
    sides = [side for side in kept if side.results]
    baselines = [side for side in sides if side.arm in [one.arm for one in contest.baselines]]
    return replace(contest, sides=sides, baselines=baselines or sides[:any_baseline])


def without_objections(plan: ComparisonPlan) -> ComparisonPlan:
    """Leaves out the concurrencies that cannot be compared."""
    kept = [contest for contest in plan.contests if not objections(contest)]
    return replace(plan, contests=kept, objections=[], left_out=plan.left_out + plan.objections)


def standard_of(contests: list[Contest], run_spread: float) -> Standard:
    """The answer may rest on any metric of any two arms at any concurrency, so all share the error rate."""
    pairs = sum(comb(sum(side.measured for side in contest.sides), 2) for contest in contests)
    return Standard(run_spread, intervals=TELLING_COUNT * pairs)


def comparer(standard: Standard) -> Compare:
    compared: dict[tuple[Side, Side], Pair] = {}

    def known(baseline: Side, arm: Side) -> Pair:
        if (baseline, arm) not in compared:
            compared[baseline, arm] = pair = compare_sides(baseline, arm, standard)
            compared[arm, baseline] = pair.turned()
        return compared[baseline, arm]

    return known


def carry_out(plan: ComparisonPlan, run_spread: float = RUN_SPREAD) -> Comparison:
    held = plan.held
    compare = comparer(standard_of(held, run_spread))
    pairs = [compare(baseline, arm) for contest in held for baseline, arm in contest.pairs()]
    # Arms that were searched apart may share no concurrency, so their capacities stand against each other.
    at_capacity = [
        [one.sample for one in capacities(same)] for same in by_subject(plan.arms).values() if plan.slo
    ]
    differences = find_differences(held or [Contest("", 0, sides, []) for sides in at_capacity])
    tables = list(_tables(plan, compare, run_spread))
    changed = changes(capacities(plan.arms), run_spread) if plan.twins and plan.slo else ()
    answer = Answer(tables, [*changed, *_cautions(plan, pairs, differences), *_unpaid(plan, tables)])
    notes = [*_scope(plan), *_pair_cautions(pairs, run_spread), *_arm_cautions(held, pairs)] if pairs else []
    return Comparison(plan=plan, pairs=pairs, differences=differences, notes=notes, answer=answer)


def _tables(plan: ComparisonPlan, compare: Compare, run_spread: float) -> Iterator[Table]:
    if not plan.slo:
        groups = grouped(plan.held, lambda contest: contest.group)
        yield from filter(None, (winners_table(group, same, compare) for group, same in groups.items()))
        return
    for key, arms in (subjects := by_subject(plan.arms)).items():
        refused = [] if plan.objections else unlike(capacities(arms))
        # Nobody chooses between two nights, so each has its own table, the last first.
        runs = grouped(arms, lambda arm: arm.results[0].source if plan.twins else "")
        for run, same in reversed(runs.items()):
            if found := capacities(same):
                title = one_line(f"{group_title(key, subjects)} {run}".strip())
                table = serving_table(title, plan.slo, found, refused, run_spread, compare)
                blind = (arm.results[0] for arm in same if arm.results[0].records and not capacities([arm]))
                yield replace(table, step=next((search_step(r, plan.slo, None) for r in blind), table.step))


def _cautions(plan: ComparisonPlan, pairs: list[Pair], differences: list[Difference]) -> Iterator[str]:
    """What bends the answer, and so stands beside it."""
    results = [result for arm in plan.arms for result in arm.results]
    if plan.objections:
        yield "FORCED: this comparison is not like for like."
    if not plan.slo and any(result.figures.slo for result in results):
        yield "The runs have different targets. Give one for them all with --slo."
    if plan.slo and (blind := [a.name for a in plan.arms if not capacities([a])]):
        yield f"No point of {listed(blind)} can be judged by the target: each is invalid or lacks its figure."
    if unexplained := list(dict.fromkeys(d.name for d in differences if not d.labelled)):
        more = len(unexplained) - _NAMED_IN_ANSWER
        names = listed(unexplained[:_NAMED_IN_ANSWER] + [f"{more} more"] * (more > 0))
        yield f"The arms also differ in {names}, which may be the cause."
    if warnings := warnings_sentence(pairs, plan.arms if plan.slo else []):
        yield warnings
    yield from dict.fromkeys(caveat for result in results for caveat in result.caveats)


def _unpaid(plan: ComparisonPlan, tables: list[Table]) -> Iterator[str]:
    """Its lead over an arm without offload may be that of its other labels."""
    plain = [Side(arm, arm.results) for arm in plan.arms if arm.labels["offload"] == "none"]
    for arm in (table.chosen for table in tables if plain and not plan.twins):
        if (
            arm
            and arm.results[0].point.offloads
            and not any(differ_by_offload_alone(Side(arm, arm.results), side) for side in plain)
        ):
            yield f"Whether offload pays is not shown: that needs the setup of {arm.name} without it."


def _scope(plan: ComparisonPlan) -> Iterator[str]:
    if plan.twins:
        yield (
            "The runs have arms in common, so each arm is compared with its twin. --as-repeats pools them, "
            "and --baseline with one arm's name ranks them all."
        )
    alone = grouped(((side.arm.name, c.conc) for c in plan.unmatched for side in c.sides), itemgetter(0))
    for name, same in alone.items() if not plan.slo else ():
        yield f"{name} has nothing to be compared with at concurrency {listed(conc for _, conc in same)}."


def _pair_cautions(pairs: list[Pair], run_spread: float) -> Iterator[str]:
    def where(chosen: list[Pair]) -> str:
        arms = grouped(chosen, lambda pair: pair.arm.arm.name)
        return "; ".join(f"{name} at {listed(pair.conc for pair in same)}" for name, same in arms.items())

    measured = [pair for pair in pairs if pair.measured]
    if any(result.published and not result.tool for pair in pairs for result in pair.results):
        yield (
            "Published results have no requests, so their ratios have no interval and no verdict, and their "
            "workload and launch are unchecked. Beside them, our throughput follows InferenceX's formula."
        )
    if single := [pair for pair in measured if len(pair.results) == 2]:
        yield (
            f"One run of each arm{'' if len(single) == len(measured) else f' ({where(single)})'} cannot show "
            f"run-to-run variation, so {run_spread * 100:g}% is assumed (--run-spread). "
            "Use --repeats 3 to measure it."
        )
    if few := [p for p in measured if p.conversations and p.conversations < _FEWEST_CONVERSATIONS]:
        yield f"Under {_FEWEST_CONVERSATIONS} conversations ran for {where(few)}: others may differ."
    for lacking, same in grouped(pairs, lambda pair: pair.lacking).items():
        if lacking:
            yield f"For {where(same)}, only one side observed {listed(lacking)}."
    if apart := [pair for pair in measured if not pair.paired]:
        yield f"The calls cannot be paired for {where(apart)}, so those latencies are over all calls."
    if turned := list(filter(_turns_round, measured)):
        yield (
            f"For {where(turned)}, a decided latency points the other way over all calls, as the report "
            "draws them. The quicker arm reached later calls that the other did not: raise --duration."
        )


def _arm_cautions(contests: list[Contest], pairs: list[Pair]) -> Iterator[str]:
    sides = dict.fromkeys(side for pair in pairs if pair.measured for side in (pair.baseline, pair.arm))
    for side in sides:
        counts = sum((Counter(result.figures.requests) for result in side.results), Counter())
        if (lost := counts["failed"] + counts["overflow"] + counts["cut"]) > _LOST_SHARE * counts.total():
            yield (
                f"{side.arm.name} at {side.results[0].point.conc} did not complete {lost:,} of "
                f"{counts.total():,} requests. Latencies leave those out, which flatters it."
            )
    arms = {result: side.arm.name for side in sides for result in side.results}
    if any(r.expected_cache and r.expected_cache.partial for r in arms):
        yield f"Expected shares are of a point's first {MOST_REQUESTS:,} requests, and the observed of all."
    if attached := dict.fromkeys(name for result, name in arms.items() if "argument" not in result.settings):
        yield f"The arguments and variables of an attached server are unknown ({listed(attached)})."
    for names in dict.fromkeys(filter(None, map(unknown_budgets, contests))):
        yield f"The DRAM budget of {names} is unknown, so the budgets may be unequal."
    if unconfirmed := dict.fromkeys(arms[r] for r in arms for f in r.findings if f.level == "unknown"):
        yield f"Some checks of {listed(unconfirmed)} are undecided: agentbench check lists them."


def _turns_round(pair: Pair) -> bool:
    decided = (r for r in pair.ratios if r.verdict != "undecided")
    return any((r.ratio - 1) * (r.unpaired - 1) < 0 and abs(r.unpaired - 1) > SMALLEST_WIN for r in decided)
