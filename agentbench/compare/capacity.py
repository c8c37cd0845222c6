"""How many agents each arm serves within a target, and which arm serves clearly more than another."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from statistics import median_high

from agentbench.compare.arms import Arm, Contest, Side
from agentbench.compare.noise import Noise, Standard, Variance, margin
from agentbench.compare.objections import objections
from agentbench.core.groups import grouped
from agentbench.inputs.result import Result
from agentbench.results.bracket import Bracket, Verdicts, bracket, meets_target
from agentbench.results.slo import same_slo


@dataclass(frozen=True, eq=False)
class Capacity:
    arm: Arm
    sides: dict[int, Side]  # by concurrency: the runs that met or missed the target

    @property
    def verdicts(self) -> Verdicts:
        return {conc: strain(side) <= 1 for conc, side in self.sides.items()}

    @cached_property
    def bracket(self) -> Bracket:
        return bracket(self.verdicts)

    @property
    def at(self) -> Side | None:
        """The valid runs at its capacity."""
        side = self.sides.get(self.served)
        return side and Side(self.arm, [result for result in side.results if result.valid])

    @property
    def sample(self) -> Side:
        return self.at or next(iter(self.sides.values()))

    @property
    def gpus(self) -> int | None:
        return self.sample.results[0].point.gpus

    @property
    def served(self) -> int:
        return self.bracket.met or 0

    @property
    def budget_gb(self) -> float:
        return self.sample.results[0].dram_gb or 0.0

    @property
    def family(self) -> object:
        """Equal for the budgets of one arm."""
        budget = self.arm.labels["dram_gb"]
        return tuple(word for word in self.arm.name.split() if word != budget) if budget else self

    def misses(self, conc: int, condition: int) -> bool:
        return any(
            r.figures.slo and r.figures.slo.conditions[condition].met is False
            for r in self.sides[conc].results
        )

    @property
    def most(self) -> int | None:
        """That it may serve."""
        return self.bracket.missed and self.bracket.missed - 1


def target_of(results: list[Result]) -> str | None:
    """If they all have the same one."""
    first, *rest = (result.figures.slo.text if result.figures.slo else None for result in results)
    return first if all(same_slo(first, other) for other in rest) else None


def capacities(arms: list[Arm]) -> list[Capacity]:
    """Of those arms that have a point which met or missed the target."""
    found = []
    for arm in arms:
        decided = (result for result in arm.results if meets_target(result) is not None)
        if at := grouped(decided, lambda result: result.point.conc):
            found.append(Capacity(arm, {conc: Side(arm, at[conc]) for conc in sorted(at)}))
    return found


def strain(side: Side) -> float:
    """Of its middle run, so that a tie among repeats is a miss. Above 1 it misses."""
    return median_high(result.figures.slo.tightest.strain for result in side.results if result.figures.slo)


def unlike(found: list[Capacity]) -> list[str]:
    """Arms that were searched apart may share no concurrency, at which a difference would show."""
    sides = [side for one in found for side in one.sides.values()]
    return objections(Contest("", 0, sides, [])) if len(found) > 1 else []


def changes(found: list[Capacity], run_spread: float) -> Iterator[str]:
    """Of each arm from its twin in the first RUN."""
    standard = Standard(run_spread, intervals=len(found))
    for first, *later in grouped(found, lambda one: (*one.arm.labels.values(), one.arm.details)).values():
        for one in later:
            is_better = is_ahead(one, first, standard)
            if is_better or is_ahead(first, one, standard):
                seen = (
                    f"{one.arm.name} serves {'more' if is_better else 'FEWER'} agents than {first.arm.name}"
                )
                yield f"{seen}: {one.served} against {first.served}."


def size_ratio(one: Capacity, other: Capacity) -> float:
    return one.gpus / other.gpus if one.gpus and other.gpus else 1.0


def is_ahead(one: Capacity, other: Capacity, standard: Standard) -> bool:
    """It met the target at a load, for each GPU, at which the other had missed it, by more than chance.

    Latency is taken to grow at least as the load does, so room in either counts alike.
    """
    return any(
        load >= 1 and load * strain(missed) / max(strain(met), 1e-9) > _margin(met, missed, standard)
        for conc, met in one.sides.items()
        if strain(met) <= 1
        for lower, missed in other.sides.items()
        if lower > other.served and (load := conc / lower / size_ratio(one, other))
    )


def _margin(one: Side, other: Side, standard: Standard) -> float:
    return margin(Noise(Variance(0), None, 1 / len(one.results) + 1 / len(other.results)), standard)
