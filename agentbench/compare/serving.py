"""The answer to a target: a row an arm, with the agents that it serves, and the arm to choose."""

from dataclasses import dataclass
from math import comb, inf

from msgspec.structs import replace

from agentbench.compare.answer import Row, Table, host_and_cost, times, titled, without_empty_costs
from agentbench.compare.capacity import Capacity, is_ahead, strain
from agentbench.compare.noise import Standard
from agentbench.compare.payoff import Compare, is_idle, without_offload
from agentbench.compare.ratios import Pair
from agentbench.compare.steps import next_step
from agentbench.core.groups import grouped
from agentbench.core.text import ABSENT, listed
from agentbench.inputs.result import Result
from agentbench.results.bracket import meets_target
from agentbench.results.slo import judge_percentiles

KEPT_SHARE = 0.95  # of the best capacity, by the budget that is named
_CHEAPER_SHARE = 0.95


@dataclass(frozen=True, slots=True)
class _Field:
    """The arms that can be held against each other."""

    arms: list[Capacity]
    standard: Standard

    def plain(self, one: Capacity) -> Capacity | None:
        """Its setup without offload: of several, the best."""
        twins = [side.arm for side in without_offload(one.sample, [other.sample for other in self.arms])]
        return max(
            (other for other in self.arms if other.arm in twins), key=lambda one: one.served, default=None
        )

    def earns_its_dram(self, one: Capacity) -> bool:
        if not (plain := self.plain(one)):
            return True
        return not is_idle(one.sample) and is_ahead(one, plain, self.standard)


def serving_table(
    group: str, slo: str, found: list[Capacity], objections: list[str], run_spread: float, compare: Compare
) -> Table:
    families = grouped(found, lambda one: one.family).values()
    found = [one for same in families for one in sorted(same, key=lambda one: one.budget_gb)]
    ranked = [] if objections else [one for one in found if one.sample.is_ranked]
    field = _Field(ranked, Standard(run_spread, intervals=max(1, comb(len(ranked), 2))))
    chosen = _choose(field)
    peers = [one for one in ranked if chosen and _is_peer(one, chosen, field)]
    named = [one for one in (chosen and field.plain(chosen), *peers) if one]
    return Table(
        title=titled(f"Agents served within {slo}", group, [r for one in found for r in one.arm.results]),
        rows=without_empty_costs([_row(one, field) for one in found]),
        recommendation=_sentence(chosen, peers, field) if chosen else _why_none(ranked, objections),
        chosen=chosen.arm if chosen else None,
        step=next_step(slo, ranked, chosen, peers),
        evidence=[pair for one in named if chosen and (pair := _pair(one, chosen, compare))],
    )


def _choose(field: _Field) -> Capacity | None:
    """The most agents for each GPU, on the least DRAM that nearly keeps them."""
    sized = all(one.gpus for one in field.arms)
    able = [one for one in field.arms if one.at and field.earns_its_dram(one)]
    able = able or [one for one in field.arms if one.at]
    if not able:
        return None
    top = max(
        able,
        key=lambda one: (one.served / ((sized and one.gpus) or 1), -one.budget_gb, -strain(one.sample)),
    )
    kept = (o for o in able if o.family == top.family and o.served >= KEPT_SHARE * top.served)
    return min(kept, key=lambda one: one.budget_gb)


def _is_peer(one: Capacity, chosen: Capacity, field: _Field) -> bool:
    is_rival = one.family != chosen.family and field.earns_its_dram(one)
    return is_rival and not is_ahead(chosen, one, field.standard)


def _pair(one: Capacity, chosen: Capacity, compare: Compare) -> Pair | None:
    """At the highest concurrency where both have a result."""
    for conc in sorted(one.sides.keys() & chosen.sides.keys(), reverse=True):
        sides = one.sides[conc], chosen.sides[conc]
        if all(result.valid for side in sides for result in side.results):
            return compare(*sides)
    return None


def _row(one: Capacity, field: _Field) -> Row:
    plain = field.plain(one) if one in field.arms else None
    cells = {
        "arm": one.arm.name,
        "agents": _agents(one),
        "gain": _gain(one, plain, field) if plain else ABSENT,
    }
    return Row([one.arm], cells | host_and_cost(one.at) | {"how sure": _sureness(one, field.standard)})


def _agents(one: Capacity) -> str:
    met = one.served
    if one.bracket.is_tight:
        return str(met)
    return (
        f"{met} or more" if one.most is None else f"{met} to {one.most}" if met else f"under {one.most + 1}"
    )


def _gain(one: Capacity, plain: Capacity, field: _Field) -> str:
    """Over no offload. A wide bracket gives only a bound."""
    if one.at and is_idle(one.at):
        return "host idle"
    is_shown = is_ahead(one, plain, field.standard) or is_ahead(plain, one, field.standard)
    if one.bracket.is_tight and plain.bracket.is_tight and plain.at:
        return times(one.served / plain.served) + ", undecided" * (not is_shown)
    if not is_shown:
        return "not shown"
    if one.served < plain.served:
        return f"at most {times((one.most or 0) / plain.served)}"
    return f"at least {times(one.served / plain.most)}" if plain.most else "only with offload"


