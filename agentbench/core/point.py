"""What is measured. A point's name, launch commands and labels all follow from this one value."""

import re
from typing import Any

import msgspec

BYTES_PER_GB = 10**9
BYTES_PER_GIB = 2**30

# Golden lengths have two decimals.
LENGTH_TOLERANCE = 0.005

# How the simulator signs its entry in /v1/models, so that a run attached to it is marked too.
SIMULATOR_OWNER = "agentbench-simulator"

CONNECTORS = {"none": None, "vllm-simple": "SimpleCPUOffloadConnector", "lmcache": "LMCacheMPConnector"}


class Speculation(msgspec.Struct, frozen=True, kw_only=True):
    method: str | None  # None only where an attached server does not say
    draft_tokens: int
    acceptance_length: float | None  # None: an attached server that verifies its drafts
    golden_length: float | None = None
    golden_curve: str | None = None
    draft_model: str | None = None
    draft_sample_method: str | None = None
    thinking: bool = True
    extras: dict[str, Any] = {}  # further keys of vLLM's speculative config

    @property
    def label(self) -> str:
        """InferenceX's `spec-decoding` value, which calls every trained draft head `mtp`."""
        method = self.method or "mtp"
        return "mtp" if method.endswith("mtp") or method in ("eagle", "eagle3", "dspark") else method


class Point(msgspec.Struct, frozen=True, kw_only=True):
    """A label is None where we attach to a server, nobody claims a value and the server gives none."""

    model: str
    scenario: str
    conc: int
    key: str | None = None
    tp: int | None = None
    pp: int | None = None
    ep: int | None = None
    dp_attn: bool | None = None
    dcp: int | None = None
    pcp: int | None = None
    offload: str | None = None
    dram_gb: float | None = None  # decimal GB, for all ranks together
    lazy_offload: bool = False
    chunk_tokens: int | None = None
    spec_decoding: str | None = None
    speculation: Speculation | None = None
    engine_args: tuple[str, ...] = ()
    variant: str | None = None
    repeat: int = 1

    @property
    def gpus(self) -> int | None:
        return self.tp and self.tp * (self.pp or 1) * (self.pcp or 1)

    @property
    def name(self) -> str:
        parts = (
            self.key or self.model.rstrip("/").rpartition("/")[2][:80],
            self.tp and f"{'dep' if self.dp_attn else 'tep' if (self.ep or 1) > 1 else 'tp'}{self.tp}",
            (self.pp or 1) > 1 and f"pp{self.pp}",
            (self.pcp or 1) > 1 and f"pcp{self.pcp}",
            self.dcp and f"dcp{self.dcp}",
            self.offload,
            self.lazy_offload and "lazy",
            self.speculation and f"k{self.speculation.draft_tokens}",
            self.variant,
            f"c{self.conc}",
            f"r{self.repeat}",
        )
        # The name becomes a folder, and an attached server chooses the model's part of it.
        return re.sub(r"[^a-z0-9._-]+", "-", "_".join(str(p) for p in parts if p).lower()).lstrip(".-")
