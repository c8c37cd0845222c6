"""The raw records of a run folder, format 1.

Stored folders must open in every later release: add a field only with a default, and never rename,
remove or redefine one. Times are seconds since the point began.
"""

import math
from typing import Any, Literal

import msgspec

from agentbench.core.blocks import Runs
from agentbench.core.point import Point
from agentbench.core.scenario import Scenario
from agentbench.core.secrets import mask_values, recorded_variables
from agentbench.core.terms import NO_TERMS, Terms

FORMAT = 1
_SAME_CAPACITY = 1.02

# The names of the processes, their logs and their samples. A sidecar has its backend's.
ENGINE, ROUTER = "engine", "router"
# A sample's error when nothing listens.
REFUSED = "connection refused"
# Figures are made from vLLM's series. Other engines' are stored as they come, and translated when read.
PROMPT_TOKENS, GENERATED_TOKENS = "vllm:prompt_tokens_total", "vllm:generation_tokens_total"
DRAFTS, ACCEPTED = "vllm:spec_decode_num_drafts_total", "vllm:spec_decode_num_accepted_tokens_total"
BY_POSITION = "vllm:spec_decode_num_accepted_tokens_per_pos_total"
KV_USAGE = "vllm:kv_cache_usage_perc"
RUNNING, WAITING = "vllm:num_requests_running", "vllm:num_requests_waiting"
PREEMPTIONS = "vllm:num_preemptions_total"
# Not prefix_cache_hits over queries: a request that waits is counted there each time it is looked at.
BY_SOURCE = "vllm:prompt_tokens_by_source_total"
SOURCES = GPU_HIT, HOST_HIT, COMPUTED = tuple(
    f'source="{name}"' for name in ("local_cache_hit", "external_kv_transfer", "local_compute")
)

Phase = Literal["primer", "warmup", "measure"]
Status = Literal["ok", "short", "overflow", "failed", "cut"]
COMPLETED: tuple[Status, ...] = ("ok", "short")
PowerSource = Literal["nvml", "amd-smi", "dcgm"]
Mark = Literal["open", "drained"]
AbortReason = Literal[
    "launch", "label", "proof", "warmup", "failures", "stalled", "interrupted", "error", "target"
]


class TraceSet(msgspec.Struct, frozen=True, kw_only=True):
    """Which of the traces a point replays, given the server's context limit."""

    source: str
    fingerprint: str
    found: int
    used: int
    left_out: int
    stopped: int
    max_context_tokens: int | None
    unhashed_share: float | msgspec.UnsetType = msgspec.UNSET  # of the prompts, if any block has no id


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    """point.json"""

    format: int
    simulated: bool
    started_at: str
    point: Point
    scenario: Scenario
    seed: int
    nonce: str
    url: str
    versions: dict[str, str | None]
    commands: list[list[str]]
    env: dict[str, str] = {}  # the variables that we set for the servers
    inherited_env: dict[str, str] = {}  # and those of our own that tune an engine
    profile: dict[str, float | int | bool | None] | None = None  # the simulator's costs
    traces: TraceSet | None = None  # None until the server has told its context limit
    text_measured: bool | None = None  # whether the server's tokenizer sized the prompt text
    reused_server: bool = False  # whether an earlier point ran on the same launch
    open_loop: bool = False  # whether the trace's own timestamps set the load
    host_kv_tokens: int | None = None  # for each engine, from the model's shape, before any watermark
    position: int = 0  # in the order of its sweep
    invocation: list[str] = []  # the arguments of the agentbench command that made it
    metrics_urls: dict[str, str] = {}  # of the workers behind a router, by name
    session_header: str | None = None
    slurm_job: str | None = None
    continuous_usage: bool = True  # whether requests ask for usage in every chunk, which some gateways refuse
    golden_edition: int = 1  # of the curves that its release shipped
    terms: Terms = NO_TERMS
    exporter_urls: list[str] = []  # of DCGM, for power

    def __post_init__(self) -> None:
        # Also on reading, since a folder of an earlier release may hold these in clear.
        msgspec.structs.force_setattr(self, "env", mask_values(self.env))
        msgspec.structs.force_setattr(self, "inherited_env", recorded_variables(self.inherited_env))


