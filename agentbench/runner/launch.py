"""The servers of one launch, which may outlive a point. An attached server is a launch of no processes."""

import asyncio
import contextlib
import json
import re
import shutil
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import aiohttp
from msgspec import structs

from agentbench.core.addresses import local_url
from agentbench.core.endpoint import Endpoint, endpoint_for, headers_for, open_session
from agentbench.core.errors import LaunchError
from agentbench.core.groups import grouped
from agentbench.core.point import BYTES_PER_GB, Point
from agentbench.core.records import (
    ENGINE,
    ROUTER,
    RUNNING,
    WAITING,
    Facts,
    OffloadCheck,
    PowerReading,
    ServerInfo,
)
from agentbench.core.secrets import maskable, point_secrets, request_secrets, variable_secrets
from agentbench.core.service import Service, sidecar_name
from agentbench.core.workers import DECODE, Slot, slots
from agentbench.dry.plugin.protocol import WorkerSizes
from agentbench.engines import monitor_of
from agentbench.offload import BACKENDS, backend_of
from agentbench.results.counters import Growth
from agentbench.results.pool import SamplePool
from agentbench.runner.dry import dry_variables, explained, logged
from agentbench.runner.power import read_before_launch
from agentbench.runner.prepare import CheckOptions
from agentbench.runner.target import Target
from agentbench.serving.deployment import free_site
from agentbench.serving.info import read_server_info, take_first_step
from agentbench.serving.machine import Machine, gpu_shortage, host_shortage, inherited_variables, read_machine
from agentbench.serving.offload_check import BUDGET_S, SIMULATED_BUDGET_S, prove
from agentbench.serving.prober import Prober
from agentbench.serving.processes import Process, wait_until_healthy
from agentbench.serving.scrape import scrape
from agentbench.serving.tokens import measure_pieces
from agentbench.workload.text import TextPool, pieces, rough_count

MEMORY_WAIT_S, IDLE_WAIT_S = 900.0, 30.0
_MEMORY_POLL_S, _IDLE_POLL_S = 2.0, 0.2
_FOR_GUARD = "AGENTBENCH_LOG_SECRET"  # a name whose values the guard masks


