"""SGLang, with HiCache as its host tier. From the source of release 1.0.1; it has never been started."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from agentbench.core import records
from agentbench.core.arguments import refuse_variables
from agentbench.core.endpoint import Endpoint
from agentbench.core.errors import Incomplete
from agentbench.core.point import Point, Speculation
from agentbench.core.prometheus import Values, series
from agentbench.core.records import Facts
from agentbench.core.service import NO_TELEMETRY, Service, Site, as_flags, interfaces, weights, with_variables
from agentbench.core.workers import ROLES
from agentbench.engines import common
from agentbench.engines.engine import Engine, Launcher, Monitor, Reader, Reading, Unworkable
from agentbench.offload import BACKENDS, backend_name, hicache, offload_for
from agentbench.shell.command import EngineCommand, Unreadable

_NAME, _TITLE = "sglang", "SGLang"
_LENGTH, _METHOD, _TOKEN_MODE = (f"SGLANG_SIMULATE_ACC_{name}" for name in ("LEN", "METHOD", "TOKEN_MODE"))
_THRESHOLDS = ("--speculative-accept-threshold-single", "--speculative-accept-threshold-acc")
_ALGORITHMS = {"mtp": "NEXTN", "eagle": "EAGLE", "eagle3": "EAGLE3", "dspark": "DSPARK", "dflash": "DFLASH"}
_STEPS, _WINDOW = "--speculative-num-steps", "--speculative-num-draft-tokens"
# These draft a whole block in one step. Each has a flag for its size, which counts so many tokens beside.
_BLOCKS = {"dspark": ("--speculative-dspark-block-size", 0), "dflash": ("--speculative-dflash-block-size", 1)}
_OWNED = {
    "--model-path --served-model-name --config": "Give the entry's model, server.model-path or args.",
    "--host --port --disaggregation-bootstrap-port --nccl-port --dist-init-addr": common.OUR_ADDRESS,
    "--tp-size --dp-size --ep-size --pp-size --dcp-size --attn-dp-size --attn-cp-size": common.GEOMETRY,
    "--tensor-parallel-size --data-parallel-size --expert-parallel-size": common.GEOMETRY,
    "--pipeline-parallel-size --decode-context-parallel-size --enable-dp-attention": common.GEOMETRY,
    "--nnodes --node-rank": common.GEOMETRY,
    "--enable-hierarchical-cache --hicache-size --hicache-storage-backend": common.BACKEND,
    "--disaggregation-mode --disaggregation-transfer-backend": common.BACKEND,
    "--speculative-algorithm --speculative-num-steps --speculative-num-draft-tokens": common.DRAFTING,
    "--speculative-eagle-topk --speculative-draft-model-path": common.DRAFTING,
    " ".join(flag for flag, _ in _BLOCKS.values()): common.DRAFTING,
    "--no-enable-metrics": common.EVIDENCE,
}


def _services(point: Point, site: Site) -> list[Service]:
    offload = offload_for(point, site, _NAME)
    flags = {
        "model-path": weights(point),
        "served-model-name": point.model,
        "host": site.host,
        "port": site.port,
        "tp-size": point.tp,
        **_dp_attention(point, site),
        "ep-size": (point.ep or 1) > 1 and point.ep,
        "pp-size": (point.pp or 1) > 1 and point.pp,
        "dcp-size": (point.dcp or 1) > 1 and point.dcp,
        "enable-metrics": True,
        "enable-cache-report": True,
        **offload.flags,
    }
    if site.role:
        flags |= {"disaggregation-mode": site.role, "disaggregation-transfer-backend": point.transfer}
        flags |= {"disaggregation-bootstrap-port": site.transfer_port}
    if site.peers:
        flags |= {"nnodes": len(site.peers), "node-rank": site.rank}
        flags |= {"dist-init-addr": f"{site.peers[0]}:{site.inner_port}"}
    command = ["python3", "-m", "sglang.launch_server", *as_flags(flags | _drafting(point))]
    # On the command line, so that whoever checks the command sees them, and none is inherited.
    command = with_variables(_acceptance(point.speculation), [*command, *point.engine_args])
    env = interfaces(site, SGLANG_HOST_IP=site.address) | point.server.env | NO_TELEMETRY
    return common.services("sglang.launch_server", command, env, site, offload)


def _dp_attention(point: Point, site: Site) -> dict[str, Any]:
    if point.engines == 1:
        return {}
    if site.is_before(_NAME, 0, 5, 22):
        return {"dp-size": point.engines, "enable-dp-attention": True}
    return {"attn-dp-size": point.engines}


def _drafting(point: Point) -> dict[str, Any]:
    if not (speculation := point.speculation):
        return {}
    method = speculation.method or "mtp"
    flags: dict[str, Any] = {
        "speculative-algorithm": _ALGORITHMS[method],
        "speculative-draft-model-path": speculation.draft_model,
        "speculative-num-steps": speculation.draft_tokens,
        "speculative-eagle-topk": 1,
        "speculative-num-draft-tokens": speculation.draft_tokens + 1,  # it counts the verified token too
    }
    if method in _BLOCKS:
        flag, beside = _BLOCKS[method]
        flags |= {"speculative-num-steps": 1, flag.removeprefix("--"): speculation.draft_tokens + beside}
        flags |= {"enable-dp-lm-head": point.engines > 1}  # without it they refuse DP attention
    return flags


def _acceptance(speculation: Speculation | None) -> dict[str, str]:
    if not (speculation and speculation.acceptance_length):
        return {_LENGTH: "-1"}
    return pins(str(speculation.acceptance_length))


def pins(length: str) -> dict[str, str]:
    """The other modes give another mean, or the same token throughout."""
    return {_LENGTH: length, _METHOD: "match-expected", _TOKEN_MODE: "real-draft-token"}


def _check(point: Point) -> Point:
    common.check_plainly(point, _TITLE, _OWNED, list(_ALGORITHMS))
    refuse_variables(point, (_LENGTH, _METHOD, _TOKEN_MODE), "It comes from the golden curve.")
    if (point.pcp or 1) > 1:
        raise Incomplete(
            "SGLang's context parallelism adds no GPUs, as pcp-size does. Remove it.", "pcp-size"
        )
    return point


def _router(point: Point, site: Site, workers: Sequence[Site]) -> Service:
    flags = {"pd-disaggregation": point.disaggregated, **common.BY_PREFIX, "dp-aware": point.engines > 1}
    program = ["python3", "-m", "sglang_router.launch_router"]
    return common.router_service(program, flags, point, site, workers, *(w.transfer_port for w in workers))


def _translate(values: Values) -> Values:
    """It counts a request when it has finished, and has no series for a tier before its first hit."""

    def total(name: str, label: str = "") -> float:
        return sum(series(values, f"sglang:{name}_total", label))

    gauges = {"num_running_reqs": records.RUNNING, "num_queue_reqs": records.WAITING}
    gauges["token_usage"] = records.KV_USAGE
    found = common.renamed(values, {f"sglang:{theirs}": ours for theirs, ours in gauges.items()})
    found |= {
        records.PROMPT_TOKENS: total("prompt_tokens"),
        records.GENERATED_TOKENS: total("generation_tokens"),
    }
    gpu, host, stored = (total("cached_tokens", f'"{tier}"') for tier in ("device", "host", "storage"))
    if gpu + host + stored == total("cached_tokens"):  # older releases do not tell the tier
        found |= common.by_source(total("prompt_tokens"), gpu, host + stored)
    if drafts := total("spec_verify_calls"):
        # Each reply's first token comes from its prefill, and each step adds one beside its drafts.
        accepted = total("generation_tokens") - total("num_requests") - drafts
        found |= {records.DRAFTS: drafts, f"{records.ACCEPTED}{{{common.DERIVED}}}": accepted}
    return found


class _ServerArgs(msgspec.Struct):
    tp_size: int
    dp_size: int = 1
    attn_dp_size: int | None = None
    enable_dp_attention: bool = False  # before 0.5.22, it made dp_size the attention's
    ep_size: int = 1
    pp_size: int = 1
    dcp_size: int = 1
    page_size: int | None = None
    max_total_num_tokens: int | None = None
    disable_radix_cache: bool | None = None
    enable_hierarchical_cache: bool | None = None
    hicache_size: float = 0
    model_path: str | None = None
    speculative_algorithm: str | None = None
    speculative_num_steps: int | None = None
    speculative_num_draft_tokens: int | None = None
    speculative_draft_model_path: str | None = None
    speculative_accept_threshold_single: float = 1
    speculative_accept_threshold_acc: float = 1
    disaggregation_mode: str | None = None
    version: str | None = None


async def _read_facts(engine: Endpoint, _: bytes, values: Values, __: Path | None) -> Facts:
    """It does not tell whether acceptance is synthetic, since that is set by variables."""
    if not (
        info := await engine.ask("/server_info", _ServerArgs)
        or await engine.ask("/get_server_info", _ServerArgs)
    ):
        return {}
    width = info.attn_dp_size or (info.dp_size if info.enable_dp_attention else 1) or 1
    replicas = info.dp_size if info.attn_dp_size or not info.enable_dp_attention else 1
    tier = info.enable_hierarchical_cache
    return {
        "version": info.version,
        "tp": info.tp_size // width,
        "dp": width * replicas,
        "engines": width * replicas,
        "pp": info.pp_size,
        "dcp": info.dcp_size,
        "expert_parallel": info.ep_size > 1,
        "offload": None if tier is None else hicache.BACKEND.name if tier else "none",
        "dram_gb": (info.hicache_size * info.tp_size * info.pp_size * replicas or None) if tier else 0.0,
        "prefix_caching": None if info.disable_radix_cache is None else not info.disable_radix_cache,
        "block_tokens": info.page_size,
        "gpu_kv_tokens": info.max_total_num_tokens,
        "host_kv_tokens": round(min(series(values, "sglang:hicache_host_total_tokens"), default=0)) or None,
        **_drafting_facts(info),
        "role": info.disaggregation_mode if info.disaggregation_mode in ROLES else None,
    }


def _drafting_facts(info: _ServerArgs) -> Facts:
    draft_model = info.speculative_draft_model_path
    draft_model = None if draft_model == info.model_path else draft_model
    method = (info.speculative_algorithm or "").lower()
    threshold = min(info.speculative_accept_threshold_single, info.speculative_accept_threshold_acc)
    window = info.speculative_num_draft_tokens
    tokens = window and window - 1 if method in _BLOCKS else info.speculative_num_steps
    return {
        # A model's own MTP layers run under the name EAGLE.
        "spec_method": "mtp" if method in ("eagle", "nextn") and not draft_model else method or None,
        "draft_model": draft_model,
        "draft_tokens": tokens if method else 0,
        "verification": "relaxed" if method and threshold < 1 else None,
    }


def _draft_tokens(command: EngineCommand, algorithm: str) -> int | None:
    """None where it is left to the model's config."""
    if algorithm not in _BLOCKS:
        return common.count(command.value(_STEPS), _STEPS)
    flag, beside = _BLOCKS[algorithm]
    sizes = ((common.count(command.value(name), name), more) for name, more in ((flag, beside), (_WINDOW, 1)))
    told = {size - more for size, more in sizes if size is not None}
    if len(told) > 1:
        raise Unworkable(f"{_WINDOW} must be {flag}{' plus 1' * (not beside)}")
    if min(told, default=1) < 1:
        raise Unworkable("its block has no room for a draft token")
    return next(iter(told), None)


