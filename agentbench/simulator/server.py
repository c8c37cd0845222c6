"""The simulator's HTTP front: vLLM's routes and replies."""

import asyncio
import re
import time
import uuid
import zlib
from contextlib import aclosing
from importlib.metadata import version
from typing import Annotated, Any, TypeVar

import msgspec
from aiohttp import web
from prometheus_client import CollectorRegistry, generate_latest

from agentbench.core.errors import InputError
from agentbench.core.point import SIMULATOR_OWNER, Point
from agentbench.simulator.engine import Generation, Setup, engine_setup
from agentbench.simulator.evidence import EngineCollector, server_info
from agentbench.simulator.live import LiveEngine
from agentbench.simulator.profile import Profile
from agentbench.workload.text import ROUGH_TOKEN

MAX_BODY_BYTES = 64 * 2**20
_DEFAULT_OUTPUT_TOKENS = 16
_WORD = " token"

T = TypeVar("T")
_Length = Annotated[int, msgspec.Meta(ge=1)]


class _Part(msgspec.Struct):
    text: str = ""


class _Message(msgspec.Struct):
    role: str
    content: str | list[_Part] | None = None


class _StreamOptions(msgspec.Struct):
    include_usage: bool = False
    continuous_usage_stats: bool = False


class _TransferParams(msgspec.Struct):
    do_remote_decode: bool = False
    do_remote_prefill: bool = False


class _Chat(msgspec.Struct):
    messages: Annotated[list[_Message], msgspec.Meta(min_length=1)]
    model: str | None = None
    stream: bool | None = False
    stream_options: _StreamOptions | None = None
    max_tokens: _Length | None = None
    max_completion_tokens: _Length | None = None
    cache_salt: str | None = None
    kv_transfer_params: _TransferParams | None = None


class _Tokenize(msgspec.Struct):
    prompt: str = ""
    messages: list[_Message] | None = None


def setup_for(point: Point, profile: Profile) -> Setup:
    setup = engine_setup(point, profile, point.tp or profile.tp, profile.tiers(point))
    if not setup.gpu_blocks:
        raise InputError("The profile's GPU cache is smaller than one block. Raise gpu-kv-gb.")
    return setup


def make_app(point: Point, profile: Profile, *, dev_mode: bool, role: str | None = None) -> web.Application:
    front = _Front(point, setup_for(point, profile), role)
    app = web.Application(client_max_size=MAX_BODY_BYTES)
    app.router.add_get("/health", front.health)
    app.router.add_get("/version", front.version)
    app.router.add_get("/metrics", front.metrics)
    app.router.add_get("/v1/models", front.models)
    app.router.add_post("/tokenize", front.tokenize)
    app.router.add_post("/v1/chat/completions", front.chat)
    if dev_mode:
        app.router.add_get("/server_info", front.server_info)
        app.router.add_post("/reset_prefix_cache", front.reset_prefix_cache)
    return app


