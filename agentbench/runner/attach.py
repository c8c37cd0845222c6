"""The points of a deployment that someone else started."""

import time
from collections.abc import Sequence
from dataclasses import replace

from msgspec import structs

from agentbench.core.addresses import base_url, destination
from agentbench.core.endpoint import Endpoint, endpoint_for, headers_for, open_session
from agentbench.core.errors import InputError
from agentbench.core.groups import grouped
from agentbench.core.point import Point, Server, Worker
from agentbench.core.records import ENGINE, ServerInfo
from agentbench.core.scenario import AGENTIC
from agentbench.core.text import listed
from agentbench.core.workers import DECODE, EITHER, PREFILL, ROLES, slots, worker_name
from agentbench.engines import MONITORS, engine_behind, titles
from agentbench.runner.target import Sweep, Target
from agentbench.serving.info import combined, find_model, read_server_info, takes_continuous_usage
from agentbench.serving.scrape import scrape
from agentbench.sweep.choices import Choices
from agentbench.sweep.grid import Grid, attached_points
from agentbench.sweep.planned import Planned, located, replaying
from agentbench.sweep.request import session_header_name
from agentbench.sweep.speculation import for_attached

_FLAG = "--metrics-url"
_AS_CLAIMS = (
    "With --url the config launches nothing: its labels are claims, and its arguments are not applied."
)
_NO_CONTINUOUS_USAGE = (
    "The server refuses continuous_usage_stats, so usage comes only at a reply's end. A request that is "
    "cut has none: give the scenario a grace-s that lets the last ones finish."
)
# What one running server has only one of.
_OF_SERVER = (
    *(
        "model",
        "framework",
        "precision",
        "image",
        "runner",
        "tp",
        "pp",
        "ep",
        "dp_attn",
        "dcp",
        "pcp",
        "workers",
    ),
    *("offload", "dram_gb", "lazy_offload", "chunk_tokens", "spec_decoding", "speculation"),
)


async def attach(
    url: str,
    model: str | None,
    choices: Choices,
    rows: list[Planned],
    metrics_urls: Sequence[str],
    session_header: str | None,
) -> Sweep:
    """`rows` are a config's points, if there is one."""
    if choices.budgets_gb or choices.draft_lengths:
        raise InputError(
            "With --url, --dram-gb and --draft-tokens describe that server, so each takes one value."
        )
    requests = [one.point.request for one in rows] or [choices.request]
    url, session_header = base_url(url), session_header and session_header_name(session_header, requests)
    if rows:
        _check_one_server(rows)
        model = model or rows[0].point.model
    async with open_session() as session:
        front = endpoint_for(session, url, requests[0])
        if metrics_urls:
            urls, infos = await _workers(front, metrics_urls, (await find_model(front, model)).id)
        else:
            urls, infos = {}, {ENGINE: await read_server_info(front, model)}
    info, notes = combined(infos), []
    if info.role:
        info = structs.replace(info, tp=None, dp=None)
        notes.append(
            "This address speaks for one worker of a disaggregated deployment, so the GPUs cannot be "
            "counted. Give every worker with --metrics-url."
        )
    target = Target(
        url=url,
        metrics_urls=urls,
        session_header=session_header,
        simulated=info.simulated or info.dry,
        max_model_len=info.max_model_len,
    )
    if rows:
        return Sweep([_claimed(one, info, infos, choices) for one in rows], target, (*notes, _AS_CLAIMS))
    grid, asked = choices.grid, choices.drafting
    scenario = choices.load_scenario("demo" if info.simulated else AGENTIC)
    speculation = for_attached(asked, info, verified=choices.verified or bool(scenario.isl))
    points = attached_points(grid, info, speculation, asked.draft_tokens == 0)
    workers = _sizes(infos, grid) if len(infos) > 1 else ()
    points = [structs.replace(point, workers=workers, framework=info.engine) for point in points]
    return Sweep(replaying(scenario, points, choices.request), target, tuple(notes))


async def with_usage_settled(sweep: Sweep) -> Sweep:
    """Before any point, so that no timed request is refused for it."""
    point = sweep.planned[0].point
    async with open_session() as session:
        if await takes_continuous_usage(endpoint_for(session, sweep.target.url, point.request), point.model):
            return sweep
    target = replace(sweep.target, continuous_usage=False)
    return replace(sweep, target=target, notes=(*sweep.notes, _NO_CONTINUOUS_USAGE))


def _check_one_server(rows: list[Planned]) -> None:
    """Else one server would be measured under several names, and noise would choose among them."""
    first, launches = _unlaunched(rows[0].point), dict[tuple[object, ...], Point]()
    for one in rows:
        point = _unlaunched(one.point)
        differing = [name for name in _OF_SERVER if getattr(point, name) != getattr(first, name)]
        launch = structs.replace(one.point, key=None, variant=None, request=first.request)
        if launches.setdefault((point.scenario, point.isl, point.osl, point.conc), launch) != launch:
            differing = differing or ["how they are launched"]
        if differing:
            raise InputError(
                f"{one.locate(())}--url is one server, but the chosen rows differ in {listed(differing)}. "
                "Choose its own with --key, --tp, --dcp, --offload, --scenario or --conc."
            )
        with located(one.locate, "server", "headers"):
            headers_for(point.request, None)


