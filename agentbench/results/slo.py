"""Latency targets: reading one as it is typed, and holding requests or percentiles against it."""

import math
import re
from dataclasses import dataclass
from functools import cache
from statistics import fmean, median_high

import numpy as np

from agentbench.core.errors import Refusal, choices_hint
from agentbench.core.records import COMPLETED
from agentbench.results.columns import Columns, Floats, Mask
from agentbench.results.metrics import LATENCIES, Latency
from agentbench.results.summary import Condition, Figures, Slo

EXAMPLE = "ttft.p90<=5s,tpot.p50<=40ms,interactivity.p50>=20"
_MOST_BOUNDS = 20
_BOUND = re.compile(r"(\w+?)[._]p([0-9]{1,2}(?:\.[0-9]{1,3})?)([<>])=?([0-9]{0,9}\.?[0-9]{1,9})([a-z/]*)")
_UNITS = {"ms": {"s": 1.0, "ms": 1e3}, "tok/s": {"": 1.0, "tok/s": 1.0, "tokens/s": 1.0, "tps": 1.0}}
_BY_NAME = {latency.name.rpartition("_")[0]: latency for latency in LATENCIES}


@dataclass(frozen=True, slots=True)
class Bound:
    text: str
    latency: Latency
    percent: float
    limit: float  # in the summary's unit: seconds, or tokens a second

    @property
    def limit_s(self) -> float:
        return self.as_seconds(self.limit)

    def as_seconds(self, value: float) -> float:
        """Its own inverse."""
        return value if self.latency.unit == "ms" else 1 / value if value else math.inf

    def exceeded(self, sent: Columns) -> Mask:
        return self.seconds(sent) > self.limit_s

    def seconds(self, sent: Columns) -> Floats:
        """A request that was not completed took for ever."""
        return np.where(sent.having(*COMPLETED), self.latency.seconds(sent), np.inf)

    def condition(self, seconds: float | None) -> Condition:
        met = None if seconds is None else seconds <= self.limit_s
        value = None if seconds in (None, math.inf) else self.as_seconds(seconds or 0.0)
        return Condition(self.text, f"{self.latency.name}.p{self.percent:g}", self.limit, value, met)


@cache
def read_slo(typed: str) -> tuple[Bound, ...]:
    parts = [part for part in typed.lstrip("\ufeff").split(",") if part.strip()]
    if not 0 < len(parts) <= _MOST_BOUNDS:
        raise _refusal(f"A target has 1 to {_MOST_BOUNDS} conditions.")
    bounds = tuple(map(_bound, parts))
    if len({(bound.latency, bound.percent) for bound in bounds}) < len(bounds):
        raise _refusal("The target bounds one percentile twice.")
    return tuple(sorted(bounds, key=lambda bound: (LATENCIES.index(bound.latency), bound.percent)))


def slo_text(typed: str) -> str:
    return ",".join(bound.text for bound in read_slo(typed))


def same_slo(one: str | None, other: str | None) -> bool:
    def meaning(typed: str | None) -> list[object]:
        return [(bound.latency, bound.percent, bound.limit) for bound in read_slo(typed)] if typed else []

    return meaning(one) == meaning(other)


def is_as_strict(typed: str, other: str) -> bool:
    """Whatever misses the other then misses it."""
    return all(
        any(
            b.latency == of.latency and b.percent >= of.percent and b.limit_s <= of.limit_s
            for b in read_slo(typed)
        )
        for of in read_slo(other)
    )


def _bound(typed: str) -> Bound:
    plain = "".join(typed.split()).lower().replace("≤", "<=").replace("≥", ">=")
    seen = f"The target's condition `{typed.strip()[:100]}`"
    if not (found := _BOUND.fullmatch(plain[:100])):
        raise _refusal(f"{seen} is not a metric, a percentile and a bound.")
    name, percent, sign, amount, unit = found.groups()
    name = name.removesuffix("_s").removesuffix("_tps")  # as in a summary
    if not (latency := _BY_NAME.get(name)):
        raise _refusal(f"{seen} has no known metric. {choices_hint(name, _BY_NAME)}")
    if sign != (wanted := "<" if latency.better == "lower" else ">"):
        raise _refusal(f"{seen} points the wrong way: {name} takes {wanted}=.")
    if unit not in (units := _UNITS[latency.unit]):
        raise _refusal(f"{seen} needs the unit {'s or ms' if latency.unit == 'ms' else 'tok/s, or none'}.")
    if not (float(amount) and float(percent)):
        raise _refusal(f"{seen} needs a percentile and a bound above 0.")
    return Bound(
        f"{name}.p{percent}{sign}={amount}{unit}", latency, float(percent), float(amount) / units[unit]
    )


def _refusal(seen: str) -> Refusal:
    return Refusal(f"{seen} Write it as in '{EXAMPLE}', with the quotes.", "slo")


def judge_requests(typed: str, sent: Columns, window_s: float | None) -> Slo:
    bounds = read_slo(typed)
    conditions = [bound.condition(_percentile_s(bound, sent)) for bound in bounds]
    if not window_s or any(one.met is None for one in conditions):
        return _slo(conditions, None, None)
    good = int(np.logical_and.reduce([~bound.exceeded(sent) for bound in bounds]).sum())
    return _slo(conditions, good / window_s, good / sent.status.size)


def _percentile_s(bound: Bound, sent: Columns) -> float | None:
    """NumPy's, which gives NaN beside an infinite value. A reply without the figure is left out."""
    values = np.sort((seconds := bound.seconds(sent))[~np.isnan(seconds)])
    # Where no completed reply has the figure, only enough lost ones say anything.
    is_unobserved = not np.isfinite(values).any() and values.size <= seconds.size * (1 - bound.percent / 100)
    if is_unobserved:
        return None
    place = round((values.size - 1) * bound.percent / 100, 9)
    below, above = float(values[math.floor(place)]), float(values[math.ceil(place)])
    return above if above == math.inf else below + (above - below) * (place % 1)


def judge_percentiles(typed: str, figures: Figures) -> Slo:
    """Of a result without requests. Its percentiles leave lost requests out, so it may only miss by them."""
    counts = figures.requests
    lost_share = sum(n for status, n in counts.items() if status not in COMPLETED) / max(
        1, sum(counts.values())
    )
    conditions = []
    for bound in read_slo(typed):
        value = getattr(getattr(figures, bound.latency.name), f"p{bound.percent:g}", None)
        is_lost = lost_share > 1 - bound.percent / 100
        conditions.append(bound.condition(math.inf if is_lost else value and bound.as_seconds(value)))
    return _slo(conditions, None, None)


def typical(trials: list[Slo]) -> Slo:
    """Of several seeds. Medians, since one percentile may be infinite."""
    conditions = []
    for same in zip(*(trial.conditions for trial in trials), strict=True):
        known = {one.strain: one for one in same if one.met is not None}
        conditions.append(
            known[median_high(one.strain for one in same if one.met is not None)] if known else same[0]
        )
    each = ([trial.goodput_rps for trial in trials], [trial.goodput_share for trial in trials])
    return _slo(conditions, *(None if None in values else fmean(n or 0 for n in values) for values in each))


def _slo(conditions: list[Condition], goodput_rps: float | None, goodput_share: float | None) -> Slo:
    verdicts = {one.met for one in conditions}
    return Slo(
        False if False in verdicts else None if None in verdicts else True,
        conditions,
        goodput_rps,
        goodput_share,
    )
