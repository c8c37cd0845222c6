"""A loopback server that counts drafts as a verifying vLLM does.

A prompt "A of D ..." takes D steps, which accept A tokens in all, or half as many without thinking.
"""

import os
import re
import time
from collections import Counter

from aiohttp import web
from scripted import Scripted


class Verifying(Scripted):
    """`fault` is given the server and each chat, once that is counted, and may answer in its place."""

    def __init__(self, name="m", *, fault=None, tells=True, heeds=True, lag_s=0, port=0, **drafts):
        drafts = {"method": "mtp", "num_speculative_tokens": 3, "draft_sample_method": "greedy"} | drafts
        drafts.setdefault("rejection_sample_method", "standard")
        self.counts, self.version, self.owner = [], os.environ.get("VERSION", "0.33.0"), "vllm"
        self._fault, self._heeds, self._lag_s = fault, heeds, lag_s
        self._positions = range(drafts["num_speculative_tokens"])
        pages = {
            "/health": b"",
            "/metrics": self._metrics,
            "/version": {"version": self.version},
            "/v1/models": lambda: {"data": [{"id": name, "owned_by": self.owner}]},
            "/server_info": {"vllm_config": {"speculative_config": drafts}} if tells else None,
        }
        super().__init__(self._reply, pages=pages, gate=self._render, port=port)

    def count(self, drafts, accepted, tokens):
        counts = {"drafts": drafts, "accepted": accepted, "tokens": tokens}
        self.counts.append((time.monotonic() + self._lag_s, counts))

    def _render(self, request, body):
        thinks = self._heeds and body.get("chat_template_kwargs", {}).get("enable_thinking", True)
        tokens = [2 + thinks, len(body.get("chat_template_kwargs", {}).get("effort", ""))]
        return web.json_response({"tokens": tokens}) if request.path == "/tokenize" else None

    def _reply(self, chat):
        accepted, drafts = map(int, re.findall(r"\d+", chat.body["messages"][0]["content"])[:2])
        accepted //= 1 if chat.body["chat_template_kwargs"].get("enable_thinking", True) else 2
        self.count(drafts, accepted, tokens := drafts + accepted + 1 if drafts else 50)
        choice = {"message": {"content": "a reply"}, "finish_reason": "stop"}
        instead = self._fault and self._fault(self, chat)
        usual = {"choices": [choice], "usage": {"completion_tokens": tokens}}
        return web.json_response(usual) if instead is None else instead

    def _metrics(self):
        total = sum((Counter(counts) for at_s, counts in self.counts if at_s <= time.monotonic()), Counter())
        lines = [
            f"vllm:generation_tokens_total {total['tokens']}",
            f"vllm:spec_decode_num_drafts_total {total['drafts']}",
            f"vllm:spec_decode_num_accepted_tokens_total {total['accepted']}",
        ]
        for position, count in enumerate(self.by_position(total["drafts"], total["accepted"])):
            lines.append(
                f'vllm:spec_decode_num_accepted_tokens_per_pos_total{{position="{position}"}} {count}'
            )
        return "\n".join(lines).encode()

    def by_position(self, drafts, accepted):
        return [accepted // len(self._positions) for _ in self._positions]


def serve(model, drafts, port):
    """As the stand-in `vllm`. It ends at the draft length REFUSES, and hangs in a reply at HANGS."""
    tokens = str(drafts["num_speculative_tokens"])
    if tokens == os.environ.get("REFUSES"):
        raise SystemExit("ValueError: too many draft tokens")

    def fault(*_):
        print("a request", flush=True)
        return [600] if tokens == os.environ.get("HANGS") else None

    with Verifying(model, fault=fault, heeds="DEAF" not in os.environ, port=port, **drafts):
        time.sleep(600)
