"""`predict --dry`: each launch's trials go through vLLM's own scheduler and connector."""

import asyncio
import os
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from agentbench.core.endpoint import open_session
from agentbench.core.errors import InputError, LaunchError
from agentbench.core.groups import grouped
from agentbench.core.point import Point
from agentbench.core.records import ENGINE
from agentbench.core.service import Service, Site
from agentbench.core.text import tell
from agentbench.dry.plugin.protocol import PACKAGE
from agentbench.predict.engines import DryEngines
from agentbench.predict.forecast import trial_figures
from agentbench.predict.prepare import Asked, Case, DrySizes, chosen, prepare_cases
from agentbench.results.summary import Figures
from agentbench.runner.dry import DryOptions, Refused, dry_services, explained, make_timed, model_path
from agentbench.runner.launch import Launch
from agentbench.runner.plan import check_launches, launch_key
from agentbench.runner.target import Target, dry_target
from agentbench.serving.machine import engine_python
from agentbench.sweep.planned import Planned

_MOST_LAUNCHES = 4  # at once. Each takes a core and 2 GB

Trials = list[tuple[Case, list[Figures]]]  # a point's, for each seed


async def dry_trials(planned: list[Planned], asked: Asked, options: DryOptions, seeds: int) -> Trials:
    planned, left_out = chosen(planned, asked)
    planned, _ = make_timed(check_launches(planned, (), download=False)[0], options)
    target, notes = dry_target(planned)
    target, said = replace(target, services=_virtual_services), set[str]()

    def say_once(*lines: str) -> None:
        tell(*(line for line in dict.fromkeys(lines) if line not in said))
        said.update(lines)

    say_once(*left_out, *notes)
    turns = asyncio.Semaphore(min(_MOST_LAUNCHES, os.cpu_count() or 1))

    async def in_turn(same: list[Planned]) -> Trials:
        async with turns:
            return await _launch_trials(target, same, asked, seeds, say_once)

    launches = grouped(planned, lambda one: launch_key(one.point, dry_services)).values()
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(in_turn(same)) for same in launches]
    except* (InputError, LaunchError) as errors:
        raise errors.exceptions[0] from None
    by_name = {case.point.name: (case, found) for task in tasks for case, found in task.result()}
    return [by_name[one.point.name] for one in planned]


def _virtual_services(point: Point, site: Site) -> list[Service]:
    *sidecars, engine = dry_services(point, site)
    command = [engine_python(point), "-m", f"{PACKAGE}.virtual", *engine.command[2:]]
    return [*sidecars, replace(engine, command=command)]


async def _launch_trials(
    target: Target, same: list[Planned], asked: Asked, seeds: int, say: Callable[..., None]
) -> Trials:
    folder, point = Path(tempfile.mkdtemp(prefix="agentbench-predict-")), same[0].point
    launch, found, keeps_logs = Launch(target, point, folder), [], False
    try:
        sizes = await _start(launch, point)
        same = [replace(one, stated=replace(one.stated, model_config=model_path(point))) for one in same]
        cases, notes = prepare_cases(same, asked, sizes)
        say(*notes)
        for case in cases:
            say(f"{case.point.name} (simulated, dry)")
            figures = [
                await asyncio.to_thread(trial_figures, case, more, DryEngines(launch.urls[ENGINE]))
                for more in range(seeds)
            ]
            found.append((case, figures))
    except Refused as error:
        raise InputError(f"{same[0].locate(error.keys(point))}{error}") from None
    except LaunchError as error:
        keeps_logs = True
        await launch.stop()
        cause = explained(error, point, launch.logs.values(), started=True) if launch.started else error
        raise LaunchError(f"{cause}{f' The logs are in {folder}.' * launch.started}") from None
    finally:
        await launch.stop()
        if not keeps_logs:
            shutil.rmtree(folder)
    return found


async def _start(launch: Launch, point: Point) -> DrySizes:
    async with open_session() as session:
        await launch.start(session, lambda _: None)
        told = await launch.sidecar_facts(ENGINE, launch.endpoints(session), point.engines)
    sizes = launch.dry_sizes()
    assert sizes
    return DrySizes(sizes, told.get("host_kv_tokens", sizes.host_tokens), told.get("chunk_tokens"))
