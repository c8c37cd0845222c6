"""The points of a deployment that someone else started."""

import re
import time
from collections.abc import Sequence
from dataclasses import replace

from msgspec import structs

from agentbench.core.addresses import base_url, destination
from agentbench.core.endpoint import Endpoint, key_headers, open_session
from agentbench.core.errors import InputError
from agentbench.core.groups import grouped
from agentbench.core.point import Worker
from agentbench.core.records import ENGINE, ServerInfo
from agentbench.core.scenario import AGENTIC
from agentbench.core.text import listed
from agentbench.core.workers import DECODE, EITHER, PREFILL, ROLES, worker_name
from agentbench.engines import MONITORS, engine_behind, titles
from agentbench.runner.target import Sweep, Target
from agentbench.serving.info import combined, find_model, read_server_info
from agentbench.serving.scrape import scrape
from agentbench.sweep.config import Choices
from agentbench.sweep.grid import Grid, attached_points
from agentbench.sweep.planned import replaying
from agentbench.sweep.speculation import for_attached

_FLAG = "--metrics-url"
_TAKEN_HEADERS = (
    r"authorization|host|connection|(content|transfer|accept)(-.*)?|x-request-id|x-data-parallel-rank"
)


async def attach(
    url: str, model: str | None, choices: Choices, metrics_urls: Sequence[str], session_header: str | None
) -> Sweep:
    grid, asked = choices.grid, choices.drafting
    url, session_header = base_url(url), session_header and _header_name(session_header)
    async with open_session() as session:
        front = Endpoint(session, url, key_headers(None))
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
    scenario = choices.load_scenario("demo" if info.simulated else AGENTIC)
    speculation = for_attached(asked, info, verified=choices.verified or bool(scenario.isl))
    points = attached_points(grid, info, speculation, asked.draft_tokens == 0)
    workers = _sizes(infos, grid) if len(infos) > 1 else ()
    target = Target(
        url=url,
        metrics_urls=urls,
        session_header=session_header,
        simulated=info.simulated or info.dry,
        max_model_len=info.max_model_len,
    )
    points = [structs.replace(point, workers=workers, framework=info.engine) for point in points]
    return Sweep(replaying(scenario, points), target, tuple(notes))


def _header_name(typed: str) -> str:
    name = typed.strip().removesuffix(":")
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,100}", name) or re.fullmatch(_TAKEN_HEADERS, name, re.IGNORECASE):
        raise InputError(
            "--session-header takes the name of a header of the router's, such as X-Routing-Key."
        )
    return name


async def _workers(
    front: Endpoint, typed: Sequence[str], model: str
) -> tuple[dict[str, str], dict[str, ServerInfo]]:
    """Their addresses and what they say of themselves, by name."""
    found: list[tuple[str | None, str, ServerInfo]] = []
    for role, url in map(_role_and_url, filter(str.strip, ",".join(typed).split(","))):
        if destination(url) in (destination(earlier) for _, earlier, _ in found):
            raise InputError(f"{_FLAG} has {url} twice, which would count it twice. Give it once.")
        info = await _worker_info(replace(front, url=url), model)
        if info.role == EITHER and not role:
            raise InputError(f"{url} does not tell its role. Write prefill=URL or decode=URL.")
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
        raise InputError(f"{seen}. Give each worker's address, not a router's or a sidecar's.")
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
