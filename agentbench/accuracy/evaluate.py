"""Takes points through launch, checks, lm-eval and the restore check, and writes each one's eval.json."""

import asyncio
import contextlib
import secrets
import sys
import time
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

import msgspec

from agentbench.accuracy.rules import check_verification, threshold_for
from agentbench.accuracy.task import Score, Task, score
from agentbench.core.endpoint import Endpoint, open_session
from agentbench.core.errors import BEFORE_LOG, InputError, LaunchError
from agentbench.core.findings import Finding, finding
from agentbench.core.point import Point
from agentbench.core.records import FORMAT, ServerInfo
from agentbench.core.restores import Restore
from agentbench.core.scenario import Scenario
from agentbench.core.secrets import mask, mask_arguments, recorded_request
from agentbench.core.text import tell
from agentbench.results.counters import Growth
from agentbench.results.figures import transfer_of
from agentbench.results.folder import EVALUATION, write_json
from agentbench.runner.launch import Launch
from agentbench.runner.prepare import CheckOptions
from agentbench.runner.progress import LiveView, Progress
from agentbench.runner.sweep import watch_signals
from agentbench.runner.target import Sweep, Target
from agentbench.serving.info import combined
from agentbench.serving.restore import check_restore
from agentbench.validity.acceptance import with_counters
from agentbench.validity.evaluation import check_restored, check_score, passes
from agentbench.validity.workers import check_moved, check_workers
from agentbench.workload.corpus import load_traces, select_traces
from agentbench.workload.trace import Trace

RESTORE_BUDGET_S = 900.0
_WATCH_S = 0.2
_TRACES_SEED = 42  # run's default

Result = dict[str, Any]


@dataclass(slots=True)
class _Seen:
    findings: list[Finding] = field(default_factory=list)
    info: ServerInfo | None = None
    score: Score | None = None
    restores: dict[str, Restore] = field(default_factory=dict)  # by worker


@dataclass(frozen=True, slots=True)
class _Workload:
    scenario: Scenario
    traces: list[Trace]

    def longest_tokens(self, limit_tokens: int | None) -> int:
        """Of the prompts that a run would send. Where no trace fits, the context is all that is known."""
        traces = self.traces
        with contextlib.suppress(InputError):
            traces, _ = select_traces(traces, self.scenario, limit_tokens)
        return max(call.input_tokens for trace in traces for call in trace.calls())


async def evaluate_points(
    sweep: Sweep, task: Task, out: Path, proving: CheckOptions
) -> tuple[list[Result], bool]:
    """The results, and whether we were interrupted."""
    # Before any launch, which traces that cannot be read would waste.
    restoring = {one.scenario for one in sweep.planned if one.point.offloads and proving.budget_s != 0}
    workloads = {scenario: _Workload(scenario, load_traces(scenario, _TRACES_SEED)) for scenario in restoring}
    results, interrupted = [], watch_signals()
    for place, one in enumerate(sweep.planned, 1):
        if not interrupted.is_set():
            title = f"[{place}/{len(sweep.planned)}] {one.point.name}"
            launch = Launch(sweep.target, one.point, out / one.point.name)
            workload = workloads.get(one.scenario) if one.point.offloads else None
            results.append(await _evaluate(launch, task, workload, proving, title, interrupted))
    return results, interrupted.is_set()


async def refuse_synthetic(target: Target, point: Point) -> None:
    """Of an attached server, before anything is written."""
    launch = Launch(target, point, Path())
    async with open_session() as session:
        endpoints = launch.endpoints(session)
        for name, info in (await launch.infos(endpoints)).items():
            counted = with_counters(info, Growth({}, await launch.counters(endpoints)), [])
            for found in check_verification(counted, launched=False):
                if found.level == "error":
                    raise InputError(f"{launch.urls[name]}: {found.message}")


