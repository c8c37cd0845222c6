"""Reads /metrics, keeping only the series that results are made from."""

from collections.abc import Callable
from functools import lru_cache

from agentbench.core.endpoint import Endpoint, Unreachable
from agentbench.core.prometheus import parse_series, series_lines
from agentbench.core.records import Sample
from agentbench.engines import MONITORS
from agentbench.offload import SIDECARS
from agentbench.replay.wire import why_refused

_TIMEOUT_S = 10.0
_SERIES = (*(monitor.series for monitor in MONITORS.values()), *(sidecar.series for sidecar in SIDECARS))
_KEPT = "|".join(("process_start_time_seconds", *_SERIES))
# Others are summed over: a model's name may be a private path, and salts have no bound.
_KEPT_LABELS = tuple(dict.fromkeys(label for monitor in MONITORS.values() for label in monitor.labels))


async def scrape(endpoint: Endpoint, source: str, clock: Callable[[], float]) -> Sample:
    try:
        answer = await endpoint.fetch("/metrics", timeout_s=_TIMEOUT_S)
        error = (
            None if answer.status == 200 else why_refused(answer.status, answer.body, answer.location)[:200]
        )
    except Unreachable as problem:
        error = str(problem)
    values = {} if error else read_values(answer.body)
    return Sample(t_s=round(clock(), 6), source=source, values=values, error=error)


def read_values(body: bytes) -> dict[str, float]:
    values: dict[str, float] = {}
    for series, value in series_lines(body, _KEPT):
        if key := _key(series):
            values[key] = values.get(key, 0.0) + value
    return values


@lru_cache(maxsize=8192)
def _key(series: bytes) -> str | None:
    if not (parsed := parse_series(series)):
        return None
    name, labels = parsed
    kept = ",".join(f'{label}="{labels[label]}"' for label in _KEPT_LABELS if label in labels)
    return f"{name}{{{kept}}}" if kept else name
