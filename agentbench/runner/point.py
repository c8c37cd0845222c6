"""Takes one point through launch, witness, replay and teardown, leaving its raw records."""

import asyncio
import platform
import secrets
import sys
import time
from datetime import UTC, datetime
from importlib.metadata import version

import aiohttp
import msgspec
from msgspec.structs import replace

from agentbench.audit.acceptance import check_golden
from agentbench.audit.labels import check_labels
from agentbench.core.addresses import local_url
from agentbench.core.errors import InputError, LaunchError
from agentbench.core.point import Point
from agentbench.core.records import (
    ENGINE,
    FORMAT,
    SIDECAR,
    AbortEvent,
    AbortReason,
    EndEvent,
    ExitEvent,
    Manifest,
    ServerEvent,
)
from agentbench.core.secrets import mask, mask_arguments
from agentbench.replay.client import open_session
from agentbench.replay.driver import Abort
from agentbench.report.live import LiveView, Progress
from agentbench.results.folder import MANIFEST, Recorder, write_json
from agentbench.runner.job import Job
from agentbench.runner.measure import measure
from agentbench.serving.account import read_account
from agentbench.serving.endpoint import Endpoint
from agentbench.serving.processes import Process, free_ports, wait_until_healthy
from agentbench.serving.tokens import measure_pieces
from agentbench.workload.corpus import select_traces
from agentbench.workload.text import TextPool, pieces, rough_count

_WATCH_S = 0.2


class PointRun:
    def __init__(self, job: Job, point: Point, title: str) -> None:
        self._job, self._point, self._target = job, point, job.sweep.target
        began_s = time.perf_counter()
        self._progress = Progress(title, lambda: time.perf_counter() - began_s)
        host = self._target.host
        self._services = self._target.services(point, host, free_ports(host)) if host else []
        self._urls = {s.name: local_url(s.host, s.port) for s in self._services} or {ENGINE: self._target.url}
        self._processes: list[Process] = []
        self._serving = False
        self._manifest = self._first_manifest()
        self._recorder = Recorder(job.out / point.name, self._manifest)

    async def run(self, interrupted: asyncio.Event) -> None:
        """Raises what should end the whole run: a failed launch, unusable input, or a failed write."""
        with LiveView(self._progress, sys.stderr):
            work = asyncio.create_task(self._work())
            try:
                while not (work.done() or (stopped := self._reason_to_stop(interrupted))):
                    await asyncio.wait([work], timeout=_WATCH_S)
                if not work.done() and stopped:
                    raise stopped
                await work
            except Abort as abort:
                self._abort(abort.reason, str(abort))
            except (LaunchError, InputError) as error:
                self._abort("launch", str(error))
                raise
            finally:
                work.cancel()
                await asyncio.wait([work])
                await self._stop_servers()
                if not work.cancelled() and not work.exception():
                    self._recorder.add(EndEvent(self._now_s()))
                self._recorder.close()
        if failure := self._recorder.error:
            raise OSError(failure.errno, failure.strerror, str(self._recorder.folder))

    def _reason_to_stop(self, interrupted: asyncio.Event) -> Abort | None:
        if interrupted.is_set():
            return Abort("interrupted", "It was interrupted.")
        if self._recorder.error:
            return Abort("error", "Its records could not be written.")
        if self._serving and any(process.died_with() is not None for process in self._processes):
            return Abort("error", "A server died.")
        return None

    async def _work(self) -> None:
        job, scenario = self._job, self._job.sweep.scenario
        async with open_session({}) as session:
            endpoints = await self._start_servers(session)
            self._progress.phase = lambda: "reading the server"
            # A server that we start may have another name for its model (--served-model-name).
            wanted = None if self._services else self._point.model
            account = await read_account(endpoints[ENGINE], wanted, endpoints.get(SIDECAR))
            self._recorder.add(ServerEvent(self._now_s(), account))
            known = (*check_labels(self._point, account), *check_golden(self._point, account))
            if any(found.level == "error" for found in known):
                raise Abort("label", "The point could not be valid, so it was stopped before its window.")

            traces, selection = select_traces(job.traces, scenario, account.max_model_len)
            counts = await measure_pieces(endpoints[ENGINE], account.model)
            versions = self._manifest.versions | {ENGINE: account.version}
            if SIDECAR in endpoints:
                versions[SIDECAR] = await endpoints[SIDECAR].ask("/lmc_version", str)
            manifest = replace(
                self._manifest, traces=selection, text_measured=bool(counts), versions=versions
            )
            write_json(self._recorder.folder / MANIFEST, manifest)
            await measure(
                endpoints,
                self._recorder,
                self._progress,
                model=account.model,
                traces=traces,
                pool=TextPool(counts or {piece: rough_count(piece) for piece in pieces()}),
                scenario=scenario,
                conc=self._point.conc,
                seed=job.seed,
                nonce=manifest.nonce,
                secrets=job.secrets,
            )

    async def _start_servers(self, session: aiohttp.ClientSession) -> dict[str, Endpoint]:
        endpoints = {
            name: Endpoint(session, url, self._target.headers if name == ENGINE else {})
            for name, url in self._urls.items()
        }
        for service in self._services:
            self._processes.append(Process(service, self._target.environment, self._recorder.folder))
            await wait_until_healthy(self._processes, endpoints[service.name])
        self._serving = True
        return endpoints

    async def _stop_servers(self) -> None:
        self._progress.phase = lambda: "stopping"
        for process in reversed(self._processes):
            status, died_with = await process.stop(), process.died_with()
            expected = died_with is None
            self._recorder.add(ExitEvent(self._now_s(), process.service.name, died_with or status, expected))

    def _abort(self, reason: AbortReason, message: str) -> None:
        self._recorder.add(AbortEvent(self._now_s(), reason, mask(message, self._job.secrets)))

    def _now_s(self) -> float:
        return round(self._progress.clock(), 6)

    def _first_manifest(self) -> Manifest:
        job, target, point = self._job, self._target, self._point
        speculation = point.speculation
        if speculation:
            extras = {
                k: mask(v, job.secrets) if isinstance(v, str) else v for k, v in speculation.extras.items()
            }
            speculation = replace(speculation, extras=extras)
        return Manifest(
            format=FORMAT,
            simulated=target.simulated,
            started_at=datetime.now(UTC).isoformat(timespec="seconds"),
            point=replace(
                point, engine_args=tuple(mask_arguments(point.engine_args)), speculation=speculation
            ),
            scenario=job.sweep.scenario,
            seed=job.seed,
            nonce=secrets.token_hex(8),
            url=self._urls[ENGINE],
            versions={"agentbench": version("agentbench"), "python": platform.python_version()},
            commands=[mask_arguments(service.command) for service in self._services],
            env=target.environment,
            profile=msgspec.to_builtins(target.profile),
        )
