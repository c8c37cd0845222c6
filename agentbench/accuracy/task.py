"""An lm-eval task: its command, and the score in what it writes."""

import asyncio
import contextlib
import json
import math
import os
import secrets
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from aiohttp import web

from agentbench.core.addresses import LOOPBACK, listen, local_url
from agentbench.core.endpoint import CHAT, MAX_REPLY_BYTES, Endpoint, Unreachable
from agentbench.core.errors import InputError, LaunchError, choices_hint
from agentbench.core.service import NO_TELEMETRY, Service, as_flags
from agentbench.replay.wire import why_refused
from agentbench.serving.processes import Process, find_program

_PROGRAM = "lm_eval"
_MOST_OUTPUT_TOKENS, _REQUEST_TIMEOUT_S, _POLL_S = 16_384, 1800, 0.2


@dataclass(frozen=True, slots=True, kw_only=True)
class Task:
    name: str  # or the path of its YAML file
    metric: str | None = None
    threshold: float | None = None
    limit: int | None = None
    fewshot: int | None = None
    max_tokens: int | None = None


class Score(msgspec.Struct, frozen=True, kw_only=True):
    task: str
    metric: str  # with its filter
    score: float
    stderr: float | None
    questions: int
    of_questions: int
    scores: dict[str, float]


class _Count(msgspec.Struct):
    original: int
    effective: int


class _TaskConfig(msgspec.Struct):
    output_type: str


class _Results(msgspec.Struct):
    results: dict[str, dict[str, Any]]
    configs: dict[str, _TaskConfig]
    counts: dict[str, _Count] = msgspec.field(name="n-samples")
    higher_is_better: dict[str, dict[str, bool | None]] = {}
    group_subtasks: dict[str, list[str]] = {}


async def rehearse(task: Task, folder: Path) -> None:
    """With no model, so that a wrong name or missing data costs no launch."""
    try:
        find_program(_PROGRAM, {})
    except InputError:
        raise InputError("`lm_eval` is not on PATH. Install agentbench with its extra `eval`.") from None
    try:
        await _run(task, folder, {"model": "dummy", "limit": 1}, {})
    except LaunchError as error:
        raise InputError(f"lm-eval cannot run the task {task.name}: {error}") from None


async def score(
    task: Task, folder: Path, server: Endpoint, model: str, conc: int, context: int | None
) -> Score:
    settings = {
        "model": model,
        "num_concurrent": conc,
        "timeout": _REQUEST_TIMEOUT_S,
        "tokenized_requests": False,
        **({"max_length": context} if context else {}),
    }
    # lm-eval's own 256 tokens would cut a thinking model off before its answer.
    tokens = task.max_tokens or min(_MOST_OUTPUT_TOKENS, (context or math.inf) // 2)
    flags = {
        "model": "local-chat-completions",
        "gen_kwargs": f"max_gen_toks={tokens:.0f}",
        "apply_chat_template": True,
        "log_samples": True,
        "limit": task.limit,
    }
    no_proxy = f"{LOOPBACK},{os.getenv('no_proxy') or os.getenv('NO_PROXY', '')}"
    async with _relay(server) as (url, key):
        flags["model_args"] = settings | {"base_url": url + CHAT}
        return await _run(task, folder, flags, {"OPENAI_API_KEY": key, "no_proxy": no_proxy})


@contextlib.asynccontextmanager
async def _relay(server: Endpoint) -> AsyncIterator[tuple[str, str]]:
    """A loopback address that passes lm-eval's requests on, and the key without which it does not.

    lm-eval takes headers only on its command line, and copies them into its results.
    """
    key = secrets.token_hex(16)

    async def forward(request: web.Request) -> web.Response:
        if not secrets.compare_digest(ascii(request.headers.get("Authorization")), ascii(f"Bearer {key}")):
            raise web.HTTPUnauthorized
        try:
            # The user's keys go over the task's, such as its temperature.
            body = await request.json() | server.extra_body
            answer = await server.fetch(CHAT, body, timeout_s=_REQUEST_TIMEOUT_S)
        except Unreachable as problem:
            return web.Response(status=502, text=f"{server.url}: {problem}")
        if answer.status == 200:
            return web.Response(body=answer.body, content_type="application/json")
        cause = why_refused(answer.status, answer.body, answer.location)
        return web.Response(status=answer.status if answer.status >= 400 else 502, text=cause)

    app = web.Application(client_max_size=MAX_REPLY_BYTES)
    app.router.add_post(CHAT, forward)
    runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=_POLL_S)
    await runner.setup()
    try:
        await web.SockSite(runner, listener := listen(LOOPBACK)).start()
        yield local_url(LOOPBACK, listener.getsockname()[1]), key
    finally:
        await runner.cleanup()


async def _run(task: Task, folder: Path, flags: dict[str, Any], env: dict[str, str]) -> Score:
    output = folder / "lm-eval"
    flags |= {"tasks": task.name, "num_fewshot": task.fewshot, "output_path": output}
    process = Process(
        Service("lm-eval", _PROGRAM, [_PROGRAM, *as_flags(flags)], "", 0, "", NO_TELEMETRY | env), folder
    )
    try:
        while (status := process.died_with()) is None:
            await asyncio.sleep(_POLL_S)
    finally:
        await process.stop()
    written = list(output.glob("*/results_*.json"))
    if status or len(written) != 1:
        raise process.failure(f"exited with status {status} and no result")
    try:
        # The standard parser, since it writes NaN.
        return _score(task, msgspec.convert(json.loads(written[0].read_bytes()), _Results))
    except (msgspec.ValidationError, json.JSONDecodeError) as error:
        raise LaunchError(f"{written[0]} is not a result of lm-eval's that we can read: {error}.") from None


def _scores(task: Task, found: _Results) -> tuple[str, dict[str, float]]:
    """The name of the one task or group, and its scores by metric and filter."""
    if any(config.output_type != "generate_until" for config in found.configs.values()):
        raise InputError(f"The task {task.name} needs log-likelihoods. Choose one that generates text.")
    parts = {part for group in found.group_subtasks.values() for part in group}
    name, *others = [name for name in found.results if name not in parts]
    numbers = {key: float(n) for key, n in found.results[name].items() if isinstance(n, int | float)}
    scores = {key: n for key, n in numbers.items() if "," in key and "_stderr," not in key}
    if others or not scores:
        raise InputError(
            f"{task.name} has no one score. Choose one task, or a group that aggregates its own."
        )
    return name, scores


def _score(task: Task, found: _Results) -> Score:
    """Of the task's first metric, under the filter that does worst, as InferenceX gates on them all."""
    name, scores = _scores(task, found)
    wanted = task.metric or next(iter(scores)).partition(",")[0]
    if not (chosen := [key for key in scores if wanted in (key, key.partition(",")[0])]):
        raise InputError(f"The task {name} has no metric {wanted}. {choices_hint(wanted, scores)}")
    key = min(chosen, key=lambda key: (not math.isnan(scores[key]), scores[key]))
    metric, _, answer_filter = key.partition(",")
    if found.higher_is_better.get(name, {}).get(metric) is False:
        raise InputError(
            f"A lower {metric} is better, and a threshold is a minimum. Choose another --metric."
        )
    stderr = found.results[name].get(f"{metric}_stderr,{answer_filter}")
    return Score(
        task=name,
        metric=key,
        score=scores[key],
        stderr=stderr if isinstance(stderr, float) else None,
        questions=sum(count.effective for count in found.counts.values()),
        of_questions=sum(count.original for count in found.counts.values()),
        scores=scores,
    )
