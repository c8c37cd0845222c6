"""How to replay. The fields are the keys of a scenario file; see docs/reference/config.md#scenarios."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

AGENTIC, FIXED = "agentic-coding", "fixed-seq-len"
MAX_SECONDS = 30 * 86_400

Seconds = Annotated[float, Meta(ge=0, le=MAX_SECONDS)]
PositiveSeconds = Annotated[float, Meta(gt=0, le=MAX_SECONDS)]
Fraction = Annotated[float, Meta(ge=0, le=1)]
Count = Annotated[int, Meta(ge=1, le=10**8)]


class Scenario(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, rename="kebab"):
    name: str = ""
    traces: str | None = None
    max_traces: Count | None = None
    max_turns: Count | None = None
    max_context_tokens: Count | None = None
    over_long: Literal["leave-out", "stop"] = "leave-out"
    mooncake_block_tokens: Annotated[int, Meta(ge=1, le=16_384)] = 512
    shrink_tokens: Count = 1
    shrink_pauses: Annotated[float, Meta(ge=1, le=1e9)] = 1.0
    output_tokens: Count | None = None
    isl: Count | None = None
    osl: Count | None = None
    shortest_share: Annotated[float, Meta(gt=0, le=1)] = 1.0

    duration_s: PositiveSeconds = 3600.0
    grace_s: Seconds = 30.0
    start_range: tuple[Fraction, Fraction] = (0.25, 0.75)
    primers: bool = True
    warmup_requests: Annotated[int, Meta(ge=0, le=1000)] = 10
    warmup_stall_s: PositiveSeconds = 1800.0
    system_idle_cap_s: Seconds | None = 10.0
    tree_idle_cap_s: Seconds | None = 300.0
    pause_cap_s: Seconds | None = None

    max_failed_share: Fraction = 0.10
    max_overflow_share: Fraction = 0.01
    max_loop_lag_s: Seconds = 0.025

    def __post_init__(self) -> None:
        if self.start_range[0] > self.start_range[1]:
            raise ValueError("start-range must give its lower end first")
        resized = self.traces or self.output_tokens or self.shrink_tokens > 1
        if bool(self.isl) != bool(self.osl) or (self.isl and resized):
            raise ValueError(
                "isl and osl go together, and in place of traces, shrink-tokens and output-tokens"
            )
