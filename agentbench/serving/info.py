"""Asks a live server what it is, and makes one answer of several workers'."""

import asyncio
from collections.abc import Mapping
from pathlib import Path

import msgspec
from msgspec.structs import replace

from agentbench.core.endpoint import CHAT, Answer, Endpoint, Unreachable
from agentbench.core.errors import InputError, choices_hint
from agentbench.core.point import SIMULATOR_OWNER, VLLM, model_name
from agentbench.core.records import Facts, ServerInfo, told
from agentbench.core.workers import DECODE
from agentbench.engines import MONITORS, engine_behind
from agentbench.replay.client import chat_settings
from agentbench.replay.stream import Reply
from agentbench.replay.wire import why_refused
from agentbench.serving.scrape import read_values

_DRAFTING = (
    *("spec_method", "draft_model", "draft_sample_method", "draft_tokens", "varying_drafts"),
    *("synthetic", "verification", "acceptance_length", "acceptance_rates"),
)
_MODELS_TIMEOUT_S = 15.0
_FIRST_STEP_TIMEOUT_S = 120.0
_TRIAL_TIMEOUT_S = 10.0  # a refusal comes at once, however busy the engine is
_CAUSE_CHARACTERS = 300
_TRIAL = [{"role": "user", "content": "A trial of agentbench's settings."}]
_COUNTED_AFTER_S = 0.2  # it updates its metrics just after it hands out the tokens


class _Meta(msgspec.Struct):
    n_ctx: int | None = None  # llama-server's


class _Model(msgspec.Struct):
    id: str
    root: str | None = None
    owned_by: str | None = None
    max_model_len: int | None = None
    meta: _Meta | None = None


class _Models(msgspec.Struct):
    data: list[_Model]


class _Version(msgspec.Struct):
    version: str


async def read_server_info(engine: Endpoint, model: str | None, log: Path | None = None) -> ServerInfo:
    served = await find_model(engine, model)
    version = await engine.ask("/version", _Version)
    values = read_values(page := await _metrics_page(engine))
    name = (served.owned_by if served.owned_by in MONITORS else engine_behind(values)) or VLLM
    facts: Facts = {"version": version.version if version else None, "engine": None if name == VLLM else name}
    # Others' routers pass on one worker's settings, which are not the deployment's, but no metrics.
    if name == VLLM or log or engine_behind(values):
        facts |= told(await MONITORS[name].read_facts(engine, page, values, log))
    return ServerInfo(
        model=served.id,
        weights_name=served.root and model_name(served.root),
        simulated=served.owned_by == SIMULATOR_OWNER,
        max_model_len=served.max_model_len or (served.meta.n_ctx if served.meta else None),
        **facts,
    )


def combined(infos: Mapping[str, ServerInfo]) -> ServerInfo:
    """Caches are those of the workers that take prompts, and decode decides what is accepted."""
    every = list(infos.values())
    if len(every) == 1:
        return every[0]
    prompted = [info for name, info in infos.items() if not name.startswith(DECODE)]
    drafter = next((info for name, info in infos.items() if name.startswith(DECODE)), every[0])
    return replace(
        prompted[0],
        **{name: getattr(drafter, name) for name in _DRAFTING},
        role=None,
        simulated=any(info.simulated for info in every),
        dry=any(info.dry for info in every),
        engines=sum(info.engines or 1 for info in prompted),
        max_model_len=min(filter(None, (info.max_model_len for info in every)), default=None),
    )


async def take_first_step(engine: Endpoint, model: str) -> str | None:
    """Some backends tell their size only then. Returns what went wrong."""
    asked = {"model": model, "messages": [{"role": "user", "content": "x"}], "max_completion_tokens": 8}
    try:
        answer = await engine.fetch(CHAT, asked, timeout_s=_FIRST_STEP_TIMEOUT_S)
    except Unreachable as error:
        return str(error)
    await asyncio.sleep(_COUNTED_AFTER_S)
    return None if answer.status == 200 else _cause(answer)


async def takes_continuous_usage(front: Endpoint, model: str) -> bool:
    """False only if a request is refused with it, and not without. Any other fault is the run's to record."""

    async def is_refused(continuous_usage: bool) -> bool:
        body = chat_settings(model, 8, continuous_usage=continuous_usage) | {"messages": _TRIAL}
        try:
            answer = await front.fetch(CHAT, body, timeout_s=_TRIAL_TIMEOUT_S)
        except Unreachable:
            return False
        # A gateway may pass its backend's 400 on as another status, or within a stream.
        reply = Reply()
        reply.feed(answer.body, 0.0)
        reply.close()
        said = (reply.error or "") if answer.status == 200 else answer.body.decode()
        return answer.status in (400, 422) or "continuous_usage_stats" in said

    return not await is_refused(True) or await is_refused(False)


def _cause(answer: Answer) -> str:
    return why_refused(answer.status, answer.body, answer.location)[:_CAUSE_CHARACTERS].rstrip(".")


async def find_model(engine: Endpoint, wanted: str | None) -> _Model:
    place = f"{engine.url}/v1/models"
    try:
        answer = await engine.fetch("/v1/models", timeout_s=_MODELS_TIMEOUT_S)
    except Unreachable as problem:
        raise InputError(f"Cannot reach {engine.url}: {problem}. Check the URL and the server.") from None
    if answer.status in (401, 403):
        raise InputError(f"{place} answers {_cause(answer)}. Put its key in OPENAI_API_KEY or a --header.")
    if answer.status in (404, 405) and wanted:
        return _Model(wanted)  # some routers list no models
    if answer.status not in (200, 404, 405):
        raise InputError(f"{place} answers {_cause(answer)}. Check the URL and the key.")
    listing = answer.parsed(_Models)
    if not (listing and listing.data):
        raise InputError(
            f"{place} answers HTTP {answer.status} with no list of models. Check the URL or, if this "
            "server has no such route, give --model."
        )
    models = {entry.id: entry for entry in listing.data}
    if wanted and wanted not in models:
        raise InputError(f"{engine.url} does not serve the model {wanted}. {choices_hint(wanted, models)}")
    if not wanted and len({entry.root or entry.id for entry in listing.data}) > 1:
        raise InputError(f"{engine.url} serves several models. Choose with --model: {', '.join(models)}.")
    return models[wanted] if wanted else listing.data[0]


async def _metrics_page(engine: Endpoint) -> bytes:
    try:
        return (await engine.fetch("/metrics")).body
    except Unreachable:
        return b""