class Launch:
    def __init__(self, target: Target, point: Point, folder: Path) -> None:
        self.services = []
        if target.host:
            site = free_site(target.host, point, target.allocation)
            versions = machine.versions if (machine := target.machine(point)) else {}
            self.services = target.services(point, replace(site, folder=folder.absolute(), versions=versions))
        attached = (
            {ROUTER: target.url, **target.metrics_urls} if target.metrics_urls else {ENGINE: target.url}
        )
        self.urls = {s.name: local_url(s.host, s.port) for s in self.services if s.health_path} or attached
        self.front = ROUTER if ROUTER in self.urls else ENGINE  # which takes the requests
        self.slots = slots(point)
        self.logs = {slot.name: folder / f"{slot.name}.log" for slot in self.slots if self.services}
        self.started = False
        self.proof: OffloadCheck | None = None
        self.gpus_before: PowerReading | None = None
        self.target, self.point, self.folder = target, point, folder
        sent = request_secrets(headers_for(point.request, None), point.request.extra_body)
        inherited = (secret for service in self.services for secret in _inherited_secrets(service))
        self.secrets = maskable((*point_secrets([point]), *sent, *inherited))
        self._processes: list[Process] = []

    def endpoints(self, session: aiohttp.ClientSession, point: Point | None = None) -> dict[str, Endpoint]:
        """Points that share a launch may differ in their requests. A sidecar gets none of the keys."""
        asked = (point or self.point).request
        workers = {slot.name: slot.point for slot in self.slots} | {ROUTER: self.slots[0].point}

        def endpoint(name: str, url: str) -> Endpoint:
            if name not in workers:
                return Endpoint(session, url)
            front = endpoint_for(session, url, asked, workers[name] if self.services else None)
            return front if name == self.front else front.beside(url)

        return {name: endpoint(name, url) for name, url in self.urls.items()}

    async def start(self, session: aiohttp.ClientSession, say: Callable[[str], None]) -> None:
        try:
            await self._start(self.endpoints(session), say)
        except LaunchError as error:
            await self.stop()  # only then are the logs whole
            logs = (process.log for process in self._processes)
            raise explained(error, self.point, logs) if self.point.dry else error from None
        self.started = True

    async def _start(self, endpoints: dict[str, Endpoint], say: Callable[[str], None]) -> None:
        server, more_env = self.point.server, dry_variables(self.point) if self.point.dry else {}
        for service in self.services:
            if service.point and not self.target.simulates(self.point):
                await wait_for_memory(service.point, self.target.machine(self.point), say)
        self.gpus_before = await read_before_launch(self.target, self.point, self.services)
        for stage in grouped(self.services, lambda service: service.stage).values():
            say(f"starting {', '.join(service.name for service in stage)}")
            for service in stage:
                hidden = {_FOR_GUARD: json.dumps(_inherited_secrets(service))}
                self._processes.append(Process(service, self.folder, more_env | hidden))
            for process in self._processes[-len(stage) :]:
                if endpoint := endpoints.get(process.service.name):
                    await wait_until_healthy(process, self._processes, endpoint, server.ready_timeout_s)
        if self.point.dry and not self.dry_sizes():
            raise self._processes[-1].failure("started without it")
        if server.expect_log:
            await self._check_logs(server.expect_log)

    async def _check_logs(self, patterns: tuple[str, ...]) -> None:
        await asyncio.sleep(_IDLE_POLL_S)  # the guard writes the log a moment behind
        log = "\n".join(process.log.read_text(errors="replace") for process in self._processes)
        for pattern in patterns:
            if not re.search(pattern, log, re.MULTILINE):
                raise self._processes[-1].failure(f"started, but no log has `{pattern}` (expect-log)")

    def dry_sizes(self) -> WorkerSizes | None:
        """What the stand-in workers have reported."""
        return next((found for found in logged(self.logs.values()) if isinstance(found, WorkerSizes)), None)

    async def infos(self, endpoints: dict[str, Endpoint]) -> dict[str, ServerInfo]:
        """Each worker's."""
        return {slot.name: await self._info(slot.name, endpoints) for slot in self.slots}

    async def _info(self, name: str, endpoints: dict[str, Endpoint]) -> ServerInfo:
        # A server that we start may have another name for its model (--served-model-name).
        wanted = None if self.services else self.point.model
        info = await read_server_info(endpoints[name], wanted, self.logs.get(name))
        evidence = backend.evidence if (backend := BACKENDS.get(info.offload or "")) else None
        if evidence and evidence.info_series and not (info.host_kv_tokens or info.simulated):
            await take_first_step(endpoints[name], info.model)
            info = await read_server_info(endpoints[name], wanted, self.logs.get(name))
        info = structs.replace(info, **await self.sidecar_facts(name, endpoints, info.engines or 1))
        if self.point.dry and (sizes := self.dry_sizes()):
            host_tokens = info.host_kv_tokens or sizes.host_tokens or None
            dram_gb = (
                sizes.host_bytes * self.point.engines / BYTES_PER_GB if sizes.host_bytes else info.dram_gb
            )
            info = structs.replace(info, dry=True, host_kv_tokens=host_tokens, dram_gb=dram_gb)
        return info

    async def sidecar_facts(self, worker: str, endpoints: dict[str, Endpoint], engines: int) -> Facts:
        backend = backend_of(self.point)
        read_status = backend.sidecar.read_status if backend.sidecar else None
        endpoint = endpoints.get(sidecar_name(worker, backend.name))
        return await read_status(endpoint, engines) if endpoint and read_status else {}

    async def text_pool(self, endpoints: dict[str, Endpoint], model: str) -> tuple[TextPool, bool]:
        """And whether the server's tokenizer sized it. A router may not pass /tokenize on."""
        for name in dict.fromkeys((self.slots[0].name, self.front)):
            if counts := await measure_pieces(endpoints[name], model):
                return TextPool(counts), True
        return TextPool({piece: rough_count(piece) for piece in pieces()}), False

    def probers(
        self, endpoints: dict[str, Endpoint], infos: dict[str, ServerInfo], pool: TextPool, nonce: str
    ) -> dict[str, Prober]:
        """For each worker with a host tier, if it can be asked alone."""

        def prober(slot: Slot) -> Prober:
            own, header = endpoints[slot.name], self.target.session_header
            asked = own if len(self.slots) > 1 else endpoints[self.front]
            return Prober(asked, own, slot.point, infos[slot.name], pool, nonce, header)

        waits = self.point.disaggregated and not all(monitor_of(i).prefills_alone for i in infos.values())
        tiered = self.slots if self.point.offloads and not waits else ()
        return {slot.name: prober(slot) for slot in tiered if slot.role != DECODE}

    def may_reset(self, proving: CheckOptions) -> bool:
        return bool(self.services) or proving.reset_attached

    async def prove(self, probers: dict[str, Prober], proving: CheckOptions) -> OffloadCheck | None:
        """Of several workers' proofs, the worst."""
        may_reset, proofs = self.may_reset(proving), []
        for name, prober in probers.items() if proving.budget_s != 0 else ():
            budget_s = proving.budget_s or (SIMULATED_BUDGET_S if prober.info.simulated else BUDGET_S)
            proof = await prove(prober, budget_s, may_reset=may_reset, secrets=self.secrets)
            proofs.append(
                proof if name == ENGINE else structs.replace(proof, detail=f"{name}: {proof.detail}")
            )
        return min(proofs, key=lambda proof: (False, None, True).index(proof.served), default=None)

    async def counters(self, endpoints: dict[str, Endpoint]) -> dict[str, float]:
        """Of all workers together, or else none."""
        pool = SamplePool(names := [slot.name for slot in self.slots])
        *_, pooled = [pool.add(await scrape(endpoints[name], name, time.monotonic)) for name in names]
        return pooled.values if pooled else {}

    def deaths(self) -> dict[str, int]:
        statuses = {process.service.name: process.died_with() for process in self._processes}
        return {name: status for name, status in statuses.items() if status is not None}

    async def becomes_idle(self, interrupted: asyncio.Event) -> bool:
        """A cut request may run on in the server, and would take its time from the next point."""
        deadline_s = time.monotonic() + IDLE_WAIT_S
        async with open_session() as session:
            endpoints = self.endpoints(session)
            while not (self.deaths() or interrupted.is_set()) and time.monotonic() < deadline_s:
                now = Growth({}, await self.counters(endpoints))
                running, waiting = now.of(RUNNING), now.of(WAITING)
                if running is None or not (running or waiting):
                    return running is not None
                await asyncio.sleep(_IDLE_POLL_S)
        return False

    async def stop(self) -> dict[str, int]:
        """Each one's exit status. It may be asked again."""
        statuses: dict[str, int] = {}
        for stage in reversed(grouped(self._processes, lambda process: process.service.stage).values()):
            ended = await asyncio.gather(*(process.stop() for process in stage))
            statuses |= zip((process.service.name for process in stage), ended, strict=True)
        return statuses

    def copy_logs(self, folder: Path) -> None:
        """The live logs are in the first point's folder. Each later one gets them as they then stand."""
        names = (*(p.log.name for p in self._processes), *(n for s in self.services for n in s.files))
        for name in names if folder != self.folder else ():
            with contextlib.suppress(OSError):
                shutil.copyfile(self.folder / name, folder / name)


