"""From points to the order in which they run, and the launches that serve them. Starts nothing."""

from collections.abc import Callable, Container, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cache
from itertools import chain, product
from typing import Any

from msgspec import structs

from agentbench.core.arguments import check_additions
from agentbench.core.errors import Incomplete, InputError, Refusal, choice
from agentbench.core.files import model_folder
from agentbench.core.mistakes import Mistakes, together
from agentbench.core.model import read_shape
from agentbench.core.point import VLLM, Point
from agentbench.core.secrets import mask_arguments, mask_values, point_secrets
from agentbench.core.service import Service, Site
from agentbench.core.workers import slots
from agentbench.dry.gpus import gpus
from agentbench.engines.vllm.rules import check_model, needs_shape
from agentbench.runner.sizing import Sizes, shadow_warning, size_point
from agentbench.serving.deployment import check_deployment, services_for
from agentbench.simulator.profile import load_profile
from agentbench.sweep.planned import Planned, located
from agentbench.workload.source import HUB, trace_files

# What a plan assumes unless the config knows better.
_LOAD_S, _AGENTIC_WARMUP_S, _FIXED_WARMUP_S = 900.0, 600.0, 60.0
_USUAL_TP = 8  # its divisors suit nearly every model, so no note says that they are unchecked

Services = Callable[[Point, Site], list[Service]]


def check_launches(
    planned: list[Planned], more_args: Sequence[str], outer: Mistakes | None = None, *, download: bool
) -> tuple[list[Planned], list[str]]:
    """The points as their engines would run them, and notes on what could not be checked."""
    checked, notes = [], list[str]()
    with together(outer) as mistakes:
        for one in planned:
            with mistakes.noted(), located(one.locate):
                try:
                    if not one.reason:
                        one = replace(one, point=_as_launched(one, more_args, notes, download=download))
                except Refusal as error:
                    if not (one.from_recipe or (isinstance(error, Incomplete) and not one.has_recipe)):
                        raise
                    one = replace(one, reason=f"{one.locate(error.keys)}{error}")
            checked.append(one)
    return checked, list(dict.fromkeys(notes))


def _as_launched(one: Planned, more_args: Sequence[str], notes: list[str], *, download: bool) -> Point:
    point = structs.replace(one.point, engine_args=(*one.point.engine_args, *more_args))
    with together() as mistakes:
        with mistakes.noted():
            for slot in slots(one.point):
                check_additions(slot.point.engine_args, more_args)
        with mistakes.noted():
            point = check_deployment(point)
        given = one.stated.model_config
        model = str(model_folder(given, point.model)) if given else point.server.model_path or point.model
        for own in filter(needs_shape, (slot.point for slot in slots(point) if point.engine == VLLM)):
            if shape := read_shape(model, download=download and not given):
                with mistakes.noted():
                    check_model(own, shape)
            elif (own.dcp or 1) > 1 or _USUAL_TP % (own.tp or 1):
                checker, size = "only the engine" if download else "`run`", "TP" if own.dcp == 1 else "DCP"
                notes.append(f"{model}: config.json was not found, so {checker} checks {size} against it.")
    return point


def check_named(
    planned: list[Planned], typed: Container[object], mistakes: Mistakes, *, launching: bool
) -> None:
    """What the points name must be there. What was `typed` as a flag has no place in a config."""
    for one in planned:
        named: dict[tuple[str, ...], str | None] = {("traces",): one.scenario.traces}
        if launching and not one.reason:
            stated = one.stated
            server = {"gpu": stated.gpu, "profile": stated.profile, "model-config": stated.model_config}
            named |= {("server", key): name for key, name in server.items() if name not in typed}
        for keys, name in named.items():
            if name:
                with mistakes.noted(), nullcontext() if name in typed else located(one.locate, *keys):
                    _look_up(keys[-1], name, one.point.model)


@cache
def _look_up(key: str, name: str, model: str) -> None:
    if key == "traces" and not name.startswith(HUB):
        trace_files(name)
    elif key == "gpu":
        choice(name, gpus(), "server", "gpu")
    elif key == "profile":
        _load_profile(name)
    elif key == "model-config" and not read_shape(str(model_folder(name, model)), download=False):
        raise InputError(f"{name}: cannot be read as a model's config.json. Check its path and its JSON.")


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
