"""vLLM's commands, with NIXL between prefill and decode, behind vllm-router."""

import math
import os
from collections.abc import Sequence
from typing import Any

from agentbench.core.addresses import LOOPBACK, is_loopback
from agentbench.core.arguments import turns_caching_off
from agentbench.core.errors import Incomplete
from agentbench.core.point import VLLM, Point, Speculation
from agentbench.core.service import NO_TELEMETRY, Service, Site, as_flags, interfaces, weights
from agentbench.core.workers import KV_ROLES
from agentbench.engines import common
from agentbench.engines.engine import Launcher
from agentbench.engines.vllm.rules import check_point
from agentbench.offload import offload_for

_READY_TIMEOUT = "VLLM_ENGINE_READY_TIMEOUT_S"


def services(point: Point, site: Site) -> list[Service]:
    offload = offload_for(point, site, VLLM)
    flags = {
        "served-model-name": point.server.model_path and point.model,
        "host": site.host,
        "port": site.port,
        "tensor-parallel-size": (point.tp or 1) // point.engines,
        "data-parallel-size": point.engines > 1 and point.engines,
        "enable-expert-parallel": (point.ep or 1) > 1,
        "pipeline-parallel-size": (point.pp or 1) > 1 and point.pp,
        "prefill-context-parallel-size": (point.pcp or 1) > 1 and point.pcp,
        "decode-context-parallel-size": point.dcp,
        "enable-prefix-caching": not turns_caching_off(point.engine_args),
        "enable-prompt-tokens-details": True,
        "kv-transfer-config": with_transfer(offload.connector, site.role),
        "speculative-config": point.speculation and _speculative_config(point.speculation),
    }
    if site.peers:
        flags |= {"nnodes": len(site.peers), "node-rank": site.rank, "headless": site.rank > 0}
        flags |= {"master-addr": site.peers[0], "master-port": site.inner_port}
    command = ["vllm", "serve", weights(point), *as_flags(flags | offload.flags), *point.engine_args]
    return common.services(" ".join(command[:3]), command, environment(point, site), site, offload)


def with_transfer(offload: dict[str, Any] | None, role: str | None) -> dict[str, Any] | None:
    """vLLM's KV transfer config for a worker."""
    if not role:
        return offload
    nixl = {"kv_connector": "NixlConnector", "kv_role": KV_ROLES[role]}
    both = {"kv_connector": "MultiConnector", "kv_role": "kv_both"}
    return both | {"kv_connector_extra_config": {"connectors": [nixl, offload]}} if offload else nixl


def environment(point: Point, site: Site) -> dict[str, str]:
    """The variables that we add to our own for vLLM and its sidecar."""
    channel = {
        "VLLM_NIXL_SIDE_CHANNEL_HOST": site.address,
        "VLLM_NIXL_SIDE_CHANNEL_PORT": str(site.transfer_port),
    }
    # Dev mode gives /server_info, but also routes that reset caches and call into the workers.
    dev_mode = point.server.env.get("VLLM_SERVER_DEV_MODE", "1") if is_loopback(site.host) else "0"
    # Under data parallelism, vLLM's own 600 s run while the weights load.
    ready = {_READY_TIMEOUT: str(math.ceil(point.server.ready_timeout_s))}
    return {
        **interfaces(site, VLLM_HOST_IP=site.address, VLLM_LOOPBACK_IP=LOOPBACK),
        **({} if _READY_TIMEOUT in os.environ else ready),
        **point.server.env,
        **(channel if site.role else {}),
        "VLLM_NO_USAGE_STATS": "1",
        **NO_TELEMETRY,
        "VLLM_SERVER_DEV_MODE": dev_mode,
    }


def _speculative_config(speculation: Speculation) -> dict[str, Any]:
    verifier = speculation.extras.get("rejection_sample_method", speculation.verifier)
    config = {
        "method": speculation.method,
        "model": speculation.draft_model,
        "num_speculative_tokens": speculation.draft_tokens,
        "draft_sample_method": speculation.draft_sample_method,
        "rejection_sample_method": "synthetic" if speculation.acceptance_length else verifier,
        "synthetic_acceptance_length": speculation.acceptance_length,
    }
    return speculation.extras | {key: value for key, value in config.items() if value is not None}


def router(point: Point, site: Site, workers: Sequence[Site]) -> Service:
    decode = point.workers[1]
    # Only where prompts are computed must a conversation find its own engine again.
    if point.engines > 1 and decode.count and (decode.tp if decode.dp_attn else 1) != point.engines:
        message = (
            "vllm-router takes one data-parallel size for both roles. Give decode prefill's tp and dp-attn."
        )
        raise Incomplete(message, "decode")
    flags = {
        "vllm-pd-disaggregation": point.disaggregated,
        "policy": "consistent_hash",  # of the session header
        "intra-node-data-parallel-size": point.engines > 1 and point.engines,
    }
    return common.router_service(["vllm-router"], flags, point, site, workers)


LAUNCHER = Launcher(
    services=services,
    check=check_point,
    router=router,
    router_name="vllm-router",
    router_in_image=False,
    transfers=("nixl",),
    spans_nodes=True,
    variable_prefixes=("VLLM_",),
)
