"""Checks that KV comes back from the host tier unharmed: greedy output must be what it was before."""

import asyncio
from typing import Annotated

import msgspec

from agentbench.core.records import Probe
from agentbench.core.restores import AGREEING, Restore, RestoreTrial, differs, is_enough, reached_tokens
from agentbench.core.secrets import mask
from agentbench.serving.prober import FILLERS_AT_ONCE, Chat, Prober, Undecided

# Short first, since every token is a chance of a near tie. Longer for a model that always opens alike.
_OUTPUT_TOKENS = (32, 128)
_MOST_PROMPTS = 4
# Of the workload's longest prompt. The shorter come first, and show how far a check got whose time ran out.
_LENGTH_SHARES = (0.25, 1.0)
# Of the context or the host tier: the text may not have been sized by the server's tokenizer.
_ROOM_SHARE = 0.9
_DRAIN_WAITS_S = (1.0, 3.0, 6.0)
# After a bare acknowledgement, a small model mostly repeats that and ignores the restored text.
_REPLY = "What shall I do with this text?"
_QUESTION = "Copy out the first three lines of my first message."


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
    prober: Prober, longest_tokens: int, budget_s: float, *, may_reset: bool, secrets: tuple[str, ...]
) -> Restore:
    """`longest_tokens` is the workload's longest prompt: some damage begins only after many chunks."""
    info, trials = prober.info, list[RestoreTrial]()
    rooms = (info.max_model_len and prober.room, info.host_kv_tokens)
    wanted = min([longest_tokens, *(int(_ROOM_SHARE * room) for room in rooms if room)])
    if info.simulated:  # its one reply shows nothing at any length, and it takes a real prefill's time
        wanted = min(wanted, prober.short)
    may_reset = may_reset and not prober.lazy
    # Without a reset, each trial costs a filling of the GPU, whatever its length.
    longer = [round(share * wanted) for share in _LENGTH_SHARES] if may_reset else [wanted]
    lengths = [prober.short, *(n for n in longer if n >= 2 * prober.short or prober.short < n == wanted)]

    async def climb() -> None:
        for length_tokens in lengths:
            if not differs(trials):
                await _try_length(prober, length_tokens, may_reset, trials)

    doubt = ""
    try:
        await prober.within(budget_s, climb)
    except Undecided as reason:
        doubt = mask(str(reason), secrets)[:500]
    reached = reached_tokens(trials, simulated=info.simulated)
    if not (doubt or differs(trials) or is_enough(reached, wanted)):
        doubt = "The host tier served too little of the longest prompts."
    same = f"Greedy output was as before for {sum(bool(t.matched) for t in trials)} of {len(trials)} prompts."
    extent = f"Restores are confirmed up to {reached:,} tokens, and the goal was {wanted:,}."
    return Restore(
        None if doubt else not differs(trials), f"{doubt or same} {extent}", trials, wanted, reached
    )


async def _try_length(
    prober: Prober, length_tokens: int, may_reset: bool, trials: list[RestoreTrial]
) -> None:
    """Adds trials until they decide, either way."""
    for output_tokens in _OUTPUT_TOKENS:
        own: list[RestoreTrial] = []
        while sum(bool(trial.matched) for trial in own) < AGREEING:
            if len(own) == _MOST_PROMPTS:
                raise Undecided(
                    "Greedy output differs even between two hits on the GPU."
                    if all(trial.same_prompt for trial in own)
                    else "The server counted the same messages as prompts of different lengths."
                )
            own.append(await _trial(prober, length_tokens, output_tokens, may_reset))
            trials.append(own[-1])
            if differs(trials):
                return
        if reached_tokens(own, simulated=prober.info.simulated):
            return
    raise Undecided("Different prompts got the same reply, so damaged KV might not show in it.")


async def _trial(prober: Prober, length_tokens: int, output_tokens: int, may_reset: bool) -> RestoreTrial:
    # A second turn: a hybrid model keeps its state only where one would resume.
    chat = await prober.store(prober.opening(length_tokens))
    chat += ({"role": "assistant", "content": _REPLY}, {"role": "user", "content": _QUESTION})
    hits = [await _greedy(prober, chat, output_tokens, "") for _ in range(2)]
    before, probes = [text for text, _ in hits], [probe for _, probe in hits]
    if not all(before):
        raise Undecided("The model's reply is empty, so there is nothing to compare.")
    pressure_tokens, tries = (
        prober.info.gpu_kv_tokens or FILLERS_AT_ONCE * max(prober.long, length_tokens),
        [],
    )
    for wait_s in _DRAIN_WAITS_S:
        await asyncio.sleep(wait_s)
        if not (was_reset := may_reset and await prober.reset()):
            await prober.press(pressure_tokens)
        after, probe = await _greedy(prober, chat, output_tokens, "reset" if was_reset else "pressure")
        tries.append(trial := RestoreTrial(before, after, probe, probes, length_tokens))
        # A long store may still be draining. The end of a prompt is never served, and drafting costs a unit.
        most_tokens = _ROOM_SHARE * min(length_tokens, probe.prompt_tokens) - 3 * prober.unit
        if trial.restored_tokens >= max(prober.unit, most_tokens if trial.matched else 0):
            return trial
        if prober.stayed(probe):
            may_reset, pressure_tokens = False, pressure_tokens * (1 if was_reset else 2)
    if (best := max(tries, key=lambda trial: trial.restored_tokens)).restored_tokens >= prober.unit:
        return best
    if any(probe.host_tokens for probe in probes):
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