def _speculation(command: EngineCommand, _: int | None) -> Reading:
    algorithm = (command.value("--speculative-algorithm") or "none").lower()
    tokens = _draft_tokens(command, algorithm)
    if command.value("--config") and (algorithm == "none" or tokens is None):
        raise Unreadable("its --config file may hold speculative settings")
    length = common.number(command.variable(_LENGTH) or "0", _LENGTH)
    if algorithm == "none":
        if length > 0:
            raise Unworkable(f"{_LENGTH} is set, but there is no --speculative-algorithm")
        return Reading(common.info_of(command, draft_tokens=0))
    if length > 0 and command.variable(_METHOD) not in (None, "match-expected"):
        raise Unworkable(f"only {_METHOD}=match-expected gives that mean length")
    draft_model = command.value("--speculative-draft-model-path")
    thresholds = [common.number(command.value(flag) or "1", flag) for flag in _THRESHOLDS]
    # A model's own MTP layers run under the name EAGLE too.
    methods = {"nextn": "mtp", "eagle": None if draft_model else "mtp"}
    info = common.info_of(
        command,
        draft_tokens=tokens,
        spec_method=methods.get(algorithm, algorithm),
        draft_model=draft_model,
        synthetic=length > 0,
        verification="relaxed" if min(thresholds) < 1 else None,
        acceptance_length=length if length > 0 else None,
    )
    fixed = length > 0 and command.variable(_TOKEN_MODE) != "real-draft-token"
    caution = f"Every token is the same one. Set {_TOKEN_MODE}=real-draft-token." if fixed else None
    return Reading(info, lambda length, _: f"{_LENGTH}={length:.2f}", caution)