def _unlaunched(point: Point) -> Point:
    """Without what only a launch would make true, and no server could confirm."""
    return structs.replace(
        point,
        engine_args=(),
        server=Server(kv_block_tokens=point.server.kv_block_tokens),
        workers=tuple(structs.replace(worker, args=(), env={}) for worker in point.workers),
        speculation=point.speculation and structs.replace(point.speculation, extras={}),
        backend_version=None,
        connector_extras={},
        sidecar_args=(),
        store={},
        router_args=(),
    )


def _claimed(one: Planned, info: ServerInfo, infos: dict[str, ServerInfo], choices: Choices) -> Planned:
    point = _unlaunched(one.point)
    names, drafts = [slot.name for slot in slots(point)], point.speculation
    with located(one.locate):
        if set(names) != set(infos):
            seen = f"The row has {listed(names)}, but the addresses give {listed(infos)}."
            raise InputError(f"{seen} Give {_FLAG} once for each of its workers.")
        if info.engine and point.engine in MONITORS and point.engine != info.engine:
            raise InputError(f"The row is for {point.engine}, but the server is {info.engine}.")
        if point.spec_decoding != "none" and not drafts:  # InferenceX's rows leave the rest to a script
            if info.draft_tokens == 0:
                raise InputError(f"The row has spec-decoding {point.spec_decoding}, but the server has none.")
            drafts = for_attached(choices.drafting, info, verified=choices.verified or bool(point.isl))
    point = structs.replace(point, model=info.model, framework=info.engine, speculation=drafts)
    return replace(one, point=point, reason=None)


async def _workers(
    front: Endpoint, typed: Sequence[str], model: str
) -> tuple[dict[str, str], dict[str, ServerInfo]]:
    """Their addresses and what they say of themselves, by name."""
    found: list[tuple[str | None, str, ServerInfo]] = []
    for role, url in map(_role_and_url, filter(str.strip, ",".join(typed).split(","))):
        if destination(url) in (destination(earlier) for _, earlier, _ in found):
            raise InputError(f"{_FLAG} has {url} twice, which would count it twice. Give it once.")
        info = await _worker_info(front.beside(url), model)
        if info.role == EITHER and not role:
            raise InputError(f"{url} does not report its role. Write prefill=URL or decode=URL.")
        found.append((role or info.role, url, info))
    by_role = grouped(found, lambda one: one[0])
    if set(by_role) not in ({None}, set(ROLES)):
        seen = ", ".join(f"{url} is {role or 'of no known role'}" for role, url, _ in found) or "it is empty"
        raise InputError(f"{_FLAG} needs every worker, as prefill=URL and decode=URL or all alike: {seen}.")
    named = {
        worker_name(role, number, len(found)): one
        for role in (None, *ROLES)
        for number, one in enumerate(by_role.get(role, ()), 1)
    }
    return {name: one[1] for name, one in named.items()}, {name: one[2] for name, one in named.items()}


def _role_and_url(typed: str) -> tuple[str | None, str]:
    claim, equals, address = typed.partition("=")
    if (role := claim.strip().lower() if equals else None) not in (None, *ROLES):
        raise InputError(f"{_FLAG} takes URL, prefill=URL or decode=URL.")
    return role, base_url(address if equals else typed, _FLAG)


async def _worker_info(worker: Endpoint, model: str) -> ServerInfo:
    sample = await scrape(worker, ENGINE, time.monotonic)
    if not engine_behind(sample.values):
        engines = listed(titles(MONITORS), "or")
        seen = f"{worker.url}/metrics gives no series of {engines} ({sample.error or 'HTTP 200'})"
        raise InputError(
            f"{seen}. Give each worker's address, not a router's or a sidecar's. "
            "`run` also takes a DCGM exporter's."
        )
    return await read_server_info(worker, model)


def _sizes(infos: dict[str, ServerInfo], claims: Grid) -> tuple[Worker, ...]:
    """A role's first worker stands for it, and the others must confirm that. A claim is for them all."""

    def sized(alike: list[ServerInfo]) -> Worker:
        if not alike:
            return Worker(0, None, None, None, None, None, None)
        first = attached_points(claims, alike[0])[0]
        return Worker(len(alike), first.tp, first.pp, first.ep, first.dp_attn, first.dcp, first.pcp)

    by_role = grouped(infos, lambda name: DECODE if name.startswith(DECODE) else PREFILL)
    return tuple(sized([infos[name] for name in by_role.get(role, ())]) for role in ROLES)
