"""Sends the prompts to a started server, and accepts only counters that are those of its replies."""

import asyncio
import time
from typing import Annotated, Any

import msgspec

from agentbench.collect.cell import Batch
from agentbench.collect.method import SWITCHES, Method
from agentbench.core.endpoint import CHAT, Endpoint, Unreachable
from agentbench.core.errors import InputError
from agentbench.core.records import ACCEPTED, DRAFTS, GENERATED_TOKENS, ServerInfo
from agentbench.replay.wire import why_refused
from agentbench.results.counters import Growth, went_back
from agentbench.runner.launch import Launch
from agentbench.runner.progress import Progress
from agentbench.validity.acceptance import looks_synthetic

_REPLY_TIMEOUT_S, _LAG_S, _POLL_S = 3600.0, 10.0, 0.02
_STRAY_SHARE = 0.002  # of a batch's tokens, as from a gateway's health checks
_CAUSE_CHARACTERS = 300

Endpoints = dict[str, Endpoint]


class Unmeasured(Exception):
    """The cell has no length. The message says why."""


class _Choice(msgspec.Struct):
    finish_reason: str | None = None
    message: Any = None


class _Usage(msgspec.Struct):
    completion_tokens: int


class Reply(msgspec.Struct):
    choices: Annotated[list[_Choice], msgspec.Meta(min_length=1)]
    usage: _Usage


class _Tokens(msgspec.Struct):
    tokens: list[int]


def refuse_unreal(info: ServerInfo, growth: Growth) -> None:
    if info.synthetic or looks_synthetic(growth):
        seen = "is synthetic" if info.synthetic else "has the shape of the synthetic kind, by its counters"
        raise InputError(f"The server's acceptance {seen}, so it measures nothing. Start one that verifies.")
    if info.verification not in (None, "standard", "block"):
        raise InputError(f"The server's {info.verification} verification is lossy. Use standard or block.")
    if info.varying_drafts:
        raise InputError("The server varies its draft length, and a cell is of one. Fix the length.")


async def has_modes(
    launch: Launch, endpoints: Endpoints, model: str, method: Method, mode: str
) -> bool | None:
    """Whether the chat template renders the two modes differently. A template ignores keys that it lacks."""
    asked = {"model": model, "messages": [{"role": "user", "content": method.prompts.texts[0]}]}
    worker = endpoints[launch.slots[0].name]  # a router may not pass /tokenize on
    both = method.bodies[mode][SWITCHES], method.opposites[mode]
    own, other = [await worker.ask("/tokenize", _Tokens, asked | {SWITCHES: keys}) for keys in both]
    return own != other if own and other else None


async def send_all(
    launch: Launch,
    endpoints: Endpoints,
    info: ServerInfo,
    method: Method,
    mode: str,
    progress: Progress,
) -> tuple[list[Batch], dict[str, Reply]]:
    """With each prompt's reply."""
    settings = method.bodies[mode] | {"model": info.model, "max_completion_tokens": method.max_tokens}
    texts, batches, answered = method.prompts.texts, [], dict[str, Reply]()
    sends: list[asyncio.Task[Reply]] = []
    progress.in_flight = lambda: sum(not send.done() for send in sends)
    first = before = await launch.counters(endpoints)
    if None in map(Growth({}, first).of, (DRAFTS, ACCEPTED, GENERATED_TOKENS)):
        raise Unmeasured("/metrics has no counters of drafts. Behind a router, give --metrics-url.")
    for start in range(0, len(texts), method.batch):
        progress.say(f"{start:,} of {len(texts):,} prompts done")
        asked = texts[start : start + method.batch]
        try:
            async with asyncio.TaskGroup() as group:
                sends = [group.create_task(_send(endpoints[launch.front], settings, text)) for text in asked]
        except* Unmeasured as failures:  # without its prompt, the cell would be of an easier set
            raise failures.exceptions[0] from None
        replies = [send.result() for send in sends]
        answered.update(zip(asked, replies, strict=True))
        after = await _settled(launch, endpoints, before, sum(r.usage.completion_tokens for r in replies))
        batches.append(_batch(replies, Growth(before, after), method, launch.point.draft_tokens or 0))
        before = after
    refuse_unreal(info, Growth(first, before))
    if not any(batch.drafts for batch in batches):
        raise Unmeasured("The server verified no draft. See in its log whether it turned speculation off.")
    return batches, answered


async def _send(front: Endpoint, settings: dict[str, Any], text: str) -> Reply:
    body = settings | {"messages": [{"role": "user", "content": text}]}
    failed = f"The request for {text[:40]!r} failed"
    try:
        answer = await front.fetch(CHAT, body, timeout_s=_REPLY_TIMEOUT_S)
    except Unreachable as error:
        raise Unmeasured(f"{failed}: {error}.") from None
    if answer.status != 200:
        cause = why_refused(answer.status, answer.body, answer.location)[:_CAUSE_CHARACTERS]
        raise Unmeasured(f"{failed}: {cause.rstrip('.')}.")
    if not (reply := answer.parsed(Reply)):
        raise Unmeasured(f"{failed}: the reply has no choice, or no count of its tokens.")
    if reply.choices[0].finish_reason not in ("stop", "length", "tool_calls"):
        raise Unmeasured(f"{failed}: its finish_reason is {reply.choices[0].finish_reason!r:.40}.")
    return reply


async def _settled(
    launch: Launch, endpoints: Endpoints, before: dict[str, float], tokens: int
) -> dict[str, float]:
    """The counters move after the replies, and not all at once. So they must hold our tokens, and rest."""
    deadline_s, last = time.monotonic() + _LAG_S, None
    while True:
        now = await launch.counters(endpoints)
        counts = [Growth(before, now).of(name) for name in (GENERATED_TOKENS, DRAFTS, ACCEPTED)]
        seen = f"The server counted {counts[0] or 0:,.0f} output tokens for replies of {tokens:,}."
        if went_back(before, now):
            raise Unmeasured("The counters began again: the server restarted, or several share its address.")
        if (counts[0] or 0) > tokens * (1 + _STRAY_SHARE):
            raise Unmeasured(f"{seen} Another client's drafts are in its counters: use the server alone.")
        if (counts[0] or 0) >= tokens and counts == last and None not in counts:
            return now
        if time.monotonic() > deadline_s:
            raise Unmeasured(f"{seen} Attach to the one that answers, or give each with --metrics-url.")
        last = counts
        await asyncio.sleep(_POLL_S)


def _batch(replies: list[Reply], growth: Growth, method: Method, draft_tokens: int) -> Batch:
    drafts, accepted = (round(growth.of(name) or 0) for name in (DRAFTS, ACCEPTED))
    tokens = sum(reply.usage.completion_tokens for reply in replies)
    # A reply's last step may accept tokens beyond its end.
    most = (growth.of(GENERATED_TOKENS) or 0) + len(replies) * draft_tokens
    if accepted > drafts * draft_tokens or drafts + accepted > most:
        seen = f"{accepted:,} accepted tokens of {drafts:,} drafts"
        raise Unmeasured(f"The counters cannot be right: {seen}, for {tokens:,} tokens at K={draft_tokens}.")
    cut = (r for r in replies if r.choices[0].finish_reason == "length")
    shortened = sum(reply.usage.completion_tokens < method.max_tokens for reply in cut)
    return Batch(
        prompts=len(replies), output_tokens=tokens, shortened=shortened, drafts=drafts, accepted=accepted
    )
