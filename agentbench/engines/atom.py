"""AMD's ATOM, with LMCache in process, behind atomesh. From its source at ffdf3bb5d; never started."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from agentbench.core import records
from agentbench.core.arguments import json_or_text, turns_caching_off
from agentbench.core.endpoint import Endpoint
from agentbench.core.errors import Incomplete, Refusal
from agentbench.core.point import Point
from agentbench.core.prometheus import Values, series
from agentbench.core.records import Facts
from agentbench.core.service import NO_TELEMETRY, Service, Site, as_flags, interfaces, weights
from agentbench.core.workers import KV_ROLES, role_of
from agentbench.engines import common
from agentbench.engines.engine import Engine, Launcher, Monitor, Reader, Reading, Unworkable
from agentbench.offload import offload_for
from agentbench.shell.command import EngineCommand

_NAME, _TITLE = "atom", "ATOM"
_LENGTH, _RATE = "--spec-decode-acceptance-length", "--spec-decode-acceptance-rate"
_OWNED = {
    "--model --served-model-name": "Give the entry's model, or server.model-path.",
    "--host --port --server-port": common.OUR_ADDRESS,
    "--tensor-parallel-size --pipeline-parallel-size --data-parallel-size": common.GEOMETRY,
    "--prefill-context-parallel-size --decode-context-parallel-size": common.GEOMETRY,
    "--enable-expert-parallel --enable-dp-attention": common.GEOMETRY,
    "--kv-transfer-config": common.BACKEND,
    f"--method --num-speculative-tokens --draft-model {_LENGTH} {_RATE}": common.DRAFTING,
}
_RELAXED = "ATOM_ENABLE_RELAXED_MTP"  # accepts drafts that the model would not have chosen


def _services(point: Point, site: Site) -> list[Service]:
    offload = offload_for(point, site, _NAME)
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
        "kv-transfer-config": _transfer_config(offload.connector, site),
        **offload.flags,
    }
    if speculation := point.speculation:
        flags |= {"method": speculation.method, "draft-model": speculation.draft_model}
        flags["num-speculative-tokens"] = speculation.draft_tokens
        flags[_LENGTH[2:]] = speculation.acceptance_length
    command = ["python3", "-m", "atom.entrypoints.openai_server", *as_flags(flags), *point.engine_args]
    env = interfaces(site, ATOM_HOST_IP=site.address) | point.server.env | NO_TELEMETRY
    if _verifies(point):
        env[_RELAXED] = "0"
    return common.services(command[2], command, env, site, offload)


def _verifies(point: Point) -> bool:
    return bool(point.speculation and not point.speculation.acceptance_length)


def _transfer_config(offload: dict[str, Any] | None, site: Site) -> dict[str, Any] | None:
    connectors: list[dict[str, Any]] = []
    if site.role:
        role = KV_ROLES[site.role]
        connectors.append({"kv_connector": "mooncake", "kv_role": role, "handshake_port": site.transfer_port})
    connectors += [offload] if offload else []
    several = {"kv_connector": "multi", "connectors": connectors}
    return several if connectors[1:] else next(iter(connectors), None)


def _check(point: Point) -> Point:
    common.check_plainly(point, _TITLE, _OWNED, ("mtp", "eagle3", "dspark"))
    if _verifies(point) and point.server.env.get(_RELAXED) == "1":
        raise Refusal(f"{_RELAXED} is not real verification. Remove it.", "server", "env", _RELAXED)
    if point.speculation and point.speculation.verifier:
        seen = f"ATOM has no choice of verifier, and takes no curve of the {point.speculation.verifier} one."
        raise Refusal(f"{seen} Leave out verifier and acceptance-length.", "speculative", "verifier")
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


async def _read_facts(engine: Endpoint, _: bytes, values: Values, __: Path | None) -> Facts:
    facts: Facts = {"draft_tokens": max(_steps(values), default=None)}
    if info := await engine.ask("/kv_transfer_info", _TransferInfo):
        facts |= {"tp": info.tp_size, "dp": info.dp_size, "engines": info.dp_size}
        facts["role"] = role_of(info.kv_role)
    return facts


def _speculation(command: EngineCommand, draft_tokens: int | None) -> Reading:
    method, stated, rate = command.value("--method"), command.value(_LENGTH), command.value(_RATE)
    tokens = common.count(command.value("--num-speculative-tokens"), "--num-speculative-tokens")
    synthetic = stated is not None or rate is not None
    if stated is not None and rate is not None:
        raise Unworkable(f"{_LENGTH} and {_RATE} exclude each other")
    if not method:
        if synthetic:
            raise Unworkable("acceptance is set, but there is no --method")
        return Reading(common.info_of(command, draft_tokens=0))
    scheduler = json_or_text(command.value("--dspark-config") or "")
    if synthetic and isinstance(scheduler, dict) and scheduler.get("confidence_schedule"):
        raise Unworkable("ATOM refuses forced acceptance with DSpark's confidence_schedule")
    length = None if stated is None else common.number(stated, _LENGTH)
    if rate is not None and (count := tokens or draft_tokens):
        length = round(1 + common.number(rate, _RATE) * count, 6)
    info = common.info_of(
        command,
        engine="atom",
        draft_tokens=tokens,
        spec_method=method.lower(),
        draft_model=command.value("--draft-model"),
        synthetic=synthetic,
        verification="relaxed" if command.variable(_RELAXED) == "1" else None,
        acceptance_length=length,
    )
    if rate is not None:
        return Reading(info, lambda length, tokens: f"{_RATE} {(length - 1) / tokens:.4f}")
    return Reading(info, lambda length, _: f"{_LENGTH} {length:.2f}")


ENGINE = Engine(
    name=_NAME,
    title=_TITLE,
    launcher=Launcher(
        services=_services,
        check=_check,
        router=_router,
        router_name="atomesh",
        router_in_image=True,
        transfers=("mooncake",),
        spans_nodes=False,
        variable_prefixes=("ATOM_",),
    ),
    reader=Reader(
        program=r"atom\.entrypoints\.openai_server",
        speculation=_speculation,
        tiers=common.connector_tiers,
        reads=r"spec|draft|method|dspark|relaxed|decode.c",
        dcp_flags=("--decode-context-parallel-size",),
        settings_flags=(),
        variables=(_RELAXED,),
        length_variable=None,
        uncounted_tokens=0,
        packages=("atom",),
        image_owner=None,
        recipe_key=None,
    ),
    monitor=Monitor(
        series=r"atom:(?:prompt_tokens|generation_tokens|preemptions|prefix_cache_(?:cached|full)_tokens"
        r"|lmcache_(?:loaded|saved)_tokens|lmcache_load_failures|mtp_(?:decode_steps|accepted_tokens))_total"
        r"|atom:(?:requests_(?:running|waiting)|kv_cache_usage_ratio)",
        labels=("accepted_tokens",),
        translate=_translate,
        read_facts=_read_facts,
        counter_delay_s=5.5,  # /metrics shows a snapshot, taken every 5 s
        counts_when_ended=True,
        stores_at_once=False,
        prefills_alone=False,
        rank_key="data_parallel_rank",
    ),
)
