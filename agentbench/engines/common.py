"""What an engine's module provides, and the parts that several share."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from agentbench.core.addresses import local_url
from agentbench.core.arguments import flags_in, refuse_owned
from agentbench.core.endpoint import Endpoint
from agentbench.core.errors import Incomplete, Refusal
from agentbench.core.point import Point
from agentbench.core.records import BY_SOURCE, ROUTER, SOURCES
from agentbench.core.service import Service, Site, as_flags
from agentbench.core.workers import PREFILL

Values = dict[str, float]
Facts = dict[str, Any]  # fields of an Account

# The label of a series that is worked out from others. It may dip, since they do not move at once.
DERIVED = 'derived="1"'
OUR_ADDRESS = "agentbench chooses the address."
GEOMETRY, BACKEND = "Use the row's sizes.", "Use the row's kv-offload-backend, or its prefill and decode."
DRAFTING, EVIDENCE = "Use the speculative block.", "Cache shares and acceptance come from its counters."
# Such a router leaves a conversation's worker when loads differ by the threshold, so that is out of reach.
BY_PREFIX = {"policy": "cache_aware", "balance-abs-threshold": 1_000_000}
_ROUTER_OWNED = "--host --port --prefill --decode --worker-urls --prometheus-host --prometheus-port"
_REQUEST_TIMEOUT_S = 7200


@dataclass(frozen=True, slots=True, kw_only=True)
class Engine:
    services: Callable[[Point, Site], list[Service]]  # of one worker on one node, with its sidecar first
    check: Callable[[Point], Point]  # of one worker
    router: Callable[[Point, Site, Sequence[Site]], Service]
    router_name: str
    router_in_image: bool = True  # else it runs from our own environment
    transfers: tuple[str, ...]  # the first is the default
    spans_nodes: bool = True
    translate: Callable[[Values], Values] = lambda _: {}
    read_facts: Callable[[Endpoint, Values], Awaitable[Facts]] | None = None
    counter_delay_s: float = 0.0
    rank_key: str | None = None  # of a request's body, if the header does not choose a data-parallel engine


def router_service(
    program: list[str], flags: dict[str, Any], point: Point, site: Site, workers: Sequence[Site], *ports: int
) -> Service:
    """The three routers have one ancestor, and share its flags. `ports` follow the prefill workers' URLs."""
    refuse_owned(point.router_args, dict.fromkeys(_ROUTER_OWNED.split(), OUR_ADDRESS), ("router", "args"))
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


def check_plainly(
    point: Point, title: str, owned: Mapping[str, str], backend: str, methods: Sequence[str]
) -> None:
    """For an engine with one backend, whose further settings are all arguments or variables."""
    refuse_owned(point.engine_args, owned)
    if point.offload not in ("none", backend):
        raise Incomplete(
            f"{title} offloads with {backend}, not {point.offload}.", "kv-offload-backend", "name"
        )
    if point.lazy_offload or point.connector_extras or point.sidecar_args or point.store:
        message = f"{title}'s backend takes its settings from server.args and server.env. Move them there."
        raise Refusal(message, "kv-offload-backend")
    if (speculation := point.speculation) and speculation.method not in methods:
        raise Incomplete(f"agentbench has {title} draft with {', '.join(methods)}.", "speculative", "method")
    for key in speculation.extras if speculation else ():
        raise Refusal(f"{key} is a key of vLLM's. Give {title}'s flag in server.args.", "speculative", key)


def refuse_variables(point: Point, names: Sequence[str], remedy: str) -> None:
    for name in set(names) & set(point.server.env):
        raise Refusal(f"{name} sets what the point owns. {remedy}", "server", "env", name)


def series(values: Values, name: str, label: str = "") -> list[float]:
    return [value for key, value in values.items() if key.partition("{")[0] == name and label in key]


def renamed(values: Values, names: Mapping[str, str]) -> Values:
    parts = ((*key.partition("{"), value) for key, value in values.items())
    return {names[name] + brace + labels: value for name, brace, labels, value in parts if name in names}


def by_source(prompt: float, gpu: float, host: float) -> Values:
    counts = zip(SOURCES, (gpu, host, prompt - gpu - host), strict=True)
    return {f"{BY_SOURCE}{{{DERIVED},{source}}}": tokens for source, tokens in counts}