class Request(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    """A line of requests.jsonl"""

    lane: int
    play: int
    trace: str
    stream: str
    turn: int
    phase: Phase
    status: Status
    start_s: float
    end_s: float
    ttft_s: float | None
    e2e_s: float | None
    send_lag_s: float
    input_tokens: int | None
    output_tokens: int | None
    cached_tokens: int | None
    finish_reason: str | None
    error: str | None
    planned_input_tokens: int
    planned_output_tokens: int
    ideal_tokens: int
    blocks: Runs
    system_tokens: int = 0  # those at its start that other plays of the trace share
    first_tokens: int | None = None  # those that had come by ttft_s
    opens_silently: bool | None = None  # whether their text is so short that some may have had none
    untimed_s: float | None = None  # after e2e_s, in which tokens without text may have come
    stall_s: float | None = None  # the longest wait for a token after the first


class Sample(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A line of server.jsonl: one reading of /metrics, or why there was none."""

    t_s: float
    source: str
    values: dict[str, float]
    mark: Mark | None = None
    error: str | None = None


class GpuPower(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    id: str  # its UUID, or amd-smi's number
    watts: float | None
    used_mib: float | None
    partitioned: bool = False


class PowerReading(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A line of power.jsonl: every GPU that a source lists, the point's or not, or why there were none."""

    t_s: float
    source: PowerSource
    url: str | None = None
    gpus: list[GpuPower] = []
    error: str | None = None
    before_launch: bool = False  # every point of a launch holds the one reading, at time 0
    devices: list[str] = []  # those that the launch was to take, as CUDA_VISIBLE_DEVICES names them


class ServerInfo(msgspec.Struct, frozen=True, kw_only=True):
    """What a server says of itself. None means that it does not say."""

    model: str
    simulated: bool = False
    version: str | None = None
    max_model_len: int | None = None
    tp: int | None = None
    dp: int | None = None
    engines: int | None = None  # the data-parallel engines that this address can be told to use
    pp: int | None = None
    dcp: int | None = None
    pcp: int | None = None
    expert_parallel: bool | None = None
    offload: str | None = None  # our name for the connector, or its own where we have none
    dram_gb: float | None = None
    lazy_offload: bool | None = None
    prefix_caching: bool | None = None
    block_tokens: int | None = None
    gpu_kv_tokens: int | None = None
    spec_method: str | None = None
    draft_model: str | None = None
    draft_sample_method: str | None = None
    draft_tokens: int | None = None  # 0 without speculation
    synthetic: bool | None = None
    acceptance_length: float | None = None
    acceptance_rates: list[float] | None = None
    weights_name: str | None = None  # which may differ from the name that it serves them under
    chunk_tokens: int | None = None  # the connector's, or a block's span over all DCP ranks
    host_kv_tokens: int | None = None  # for each engine, like gpu_kv_tokens
    verification: str | None = None  # vLLM's rejection_sample_method, or SGLang's: relaxed
    varying_drafts: bool | None = None  # whether the draft length changes at run time
    engine: str | None = None  # only if it is not vLLM
    role: str | None = None  # prefill, decode, or either: it transfers KV and does not say which way
    dry: bool = False  # its GPUs are pretend ones
    rust_frontend: bool = False  # whose /server_info has nothing of the engine
    most_prefix_tokens: int | None = None  # see prefix_bound_tokens
    connector: str | None = None  # only if its backend has several, and we would launch another

    @property
    def tp_label(self) -> int | None:
        """InferenceX's `tp`, which counts the data-parallel engines too."""
        return self.tp and self.tp * (self.dp or 1)


Facts = dict[str, Any]  # fields of a ServerInfo


def told(facts: Facts) -> Facts:
    return {name: value for name, value in facts.items() if value is not None}


def prefix_bound_tokens(gpu_tokens: int, gpu_blocks: int, block_tokens: int) -> int | None:
    """The most that the GPU's prefix cache can hold, if that is not `gpu_tokens`.

    vLLM's figure is for requests in flight. Layers with a window or a state then take blocks too, which a
    cached prefix keeps only at checkpoints, so what it holds depends on the traffic.
    """
    most = gpu_blocks * block_tokens
    return most if most > _SAME_CAPACITY * gpu_tokens else None


def block_span_tokens(point: Point, info: ServerInfo) -> int:
    """Of one block on each DCP rank."""
    return max(info.block_tokens or 1, point.server.kv_block_tokens or 1) * (info.dcp or point.dcp or 1)


def hit_unit_tokens(point: Point, info: ServerInfo) -> int:
    """A host hit is a whole number of these, as far as either tells."""
    span = block_span_tokens(point, info)
    return max(16, math.lcm(span, info.chunk_tokens or point.chunk_tokens or 1))


class Probe(msgspec.Struct, frozen=True):
    """Where the tokens came from when a stored prompt was sent again."""

    after: str  # reset or pressure
    prompt_tokens: int
    gpu_tokens: int
    host_tokens: int
    computed_tokens: int


class OffloadCheck(msgspec.Struct, frozen=True, kw_only=True):
    served: bool | None  # None: undecided
    detail: str
    unit_tokens: int
    took_s: float
    probes: list[Probe]


class _Event(msgspec.Struct, frozen=True, tag_field="event"):
    t_s: float


class ServerEvent(_Event, frozen=True, tag="server"):
    info: ServerInfo = msgspec.field(name="account")


class WorkerEvent(_Event, frozen=True, tag="worker"):
    """One of several behind a router. The server event then has prefill's facts, with decode's drafting."""

    name: str
    info: ServerInfo = msgspec.field(name="account")


class OffloadCheckEvent(_Event, frozen=True, tag="proof"):
    """Of the host tier. Every point of a launch holds the one proof that opened it."""

    proof: OffloadCheck
    closing: bool = False


class DegradedEvent(_Event, frozen=True, tag="degraded"):
    """The engine logged, at some time in this point, that it had lost its sidecar."""

    recovered: bool


class WindowEvent(_Event, frozen=True, tag="window"):
    """The measured window opens at t_s."""

    end_s: float


class ClientEvent(_Event, frozen=True, tag="client"):
    """Since the last such event: CPU time used, and how late each tick of the event loop came."""

    elapsed_s: float
    cpu_s: float
    tick_s: float
    lags_us: list[int]
    process: int = 0  # the main one, or a sending process, from 1


class ExitEvent(_Event, frozen=True, tag="exit"):
    process: str
    status: int
    expected: bool


class AbortEvent(_Event, frozen=True, tag="abort"):
    reason: AbortReason
    message: str
    slo: str | None = None  # the target that it was left for


class EndEvent(_Event, frozen=True, tag="end"):
    """Without this marker the point is unfinished."""

    requests: int | None = None  # the lines of requests.jsonl


Event = (
    ServerEvent
    | WorkerEvent
    | OffloadCheckEvent
    | DegradedEvent
    | WindowEvent
    | ClientEvent
    | ExitEvent
    | AbortEvent
    | EndEvent
)
