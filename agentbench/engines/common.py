"""The parts that several engines share."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from agentbench.core.addresses import local_url
from agentbench.core.arguments import flags_in, refuse_owned
from agentbench.core.errors import Incomplete, Refusal
from agentbench.core.point import Point, model_name
from agentbench.core.prometheus import Values
from agentbench.core.records import BY_SOURCE, ROUTER, SOURCES, ServerInfo
from agentbench.core.service import Service, Site, as_flags
from agentbench.core.workers import PREFILL
from agentbench.engines.engine import Unworkable
from agentbench.offload import backend_name, backend_of, offered
from agentbench.offload.backend import Offload
from agentbench.shell.command import EngineCommand
from agentbench.shell.unknown import first_mark

# The label of a series that is worked out from others. It may dip, since they do not move at once.
DERIVED = 'derived="1"'
OUR_ADDRESS = "agentbench chooses the address."
GEOMETRY, BACKEND = "Use the row's sizes.", "Use the row's kv-offload-backend, or its prefill and decode."
DRAFTING, EVIDENCE = "Use the speculative block.", "Cache shares and acceptance come from its counters."
# Such a router leaves a conversation's worker when loads differ by the threshold, so that is out of reach.
BY_PREFIX = {"policy": "cache_aware", "balance-abs-threshold": 1_000_000}
_ROUTER_OWNED = "--host --port --prefill --decode --worker-urls --prometheus-host --prometheus-port"
_REQUEST_TIMEOUT_S = 7200
# Such a connector moves KV between workers, and is no host tier.
BETWEEN_WORKERS = re.compile(r"\w*(nixl|moriio|p2p|tilert)\w*|mooncake(connector)?", re.IGNORECASE)


def services(
    title: str, command: list[str], env: dict[str, str], site: Site, offload: Offload
) -> list[Service]:
    """A worker and its sidecar, which have the same variables."""
    engine = Service(site.name, title, command, site.host, site.port, "/health", files=offload.files)
    return [replace(service, env=env | offload.env) for service in (offload.sidecar, engine) if service]


def router_service(
    program: list[str], flags: dict[str, Any], point: Point, site: Site, workers: Sequence[Site], *ports: int
) -> Service:
    """The three routers have one ancestor, and share its flags. `ports` follow the prefill workers' URLs."""
    refuse_owned(point.router_args, {_ROUTER_OWNED: OUR_ADDRESS}, ("router", "args"))
    ours = {
        "host": site.host,
        "port": site.port,
        "prometheus-host": "127.0.0.1",
        "prometheus-port": site.inner_port,
        "worker-startup-check-interval": 1,
        "request-timeout-secs": _REQUEST_TIMEOUT_S,
        # A retry would hide a failure and compute its prompt twice, and a breaker would shed the load.
        "disable-retries": True,
        "disable-circuit-breaker": True,
        **flags,
    }
    given, routes = flags_in(point.router_args), [] if point.disaggregated else ["--worker-urls"]
    for number, worker in enumerate(workers):
        routes += [f"--{worker.role}"] if worker.role else []
        routes.append(local_url(worker.host, worker.port))
        routes += [str(ports[number])] if ports and worker.role == PREFILL else []
    kept = as_flags({name: value for name, value in ours.items() if f"--{name}" not in given})
    command = [*program, *kept, *routes, *point.router_args]
    return Service(ROUTER, " ".join(program), command, site.host, site.port, "/health", stage=2)


def check_plainly(point: Point, title: str, owned: Mapping[str, str], methods: Sequence[str]) -> None:
    """For an engine whose backends take their further settings as arguments or variables."""
    refuse_owned(point.engine_args, owned)
    if point.offload not in (names := offered(point.engine)):
        seen = f"{title} offloads with {' or '.join(names[1:]) or 'none'}, not {point.offload}."
        raise Incomplete(seen, "kv-offload-backend", "name")
    if point.lazy_offload or point.connector_extras or point.sidecar_args or point.store:
        message = f"{title}'s backend takes its settings from server.args and server.env. Move them there."
        raise Refusal(message, "kv-offload-backend")
    if (speculation := point.speculation) and speculation.method not in methods:
        raise Incomplete(f"agentbench has {title} draft with {', '.join(methods)}.", "speculative", "method")
    for key in speculation.extras if speculation else ():
        raise Refusal(f"{key} is a key of vLLM's. Give {title}'s flag in server.args.", "speculative", key)
    if check := backend_of(point).check:
        check(point)


def renamed(values: Values, names: Mapping[str, str]) -> Values:
    parts = ((*key.partition("{"), value) for key, value in values.items())
    return {names[name] + brace + labels: value for name, brace, labels, value in parts if name in names}


def by_source(prompt: float, gpu: float, host: float) -> Values:
    counts = zip(SOURCES, (gpu, host, prompt - gpu - host), strict=True)
    return {f"{BY_SOURCE}{{{DERIVED},{source}}}": tokens for source, tokens in counts}


def number(text: str, name: str) -> float:
    try:
        if math.isfinite(value := float(text)):
            return value
    except ValueError:
        pass
    raise Unworkable(f"{name} is not a number")


def count(text: str | None, name: str) -> int | None:
    if text is not None and not re.fullmatch(r"[0-9]{1,4}", text):
        raise Unworkable(f"{name} is not a whole number")
    return None if text is None else int(text)


def info_of(command: EngineCommand, **facts: Any) -> ServerInfo:
    given = {flag: value for flag, _, value in command.options}
    weights = command.model or given.get("--model") or given.get("--model-path") or ""
    names = [model_name(name) for name in (weights, given.get("--served-model-name", ""))]
    weights, served = ("" if first_mark(name) else name for name in names)
    return ServerInfo(model=served or weights, weights_name=weights, **facts)


def connector_tiers(command: EngineCommand) -> list[str]:
    names = command.transfer_values("kv_connector")
    # MultiConnector only holds others.
    return [backend_name(n) for n in names if not BETWEEN_WORKERS.fullmatch(n) and "multi" not in n.lower()]
