"""What a live vLLM says of itself."""

import contextlib
import math
import re
from pathlib import Path
from typing import Any

import msgspec

from agentbench.core.endpoint import Endpoint
from agentbench.core.prometheus import Values, read_labels
from agentbench.core.records import Facts, prefix_bound_tokens, told
from agentbench.engines.engine import Monitor
from agentbench.engines.vllm.config import read_config
from agentbench.engines.vllm.log import read_start
from agentbench.offload import BACKENDS

# vLLM lists the machine's packages and devices for this route, which takes a while the first time.
_INFO_TIMEOUT_S = 120.0


class _VllmInfo(msgspec.Struct):
    vllm_config: dict[str, Any]
    simulated: bool = False


async def _read_facts(engine: Endpoint, page: bytes, values: Values, log: Path | None) -> Facts:
    """The log fills in what the routes do not tell, as beyond loopback, where dev mode is off."""
    facts = (read_start(log) if log else {}) | told(_from_metrics(page, " ".join(values)))
    if info := await engine.ask("/server_info?config_format=json", _VllmInfo, timeout_s=_INFO_TIMEOUT_S):
        with contextlib.suppress(msgspec.ValidationError):  # a shape that we do not know tells nothing
            facts |= read_config(info.vllm_config, simulated=info.simulated)
    return facts


def _from_metrics(body: bytes, series: str) -> Facts:
    """What vLLM tells even without its dev mode."""
    cache, offload = read_labels(body, "vllm:cache_config_info"), None
    for name, backend in BACKENDS.items():
        if (evidence := backend.evidence) and (
            own := evidence.info_series and read_labels(body, evidence.info_series)
        ):
            cache, offload = cache | own, name

    def count(label: str) -> int | None:
        return int(cache[label]) if re.fullmatch(r"[1-9][0-9]{0,17}", cache.get(label, "")) else None

    spans = list(filter(None, map(count, ("effective_attention_block_size", "cache_hit_alignment_tokens"))))
    gpu_tokens, gpu_blocks, host_blocks = map(
        count, ("kv_cache_size_tokens", "num_gpu_blocks", "capacity_blocks")
    )

    # There is a counter for each draft position, and none without speculation.
    positions = len(set(re.findall(r'position="(\d+)"', series)))
    engines = set(re.findall(r'engine="(\d+)"', series))
    no_drafts = "vllm:generation_tokens_total" in series and "vllm:spec_decode" not in series
    return {
        "prefix_caching": {"True": True, "False": False}.get(cache.get("enable_prefix_caching", "")),
        # Behind an outside balancer the numbers do not start at 0, and the others are not ours to name.
        "engines": len(engines) if engines and engines == set(map(str, range(len(engines)))) else None,
        "block_tokens": count("block_size"),
        "chunk_tokens": math.lcm(*spans) if spans else None,
        "gpu_kv_tokens": gpu_tokens,
        # Never blocks times their size, which is wrong for hybrids. Only gpu_blocks is summed over engines.
        "host_kv_tokens": gpu_tokens
        and gpu_blocks
        and host_blocks
        and gpu_tokens * host_blocks * max(1, len(engines)) // gpu_blocks,
        "most_prefix_tokens": gpu_tokens
        and gpu_blocks
        and prefix_bound_tokens(
            gpu_tokens, gpu_blocks // max(1, len(engines)), count("effective_attention_block_size") or 0
        ),
        "offload": offload if host_blocks else None,
        "lazy_offload": {"true": True, "false": False}.get(cache.get("lazy_offload", "")),
        "draft_tokens": positions or (0 if no_drafts else None),
    }


MONITOR = Monitor(
    series=r"vllm:(?:prompt_tokens(?:_by_source|_cached|_cached_by_source)?|generation_tokens|num_preemptions"
    r"|(?:external_)?prefix_cache_(?:queries|hits)|request_success|kv_offload_(?:load|store)_bytes"
    r"|spec_decode_num_(?:drafts|draft_tokens|accepted_tokens(?:_per_pos)?)|simple_kv_offload_load_blocks)_total"
    r"|vllm:(?:num_requests_(?:running|waiting)|kv_cache_usage_perc|kv_offload_cpu_cache_usage_perc)",
    labels=("engine", "finished_reason", "position", "source"),
    translate=lambda _: {},
    read_facts=_read_facts,
    counter_delay_s=0.0,
    counts_when_ended=False,
    stores_at_once=True,
    prefills_alone=True,
    rank_key=None,
)
