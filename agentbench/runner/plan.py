"""From points to the order in which they run, and the launches that serve them. Starts nothing."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from itertools import chain, product
from typing import Any

from msgspec import structs

from agentbench.core.arguments import check_additions
from agentbench.core.errors import Incomplete, Refusal
from agentbench.core.model import read_shape
from agentbench.core.point import VLLM, Point
from agentbench.core.secrets import mask_arguments, mask_values, point_secrets
from agentbench.core.service import Service, Site
from agentbench.core.workers import slots
from agentbench.engines.vllm.rules import check_model, needs_shape
from agentbench.runner.sizing import Sizes, shadow_warning, size_point
from agentbench.serving.deployment import check_deployment, services_for
from agentbench.simulator.profile import load_profile
from agentbench.sweep.planned import Planned, located

# What a plan assumes unless the config knows better.
_LOAD_S, _AGENTIC_WARMUP_S, _FIXED_WARMUP_S = 900.0, 600.0, 60.0

Services = Callable[[Point, Site], list[Service]]


def check_launches(
    planned: list[Planned], more_args: Sequence[str], *, download: bool
) -> tuple[list[Planned], list[str]]:
    """The points as their engines would run them, and notes on what could not be checked."""
    checked, unread = [], {}
    for one in planned:
        if not one.reason:
            with located(one.locate):
                try:
                    for slot in slots(one.point):
                        check_additions(slot.point.engine_args, more_args)
                    point = structs.replace(one.point, engine_args=(*one.point.engine_args, *more_args))
                    point = check_deployment(point)
                    model = point.server.model_path or point.model
                    for own in (slot.point for slot in slots(point) if point.engine == VLLM):
                        shape = read_shape(model, download=download) if needs_shape(own) else None
                        if not shape and needs_shape(own):
                            unread[model] = True
                        check_model(own, shape)
                    one = replace(one, point=point)
                except Refusal as error:
                    if not (one.from_recipe or (isinstance(error, Incomplete) and not one.has_recipe)):
                        raise
                    one = replace(one, reason=f"{one.locate(error.keys)}{error}")
        checked.append(one)
    checker = "only the engine" if download else "`run`"
    return checked, [f"{m}: config.json is not at hand, so {checker} checks DCP against it." for m in unread]


def shadow_warnings(planned: list[Planned]) -> list[str]:
    """One for each row whose host tier can serve nothing, as far as its sizes are known."""
    found = (
        (one, shadow_warning(slots(one.point)[0].point, sizes.gpu[0], sizes.host[0]))
        for one in planned
        if one.point.dram_gb and (sizes := _sizes(one)) and sizes.gpu and sizes.host
    )
    return list(dict.fromkeys(f"warning: {one.locate(())}{said}" for one, said in found if said))


def _sizes(one: Planned) -> Sizes | None:
    """Of its first worker. Only vLLM's way of laying KV out is known."""
    if one.reason or one.point.engine != VLLM:
        return None
    with located(one.locate, "server", "profile"):
        profile = _load_profile(one.stated.profile) if one.stated.profile else None
    return size_point(replace(one, point=slots(one.point)[0].point), profile, download=False)


_load_profile = cache(load_profile)


def launch_key(point: Point, services: Services) -> str:
    """Equal for points that one launch can serve."""
    return repr((services(point, Site()), point.server.expect_log, point.dry))


def in_order(planned: list[Planned], repeats: int, services: Services) -> list[Planned]:
    """Points of one launch together. Each repeat goes through all the arms, so that drift hits them alike."""
    launches: dict[Any, list[Planned]] = {}
    for number, one in enumerate(planned):
        launches.setdefault(number if one.reason else launch_key(one.point, services), []).append(one)
    ordered = product(range(1, repeats + 1), chain(*launches.values()))
    return [
        replace(one, point=structs.replace(one.point, repeat=repeat), position=position)
        for position, (repeat, one) in enumerate(ordered)
    ]


def estimate_s(one: Planned, *, loads: bool) -> dict[str, float]:
    scenario = one.scenario
    warms = scenario.warmup_requests or scenario.start_range[1]
    usual_warmup_s = _FIXED_WARMUP_S if scenario.isl else _AGENTIC_WARMUP_S
    return {
        "load": 0.0 if not loads else _LOAD_S if one.load_s is None else one.load_s,
        "warmup": 0.0 if not warms else usual_warmup_s if one.warmup_s is None else one.warmup_s,
        "measure": scenario.duration_s + scenario.grace_s,
    }


def describe_plan(ordered: list[Planned], host: str, *, fresh_server: bool) -> list[dict[str, Any]]:
    """What `plan --json` prints. A point that cannot be launched is costed as a launch of its own."""
    items: list[dict[str, Any]] = []
    last_key, launch, secrets = None, 0, point_secrets(one.point for one in ordered)
    for one in ordered:
        point = one.point
        services = [] if one.reason else services_for(point, Site(host))
        key = None if one.reason else launch_key(point, services_for)
        loads = fresh_server or key is None or key != last_key
        last_key, launch = key, launch + (loads and not one.reason)
        seconds = estimate_s(one, loads=loads)
        sizes = _sizes(one)
        items.append(
            {
                "point": point.labels(),
                "commands": [mask_arguments(service.command, secrets) for service in services],
                "env": mask_values(services[-1].env, secrets) if services else {},
                "files": mask_values(
                    {name: text for s in services for name, text in s.files.items()}, secrets
                ),
                "launch": None if one.reason else launch,
                "reason": one.reason,
                "capacity": {
                    "gpu_tokens": sizes.gpu[0] if sizes and sizes.gpu else None,
                    "host_tokens": sizes.host[0] if sizes and sizes.host else None,
                },
                "seconds": seconds,
                "gpu_hours": sum(seconds.values()) * (point.gpus or 0) / 3600,
            }
        )
    return items
