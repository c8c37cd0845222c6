"""Several points in few words, by their arms' names."""

from collections.abc import Iterable

from agentbench.compare.arms import Arm
from agentbench.core.groups import grouped
from agentbench.core.text import listed
from agentbench.inputs.result import Result

_MOST_NAMES = 3


def in_order(arms: list[Arm]) -> list[Result]:
    """As `named` lists them."""
    return [result for arm in arms for result in sorted(arm.results, key=lambda one: one.point.conc)]


def named(arms: list[Arm], points: Iterable[Result]) -> str:
    """Such as: none at 72; vllm-simple and lmcache at 32 and 72."""
    chosen = set(points)
    spans: list[tuple[list[str], list[str]]] = []
    for arm in arms:
        if not (concs := _concs(arm, chosen)):
            continue
        if not spans or spans[-1][1] != concs:
            spans.append(([], concs))
        spans[-1][0].append(arm.name)
    return "; ".join(
        f"{'every arm' if len(names) == len(arms) > _MOST_NAMES else listed(names)} at {listed(concs)}"
        for names, concs in spans
    )


def _concs(arm: Arm, chosen: set[Result]) -> list[str]:
    concs = []
    for conc, repeats in sorted(grouped(arm.results, lambda result: result.point.conc).items()):
        if runs := [run for run, result in enumerate(repeats, 1) if result in chosen]:
            concs.append(f"{conc}{'' if len(runs) == len(repeats) else f' (run {listed(runs)})'}")
    return concs
