"""Proves a host tier: stores a prompt, gets it off the GPU, and requires its next turn to hit the host."""

import asyncio
import time

from agentbench.core.records import OffloadCheck, Probe
from agentbench.core.secrets import mask
from agentbench.engines import monitor_of
from agentbench.serving.prober import FILLERS_AT_ONCE, Prober, Undecided

BUDGET_S, SIMULATED_BUDGET_S = 300.0, 10.0

# Stores drain in the background. These are the waits before each try with the short and the long probe.
_DRAIN_WAITS_S = ((0.0, 1.0), (3.0, 6.0))


async def prove(
    prober: Prober, budget_s: float, *, may_reset: bool, secrets: tuple[str, ...]
) -> OffloadCheck:
    began_s = time.monotonic()
    probes: list[Probe] = []

    async def attempt() -> bool:
        # A lazy tier stores only what the GPU is about to evict, which a reset passes by.
        served = await _by_reset(prober, probes) if may_reset and not prober.lazy else None
        served = await _by_pressure(prober, probes) if served is None else served
        if not served and not monitor_of(prober.info).stores_at_once:
            raise Undecided(f"{_describe(prober, probes)} When this engine stores a prompt is not known.")
        return served

    try:
        served = await prober.within(budget_s, attempt)
        detail = _describe(prober, probes)
    except Undecided as reason:
        served, detail = None, mask(str(reason), secrets)[:500]
    took_s = round(time.monotonic() - began_s, 3)
    return OffloadCheck(served=served, detail=detail, unit_tokens=prober.unit, took_s=took_s, probes=probes)


def _describe(prober: Prober, probes: list[Probe]) -> str:
    last = probes[-1]
    how = "a reset of the GPU's cache" if last.after == "reset" else "other prompts had filled the GPU"
    seen = f"After {how}, {last.host_tokens:,} of a stored prompt's {last.prompt_tokens:,} tokens"
    tries = f" (try {len(probes)}, hit unit {prober.unit:,})"
    cause = "" if last.host_tokens or last.after == "reset" else " It may hold no more than the GPU does."
    return f"{seen} came from the host tier{tries}.{cause}"


async def _by_reset(prober: Prober, probes: list[Probe]) -> bool | None:
    """None if resets do not clear this server's GPU."""
    for tokens, waits_s in zip((prober.short, prober.long), _DRAIN_WAITS_S, strict=True):
        chat = await prober.store(prober.opening(tokens))
        for wait_s in waits_s:
            await asyncio.sleep(wait_s)
            if not await prober.reset():
                return None
            probes.append(probe := await prober.next_turn(chat, "reset"))
            if probe.host_tokens or prober.stayed(probe):
                return True if probe.host_tokens else None
    return False


async def _by_pressure(prober: Prober, probes: list[Probe]) -> bool:
    gpu_tokens, host_tokens = prober.info.gpu_kv_tokens, prober.info.host_kv_tokens
    modest = min(prober.long, max(prober.short, (gpu_tokens or 0) // 8))
    # An eager tier takes in the fillers too, and they would push the probe out of it as well.
    if gpu_tokens and host_tokens and not prober.lazy and host_tokens < gpu_tokens + 2 * prober.long:
        raise Undecided(
            f"The host tier holds {host_tokens:,} tokens, too few beside the GPU's {gpu_tokens:,} to "
            "keep a prompt that has been pushed out there."
        )
    full_tokens = prober.info.most_prefix_tokens or gpu_tokens
    pressure_tokens = full_tokens or FILLERS_AT_ONCE * prober.long
    for tokens, waits_s in zip((modest, prober.long), _DRAIN_WAITS_S, strict=True):
        chat = await prober.store(prober.opening(tokens))
        while True:
            await prober.press(pressure_tokens)
            await asyncio.sleep(waits_s[0])
            probes.append(probe := await prober.next_turn(chat, "pressure"))
            if probe.host_tokens:
                return True
            if not prober.stayed(probe):
                break
            pressure_tokens *= 2
    if pressure_tokens != full_tokens:
        raise Undecided("The GPU's capacity is uncertain, so the probe may have left the host tier too.")
    return False
