"""The keys of a config file: InferenceX's master config, and what its shell scripts hold.

docs/reference/config.md explains each.
"""

from typing import Annotated, Any

import msgspec
from msgspec import Meta

from agentbench.core.point import DRAM_RANGE_GB, MAX_DRAFT_TOKENS, MAX_RANKS, Worker
from agentbench.core.scenario import PositiveSeconds, Seconds
from agentbench.core.terms import Price

_Ranks = Annotated[int, Meta(ge=1, le=MAX_RANKS)]
_Count = Annotated[int, Meta(ge=1, le=10**7)]
_Tokens = Annotated[int, Meta(ge=1, le=10**12)]
_Gigabytes = Annotated[float, Meta(ge=DRAM_RANGE_GB[0], le=DRAM_RANGE_GB[1])]
_Drafts = Annotated[int, Meta(ge=0, le=MAX_DRAFT_TOKENS)]
_AXIS = Meta(min_length=1, max_length=16)
_Text = Annotated[str, Meta(min_length=1)]


class _Keys(msgspec.Struct, kw_only=True, forbid_unknown_fields=True, rename="kebab"):
    pass


class ServerKeys(_Keys, kw_only=True):
    """None leaves a key as the level above has it."""

    args: dict[str, Any] = {}
    extra_args: list[str] | None = None
    env: dict[str, str | None] = {}
    kv_block_size: _Count | None = None
    model_path: _Text | None = None
    command_prefix: list[str] | str | None = None
    ready_timeout: PositiveSeconds | None = None
    expect_log: list[str] | str | None = None
    load_estimate: Seconds | None = None
    warmup_estimate: Seconds | None = None
    profile: _Text | None = None
    model_config: _Text | None = None
    gpu: _Text | None = None
    gpu_kv_tokens: _Tokens | None = None
    host_kv_tokens: _Tokens | None = None
    headers: dict[str, str | None] = {}
    extra_body: dict[str, Any] = {}
    ca_file: _Text | None = None


class BackendKeys(_Keys, kw_only=True):
    name: _Text
    version: str | None = None
    lazy: bool = False
    chunk_size: _Count | None = None
    extra_config: dict[str, Any] = {}
    args: dict[str, Any] = {}
    store: dict[str, Any] = {}


class Geometry(_Keys, kw_only=True):
    tp: _Ranks | None = None
    pp: _Ranks = 1
    ep: _Ranks = 1
    dp_attn: bool = False
    dcp_size: _Ranks = 1
    pcp_size: _Ranks = 1

    @property
    def gpus(self) -> int:
        return (self.tp or 1) * self.pp * self.pcp_size

    def workers(self, count: int) -> Worker:
        return Worker(count, self.tp, self.pp, self.ep, self.dp_attn, self.dcp_size, self.pcp_size)


class RoleKeys(_Keys, kw_only=True):
    args: dict[str, Any] = {}
    env: dict[str, str | None] = {}


class RouterKeys(_Keys, kw_only=True):
    name: str | None = None
    version: Any = None
    args: dict[str, Any] = {}


class WorkerKeys(Geometry, kw_only=True):
    server: RoleKeys | None = None
    num_worker: Annotated[int, Meta(ge=0, le=1024)]
    hardware: str | None = None
    additional_settings: list[str] | None = None


class Row(Geometry, kw_only=True):
    conc_list: Annotated[list[_Count], Meta(min_length=1)] | None = None
    conc_start: _Count | None = None
    conc_end: _Count | None = None
    spec_decoding: str | None = None
    kv_offloading: str | None = None
    kv_offload_backend: BackendKeys | None = None
    prefill: WorkerKeys | None = None
    decode: WorkerKeys | None = None
    router: Any = None
    kv_p2p_transfer: Any = None
    srt_recipe: _Text | None = None
    eval_srt_recipe: _Text | None = None
    server: ServerKeys | None = None
    speculative: dict[str, Any] | None = None
    variants: dict[str, ServerKeys | None] = {}


class Group(_Keys, kw_only=True):
    search_space: Annotated[list[Row], Meta(min_length=1)]
    scenario: _Text | None = None
    duration: PositiveSeconds | None = None
    dram_utilization: Annotated[float, Meta(gt=0, le=1)] | None = None
    dram_gb: _Gigabytes | Annotated[list[_Gigabytes], _AXIS] | None = None


class AgenticGroup(Group, kw_only=True):
    traces: _Text | None = None


class FixedGroup(Group, kw_only=True):
    isl: _Count
    osl: _Count


class Scenarios(_Keys, kw_only=True):
    fixed_seq_len: list[FixedGroup] = []
    agentic_coding: list[AgenticGroup] = []


class Entry(_Keys, kw_only=True):
    model: _Text
    scenarios: Scenarios
    model_prefix: str | None = None
    precision: str | None = None
    framework: str = "vllm"
    image: str | None = None
    runner: str | None = None
    multinode: bool = False
    disagg: bool = False
    srt_recipe_dir: _Text | None = None
    slo: _Text | None = None
    gpu_hour_price: Price | None = None
    dram_gb_hour_price: Price | None = None
    router: Any = None
    kv_p2p_transfer: Any = None
    server: ServerKeys | None = None
    speculative: dict[str, Any] | None = None


class SlurmKeys(_Keys, kw_only=True):
    """A runner's entry under `slurm`, in runners.yaml."""

    partition: _Text | None = None
    account: _Text | None = None
    time_limit: _Text | None = None
    gpu_type: _Text | None = None
    container_image: _Text | None = None
    container_mounts: list[str] = []
    options: dict[str, Any] = {}


class SpeculativeKeys(_Keys, kw_only=True):
    """The keys of `speculative` that are ours. Any other is the engine's."""

    draft_tokens: _Drafts | Annotated[list[_Drafts], _AXIS] = 0
    method: str | None = None
    model: str | None = None
    draft_sample_method: str | None = None
    verifier: str | None = None
    acceptance_length: float | None = None
    thinking: str = "on"
