"""Takes one point through launch, checks and replay, leaving its raw records."""

import asyncio
import contextlib
import sys
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from agentbench.core import records
from agentbench.core.endpoint import Endpoint, open_session
from agentbench.core.errors import InputError, LaunchError
from agentbench.core.point import VLLM
from agentbench.core.secrets import mask
from agentbench.core.text import tell
from agentbench.offload import backend_of
from agentbench.replay.driver import Abort
from agentbench.replay.lag import start_clock
from agentbench.results.counters import whole_point
from agentbench.results.folder import MANIFEST, Recorder, write_json
from agentbench.runner.launch import Launch
from agentbench.runner.measure import measure
from agentbench.runner.prepare import Job, manifest_for
from agentbench.runner.progress import LiveView, Progress
from agentbench.runner.sizing import size_point
from agentbench.serving.info import combined
from agentbench.sweep.planned import Planned
from agentbench.validity.acceptance import check_golden
from agentbench.validity.offload import is_out_of_sight, served_late
from agentbench.validity.workers import check_workers
from agentbench.workload.corpus import first_selected, select_traces
from agentbench.workload.text import TextPool
from agentbench.workload.trace import Trace

_WATCH_S, _READ_POLL_S = 0.2, 0.005
_INTERRUPTED = "It was interrupted."


class LateRefusal(InputError):
    """Of traces that were read while the first point began. It has not gone beyond its primers."""


