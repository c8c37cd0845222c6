"""AMD's ATOM, with LMCache in process, behind atomesh. From its source at ffdf3bb5d; never started."""

import re
from collections.abc import Sequence
from typing import Any

import msgspec

from agentbench.core import records
from agentbench.core.arguments import turns_caching_off
from agentbench.core.endpoint import Endpoint
from agentbench.core.errors import Incomplete, Refusal
from agentbench.core.point import BYTES_PER_GB, BYTES_PER_GIB, Point
from agentbench.core.service import NO_TELEMETRY, Service, Site, as_flags, interfaces, weights
from agentbench.core.workers import KV_ROLES, role_of
from agentbench.engines import common
from agentbench.engines.common import Engine, Facts, Values, series
from agentbench.offload.backends import chunk_tokens

LENGTH, RATE = "--spec-decode-acceptance-length", "--spec-decode-acceptance-rate"
SERIES = (
    r"atom:(?:prompt_tokens|generation_tokens|preemptions|prefix_cache_(?:cached|full)_tokens"
    r"|lmcache_(?:loaded|saved)_tokens|lmcache_load_failures|mtp_(?:decode_steps|accepted_tokens))_total"
    r"|atom:(?:requests_(?:running|waiting)|kv_cache_usage_ratio)"
)

_OWNED = {
    flag: remedy
    for flags, remedy in (
        ("--model --served-model-name", "Give the entry's model, or server.model-path."),
        ("--host --port --server-port", common.OUR_ADDRESS),
        ("--tensor-parallel-size --pipeline-parallel-size --data-parallel-size", common.GEOMETRY),
        ("--prefill-context-parallel-size --decode-context-parallel-size", common.GEOMETRY),
        ("--enable-expert-parallel --enable-dp-attention", common.GEOMETRY),
        ("--kv-transfer-config", common.BACKEND),
        (f"--method --num-speculative-tokens --draft-model {LENGTH} {RATE}", common.DRAFTING),
    )
    for flag in flags.split()
}
_TIER_VARIABLES = ("LMCACHE_LOCAL_CPU", "LMCACHE_MAX_LOCAL_CPU_SIZE", "LMCACHE_CHUNK_SIZE")
RELAXED = "ATOM_ENABLE_RELAXED_MTP"  # accepts drafts that the model would not have chosen


def _services(point: Point, site: Site) -> list[Service]:
    flags: dict[str, Any] = {
        "model": weights(point),
        "served-model-name": point.server.model_path and point.model,
        "host": site.host,
        "server-port": site.port,
        "port": site.inner_port,
        "tensor-parallel-size": point.tp,
        "enable-dp-attention": point.engines > 1,
        "enable-expert-parallel": (point.ep or 1) > 1,
        "pipeline-parallel-size": (point.pp or 1) > 1 and point.pp,
        "prefill-context-parallel-size": (point.pcp or 1) > 1 and point.pcp,
        "decode-context-parallel-size": (point.dcp or 1) > 1 and point.dcp,
        "kv-transfer-config": _transfer_config(point, site),
    }
    if speculation := point.speculation:
        flags |= {"method": speculation.method, "draft-model": speculation.draft_model}
        flags |= {
            "num-speculative-tokens": speculation.draft_tokens,
            LENGTH[2:]: speculation.acceptance_length,
        }
    command = ["python3", "-m", "atom.entrypoints.openai_server", *as_flags(flags), *point.engine_args]
    env = interfaces(site, ATOM_HOST_IP=site.address) | point.server.env | NO_TELEMETRY
    if _verifies(point):
        env[RELAXED] = "0"
    if point.offload == "lmcache":
        rank_gib = (point.dram_gb or 0) * BYTES_PER_GB / BYTES_PER_GIB / (point.gpus or 1)
        env |= zip(_TIER_VARIABLES, ("True", f"{rank_gib:.6f}", str(chunk_tokens(point))), strict=True)
        env["PYTHONHASHSEED"] = "0"  # the ranks must hash alike
    return [Service(site.name, command[2], command, site.host, site.port, "/health", env)]


def _verifies(point: Point) -> bool:
    return bool(point.speculation and not point.speculation.acceptance_length)


