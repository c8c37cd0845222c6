"""A simulated machine's sizes and costs. The fields are the keys of a profile file."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta

from agentbench.core.files import find_settings
from agentbench.core.point import BYTES_PER_GB, Point
from agentbench.core.tiers import Tiers, shards
from agentbench.core.yaml_file import read_yaml

_Positive = Annotated[float, Meta(gt=0, le=1e12)]
_Cost = Annotated[float, Meta(ge=0, le=1e3)]
_Count = Annotated[int, Meta(ge=1, le=10**9)]


class Profile(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, rename="kebab"):
    tp: _Count  # the costs are for this many GPUs, which is also the default
    dram_gb: _Positive  # the default
    gpu_kv_gb: _Positive  # on each GPU
    kv_bytes_per_token: _Positive
    kv_heads: _Count  # 1 for MLA
    block_tokens: Annotated[int, Meta(ge=1, le=65_536)]
    max_model_len: _Count
    max_num_seqs: _Count
    max_batched_tokens: _Count
    step_s: Annotated[float, Meta(ge=1e-4, le=1e3)]
    prefill_token_s: _Cost
    decode_token_s: _Cost  # for each position that a step verifies
    context_token_s: _Cost  # for each token of KV that a step reads, with one shard
    host_link_gb_s: _Positive  # to each GPU
    intake_token_s: _Cost = 0.0  # before a request reaches the engine: uploading and tokenising
    kv_element_bytes: Annotated[int, Meta(ge=1, le=4)] | None = None  # lets the KV follow a point's dtype
    weights_gb: Annotated[float, Meta(ge=0, le=1e12)] = 0.0  # what more GPUs share, and so free for KV

    def shards(self, tp: int, dcp: int) -> int:
        return shards(self.kv_heads, tp, dcp)

    def rank_bytes_per_token(self, tp: int, dcp: int) -> float:
        return self.kv_bytes_per_token / self.shards(tp, dcp)

    def costs(self, tp: int, dcp: int) -> dict[str, float]:
        """At that geometry."""
        return {
            "step_s": self.step_s,
            "prefill_token_s": self.prefill_token_s * self.tp / tp,
            "decode_token_s": self.decode_token_s * self.tp / tp,
            "context_token_s": self.context_token_s / self.shards(tp, dcp),
            "link_bytes_s": self.host_link_gb_s * BYTES_PER_GB,
        }

    def gpu_kv_bytes(self, gpus: int) -> float:
        return max(0.0, self.gpu_kv_gb + self.weights_gb * (1 / self.tp - 1 / gpus)) * BYTES_PER_GB

    def tiers(self, point: Point) -> Tiers:
        """The simulator's, in which all backends behave alike."""
        tp, dcp = point.tp or self.tp, point.dcp or 1
        token_bytes = self.rank_bytes_per_token(tp, dcp)
        return Tiers(
            gpu_tokens=int(self.gpu_kv_bytes(tp) / token_bytes),
            block_tokens=self.block_tokens * dcp,  # a block spans all DCP ranks, so hits get coarser
            host_tokens=int((point.dram_gb or 0) * BYTES_PER_GB / tp / token_bytes),
            lazy=point.lazy_offload,
        )


def with_defaults(stored: dict[str, Any] | None) -> dict[str, Any] | None:
    """A run's record of its profile, with the keys that were added since."""
    usual = {f.encode_name: f.default for f in msgspec.structs.fields(Profile) if not f.required}
    return stored and usual | stored


def load_profile(name_or_path: str) -> Profile:
    return read_yaml(find_settings(name_or_path, "configs/profiles", "profile"), Profile)
