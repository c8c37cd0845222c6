"""Searches for the concurrencies at which a host tier matters, and for the size that one needs."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from statistics import fmean

from msgspec import structs

from agentbench.predict.virtual import Trial, replay
from agentbench.simulator.reuse import ENOUGH_SHARE

# A host tier matters where it serves at least this share of the prompt tokens.
BAND_SHARE = 0.15
MOST_CONC = 2048
_LADDER = (1, 2, 3, *(step * 2**power for power in range(9) for step in (4, 5, 6, 7)), MOST_CONC)
_COARSE = 2  # every second rung, until the edges are known
_SEEDS = 2
_PRECISION = 1.1
UNLIMITED_TOKENS = 10**13


@dataclass(frozen=True, slots=True, kw_only=True)
class Band:
    low: int | None  # None: it matters nowhere
    high: int | None  # None too where it still matters at the highest concurrency tried
    peak: int
    peak_share: float
    tried: tuple[int, int]
    suggested: list[int]


def _climb(trial: Trial) -> dict[int, float]:
    """The host's share by rung: from where the GPU still holds everything, until the host too is overrun."""
    tiers, shares = trial.setup.tiers, dict[int, float]()

    def share(rung: int) -> float:
        if rung not in shares:
            shares[rung] = _mean_shares(replace(trial, conc=_LADDER[rung]))[1]
        return shares[rung]

    prompt_tokens = fmean(call.input_tokens for trace in trial.traces for call in trace.calls())
    on_gpu, on_both = (
        trial.engines * tokens / prompt_tokens
        for tokens in (tiers.gpu_tokens, tiers.gpu_tokens + tiers.host_tokens)
    )
    rung = max((r for r, conc in enumerate(_LADDER) if conc <= on_gpu / 2), default=0)
    while rung and share(rung) >= BAND_SHARE:
        rung = max(0, rung - _COARSE)
    last = len(_LADDER) - 1
    while (
        share(rung) >= BAND_SHARE
        or _LADDER[rung] < (1 if max(shares.values()) >= BAND_SHARE else 2) * on_both
    ) and rung < last:
        rung = min(last, rung + _COARSE)
    best = max(shares, key=shares.__getitem__)
    edges = [r for r in shares if shares[r] >= BAND_SHARE] or [best]
    for near in (min(edges) - 1, max(edges) + 1):
        if min(shares) < near < max(shares):
            share(near)
    return shares


def find_band(trial: Trial) -> Band:
    shares, last = _climb(trial), len(_LADDER) - 1
    inside, best = sorted(r for r in shares if shares[r] >= BAND_SHARE), max(shares, key=shares.__getitem__)
    around = (inside[0] - _COARSE, inside[0], best, inside[-1], inside[-1] + _COARSE) if inside else ()
    return Band(
        low=_LADDER[inside[0]] if inside else None,
        high=_LADDER[inside[-1]] if inside and inside[-1] < last else None,
        peak=_LADDER[best],
        peak_share=shares[best],
        tried=(_LADDER[min(shares)], _LADDER[max(shares)]),
        suggested=sorted({_LADDER[min(max(r, 0), last)] for r in around}),
    )


def with_host(trial: Trial, host_tokens: float) -> Trial:
    tiers = structs.replace(trial.setup.tiers, host_tokens=int(host_tokens))
    return replace(trial, setup=replace(trial.setup, tiers=tiers))


def has_enough_reuse(trial: Trial) -> Callable[[Trial], bool]:
    def reuse(sized: Trial) -> float:
        return sum(_mean_shares(sized)[:2])

    enough = ENOUGH_SHARE * reuse(with_host(trial, UNLIMITED_TOKENS))
    return lambda sized: reuse(sized) >= enough


def needed_host_tokens(trial: Trial, is_enough: Callable[[Trial], bool]) -> int:
    """For each engine, where an unlimited tier is enough. 0 where the GPU alone is."""
    if is_enough(with_host(trial, 0)):
        return 0
    low, high = trial.setup.tiers.gpu_tokens / 16, float(trial.setup.tiers.gpu_tokens)
    while high < UNLIMITED_TOKENS and not is_enough(with_host(trial, high)):
        low, high = high, 4 * high
    while high > _PRECISION * low:
        middle = (low * high) ** 0.5
        low, high = (low, middle) if is_enough(with_host(trial, middle)) else (middle, high)
    return int(high)


def _mean_shares(trial: Trial) -> list[float]:
    found = (replay(replace(trial, seed=trial.seed + more)).shares for more in range(_SEEDS))
    return list(map(fmean, zip(*found, strict=True)))
