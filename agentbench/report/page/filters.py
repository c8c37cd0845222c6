"""The page's one filter: for each of its choices, the names of the arms that stay."""

from collections.abc import Callable
from dataclasses import dataclass

from agentbench.compare.arms import Arm
from agentbench.compare.nights import keep_runs_apart
from agentbench.core.groups import grouped

RUN = "Run"
_CHOICES: dict[str, Callable[[Arm], str]] = {
    "Backend": lambda arm: arm.labels["offload"],
    "DCP": lambda arm: str(arm.results[0].point.dcp or "unknown"),
    RUN: lambda arm: arm.results[0].source,
}


@dataclass(frozen=True, slots=True)
class Filter:
    title: str
    arms: dict[str, list[str]]
    chosen: str | None  # as the page opens


def filters_of(arms: list[Arm], night: str | None) -> list[Filter]:
    """Only those that leave a choice."""
    found = []
    for title, value_of in _CHOICES.items():
        names = {value: [arm.name for arm in same] for value, same in grouped(arms, value_of).items()}
        if len(names) > 1 and (title != RUN or keep_runs_apart(arms)):
            found.append(Filter(title, names, night if title == RUN else None))
    return found
