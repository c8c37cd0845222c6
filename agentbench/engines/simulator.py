"""Our simulator, launched like an engine. It speaks vLLM's protocol, so vllm-router can front it."""

from dataclasses import replace
from typing import Any

from agentbench.core.arguments import flags_in
from agentbench.core.errors import Refusal
from agentbench.core.point import SIMULATOR, VLLM, Point
from agentbench.core.service import Service, Site, as_flags
from agentbench.engines.engine import Engine
from agentbench.engines.vllm.launch import LAUNCHER
from agentbench.offload import check_offered


def services(point: Point, site: Site, profile: str | None = None) -> list[Service]:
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
        "role": site.role,
    }
    if speculation := point.speculation:
        flags |= {
            "draft-tokens": speculation.draft_tokens,
            "acceptance-length": speculation.acceptance_length,
            "spec-method": speculation.method,
            "draft-model": speculation.draft_model,
            "draft-sample-method": speculation.draft_sample_method,
            "verifier": speculation.verifier,
        }
    command = ["agentbench", "sim", *as_flags(flags), *point.engine_args]
    return [Service(site.name, "agentbench sim", command, site.host, site.port, "/health", point.server.env)]


def _check(point: Point) -> Point:
    check_offered(point, VLLM)
    if (point.pp, point.ep, point.pcp, point.dp_attn) != (1, 1, 1, False):
        raise Refusal("The simulator has only tp and dcp-size. Remove the other sizes.", "framework")
    for flag in set(flags_in(point.engine_args)) - {"--profile"}:
        raise Refusal("The simulator's one argument is profile.", "server", "args", flag)
    if point.speculation and point.speculation.acceptance_length is None:
        raise Refusal("The simulator cannot verify drafts. Remove spec-decoding.", "spec-decoding")
    return point


_LAUNCHER = replace(LAUNCHER, services=services, check=_check, spans_nodes=False)
ENGINE = Engine(name=SIMULATOR, title="the simulator", launcher=_LAUNCHER, reader=None, monitor=None)