def _inherited_secrets(service: Service) -> list[str]:
    """Not what its command says anyway: the log must still confirm that."""
    command = " ".join(service.command)
    return [secret for secret in variable_secrets(inherited_variables(service.env)) if secret not in command]


async def wait_for_memory(
    point: Point, at_start: Machine | None, say: Callable[[str], None], timeout_s: float = MEMORY_WAIT_S
) -> None:
    """An engine that has ended can hold its memory for minutes. So can a neighbour, whom we leave alone."""
    deadline_s = time.monotonic() + timeout_s
    while machine := await _look(point):
        shortage = gpu_shortage(point, machine) or host_shortage(point, machine)
        if machine.gpus is None and at_start and at_start.gpus:
            shortage = "The GPUs no longer answer. Check nvidia-smi, amd-smi or rocm-smi."
        if not shortage:
            return
        if time.monotonic() > deadline_s:
            raise LaunchError(f"Memory did not come free in {timeout_s / 60:g} minutes. {shortage}")
        say(f"waiting for memory ({shortage.partition('. ')[0]})")
        await asyncio.sleep(_MEMORY_POLL_S)


async def _look(point: Point) -> Machine | None:
    # A daemon thread, not the loop's executor: a hung nvidia-smi must not hold up Ctrl-C.
    found: list[Machine | None] = []
    looker = threading.Thread(target=lambda: found.append(read_machine(point)), daemon=True)
    looker.start()
    while looker.is_alive():
        await asyncio.sleep(_IDLE_POLL_S / 10)
    return found[0] if found else None
