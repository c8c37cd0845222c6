"""Takes one server, launched or attached, through its checks to a cell."""

import asyncio
import sys
import time
from collections.abc import Iterator

import msgspec
from msgspec import structs

from agentbench.collect.cell import Cell, caution, cautions, undecided
from agentbench.collect.method import Method, stated_verifier
from agentbench.collect.send import Unmeasured, has_modes, refuse_unreal, send_all
from agentbench.core.endpoint import open_session
from agentbench.core.errors import BEFORE_LOG, InputError, LaunchError
from agentbench.core.findings import Finding, finding
from agentbench.core.records import ServerInfo
from agentbench.core.secrets import mask
from agentbench.core.text import tell
from agentbench.results.counters import UNKNOWN
from agentbench.runner.launch import Launch
from agentbench.runner.progress import LiveView, Progress
from agentbench.serving.info import combined
from agentbench.validity.workers import check_workers

_WATCH_S = 0.2
_OWN_SWITCHES = "If the model has both, give its chat_template_kwargs in a --collection file."


async def measure(
    launch: Launch, method: Method, wanted: Cell, interrupted: asyncio.Event, *, two_modes: bool
) -> Cell:
    """`wanted`, with its counts or with why it has none. `two_modes`: the curve has the other mode too."""
    began_s = time.perf_counter()
    progress = Progress(wanted.title, lambda: time.perf_counter() - began_s)
    with LiveView(progress, sys.stderr):
        work = asyncio.create_task(_work(launch, method, wanted, progress, two_modes))
        try:
            while not (work.done() or interrupted.is_set() or (launch.started and launch.deaths())):
                await asyncio.wait([work], timeout=_WATCH_S)
            if not work.done():
                raise Unmeasured("It was interrupted." if interrupted.is_set() else "The server died.")
            return work.result()
        except LaunchError as error:
            tell(f"error: {(message := mask(str(error), launch.secrets))}")
            found = finding("launch-failed", "error", message.partition(BEFORE_LOG)[0], "")
        except Unmeasured as error:
            found = undecided(mask(str(error), launch.secrets))
        finally:
            work.cancel()
            await asyncio.wait([work])
            await launch.stop()
    return structs.replace(wanted, findings=[found])


async def _work(launch: Launch, method: Method, wanted: Cell, progress: Progress, two_modes: bool) -> Cell:
    async with open_session() as session:
        await launch.start(session, progress.say)
        endpoints = launch.endpoints(session)
        info = combined(infos := await launch.infos(endpoints))
        for one in infos.values():
            refuse_unreal(one, UNKNOWN)
        _check_labels(launch, infos, wanted)
        differ = await has_modes(launch, endpoints, info.model, method, wanted.mode)
        found = list(_check_modes(differ, two_modes, launched=bool(launch.services)))
        if not launch.services and any(one.synthetic is None for one in infos.values()):
            # Synthetic rates can be given the shape of real ones, so no counter shows it.
            seen = "The server does not report whether it really verifies."
            found.append(undecided(seen, "Start it with VLLM_SERVER_DEV_MODE=1."))
        batches, replies = await send_all(launch, endpoints, info, method, wanted.mode, progress)
    if launch.services:  # in which a reviewer sees whether the model thought, and made sense
        lines = [{"prompt": prompt, "reply": reply} for prompt, reply in replies.items()]
        (launch.folder / "replies.jsonl").write_bytes(msgspec.json.Encoder().encode_lines(lines))
    simulated = info.simulated or info.dry
    cell = structs.replace(wanted, batches=batches, simulated=simulated, version=info.version)
    return structs.replace(cell, findings=[*found, *cautions(cell)])


def _check_labels(launch: Launch, infos: dict[str, ServerInfo], wanted: Cell) -> None:
    info = combined(infos)
    for found in check_workers(launch.point, infos, info):
        if found.level == "error":
            raise InputError(found.message)
    asked = stated_verifier(launch.point)
    if asked and info.verification not in (None, asked):
        raise InputError(f"The server has the verifier {info.verification}, not {asked}.")
    if wanted.version not in (None, info.version):
        seen = f"The earlier cells are of vLLM {wanted.version}, and this is {info.version}."
        raise InputError(f"{seen} Go back to it, or choose another --out.")


def _check_modes(differ: bool | None, two_modes: bool, *, launched: bool) -> Iterator[Finding]:
    if differ:
        return
    seen = "The chat template renders thinking on and off alike"
    seen = "/tokenize does not show that the chat template heeds the mode" if differ is None else seen
    if two_modes and launched:
        raise InputError(f"{seen}. Measure the model's one mode, with --thinking. {_OWN_SWITCHES}")
    yield (undecided if two_modes else caution)(f"{seen}, so the mode is only your word.", _OWN_SWITCHES)
