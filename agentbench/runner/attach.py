"""The points of a deployment that someone else started."""

import re
import time
from collections.abc import Sequence
from dataclasses import replace

from msgspec import structs

from agentbench.core.addresses import base_url, destination
from agentbench.core.errors import InputError
from agentbench.core.groups import grouped
from agentbench.core.point import Point, Worker
from agentbench.core.records import ENGINE, Account
from agentbench.core.scenario import AGENTIC, Scenario
from agentbench.core.workers import DECODE, EITHER, PREFILL, ROLES, worker_name
from agentbench.runner.target import ScenarioFor, Sweep, Target
from agentbench.serving.account import find_model, read_account
from agentbench.serving.endpoint import Endpoint, key_headers, open_session
from agentbench.serving.engines import engine_behind
from agentbench.serving.scrape import scrape
from agentbench.serving.witness import combined
from agentbench.sweep.grid import Grid, attached_points
from agentbench.sweep.planned import Planned
from agentbench.sweep.speculation import Drafting, for_attached

_FLAG = "--metrics-url"
_TAKEN_HEADERS = (
    r"authorization|host|connection|(content|transfer|accept)(-.*)?|x-request-id|x-data-parallel-rank"
)


async def attach(
    url: str,
    model: str | None,
    grid: Grid,
    asked: Drafting,
    scenario_for: ScenarioFor,
    *,
    metrics_urls: Sequence[str] = (),
    session_header: str | None = None,
    verified: bool = False,
) -> Sweep:
    url, session_header = base_url(url), session_header and _header_name(session_header)
    async with open_session() as session:
        front = Endpoint(session, url, key_headers(None))
        if metrics_urls:
            urls, accounts = await _workers(front, metrics_urls, (await find_model(front, model)).id)
        else:
            urls, accounts = {}, {ENGINE: await read_account(front, model)}
    account, notes = combined(accounts), []
    if account.role:
        account = structs.replace(account, tp=None, dp=None)
        notes.append(
            "This address speaks for one worker of a disaggregated deployment, so the GPUs cannot be "
            "counted. Give every worker with --metrics-url."
        )
    scenario = scenario_for("demo" if account.simulated else AGENTIC)
    speculation = for_attached(asked, account, verified=verified or bool(scenario.isl))
    points = attached_points(grid, account, scenario, speculation, asked.draft_tokens == 0)
    workers = _sizes(accounts, grid) if len(accounts) > 1 else ()
    target = Target(
        url=url,
        metrics_urls=urls,
        session_header=session_header,
        simulated=account.simulated or account.dry,
        max_model_len=account.max_model_len,
    )
    points = [structs.replace(point, workers=workers, framework=account.engine) for point in points]
    return Sweep([Planned(point=point, scenario=scenario) for point in points], target, tuple(notes))


def _header_name(typed: str) -> str:
    name = typed.strip().removesuffix(":")
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,100}", name) or re.fullmatch(_TAKEN_HEADERS, name, re.IGNORECASE):
        raise InputError(
            "--session-header takes the name of a header of the router's, such as X-Routing-Key."
        )
    return name


async def _workers(
    front: Endpoint, typed: Sequence[str], model: str
) -> tuple[dict[str, str], dict[str, Account]]:
    """Their addresses and their accounts, by name."""
    found: list[tuple[str | None, str, Account]] = []
    for item in (item for text in typed for item in text.split(",") if item.strip()):
        claim, equals, address = item.partition("=")
        role = claim.strip().lower() if equals else None
        if role not in (None, *ROLES):
            raise InputError(f"{_FLAG} takes URL, prefill=URL or decode=URL.")
        worker = replace(front, url=base_url(address if equals else item, _FLAG))
        if destination(worker.url) in (destination(url) for _, url, _ in found):
            raise InputError(f"{_FLAG} has {worker.url} twice, which would count it twice. Give it once.")
        sample = await scrape(worker, ENGINE, time.monotonic)
        if not engine_behind(sample.values):
            seen = (
                f"{worker.url}/metrics gives no series of vLLM, SGLang or ATOM ({sample.error or 'HTTP 200'})"
            )
            raise InputError(f"{seen}. Give each worker's address, not a router's or a sidecar's.")
        account = await read_account(worker, model)
        if account.role == EITHER and not role:
            raise InputError(f"{worker.url} does not tell its role. Write prefill=URL or decode=URL.")
        found.append((role or account.role, worker.url, account))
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


def _sizes(accounts: dict[str, Account], claims: Grid) -> tuple[Worker, ...]:
    """A role's first worker stands for it, and the others must confirm that. A claim is for them all."""

    def sized(alike: list[Account]) -> Worker:
        if not alike:
            return Worker(0, None, None, None, None, None, None)
        first: Point = attached_points(claims, alike[0], Scenario(), None, False)[0]
        return Worker(len(alike), first.tp, first.pp, first.ep, first.dp_attn, first.dcp, first.pcp)

    by_role = grouped(accounts, lambda name: DECODE if name.startswith(DECODE) else PREFILL)
    return tuple(sized([accounts[name] for name in by_role.get(role, ())]) for role in ROLES)