def _sureness(one: Capacity, standard: Standard) -> str:
    found, first = one.bracket, one.sample.results[0]
    parts = [f"misses at {found.missed}" if found.missed else "no miss yet"]
    if found.dips:
        parts.append(f"not monotonic: also at {listed(found.dips)}")
    if split := [conc for conc, side in one.sides.items() if len(set(map(meets_target, side.results))) > 1]:
        parts.append(f"runs disagree at {listed(split)}")
    if missed := one.sides.get(found.missed or 0):
        parts += ["by lost requests alone"] * all(map(_misses_by_losses, missed.results))
    if first.tool:
        return "; ".join((*parts, "unproven, unpaired"))
    if not first.records:
        return "; ".join((*parts, "predicted" if first.predicted else "published"))
    if one.at and strain(one.at) * (1 + standard.run_spread) > 1:
        parts.append(f"{found.met} is a close call")
    runs = len(one.sample.results)
    return "; ".join((*parts, f"{runs} run{'s' * (runs > 1)}"))


def _misses_by_losses(result: Result) -> bool:
    """Its completed requests would meet the target, so the cause may be a short grace-s and not the load."""
    slo, counts = result.figures.slo, result.figures.requests
    completed = replace(result.figures, requests={"ok": counts.get("ok", 0)})
    return bool(slo and result.valid and not slo.met and judge_percentiles(slo.text, completed).met)


def _sentence(chosen: Capacity, peers: list[Capacity], field: _Field) -> str:
    plain, least = field.plain(chosen), "" if chosen.bracket.is_tight else "at least "
    serves = f"serves {least}{chosen.served} agent{'s' * (chosen.served > 1)} within the target"
    subject = "The arm without offload" if chosen.arm.name == "none" else chosen.arm.name
    if len(field.arms) == 1:
        return f"{subject} {serves}."
    open_twins = [
        one for one in field.arms if field.plain(one) is chosen and not _is_settled(one, chosen, field)
    ]
    if open_twins or not all(_is_settled(one, chosen, field) for one in peers):
        others = listed(one.arm.name for one in dict.fromkeys((*open_twins, *peers)))
        return f"{subject} {serves}, but these points do not show whether the capacity of {others} is higher."
    clauses = [f"Use {chosen.arm.name}: it {serves}"]
    if len({one.gpus for one in field.arms}) > 1:
        clauses[0] += ", the most for each GPU"
    if plain and (gain := _gain(chosen, plain, field)).endswith("x"):
        clauses[0] += f", {gain} as many as without offload"
    twins = [one for one in field.arms if field.plain(one) is chosen]
    if odd := [one.arm.name for one in twins if is_ahead(one, chosen, field.standard)]:
        clauses.append(f"{listed(odd)} served more with an idle host tier, so look for another cause")
    elif twins:
        clauses.append("offload does not detectably add to that")
    return "; ".join((*clauses, *_budget_clause(chosen, field), *_rival_clauses(chosen, peers, field))) + "."


def _is_settled(one: Capacity, chosen: Capacity, field: _Field) -> bool:
    return (one.bracket.is_tight and chosen.bracket.is_tight) or is_ahead(chosen, one, field.standard)


def _budget_clause(chosen: Capacity, field: _Field) -> list[str]:
    family = [one for one in field.arms if one.family == chosen.family]
    if len(family) < 2:
        return []
    said = f"{chosen.budget_gb:g} GB is the least budget that keeps {KEPT_SHARE:.0%} of the best capacity"
    said += ", and the largest tried" * (chosen is max(family, key=lambda one: one.budget_gb))
    return [said if all(one.bracket.is_tight for one in family) else f"{said}, as far as these points show"]


def _rival_clauses(chosen: Capacity, peers: list[Capacity], field: _Field) -> list[str]:
    def price(one: Capacity) -> float:
        cost = one.at and one.at.results[0].figures.cost
        return (cost and cost.per_agent_hour) or inf

    names, verb = (one.arm.name for one in peers), "is" if len(peers) == 1 else "are"
    clauses = [f"{listed(names)} {verb} not detectably behind"] if peers else []
    cheapest = min((chosen, *filter(field.earns_its_dram, field.arms)), key=price)
    return clauses + [f"{cheapest.arm.name} costs less an agent"] * (
        price(cheapest) < _CHEAPER_SHARE * price(chosen) < inf
    )


def _why_none(ranked: list[Capacity], objections: list[str]) -> str:
    if objections:
        return f"No arm can be recommended, since {objections[0]}."
    if not ranked:
        return "No arm can be recommended from published results, or those of other tools."
    nearest = min((side for one in ranked for side in one.sides.values()), key=strain)
    result = nearest.results[0]
    assert result.figures.slo
    worst = result.figures.slo.tightest
    by = f"by {times(worst.strain)}" if worst.value else "by requests that were not completed"
    where = f"{nearest.arm.name} at {result.point.conc} comes nearest, and misses {worst.condition} {by}"
    return f"No arm meets the target at any concurrency tried: {where}."
