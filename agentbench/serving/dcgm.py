"""Reads GPU power from a DCGM exporter's /metrics."""

from collections.abc import Callable, Sequence
from functools import lru_cache

from agentbench.core.addresses import base_url
from agentbench.core.endpoint import Endpoint, Unreachable, open_session
from agentbench.core.errors import InputError
from agentbench.core.prometheus import parse_series, series_lines
from agentbench.core.records import GpuPower, PowerReading
from agentbench.engines import engine_behind
from agentbench.serving.scrape import read_values

_WATTS, _USED_MIB = "DCGM_FI_DEV_POWER_USAGE", "DCGM_FI_DEV_FB_USED"
_TIMEOUT_S = 10.0
_parsed = lru_cache(maxsize=4096)(parse_series)


async def split_exporters(typed: Sequence[str], ca_file: str | None) -> tuple[list[str], list[str]]:
    """The values of --metrics-url as the exporters' addresses, and all the rest as typed."""
    exporters, others = [], []
    async with open_session() as session:
        for one in filter(str.strip, ",".join(typed).split(",")):
            url = base_url(one, "--metrics-url") if "=" not in one else None
            if url and await _is_exporter(Endpoint(session, url, ca_file=ca_file)):
                exporters.append(url)
            else:
                others.append(one)
    return list(dict.fromkeys(exporters)), others if exporters else list(typed)


async def _is_exporter(endpoint: Endpoint) -> bool:
    try:
        page = (await endpoint.fetch("/metrics", timeout_s=_TIMEOUT_S)).body
    except Unreachable:
        return False
    if not any(series_lines(page, r"DCGM_FI_\w+")) or engine_behind(read_values(page)):
        return False
    if not _gpus(page):
        raise InputError(f"The DCGM exporter {endpoint.url} has no {_WATTS}. Add it to its counters file.")
    return True


async def read_exporter(endpoint: Endpoint, clock: Callable[[], float]) -> PowerReading:
    try:
        answer = await endpoint.fetch("/metrics", timeout_s=_TIMEOUT_S)
        gpus = _gpus(answer.body)
        error = None if gpus else f"HTTP {answer.status} without {_WATTS}"
    except Unreachable as problem:
        gpus, error = [], str(problem)
    return PowerReading(t_s=round(clock(), 6), source="dcgm", url=endpoint.url, gpus=gpus, error=error)


def _gpus(page: bytes) -> list[GpuPower]:
    """A GPU's power is repeated for each of its MIG instances, and for each pod that shares it."""
    values: dict[str, dict[str, float]] = {_WATTS: {}, _USED_MIB: {}}
    partitioned = set()
    for series, value in series_lines(page, "|".join(values)):
        if (parsed := _parsed(series)) and (uuid := parsed[1].get("UUID")):
            values[parsed[0]][uuid] = value
            if parsed[1].get("GPU_I_ID"):
                partitioned.add(uuid)
    return [GpuPower(u, w, values[_USED_MIB].get(u), u in partitioned) for u, w in values[_WATTS].items()]