async def _evaluate(
    launch: Launch,
    task: Task,
    workload: _Workload | None,
    proving: CheckOptions,
    title: str,
    interrupted: asyncio.Event,
) -> Result:
    launch.folder.mkdir(parents=True)
    point, hidden, seen, began_s = launch.point, launch.secrets, _Seen(), time.perf_counter()
    progress = Progress(title, lambda: time.perf_counter() - began_s)
    with LiveView(progress, sys.stderr):
        work = asyncio.create_task(_work(launch, task, workload, proving, progress, seen))
        try:
            while not (work.done() or interrupted.is_set() or (launch.started and launch.deaths())):
                await asyncio.wait([work], timeout=_WATCH_S)
            if work.done():
                work.result()
            else:
                why = "It was interrupted." if interrupted.is_set() else "A server died."
                seen.findings.append(finding("unfinished", "error", why))
        except (LaunchError, InputError) as error:
            tell(f"error: {(message := mask(str(error), hidden))}")
            code = "unfinished" if launch.started else "launch-failed"
            seen.findings.append(finding(code, "error", message.partition(BEFORE_LOG)[0]))
        finally:
            work.cancel()
            await asyncio.wait([work])
            await launch.stop()
    for name, status in launch.deaths().items():
        seen.findings.append(finding("process-died", "error", f"The {name} process exited with {status}."))
    commands = [mask_arguments(service.command, hidden) for service in launch.services]
    result = _result(point, task, seen, launch.target.simulates(point), commands)
    write_json(launch.folder / EVALUATION, result)
    return result


async def _work(
    launch: Launch,
    task: Task,
    workload: _Workload | None,
    proving: CheckOptions,
    progress: Progress,
    seen: _Seen,
) -> None:
    """Without a `workload`, no restore is tried."""
    point, folder = launch.point, launch.folder
    async with open_session() as session:
        await launch.start(session, progress.say)
        endpoints, launched = launch.endpoints(session), bool(launch.services)
        infos = await launch.infos(endpoints)
        info = seen.info = combined(infos)
        known = [*check_workers(point, infos, info), *check_verification(info, launched=launched)]
        if any(found.level == "error" for found in known):
            seen.findings += known
            return
        before = await launch.counters(endpoints)
        progress.say(f"lm-eval (see {folder / 'lm-eval.log'})")
        front = endpoints[launch.front]
        seen.score = await score(task, folder, front, info.model, point.conc, info.max_model_len)
        growth = Growth(before, await launch.counters(endpoints))
        info = with_counters(info, growth, [])
        seen.findings += (*check_workers(point, infos, info), *check_verification(info, launched=launched))
        if point.disaggregated:  # else the score may be that of decode alone
            seen.findings += check_moved(transfer_of(growth), infos, seen.score.questions)
        progress.say("checking a restore from the host tier")
        if workload:
            longest_tokens = workload.longest_tokens(info.max_model_len)
            seen.restores = await _restores(launch, endpoints, infos, longest_tokens, proving)
        seen.findings += check_restored(point.offload, seen.restores, simulated=info.simulated)


async def _restores(
    launch: Launch,
    endpoints: dict[str, Endpoint],
    infos: dict[str, ServerInfo],
    longest_tokens: int,
    proving: CheckOptions,
) -> dict[str, Restore]:
    pool, _ = await launch.text_pool(endpoints, combined(infos).model)
    may_reset, budget_s = launch.may_reset(proving), proving.budget_s or RESTORE_BUDGET_S
    return {
        name: await check_restore(
            prober, longest_tokens, budget_s, may_reset=may_reset, secrets=launch.secrets
        )
        for name, prober in launch.probers(endpoints, infos, pool, secrets.token_hex(8)).items()
    }


def unfinished(point: Point, task: Task, why: str, *, simulated: bool) -> Result:
    return _result(point, task, _Seen([finding("unfinished", "error", why)]), simulated, [])


def _result(point: Point, task: Task, seen: _Seen, simulated: bool, commands: list[list[str]]) -> Result:
    findings, threshold = seen.findings, task.threshold
    source = None if threshold is None else "--threshold"
    if got := seen.score:
        if threshold is None:
            threshold, source = threshold_for(got.task, point, seen.info)
        findings = [*check_score(got.score, threshold, got.questions, got.of_questions), *findings]
    return {
        "format": FORMAT,
        "simulated": simulated,
        "passed": passes(findings),
        "point": point.labels(),
        "findings": msgspec.to_builtins(findings),
        **(msgspec.to_builtins(got) if got else dict.fromkeys(Score.__struct_fields__) | {"task": task.name}),
        "threshold": threshold,
        "threshold_source": source,
        "restore": msgspec.to_builtins(seen.restores),
        "server": msgspec.to_builtins(seen.info),
        "commands": commands,
        "request": msgspec.to_builtins(recorded_request(point.request)),
        "versions": {"agentbench": version("agentbench")},
    }