def _tiers(command: EngineCommand) -> list[str]:
    flags = {backend_name(flag) for flag, _, _ in command.options}
    names, storage = [name for name in BACKENDS if name in flags], command.value("--hicache-storage-backend")
    return [*names, storage] if storage and hicache.BACKEND.name in names else names


ENGINE = Engine(
    name=_NAME,
    title=_TITLE,
    launcher=Launcher(
        services=_services,
        check=_check,
        router=_router,
        router_name="sglang-router",
        router_in_image=True,
        transfers=("mooncake", "nixl", "mori"),
        spans_nodes=True,
        variable_prefixes=("SGLANG_",),
    ),
    reader=Reader(
        program=r"sglang\s+serve|sglang\.launch_server|dynamo\.sglang",
        speculation=_speculation,
        tiers=_tiers,
        reads=r"spec|_acc|dcp|decode.c",
        dcp_flags=("--decode-context-parallel-size", "--dcp-size"),
        settings_flags=(),
        variables=(_LENGTH, _METHOD, _TOKEN_MODE),
        length_variable=_LENGTH,
        uncounted_tokens=0,
        packages=("sglang", "sgl_kernel"),
        image_owner="lmsysorg",
        recipe_key="sglang_config",
    ),
    monitor=Monitor(
        series=r"sglang:(?:prompt_tokens|generation_tokens|cached_tokens|num_requests|spec_verify_calls)_total"
        r"|sglang:(?:num_(?:running|queue)_reqs|token_usage|hicache_host_(?:used|total)_tokens)",
        labels=("cache_source", "dp_rank", "pp_rank", "tp_rank"),
        translate=_translate,
        read_facts=_read_facts,
        counter_delay_s=0.0,
        counts_when_ended=True,
        stores_at_once=False,  # it can store only what was hit twice
        prefills_alone=False,
        rank_key=None,
    ),
)