class PointRun:
    def __init__(self, job: Job, planned: Planned, launch: Launch, folder: Path, title: str) -> None:
        self._job, self._planned, self._point, self._launch = job, planned, planned.point, launch
        self._progress = Progress(title, start_clock())
        self._manifest = manifest_for(
            job, planned, launch.services, launch.urls[launch.front], reused=launch.started
        )
        self._recorder = Recorder(folder, self._manifest)
        self._log_bytes = {log: log.stat().st_size if launch.started else 0 for log in launch.logs.values()}
        self._view = contextlib.ExitStack()

    async def run(self, interrupted: asyncio.Event, *, keep_server: bool) -> str | None:
        """Returns why there was no usable server, if so. Raises OSError if a record was not written."""
        with self._view:
            self._view.enter_context(LiveView(self._progress, sys.stderr))
            rest = asyncio.create_task(self._read_rest(interrupted))
            try:
                failure = await self._run(interrupted, rest, keep_server=keep_server)
                await rest  # even if the point has stopped: a bad file is refused before a second one begins
            finally:
                rest.cancel()
        return failure

    async def _run(
        self, interrupted: asyncio.Event, rest: asyncio.Task[None], *, keep_server: bool
    ) -> str | None:
        failure = None
        work = asyncio.create_task(self._work(rest))
        try:
            while not work.done():
                self._check(interrupted)
                if rest.done():
                    rest.result()
                await asyncio.wait([work], timeout=_WATCH_S)
            if work.exception() and interrupted.is_set():  # Slurm signals the servers along with us
                self._check(interrupted)
            await work
        except Abort as abort:
            self._abort(abort.reason, str(abort))
            keep_server &= abort.reason in ("label", "proof", "target")
        except (LaunchError, InputError) as error:
            failure = self._abort("launch", str(error))
        finally:
            work.cancel()
            await asyncio.wait([work])
            finished = not work.cancelled() and not work.exception()
            await self._end(stop=not keep_server or interrupted.is_set())
            if finished:
                self._recorder.add(records.EndEvent(self._now_s(), self._recorder.requests))
            self._close()
        return failure

    async def _read_rest(self, interrupted: asyncio.Event) -> None:
        if not (reading := self._job.reading) or reading.is_whole:
            return
        try:
            while not (reading.is_whole or interrupted.is_set()):
                await asyncio.sleep(0 if reading.take_ready() else _READ_POLL_S)
        except InputError as error:
            raise LateRefusal(str(error)) from None
        finally:
            reading.close()
        if reading.is_whole and (notes := reading.notes()):
            self._view.close()  # or it would draw over them
            tell(*notes)
            self._view.enter_context(LiveView(self._progress, sys.stderr))

    async def _all_traces(
        self, rest: asyncio.Task[None], manifest: records.Manifest, limit_tokens: int | None
    ) -> list[Trace]:
        """Those that it replays. The manifest gets their fingerprint."""
        phase = self._progress.phase
        self._progress.say("reading the traces")
        await asyncio.shield(rest)
        self._progress.phase = phase
        if self._job.reading and not self._job.reading.is_whole:
            raise Abort("interrupted", _INTERRUPTED)
        traces, selection = select_traces(
            self._job.traces[manifest.scenario], manifest.scenario, limit_tokens
        )
        write_json(self._recorder.folder / MANIFEST, replace(manifest, traces=selection))
        return traces

    def skip(self, failure: str) -> None:
        """Its launch has just failed for another point."""
        self._abort("launch", failure)
        self._close()

    def _check(self, interrupted: asyncio.Event) -> None:
        if interrupted.is_set():
            raise Abort("interrupted", _INTERRUPTED)
        if self._recorder.error:
            raise Abort("error", "Its records could not be written.")
        if self._launch.started and self._launch.deaths():
            raise Abort("error", "A server died.")

    async def _work(self, rest: asyncio.Task[None]) -> None:
        job, launch, scenario = self._job, self._launch, self._manifest.scenario
        async with open_session() as session:
            if not launch.started:
                await launch.start(session, self._progress.say)
            endpoints = launch.endpoints(session, self._point)
            info = combined(infos := await self._confirm(endpoints))
            pool, text_measured = await launch.text_pool(endpoints, info.model)
            manifest = replace(
                self._manifest,
                text_measured=text_measured,
                versions=self._manifest.versions | {records.ENGINE: info.version},
                host_kv_tokens=self._host_tokens(info),
            )
            write_json(self._recorder.folder / MANIFEST, manifest)
            all_traces = partial(self._all_traces, rest, manifest, info.max_model_len)
            first = [] if rest.done() else first_selected(job.traces[scenario], scenario, info.max_model_len)
            is_early = len(first) >= self._point.conc
            traces = first if is_early else await all_traces()
            launch.proof = launch.proof or await self._prove(endpoints, infos, pool, "opening")
            if launch.proof:
                self._recorder.add(records.OffloadCheckEvent(self._now_s(), launch.proof))
            if launch.proof and launch.proof.served is False:
                raise Abort("proof", "Its host tier failed the proof, so it was stopped before its window.")
            hits, window = await measure(
                manifest,
                launch,
                endpoints,
                infos,
                traces,
                pool,
                self._recorder,
                self._progress,
                searching=job.searching,
                client_procs=job.target.client_procs,
                all_traces=all_traces if is_early else None,
            )
            had_served = launch.proof and (
                launch.proof.served or whole_point(hits).of(records.BY_SOURCE, records.HOST_HIT)
            )
            if had_served and is_out_of_sight(manifest, info) and not served_late(hits, window):
                closing = await self._prove(endpoints, infos, pool, "closing")
                assert closing
                self._recorder.add(records.OffloadCheckEvent(self._now_s(), closing, closing=True))
                launch.proof = closing if closing.served else None

    async def _confirm(self, endpoints: dict[str, Endpoint]) -> dict[str, records.ServerInfo]:
        """Records what each worker says of itself, and stops a point that this contradicts."""
        self._progress.say("confirming the server's settings")
        point, infos = self._point, await self._launch.infos(endpoints)
        self._recorder.add(records.ServerEvent(self._now_s(), info := combined(infos)))
        for name in infos if point.workers else ():
            self._recorder.add(records.WorkerEvent(self._now_s(), name, infos[name]))
        known = (*check_workers(point, infos, info), *check_golden(point, info))
        if any(found.level == "error" for found in known):
            raise Abort("label", "The point could not be valid, so it was stopped before its window.")
        return infos

    def _host_tokens(self, info: records.ServerInfo) -> int | None:
        """Most backends do not tell, and the model's config.json is at hand only here and now."""
        is_ours = self._launch.services and self._point.engine == VLLM and not self._point.workers
        if info.simulated or info.dry or info.host_kv_tokens or not (is_ours and self._point.dram_gb):
            return None
        found = size_point(self._planned, None, download=True).host
        return found[0] if found else None

    async def _prove(
        self, endpoints: dict[str, Endpoint], infos: dict[str, records.ServerInfo], pool: TextPool, name: str
    ) -> records.OffloadCheck | None:
        probers = self._launch.probers(endpoints, infos, pool, f"{self._manifest.nonce}-{name}")
        if probers and self._job.proving.budget_s != 0:
            self._progress.say("proving the host tier")
        return await self._launch.prove(probers, self._job.proving)

    async def _end(self, *, stop: bool) -> None:
        self._progress.say("stopping")
        losses = sidecar.losses if (sidecar := backend_of(self._point).sidecar) else None
        for log, from_byte in self._log_bytes.items():
            times, still = losses(log, from_byte) if losses and self._launch.started else (0, False)
            if times:
                self._recorder.add(records.DegradedEvent(self._now_s(), recovered=not still))
        statuses = await self._launch.stop() if stop or self._launch.deaths() else {}
        deaths = self._launch.deaths()
        for name, status in (statuses | deaths).items():
            self._recorder.add(records.ExitEvent(self._now_s(), name, status, expected=name not in deaths))
        self._launch.copy_logs(self._recorder.folder)

    def _close(self) -> None:
        self._recorder.close()
        if error := self._recorder.error:
            raise OSError(error.errno, error.strerror, str(self._recorder.folder))

    def _abort(self, reason: records.AbortReason, message: str) -> str:
        message = mask(message, self._job.secrets)
        slo = self._planned.terms.slo if reason == "target" else None
        self._recorder.add(records.AbortEvent(self._now_s(), reason, message, slo))
        return message

    def _now_s(self) -> float:
        return round(self._progress.clock(), 6)
