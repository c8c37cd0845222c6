"""From a point to the commands that serve it."""

import os
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from agentbench.core.addresses import LOOPBACK, is_loopback
from agentbench.core.point import Point, Speculation
from agentbench.core.records import ENGINE
from agentbench.core.secrets import is_secret
from agentbench.serving.arguments import turns_caching_off
from agentbench.serving.backends import offload_for
from agentbench.serving.service import Service, Site, as_flags

_TUNING_PREFIXES = ("VLLM_", "LMCACHE_", "MC_", "NCCL_", "RCCL_", "AITER_", "HSA_", "PYTORCH_", "OMP_")


def vllm_services(point: Point, site: Site) -> list[Service]:
    """In the order in which they start."""
    offload, path = offload_for(point, site), point.server.model_path
    flags = {
        "served-model-name": path and point.model,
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
        "kv-transfer-config": offload.transfer_config,
        "speculative-config": point.speculation and _speculative_config(point.speculation),
    }
    served = os.path.expanduser(path or point.model)
    command = ["vllm", "serve", served, *as_flags(flags), *point.engine_args]
    engine = Service(
        ENGINE, f"vllm serve {served}", command, site.host, site.port, "/health", files=offload.files
    )
    env = vllm_environment(point, site.host) | offload.env
    return [
        replace(service, command=prefixed(point, env, service.command), env=env)
        for service in (offload.sidecar, engine)
        if service
    ]


def simulator_services(point: Point, site: Site, profile: str) -> list[Service]:
    flags: dict[str, Any] = {
        "host": site.host,
        "port": site.port,
        "profile": profile,
        "model": point.model,
        "tp": point.tp,
        "dcp": point.dcp,
        "offload": point.offload,
        "dram-gb": point.dram_gb or None,
        "lazy-offload": point.lazy_offload,
    }
    if speculation := point.speculation:
        flags |= {
            "draft-tokens": speculation.draft_tokens,
            "acceptance-length": speculation.acceptance_length,
            "spec-method": speculation.method,
            "draft-model": speculation.draft_model,
            "draft-sample-method": speculation.draft_sample_method,
        }
    command = ["agentbench", "sim", *as_flags(flags)]
    return [Service(ENGINE, "agentbench sim", command, site.host, site.port, "/health")]


def vllm_environment(point: Point, host: str) -> dict[str, str]:
    """The variables that we add to our own for vLLM and its sidecar."""
    # Without these, vLLM asks an outside address for its own, and its ranks listen on that.
    loopback = {
        "VLLM_HOST_IP": LOOPBACK,
        "VLLM_LOOPBACK_IP": LOOPBACK,
        "GLOO_SOCKET_IFNAME": "lo",
        "NCCL_SOCKET_IFNAME": "lo",
    }
    return {
        **{name: os.environ.get(name, value) for name, value in loopback.items()},
        **point.server.env,
        "VLLM_NO_USAGE_STATS": "1",
        "DO_NOT_TRACK": "1",
        "LMCACHE_TRACK_USAGE": "false",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        # Dev mode gives /server_info, but also routes that reset caches and call into the workers.
        "VLLM_SERVER_DEV_MODE": point.server.env.get("VLLM_SERVER_DEV_MODE", "1")
        if is_loopback(host)
        else "0",
    }


def inherited_variables(set_by_us: Iterable[str]) -> dict[str, str]:
    """Those of our own environment that tune an engine, and so belong in its record."""
    names = sorted(set(os.environ) - set(set_by_us))
    return {name: os.environ[name] for name in names if name.startswith(_TUNING_PREFIXES)}


def prefixed(point: Point, env: dict[str, str], command: list[str]) -> list[str]:
    """A container inherits no variables, so they go on its command line: but no secret, which `ps` shows."""
    if not point.server.command_prefix:
        return command
    settings = (f"{name}={value}" for name, value in env.items() if not is_secret(name, value))
    return [*point.server.command_prefix, "env", *settings, *command]


def _speculative_config(speculation: Speculation) -> dict[str, Any]:
    config = {
        "method": speculation.method,
        "model": speculation.draft_model,
        "num_speculative_tokens": speculation.draft_tokens,
        "draft_sample_method": speculation.draft_sample_method,
        "rejection_sample_method": speculation.acceptance_length and "synthetic",
        "synthetic_acceptance_length": speculation.acceptance_length,
    }
    return speculation.extras | {key: value for key, value in config.items() if value is not None}