class _Front:
    def __init__(self, point: Point, setup: Setup, role: str | None) -> None:
        self._point, self._role = point, role
        self._setup = setup
        self._live = LiveEngine(setup)
        self._registry = CollectorRegistry()
        self._registry.register(EngineCollector(self._live.engine, point))

    async def health(self, _: web.Request) -> web.Response:
        return web.Response()

    async def version(self, _: web.Request) -> web.Response:
        return web.json_response({"version": f"{SIMULATOR_OWNER}-{version('agentbench')}"})

    async def metrics(self, _: web.Request) -> web.Response:
        return web.Response(body=generate_latest(self._registry), content_type="text/plain")

    async def models(self, _: web.Request) -> web.Response:
        model = {"id": self._point.model, "object": "model", "created": int(time.time())}
        details = {"owned_by": SIMULATOR_OWNER, "max_model_len": self._setup.max_model_len}
        return web.json_response({"object": "list", "data": [model | details]})

    async def server_info(self, _: web.Request) -> web.Response:
        return web.json_response(server_info(self._setup, self._point, self._role))

    async def reset_prefix_cache(self, request: web.Request) -> web.Response:
        engine = self._live.engine
        if not engine.running:
            engine.cache.reset(host_too=request.query.get("reset_external", "").lower() in ("true", "1"))
        return web.json_response({"success": not engine.running})

    async def tokenize(self, request: web.Request) -> web.Response:
        body = await _read(request, _Tokenize)
        text = body.prompt if body.messages is None else _render(body.messages)
        tokens = [zlib.crc32(token.encode()) % 100_000 for token in re.findall(ROUGH_TOKEN, text)]
        limit = self._setup.max_model_len
        return web.json_response({"count": len(tokens), "max_model_len": limit, "tokens": tokens})

    async def chat(self, request: web.Request) -> web.StreamResponse:
        body = await _read(request, _Chat)
        if body.model not in (None, self._point.model):
            raise _refusal(web.HTTPNotFound, "NotFoundError", f"The model `{body.model}` does not exist.")
        keys, prompt_tokens = self._live.tokenize(_render(body.messages))
        if keys and body.cache_salt:
            keys[0] = hash((keys[0], body.cache_salt))
        limit = self._setup.max_model_len
        if prompt_tokens >= limit:
            message = (
                f"This model's maximum context length is {limit} tokens; the prompt has {prompt_tokens}."
            )
            raise _refusal(web.HTTPBadRequest, "BadRequestError", message)
        # Like vLLM 0.33, shorten an output that does not fit, and say nothing.
        asked_tokens = body.max_completion_tokens or body.max_tokens or _DEFAULT_OUTPUT_TOKENS
        output_tokens = min(asked_tokens, limit - prompt_tokens)

        head = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": int(time.time()), "model": self._point.model}
        await asyncio.sleep(prompt_tokens * self._setup.profile.intake_token_s)
        job = self._live.job(keys, prompt_tokens, output_tokens)
        # Like vLLM, it heeds these only if it has a connector for them.
        transfer = (self._role and body.kv_transfer_params) or _TransferParams()
        job.prefilled = transfer.do_remote_prefill
        if transfer.do_remote_decode:
            head["kv_transfer_params"] = {"do_remote_decode": False, "do_remote_prefill": True}
        if body.stream:
            return await self._stream(request, job, head, body.stream_options or _StreamOptions())
        async with aclosing(self._live.generate(job)) as counts:
            async for _ in counts:
                pass
        reply = {"role": "assistant", "content": _WORD * output_tokens}
        choices = [{"index": 0, "message": reply, "finish_reason": "length"}]
        usage = _usage(job, output_tokens)
        return web.json_response({**head, "object": "chat.completion", "choices": choices, "usage": usage})

    async def _stream(
        self, request: web.Request, job: Generation, head: dict[str, Any], options: _StreamOptions
    ) -> web.StreamResponse:
        def event(delta: dict[str, str] | None, tokens: int) -> bytes:
            finish_reason = "length" if tokens == job.output_tokens else None
            choices = [{"index": 0, "delta": delta, "finish_reason": finish_reason}] if delta else []
            chunk = {**head, "object": "chat.completion.chunk", "choices": choices}
            if options.include_usage and (options.continuous_usage_stats or not delta):
                chunk["usage"] = _usage(job, tokens)
            return b"data: %b\n\n" % msgspec.json.encode(chunk)

        response = web.StreamResponse(headers={"Content-Type": "text/event-stream; charset=utf-8"})
        try:
            await response.prepare(request)
            sent = 0
            async with aclosing(self._live.generate(job)) as counts:
                async for tokens in counts:
                    opening = b"" if sent else event({"role": "assistant", "content": ""}, 0)
                    await response.write(opening + event({"content": _WORD * (tokens - sent)}, tokens))
                    sent = tokens
            await response.write_eof(
                (event(None, sent) if options.include_usage else b"") + b"data: [DONE]\n\n"
            )
        except ConnectionError:
            pass  # the client has gone, and its job is aborted
        return response


def _render(messages: list[_Message]) -> str:
    """The chat template: three tokens a message."""
    parts: list[str] = []
    for message in messages:
        content = message.content or ""
        text = content if isinstance(content, str) else "".join(part.text for part in content)
        parts += ("\0", message.role[:4], "\0", text)
    return "".join(parts) + "\0assi\0"


def _usage(job: Generation, output_tokens: int) -> dict[str, Any]:
    return {
        "prompt_tokens": job.prompt_tokens,
        "completion_tokens": output_tokens,
        "total_tokens": job.prompt_tokens + output_tokens,
        "prompt_tokens_details": {"cached_tokens": job.gpu_tokens + job.host_tokens},
    }


async def _read(request: web.Request, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(await request.read(), type=shape)
    except (ValueError, RecursionError) as error:
        raise _refusal(web.HTTPBadRequest, "BadRequestError", str(error)) from None


def _refusal(kind: type[web.HTTPBadRequest | web.HTTPNotFound], name: str, message: str) -> web.HTTPException:
    error = {"message": message, "type": name, "param": None, "code": kind.status_code}
    return kind(text=msgspec.json.encode({"error": error}).decode(), content_type="application/json")
