"""Checks that KV comes back from the host tier unharmed: greedy output must be what it was before."""

import asyncio
from typing import Annotated

import msgspec

from agentbench.core.records import Probe
from agentbench.core.secrets import mask
from agentbench.serving.prober import FILLERS_AT_ONCE, Chat, Prober, Undecided

_OUTPUT_TOKENS = 32
# A GPU's arithmetic depends on where a hit ends, and can tip one near tie. So two prompts must agree.
_AGREEING, _MOST_PROMPTS = 2, 4
_DRAIN_WAITS_S = (1.0, 3.0, 6.0)
# After a bare acknowledgement, a small model mostly repeats that and ignores the restored text.
_REPLY = "What shall I do with this text?"
_QUESTION = "Copy out the first three lines of my first message."


class Trial(msgspec.Struct, frozen=True):
    before: list[str]  # twice from the GPU's cache
    after: str
    probe: Probe

    @property
    def matched(self) -> bool | None:
        """None where the server does not even agree with itself."""
        return True if self.after in self.before else False if len(set(self.before)) == 1 else None


class Restore(msgspec.Struct, frozen=True):
    matched: bool | None
    detail: str
    trials: list[Trial] = []


class _Message(msgspec.Struct):
    content: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None


class _Choice(msgspec.Struct):
    message: _Message


class _Usage(msgspec.Struct):
    prompt_tokens: int


class _Completion(msgspec.Struct):
    choices: Annotated[list[_Choice], msgspec.Meta(min_length=1)]
    usage: _Usage


async def check_restore(
    prober: Prober, budget_s: float, *, may_reset: bool, secrets: tuple[str, ...]
) -> Restore:
    trials: list[Trial] = []

    async def decide() -> bool:
        while len(trials) < _MOST_PROMPTS:
            trials.append(await _trial(prober, may_reset and not prober.lazy))
            if sum(trial.matched is False for trial in trials) == _AGREEING:
                return False
            kept = [trial.after for trial in trials if trial.matched]
            # A reply that ignores its prompt would survive any damage. The simulator has only one reply.
            if len(kept if prober.account.simulated else set(kept)) == _AGREEING:
                return True
        if len(kept) >= _AGREEING:
            raise Undecided("Different prompts got the same reply, so damaged KV might not show in it.")
        raise Undecided("Greedy output differs even between two hits on the GPU.")

    try:
        matched = await prober.within(budget_s, decide)
    except Undecided as reason:
        return Restore(None, mask(str(reason), secrets)[:500], trials)
    restored, same = sum(t.probe.host_tokens for t in trials), sum(bool(t.matched) for t in trials)
    seen = f"With {restored:,} tokens from the host tier, greedy output was as before"
    return Restore(matched, f"{seen} for {same} of {len(trials)} prompts.", trials)


async def _trial(prober: Prober, may_reset: bool) -> Trial:
    # A second turn: a hybrid model keeps its state only where one would resume.
    chat = await prober.store(prober.opening(prober.short))
    chat += ({"role": "assistant", "content": _REPLY}, {"role": "user", "content": _QUESTION})
    before = [(await _greedy(prober, chat, ""))[0] for _ in range(2)]
    if not all(before):
        raise Undecided("The model's reply is empty, so there is nothing to compare.")
    pressure_tokens = prober.account.gpu_kv_tokens or FILLERS_AT_ONCE * prober.long
    for wait_s in _DRAIN_WAITS_S:
        await asyncio.sleep(wait_s)
        if not (was_reset := may_reset and await prober.reset()):
            await prober.press(pressure_tokens)
        after, probe = await _greedy(prober, chat, "reset" if was_reset else "pressure")
        if probe.host_tokens:
            return Trial(before, after, probe)
        if prober.stayed(probe):
            may_reset, pressure_tokens = False, pressure_tokens * (1 if was_reset else 2)
    raise Undecided("The host tier served none of a stored prompt, so nothing was restored.")


async def _greedy(prober: Prober, chat: Chat, after: str) -> tuple[str, Probe]:
    text = ""

    async def send() -> int:
        nonlocal text
        answer = await prober.post(chat, temperature=0, max_completion_tokens=_OUTPUT_TOKENS)
        if not (completion := answer.parsed(_Completion)):
            raise Undecided("A probe's reply is not a chat completion with usage.")
        message = completion.choices[0].message
        text = (message.reasoning or message.reasoning_content or "") + (message.content or "")
        return completion.usage.prompt_tokens

    probe = await prober.counted(send, after)
    return text, probe