def _transfer_config(point: Point, site: Site) -> dict[str, Any] | None:
    connectors: list[dict[str, Any]] = []
    if site.role:
        role = KV_ROLES[site.role]
        connectors.append({"kv_connector": "mooncake", "kv_role": role, "handshake_port": site.transfer_port})
    if point.offload == "lmcache":
        connectors.append({"kv_connector": "lmcache_offload", "kv_role": "offload"})
    return (
        {"kv_connector": "multi", "connectors": connectors}
        if connectors[1:]
        else next(iter(connectors), None)
    )


def _check(point: Point) -> Point:
    common.check_plainly(point, "ATOM", _OWNED, "lmcache", ("mtp", "eagle3", "dspark"))
    common.refuse_variables(point, _TIER_VARIABLES, "Use the budget and chunk-size.")
    if _verifies(point) and point.server.env.get(RELAXED) == "1":
        raise Refusal(f"{RELAXED} is not real verification. Remove it.", "server", "env", RELAXED)
    if point.ep not in (1, point.tp):
        raise Incomplete(f"ATOM spreads experts over all ranks or none. Set ep to 1 or {point.tp}.", "ep")
    if point.offload != "none" and turns_caching_off(point.engine_args):
        raise Refusal("Offload needs prefix caching. Turn it on.", "server", "args", "enable-prefix-caching")
    return point


def _router(point: Point, site: Site, workers: Sequence[Site]) -> Service:
    flags = {"backend": "atom", "pd-disaggregation": point.disaggregated, **common.BY_PREFIX}
    flags |= {"dp-aware": point.engines > 1, "disable-health-check": True}
    return common.router_service(["atomesh", "launch"], flags, point, site, workers)


def _steps(values: Values) -> dict[int, float]:
    """Decode steps, by how many drafts each accepted."""
    pattern = r'atom:mtp_decode_steps_total\{accepted_tokens="([0-9]{1,2})"\}'
    return {int(found[1]): count for key, count in values.items() if (found := re.fullmatch(pattern, key))}


def _translate(values: Values) -> Values:
    names = {
        "prompt_tokens_total": records.PROMPT_TOKENS,
        "generation_tokens_total": records.GENERATED_TOKENS,
        "requests_running": records.RUNNING,
        "requests_waiting": records.WAITING,
        "kv_cache_usage_ratio": records.KV_USAGE,
    }
    found = common.renamed(values, {f"atom:{theirs}": ours for theirs, ours in names.items()})
    prompt, cached, loaded = (
        series(values, f"atom:{name}_tokens_total")
        for name in ("prefix_cache_full", "prefix_cache_cached", "lmcache_loaded")
    )
    if prompt and cached and loaded:
        # A request is counted once its load has ended, so `cached` includes what was loaded.
        found |= common.by_source(sum(prompt), sum(cached) - sum(loaded), sum(loaded))
    if steps := _steps(values):
        found[records.DRAFTS] = sum(steps.values())
        found[records.ACCEPTED] = sum(accepted * count for accepted, count in steps.items())
        for position in range(max(steps)):
            reached = sum(count for accepted, count in steps.items() if accepted > position)
            found[f'{records.BY_POSITION}{{position="{position}"}}'] = reached
    return found


class _TransferInfo(msgspec.Struct):
    tp_size: int
    dp_size: int
    kv_role: str | None = None


async def _read_facts(engine: Endpoint, values: Values) -> Facts:
    facts: Facts = {"draft_tokens": max(_steps(values), default=None)}
    if info := await engine.ask("/kv_transfer_info", _TransferInfo):
        facts |= {
            "tp": info.tp_size,
            "dp": info.dp_size,
            "engines": info.dp_size,
            "role": role_of(info.kv_role),
        }
    return facts


ENGINE = Engine(
    services=_services,
    check=_check,
    router=_router,
    router_name="atomesh",
    transfers=("mooncake",),
    spans_nodes=False,
    translate=_translate,
    read_facts=_read_facts,
    counter_delay_s=5.5,  # /metrics shows a snapshot, taken every 5 s
    rank_key="data_parallel_rank",
)
