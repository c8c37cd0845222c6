"""Reads /metrics, keeping only the series that results are made from."""

import math
import re
from collections.abc import Callable, Iterator
from functools import lru_cache

from prometheus_client.parser import text_string_to_metric_families

from agentbench.core.endpoint import Endpoint, Unreachable
from agentbench.core.records import Sample
from agentbench.engines import atom, sglang

_TIMEOUT_S = 10.0
_KEPT = (
    r"vllm:(?:prompt_tokens(?:_by_source|_cached|_cached_by_source)?|generation_tokens|num_preemptions"
    r"|(?:external_)?prefix_cache_(?:queries|hits)|request_success|kv_offload_(?:load|store)_bytes"
    r"|spec_decode_num_(?:drafts|draft_tokens|accepted_tokens(?:_per_pos)?)|simple_kv_offload_load_blocks)_total"
    r"|vllm:(?:num_requests_(?:running|waiting)|kv_cache_usage_perc|kv_offload_cpu_cache_usage_perc)"
    r"|lmcache_mp_(?:lookup_(?:requested|hit)_tokens|l1_(?:read|write|evicted)_chunks)_total"
    r"|lmcache_mp_l1_(?:memory_usage_bytes|usage_ratio)"
    r"|master_(?:allocated_bytes|total_capacity_bytes|evicted_size_bytes)"  # Mooncake's
    rf"|process_start_time_seconds|{sglang.SERIES}|{atom.SERIES}"
)
# Others are summed over: a model's name may be a private path, and salts have no bound.
_KEPT_LABELS = (
    *("engine", "finished_reason", "position", "source"),
    *("cache_source", "dp_rank", "pp_rank", "tp_rank", "accepted_tokens"),
)


async def scrape(endpoint: Endpoint, source: str, clock: Callable[[], float]) -> Sample:
    try:
        answer = await endpoint.fetch("/metrics", timeout_s=_TIMEOUT_S)
        error = None if answer.status == 200 else f"HTTP {answer.status}"
    except Unreachable as problem:
        error = str(problem)
    values = {} if error else read_values(answer.body)
    return Sample(t_s=round(clock(), 6), source=source, values=values, error=error)


def read_values(body: bytes) -> dict[str, float]:
    values: dict[str, float] = {}
    for series, value in _lines(body, _KEPT):
        if key := _key(series):
            values[key] = values.get(key, 0.0) + value
    return values


def read_labels(body: bytes, name: str) -> dict[str, str]:
    """The labels of the first series of that name."""
    return next((parsed[1] for series, _ in _lines(body, name) if (parsed := _parse(series))), {})


def _lines(body: bytes, names: str) -> Iterator[tuple[bytes, float]]:
    # The parser takes some 20 ms for a page, too long for the loop. So it sees each series only once.
    for series, text in re.findall(rb"\n((?:%b)(?:\{.*\})?)[ \t]+(\S+)" % names.encode(), b"\n" + body):
        try:
            value = float(text)
        except ValueError:
            continue
        if math.isfinite(value):
            yield series, value


def _parse(series: bytes) -> tuple[str, dict[str, str]] | None:
    try:
        sample = next(iter(text_string_to_metric_families(f"{series.decode()} 0\n"))).samples[0]
    except (ValueError, IndexError):
        return None
    return sample.name, sample.labels


@lru_cache(maxsize=8192)
def _key(series: bytes) -> str | None:
    if not (parsed := _parse(series)):
        return None
    name, labels = parsed
    kept = ",".join(f'{label}="{labels[label]}"' for label in _KEPT_LABELS if label in labels)
    return f"{name}{{{kept}}}" if kept else name
