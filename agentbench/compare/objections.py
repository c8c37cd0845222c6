"""Why some arms should not be compared, though their figures could be divided."""

from collections.abc import Iterator

from agentbench.compare.arms import Arm, Contest, Side
from agentbench.compare.names import named
from agentbench.compare.ratios import workload_differences
from agentbench.core.groups import grouped
from agentbench.core.point import DRAM_TOLERANCE, model_name, same_length
from agentbench.core.text import listed, one_line
from agentbench.inputs.result import Result

_MEASURED_SHARE = 0.05


def invalid_points(arms: list[Arm]) -> Iterator[str]:
    def errors(result: Result) -> str:
        return ", ".join(sorted({f.code for f in result.findings if f.level == "error"})) or "no requests"

    for why, same in grouped((r for arm in arms for r in arm.results if not r.valid), errors).items():
        yield one_line(f"{named(arms, same)} {'are' if len(same) > 1 else 'is'} invalid ({why})")


def objections(contest: Contest) -> list[str]:
    checks = (_simulated_and_real, _workloads, _budgets, _acceptance)
    return [one_line(reason) for check in checks for reason in check(contest.sides)]


def _each(sides: list[Side]) -> list[tuple[str, Result]]:
    return [(side.arm.name, result) for side in sides for result in side.results]


def who_has(values: list[tuple[str, str]]) -> str:
    """From arms and their values."""
    holders = grouped(dict.fromkeys(values), lambda pair: pair[1])
    names = {value: ", ".join(name for name, _ in same) for value, same in holders.items()}
    *fewer, most = sorted(holders, key=lambda value: len(holders[value]))
    if fewer and len(holders[most]) > max(2, len(holders[fewer[-1]])):
        names = {value: said for value, said in names.items() if value != most} | {most: "the others"}
    return "; ".join(f"{said}: {value}" for value, said in names.items())


def _simulated_and_real(sides: list[Side]) -> Iterator[str]:
    kinds = [(name, result.origin) for name, result in _each(sides)]
    if len(origins := {kind for _, kind in kinds}) > 1:
        other = "real" if "real" in origins else "dry"
        yield f"simulated figures would be compared with {other} ones ({who_has(kinds)})"


def _workloads(sides: list[Side]) -> Iterator[str]:
    for setting in workload_differences([result for _, result in _each(sides)]):
        values = [(name, value) for name, r in _each(sides) if (value := r.settings["workload"].get(setting))]
        yield f"the workloads differ in {setting} ({who_has(values)})"


def _budgets(sides: list[Side]) -> Iterator[str]:
    budgets = [(name, r.dram_gb) for name, r in _each(sides) if r.point.offloads and r.dram_gb]
    sizes_gb = [size_gb for _, size_gb in budgets]
    is_axis = any(side.arm.labels["dram_gb"] for side in sides)
    if budgets and not is_axis and max(sizes_gb) > (1 + DRAM_TOLERANCE) * min(sizes_gb):
        yield f"the DRAM budgets are unequal ({who_has([(name, f'{gb:g} GB') for name, gb in budgets])})"


def _acceptance(sides: list[Side]) -> Iterator[str]:
    drafting = [(name, result) for name, result in _each(sides) if result.point.speculation]
    for tokens, same in grouped(drafting, lambda one: one[1].point.draft_tokens).items():
        unequal = [one for one in same if any(_unequal(one[1], other) for _, other in same)]
        if unequal:
            lengths = who_has([(name, _acceptance_text(result)) for name, result in unequal])
            yield f"acceptance is unequal at {tokens} draft tokens ({lengths})"


def _unequal(a: Result, b: Result) -> bool:
    curves = [result.point.speculation and result.point.speculation.golden_curve for result in (a, b)]
    # A length that the user stated has no curve of its own, and stands in for that of its model.
    if curves[0] != curves[1] if all(curves) else model_name(a.point.model) != model_name(b.point.model):
        return False
    first, second = a.figures.acceptance, b.figures.acceptance
    if first.configured and second.configured:
        return not same_length(first.configured, second.configured)
    lengths = [found.configured or found.measured or 0 for found in (first, second)]
    return all(lengths) and max(lengths) > (1 + _MEASURED_SHARE) * min(lengths)


def _acceptance_text(result: Result) -> str:
    found = result.figures.acceptance
    return f"{found.configured:.2f}" if found.configured else f"{found.measured:.2f} measured"


def unknown_budgets(contest: Contest) -> str | None:
    offloading = [side for side in contest.sides if side.results[0].point.offloads]
    unknown = [side.arm.name for side in offloading if not all(result.dram_gb for result in side.results)]
    return listed(unknown) if unknown and len(offloading) > 1 else None
