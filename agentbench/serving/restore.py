"""Checks that KV comes back from the host tier unharmed: greedy output must be what it was before."""

import asyncio
from typing import Annotated

import msgspec

from agentbench.core.records import Probe
from agentbench.core.secrets import mask
from agentbench.serving.prober import FILLERS_AT_ONCE, Chat, Prober, Undecided

# Short first, since every token is a chance of a near tie. Longer for a model that always opens alike.
_OUTPUT_TOKENS = (32, 128)
# A GPU's arithmetic depends on where a hit ends, and can tip one near tie. So two prompts must agree.
_AGREEING, _MOST_PROMPTS = 2, 4
_DRAIN_WAITS_S = (1.0, 3.0, 6.0)
# After a bare acknowledgement, a small model mostly repeats that and ignores the restored text.
_REPLY = "What shall I do with this text?"
_QUESTION = "Copy out the first three lines of my first message."


class RestoreTrial(msgspec.Struct, frozen=True):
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
    trials: list[RestoreTrial] = []


class _WholeMessage(msgspec.Struct):
    content: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None


class _WholeChoice(msgspec.Struct):
    message: _WholeMessage


class _PromptUsage(msgspec.Struct):
    prompt_tokens: int


class _Completion(msgspec.Struct):
    choices: Annotated[list[_WholeChoice], msgspec.Meta(min_length=1)]
    usage: _PromptUsage


async def check_restore(
    prober: Prober, budget_s: float, *, may_reset: bool, secrets: tuple[str, ...]
) -> Restore:
    trials: list[RestoreTrial] = []

    async def decide() -> bool:
        for output_tokens in _OUTPUT_TOKENS:
            kept: list[str] = []
            for _ in range(_MOST_PROMPTS):
                trials.append(await _trial(prober, output_tokens, may_reset and not prober.lazy))
                if sum(trial.matched is False for trial in trials) == _AGREEING:
                    return False
                if trials[-1].matched:
                    kept.append(trials[-1].after)
                if len(kept) == _AGREEING:
                    break
            else:
                raise Undecided("Greedy output differs even between two hits on the GPU.")
            # A constant reply would survive any damage. The simulator has no other.
            if len(set(kept)) > 1 or prober.info.simulated:
                return True
        raise Undecided("Different prompts got the same reply, so damaged KV might not show in it.")

    try:
        matched = await prober.within(budget_s, decide)
    except Undecided as reason:
        return Restore(None, mask(str(reason), secrets)[:500], trials)
    restored, same = sum(t.probe.host_tokens for t in trials), sum(bool(t.matched) for t in trials)
    seen = f"With {restored:,} tokens from the host tier, greedy output was as before"
    return Restore(matched, f"{seen} for {same} of {len(trials)} prompts.", trials)


async def _trial(prober: Prober, output_tokens: int, may_reset: bool) -> RestoreTrial:
    # A second turn: a hybrid model keeps its state only where one would resume.
    chat = await prober.store(prober.opening(prober.short))
    chat += ({"role": "assistant", "content": _REPLY}, {"role": "user", "content": _QUESTION})
    hits = [await _greedy(prober, chat, output_tokens, "") for _ in range(2)]
    before = [text for text, _ in hits]
    if not all(before):
        raise Undecided("The model's reply is empty, so there is nothing to compare.")
    # What the host already gave to those two would be damaged alike on both sides of the comparison.
    shared_tokens = max(probe.host_tokens for _, probe in hits)
    pressure_tokens = prober.info.gpu_kv_tokens or FILLERS_AT_ONCE * prober.long
    for wait_s in _DRAIN_WAITS_S:
        await asyncio.sleep(wait_s)
        if not (was_reset := may_reset and await prober.reset()):
            await prober.press(pressure_tokens)
        after, probe = await _greedy(prober, chat, output_tokens, "reset" if was_reset else "pressure")
        if probe.host_tokens >= shared_tokens + prober.unit:
            return RestoreTrial(before, after, probe)
        if prober.stayed(probe):
            may_reset, pressure_tokens = False, pressure_tokens * (1 if was_reset else 2)
    if shared_tokens:
        raise Undecided("The host tier served the prompt from the start, so no output is the GPU's own.")
    raise Undecided(f"The host tier served under {prober.unit:,} tokens of a stored prompt.")


async def _greedy(prober: Prober, chat: Chat, output_tokens: int, after: str) -> tuple[str, Probe]:
    text = ""

    async def send() -> int:
        nonlocal text
        answer = await prober.post(chat, temperature=0, max_completion_tokens=output_tokens)
        if not (completion := answer.parsed(_Completion)):
            raise Undecided("A probe's reply is not a chat completion with usage.")
        message = completion.choices[0].message
        text = (message.reasoning or message.reasoning_content or "") + (message.content or "")
        return completion.usage.prompt_tokens

    probe = await prober.counted(send, after)
    return text, probe
