"""From points to the order in which they run, and the launches that serve them. Starts nothing."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from msgspec import structs

from agentbench.core.errors import Incomplete
from agentbench.core.point import Point
from agentbench.core.secrets import mask_arguments, mask_values, point_secrets
from agentbench.runner.sizing import Sizes, shadow_warning, size_point
from agentbench.serving.arguments import check_additions
from agentbench.serving.commands import vllm_services
from agentbench.serving.model import read_shape
from agentbench.serving.rules import check_model, check_point, needs_shape
from agentbench.serving.service import Service, Site
from agentbench.simulator.profile import load_profile
from agentbench.sweep.planned import Planned, located

# What a plan assumes unless the config knows better.
_LOAD_S, _AGENTIC_WARMUP_S, _FIXED_WARMUP_S = 900.0, 600.0, 60.0

Services = Callable[[Point, Site], list[Service]]


def check_launches(
    planned: list[Planned], more_args: Sequence[str], *, download: bool
) -> tuple[list[Planned], list[str]]:
    """The points as vLLM would run them, and notes on what could not be checked."""
    checked, unread = [], {}
    for one in planned:
        if not one.reason:
            with located(one.locate):
                try:
                    check_additions(one.point.engine_args, more_args)
                    point = structs.replace(one.point, engine_args=(*one.point.engine_args, *more_args))
                    point = check_point(point)
                    model = point.server.model_path or point.model
                    shape = read_shape(model, download=download) if needs_shape(point) else None
                    if not shape and needs_shape(point):
                        unread[model] = True
                    check_model(point, shape)
                    one = replace(one, point=point)
                except Incomplete as error:
                    if one.has_recipe:
                        raise
                    one = replace(one, reason=f"{one.locate(error.keys)}{error}")
        checked.append(one)
    checker = "only the engine" if download else "`run`"
    return checked, [
        f"{m}: config.json is not at hand, so {checker} checks DCP and the chunk against it." for m in unread
    ]


def shadow_warnings(planned: list[Planned]) -> list[str]:
    """One for each row whose host tier can serve nothing, as far as its sizes are known."""
    found = (
        (one, shadow_warning(one.point, _sizes(one)))
        for one in planned
        if one.point.dram_gb and not one.reason
    )
    return list(dict.fromkeys(f"warning: {one.locate(())}{said}" for one, said in found if said))


def _sizes(one: Planned) -> Sizes:
    with located(one.locate, "server", "profile"):
        profile = _load_profile(one.stated.profile) if one.stated.profile else None
    return size_point(one, profile, download=False)


_load_profile = cache(load_profile)


def launch_key(point: Point, services: Services) -> str:
    """Equal for points that one launch can serve."""
    return repr((services(point, Site()), point.server.expect_log))


def in_order(planned: list[Planned], repeats: int, services: Services) -> list[Planned]:
    """Points of one launch together. Each repeat goes through all the arms, so that drift hits them alike."""
    launches: dict[Any, list[Planned]] = {}
    for number, one in enumerate(planned):
        launches.setdefault(number if one.reason else launch_key(one.point, services), []).append(one)
    return [
        replace(one, point=structs.replace(one.point, repeat=repeat))
        for repeat in range(1, repeats + 1)
        for launch in launches.values()
        for one in launch
    ]


def describe_plan(ordered: list[Planned], host: str, *, fresh_server: bool) -> list[dict[str, Any]]:
    """What `plan --json` prints. A point that cannot be launched is costed as a launch of its own."""
    items: list[dict[str, Any]] = []
    last_key, launch, secrets = None, 0, point_secrets(one.point for one in ordered)
    for one in ordered:
        point, scenario = one.point, one.scenario
        services = [] if one.reason else vllm_services(point, Site(host))
        key = None if one.reason else launch_key(point, vllm_services)
        loads = fresh_server or key is None or key != last_key
        last_key, launch = key, launch + (loads and not one.reason)
        warms = scenario.warmup_requests or scenario.start_range[1]
        usual_warmup_s = _FIXED_WARMUP_S if scenario.isl else _AGENTIC_WARMUP_S
        seconds = {
            "load": 0.0 if not loads else _LOAD_S if one.load_s is None else one.load_s,
            "warmup": 0.0 if not warms else usual_warmup_s if one.warmup_s is None else one.warmup_s,
            "measure": scenario.duration_s + scenario.grace_s,
        }
        sizes = None if one.reason else _sizes(one)
        items.append(
            {
                "point": point.labels(),
                "commands": [mask_arguments(service.command, secrets) for service in services],
                "env": mask_values(services[-1].env, secrets) if services else {},
                "files": mask_values(services[-1].files, secrets) if services else {},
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
