"""A loopback server whose replies a test scripts."""

import asyncio
import json
import ssl
import subprocess
import threading
from dataclasses import dataclass

from aiohttp import web

from agentbench.workload.text import rough_count


def event(payload):
    return f"data: {json.dumps(payload)}\n\n".encode()


def delta(finish=None, **fields):
    return event({"choices": [{"index": 0, "delta": fields, "finish_reason": finish}]})


def usage(prompt_tokens, output_tokens):
    return event(
        {"choices": [], "usage": {"prompt_tokens": prompt_tokens, "completion_tokens": output_tokens}}
    )


DONE = b"data: [DONE]\n\n"


@dataclass
class Chat:
    number: int
    body: dict
    headers: dict

    @property
    def asked(self):
        return self.body["max_completion_tokens"]

    @property
    def tokens(self):
        return sum(rough_count(message["content"]) for message in self.body["messages"])

    def ending(self, output_tokens=None, prompt_tokens=None):
        counts = usage(prompt_tokens or self.tokens, output_tokens or self.asked)
        return [delta(finish="length"), counts, DONE]


def plain(chat):
    return [0.02, delta(content="a"), 0.02, delta(content="b") * (chat.asked - 1), *chat.ending()]


def private_ca(folder, name="IP:127.0.0.1"):
    """A server's TLS context, and the file by which a client trusts it."""
    key, certificate = folder / "key.pem", folder / "ca.pem"
    request = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=test -addext"
    )
    files = ("-keyout", key, "-out", certificate)
    subprocess.run([*request.split(), f"subjectAltName={name}", *files], check=True, capture_output=True)
    (tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(certificate, key)
    return tls, certificate


class Scripted:
    """`script` gives a chat's reply: a web.Response, or a list of bytes to send and seconds to wait.

    `pages` maps further GET paths to a JSON value, bytes, a web.Response, or a function giving one.
    `gate` sees each request with its JSON body, and may answer in the server's place.
    """

    def __init__(
        self,
        script=plain,
        *,
        pages=None,
        limit=None,
        tokenize=True,
        keepalive_s=75,
        port=0,
        gate=None,
        tls=None,
    ):
        self.chats = []
        self.trials = []  # the chats by which a run settles its settings, before any point
        self.requests = []  # the path and the headers of every one
        self._gate, self._tls = gate, tls
        self.open_now = self.most_open = 0
        self._script = script
        self._port = port
        self._pages = {"/v1/models": {"data": [{"id": "scripted", "max_model_len": limit}]}, **(pages or {})}
        app = web.Application(client_max_size=2**26, middlewares=[self._guard])
        app.router.add_post("/v1/chat/completions", self._chat)
        if tokenize:
            app.router.add_post("/tokenize", self._tokenize)
        app.router.add_get("/{path:.*}", self._page)
        self._loop = asyncio.new_event_loop()
        self._runner = web.AppRunner(
            app, handler_cancellation=True, keepalive_timeout=keepalive_s, shutdown_timeout=0.1
        )

    def __enter__(self):
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._listen(), self._loop).result()
        self.url = f"http{'s' * bool(self._tls)}://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    def __exit__(self, *_):
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _listen(self):
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self._port, backlog=1024, ssl_context=self._tls).start()

    @web.middleware
    async def _guard(self, request, handler):
        self.requests.append((request.path, request.headers))
        answer = self._gate and self._gate(request, await request.json() if request.can_read_body else {})
        return await handler(request) if answer is None else answer

    async def _page(self, request):
        page = self._pages.get(request.path)
        page = page() if callable(page) else page
        if page is None:
            raise web.HTTPNotFound
        if isinstance(page, web.Response):
            return page
        return web.Response(body=page) if isinstance(page, bytes) else web.json_response(page)

    async def _tokenize(self, request):
        return web.json_response({"tokens": [0] * rough_count((await request.json())["prompt"])})

    async def _chat(self, request):
        body = await request.json()
        is_trial = body["messages"][0]["content"].startswith("A trial of agentbench")
        chats = self.trials if is_trial else self.chats
        chats.append(chat := Chat(len(chats), body, dict(request.headers)))
        steps = chat.ending() if is_trial else self._script(chat)
        if isinstance(steps, web.Response):
            return steps
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        self.open_now += 1
        self.most_open = max(self.most_open, self.open_now)
        try:
            await response.prepare(request)
            for step in steps:
                await (response.write(step) if isinstance(step, bytes) else asyncio.sleep(step))
        finally:
            self.open_now -= 1
        return response
