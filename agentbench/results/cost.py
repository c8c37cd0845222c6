"""What a point's tokens and agents cost, at the user's prices and in their currency."""

from agentbench.core.point import Point
from agentbench.core.terms import Terms
from agentbench.results.summary import Cost, Throughput


def cost_of(
    terms: Terms, point: Point, dram_gb: float | None, rates: Throughput, *, agents: int | None
) -> Cost | None:
    if terms.gpu_hour_price is None:
        return None
    dram_gb = 0.0 if point.offload == "none" or not terms.dram_gb_hour_price else dram_gb
    if not point.gpus or dram_gb is None:
        return Cost(None, None, None)
    hourly = point.gpus * terms.gpu_hour_price + _hosts(point) * dram_gb * (terms.dram_gb_hour_price or 0)

    def per_million(tps: float | None) -> float | None:
        return hourly / (tps * 3600) * 1e6 if tps else None

    return Cost(
        per_million(rates.output_tps), per_million(rates.total_tps), hourly / agents if agents else None
    )


def _hosts(point: Point) -> int:
    """The budget is that of each worker that takes prompts, on each of its nodes."""
    if not point.workers:
        return 1
    first = point.workers[0]
    return first.count * (-(-(first.gpus or 1) // point.node_gpus) if point.node_gpus else 1)
