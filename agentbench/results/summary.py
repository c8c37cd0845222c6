"""What a point's records come to, as docs/reference/run-folder.md describes it. None is not observed."""

import math
from typing import Any

from msgspec import UNSET, Struct, UnsetType, to_builtins

from agentbench.core.findings import Finding
from agentbench.core.point import Point
from agentbench.core.records import FORMAT, PowerSource, Status, TraceSet


class Spread(Struct, frozen=True):
    mean: float | None = None
    p50: float | None = None
    p75: float | None = None
    p90: float | None = None
    p95: float | None = None
    p99: float | None = None
    std: float | None = None


class Interactivity(Struct, frozen=True):
    p50: float | None
    p90: float | None


class Throughput(Struct, frozen=True):
    input_tps: float | None = None
    output_tps: float | None = None
    total_tps: float | None = None
    total_tps_per_gpu: float | None = None


class Shares(Struct, frozen=True):
    gpu_share: float | None
    host_share: float | None
    computed_share: float | None


class CacheShares(Shares, frozen=True):
    ideal_share: float | None


class ExpectedShares(Shares, frozen=True):
    observed: Shares
    delivered_share: float | None
    requests: int
    partial: bool
    gpu_tokens: int
    host_tokens: int


class AcceptanceLengths(Struct, frozen=True):
    golden: float | None = None
    configured: float | None = None
    measured: float | None = None


class ClientLoad(Struct, frozen=True):
    cpu_share: float | None = None  # of the busiest process
    loop_lag_p99_s: float | None = None  # of the latest one
    processes: int | None = None  # that sent requests
    send_lag_p50_s: float | None = None  # how long after it was due a request left
    send_lag_p99_s: float | None = None
    send_lag_max_s: float | None = None


class TokenTotals(Struct, frozen=True):
    input: int | None = None
    output: int | None = None
    server_input: int | None = None
    server_output: int | None = None
    input_drift: float | None = None


class DecodeTokens(Struct, frozen=True):
    cached_tokens: int | None
    received_tokens: int | None
    computed_tokens: int | None


class Condition(Struct, frozen=True):
    condition: str
    metric: str
    limit: float
    value: float | None  # None also where the percentile falls among requests that were not completed
    met: bool | None

    @property
    def strain(self) -> float:
        """How far it is from its bound, as a ratio: above 1 it misses."""
        if not self.value:
            return math.inf if self.met is False else 0.0
        return self.value / self.limit if "<" in self.condition else self.limit / self.value


class Slo(Struct, frozen=True):
    met: bool | None
    conditions: list[Condition]
    goodput_rps: float | None
    goodput_share: float | None

    @property
    def text(self) -> str:
        return ",".join(one.condition for one in self.conditions)

    @property
    def tightest(self) -> Condition:
        return max(self.conditions, key=lambda one: one.strain)


class Cost(Struct, frozen=True):
    per_million_output_tokens: float | None
    per_million_total_tokens: float | None
    per_agent_hour: float | None


class Energy(Struct, frozen=True, kw_only=True):
    """Of the point's GPUs over the window."""

    source: PowerSource
    gpus: int
    gpu_ids: list[str]
    watts: float
    watts_per_gpu: float
    joules: float
    joules_per_output_token: float | None
    joules_per_total_token: float | None


class Figures(Struct, frozen=True, kw_only=True):
    requests: dict[Status, int]  # a published result lacks some
    ttft_s: Spread
    tpot_s: Spread
    e2e_s: Spread
    stall_s: Spread
    interactivity_tps: Interactivity
    throughput: Throughput
    cache: CacheShares
    acceptance: AcceptanceLengths
    client: ClientLoad
    window_s: float | None
    tokens: TokenTotals
    slo: Slo | None = None
    cost: Cost | None = None
    energy: Energy | None = None
    transfer: DecodeTokens | UnsetType = UNSET  # only if disaggregated
    preemptions: float | UnsetType | None = UNSET  # only if predicted


class Summary(Struct, frozen=True, kw_only=True, omit_defaults=True):
    simulated: bool
    dry: bool
    predicted: bool = False
    valid: bool
    point: Point
    findings: list[Finding]
    figures: Figures
    expected_cache: ExpectedShares | None
    host_tier_proven: bool | None
    traces: TraceSet | None

    def has_finding(self, code: str) -> bool:
        return any(found.code == code for found in self.findings)

    @property
    def left_early(self) -> bool:
        """By a search, whose target it could no longer meet. It is no result, and no fault either."""
        return self.has_finding("left-early")


def as_dict(summary: Summary) -> dict[str, Any]:
    """summary.json, which has the figures at its top, and of the point only its labels."""
    found: dict[str, Any] = {"format": FORMAT}
    for key, value in to_builtins(summary).items():
        found |= value if key == "figures" else {key: value}
    return found | {"point": summary.point.labels()}
