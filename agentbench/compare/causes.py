"""Why a point is slow, as far as its own records show. What was not observed is no cause."""

from collections.abc import Iterator

from agentbench.core.text import number
from agentbench.inputs.detail import FULL_SHARE, Pressure
from agentbench.inputs.result import Result
from agentbench.results.summary import CacheShares

_OFTEN_SHARE = 0.1  # of the readings
_RECOMPUTED_SHARE = 0.1  # of the prompt tokens
_FEWEST_QUEUED, _QUEUED_SHARE = 1, 0.1  # of the requests in the server


def why_slow(result: Result) -> str | None:
    detail = result.records.detail if result.records else None
    if not detail or not (causes := list(_causes(detail.pressure, result.figures.cache))):
        return None
    sentence = "; ".join(causes)
    return f"{sentence[0].upper()}{sentence[1:]}."


def _causes(pressure: Pressure, cache: CacheShares) -> Iterator[str]:
    if (full_share := pressure.full_share or 0) >= _OFTEN_SHARE:
        yield f"the GPU cache was full ({FULL_SHARE:.0%} or more in use) for {full_share:.0%} of the window"
    if cache.computed_share is not None and cache.ideal_share is not None:
        new_share = 1 - cache.ideal_share
        if cache.computed_share - new_share >= _RECOMPUTED_SHARE:
            yield f"{cache.computed_share:.0%} of prompt tokens were computed where {new_share:.0%} were new"
    if count := round(pressure.preemptions or 0):
        yield f"the server preempted {count:,} request{'s' * (count > 1)}"
    queued, running = pressure.queued or 0, pressure.running
    if running is not None and queued >= max(_FEWEST_QUEUED, _QUEUED_SHARE * (queued + running)):
        yield f"on average {number(queued)} requests queued while {number(running)} ran"
