"""What `plan` says of a search, before any point has shown where it will go."""

from typing import Any

from agentbench.core.groups import grouped
from agentbench.runner.plan import describe_plan
from agentbench.sweep.planned import Planned

# From a fair forecast. Half of them miss, and a miss is left at about half of its window.
_USUAL_POINTS, _USUAL_WINDOWS = 4, 3
_MOST_POINTS = 8  # without a forecast


def describe_search(ordered: list[Planned], host: str, *, fresh_server: bool) -> list[dict[str, Any]]:
    """An item for each arm, with its first listed point and the whole search's time."""
    items = []
    for number, arm in enumerate(grouped(ordered, lambda one: one.point.arm).values(), 1):
        item, *rest = describe_plan(arm, host, fresh_server=False)
        # As where a config's arguments follow the concurrency.
        relaunches = fresh_server or any(other["launch"] != item["launch"] for other in rest)
        usual = _seconds(item["seconds"], _USUAL_POINTS, _USUAL_WINDOWS, relaunches)
        most = _seconds(item["seconds"], _MOST_POINTS, _MOST_POINTS, relaunches)
        gpu_hours, most_gpu_hours = (sum(s.values()) * (arm[0].point.gpus or 0) / 3600 for s in (usual, most))
        search = {"points": _USUAL_POINTS, "most_points": _MOST_POINTS, "most_gpu_hours": most_gpu_hours}
        launch = item["launch"] and number
        items.append(item | {"launch": launch, "seconds": usual, "gpu_hours": gpu_hours, "search": search})
    return items


def _seconds(each: dict[str, float], points: int, windows: int, relaunches: bool) -> dict[str, float]:
    counts = {"load": points if relaunches else 1, "warmup": points, "measure": windows}
    return {part: each[part] * count for part, count in counts.items()}
