"""A simulated machine's sizes and costs. The fields are the keys of a profile file."""

from typing import Annotated

import msgspec
from msgspec import Meta

from agentbench.core.files import find_settings
from agentbench.core.point import BYTES_PER_GB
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

    def shards(self, tp: int, dcp: int) -> int:
        """KV is split by head. With more ranks than heads, they hold copies unless DCP splits those."""
        return min(tp, min(tp, self.kv_heads) * dcp)

    def rank_bytes_per_token(self, tp: int, dcp: int) -> float:
        return self.kv_bytes_per_token / self.shards(tp, dcp)

    def gpu_tokens(self, tp: int, dcp: int) -> int:
        return int(self.gpu_kv_gb * BYTES_PER_GB / self.rank_bytes_per_token(tp, dcp))

    def host_tokens(self, tp: int, dcp: int, dram_gb: float) -> int:
        return int(dram_gb * BYTES_PER_GB / tp / self.rank_bytes_per_token(tp, dcp))


def load_profile(name_or_path: str) -> Profile:
    return read_yaml(find_settings(name_or_path, "configs/profiles", "profile"), Profile)
