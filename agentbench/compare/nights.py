"""Several RUNs that measure the same arms at the same concurrencies, in the order of their dates."""

from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from msgspec.structs import replace

from agentbench.compare.arms import Arm, find_arms
from agentbench.compare.ratios import workload_differences
from agentbench.core.groups import grouped
from agentbench.inputs.result import Result

_MOST_AT_ONCE = 3


@dataclass(frozen=True, slots=True)
class Nights:
    began: dict[str, datetime]  # by RUN, the earliest first
    arms: list[Arm]  # each over all the nights, and named as in one
    changed: list[str]  # the settings of the workload that differ within an arm


def find_nights(results: list[Result]) -> Nights | None:
    starts = {result: start for result in results if (start := _start(result))}
    # As repeats of one RUN, they are told apart by their labels alone. A new version is what a trend is for.
    pooled = {
        replace(result, source="", sweep=Path(), point=replace(result.point, repeat=number)): result
        for number, result in enumerate(starts)
    }
    arms = [Arm(arm.name, arm.labels, [pooled[one] for one in arm.results]) for arm in find_arms([*pooled])]
    cells = (same for arm in arms for same in grouped(arm.results, lambda one: one.point.conc).values())
    if not (again := [same for same in cells if len({result.source for result in same}) > 1]):
        return None
    began: dict[str, datetime] = {}
    for result in sorted(starts, key=starts.__getitem__):
        began.setdefault(result.source, starts[result])
    changed = dict.fromkeys(name for same in again for name in workload_differences(same))
    return Nights(began, arms, list(changed))


def keep_runs_apart(arms: list[Arm]) -> bool:
    return all(len({result.source for result in arm.results}) == 1 for arm in arms)


def latest_of_many(arms: list[Arm], nights: Nights | None) -> str | None:
    """The RUN to show alone, where all at once could not be read."""
    many = nights and len(nights.began) > _MOST_AT_ONCE and keep_runs_apart(arms)
    return list(nights.began)[-1] if nights and many else None


def worth_comparing(arms: list[Arm], latest: str, baseline: str | None) -> list[Arm]:
    """The latest night's, a RUN's that `baseline` names, and published ones."""
    typed = f"/{(baseline or '').strip().rstrip('/')}".replace(" ", "/")

    def is_kept(result: Result) -> bool:
        return result.source == latest or typed.endswith(f"/{result.source.replace(' ', '/')}")

    return [arm for arm in arms if is_kept(arm.results[0]) or not arm.results[0].records]


def _start(result: Result) -> datetime | None:
    try:
        return (
            datetime.fromisoformat(result.records.manifest.started_at).astimezone(UTC)
            if result.records
            else None
        )
    except (ValueError, OverflowError):
        return None
