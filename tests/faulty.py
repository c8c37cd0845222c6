"""The simulator with faults, which FAULTS names: python faulty.py sim [flags]"""

import asyncio
import os
import re
from dataclasses import replace

from aiohttp import web

from agentbench.simulator import cache, server


def replace_method(owner, name, wrapper):
    original = getattr(owner, name)
    setattr(owner, name, lambda *given, **named: wrapper(original, *given, **named))


def edit_metrics(edit):
    async def metrics(original, self, request):
        return web.Response(text=edit((await original(self, request)).body.decode()))

    replace_method(server._Front, "metrics", metrics)


def serves_while(condition):
    """It goes on storing. `condition` is given the tokens that it has served so far."""
    served = [0]

    def acquire(original, self, *request):
        kept, self._host = self._host, self._host if condition(served[0]) else cache.Lru()
        hits = original(self, *request)
        self._host, served[0] = kept, served[0] + (hits[1] if hits else 0)
        return hits

    replace_method(cache.Cache, "acquire", acquire)


def resets(*, success):
    async def reset(*_):
        print("asked to reset", flush=True)
        return web.json_response({"success": success})

    server._Front.reset_prefix_cache = reset


async def resets_in_silence(original, *given):
    """As vLLM 0.22 does."""
    await original(*given)
    return web.Response()


def accepts(length):
    """Whatever it says of itself."""
    replace_method(server, "LiveEngine", lambda make, setup: make(replace(setup, acceptance_length=length)))


def decays(text):
    """The same mean length as before, spread over the positions as real drafts are."""
    accepted = float(re.search(r"^vllm:spec_decode_num_accepted_tokens_total\S* (\S+)", text, re.M)[1])
    shares = iter((0.5, 0.3, 0.2))
    return re.sub(r"(per_pos_total\{.*\}) \S+", lambda line: f"{line[1]} {accepted * next(shares)}", text)


def misleads(text):
    text = re.sub(
        r"(prefix_cache_queries_total\{.*\}) (\S+)", lambda line: f"{line[1]} {465 * float(line[2])}", text
    )
    return text + "vllm:kv_offload_load_bytes_total 0\n"


def logs_degraded(original, *given):
    print("LMCache server is unhealthy - entering degraded mode", flush=True)
    return original(*given)


def stores_late(original, *given):
    asyncio.get_running_loop().call_later(0.6, original, *given)


FAULTS = {
    "never-serves": lambda: serves_while(lambda _: False),
    "serves-once": lambda: serves_while(lambda tokens: not tokens),
    "stores-late": lambda: replace_method(cache.Cache, "computed", stores_late),
    "reset-refused": lambda: resets(success=False),
    "reset-pretends": lambda: resets(success=True),
    "reset-silent": lambda: replace_method(server._Front, "reset_prefix_cache", resets_in_silence),
    "accepts-1.4": lambda: accepts(1.4),
    "decays": lambda: edit_metrics(decays),
    "misleads": lambda: edit_metrics(misleads),
    "degraded": lambda: replace_method(server._Front, "chat", logs_degraded),
    "no-dev-mode": lambda: replace_method(
        server._Front, "server_info", lambda *_: asyncio.sleep(0, web.Response(status=404))
    ),
    "passes-for-real": lambda: setattr(server, "SIMULATOR_OWNER", "vllm"),
}


def install(names):
    for name in names.split():
        FAULTS[name]()


if __name__ == "__main__":
    from agentbench.cli.main import main

    install(os.environ["FAULTS"])
    main()
