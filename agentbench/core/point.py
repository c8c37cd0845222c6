"""What is measured. A point's name, launch commands and labels all follow from this one value."""

import re
from typing import Any, Literal

import msgspec

BYTES_PER_GB = 10**9
BYTES_PER_GIB = 2**30

# How the simulator signs its entry in /v1/models, so that a run attached to it is marked too.
SIMULATOR_OWNER = "agentbench-simulator"

MAX_CONC, MAX_RANKS, MAX_DRAFT_TOKENS = 16_384, 1024, 64
MOST_ROUNDS = 5  # of --repeats auto. Two equal arms can stay open for ever
DRAM_RANGE_GB = (0.001, 1e6)
# Enough for rounding to ranks and pages, and well below the 7.4% between GB and GiB.
DRAM_TOLERANCE = 0.01
SAMPLE_METHODS = ("greedy", "probabilistic")
VERIFIERS = ("standard", "block")

VLLM, SIMULATOR = "vllm", "simulator"
# By these a router keeps a conversation with one worker.
SESSION_HEADERS = ("X-Correlation-ID", "X-Session-Affinity", "X-Session-ID")
Axis = Literal["dram_gb", "draft_tokens"]


class Speculation(msgspec.Struct, frozen=True, kw_only=True):
    method: str | None  # None only where an attached server does not say
    draft_tokens: int
    acceptance_length: float | None  # None: drafts are really verified
    golden_length: float | None = None
    golden_curve: str | None = None
    draft_model: str | None = None
    draft_sample_method: str | None = None
    verifier: str | None = None  # of real verification, for which a synthetic length stands
    thinking: bool = True
    extras: dict[str, Any] = {}  # further keys of vLLM's speculative config

    @property
    def label(self) -> str:
        """InferenceX's `spec-decoding` value, which calls every trained draft head `mtp`."""
        method = self.method or "mtp"
        return "mtp" if method.endswith("mtp") or method in ("eagle", "eagle3", "dspark") else method


class Server(msgspec.Struct, frozen=True, kw_only=True):
    """How a launch is made, beyond its arguments."""

    env: dict[str, str] = {}
    kv_block_tokens: int | None = None
    model_path: str | None = None
    command_prefix: tuple[str, ...] = ()
    ready_timeout_s: float = 7200.0  # large models load for a long time
    expect_log: tuple[str, ...] = ()


class RequestOptions(msgspec.Struct, frozen=True, kw_only=True):
    """What every request carries, beyond our own."""

    headers: dict[str, str] = {}  # as typed, so a value may name a ${VARIABLE}
    extra_body: dict[str, Any] = {}
    ca_file: str | None = None


class Dry(msgspec.Struct, frozen=True, kw_only=True):
    """A launch over pretend GPUs."""

    gpu: str
    costs: dict[str, float]  # as Profile.costs gives them
    model_config: str | None = None
    skipped_prefix: tuple[str, ...] = ()  # the command prefix that a node would have


class Worker(msgspec.Struct, frozen=True):
    """All the workers of one role."""

    count: int
    tp: int | None
    pp: int | None
    ep: int | None
    dp_attn: bool | None
    dcp: int | None
    pcp: int | None
    args: tuple[str, ...] = ()  # before the point's own
    env: dict[str, str] = {}  # in place of the point's own

    @property
    def gpus(self) -> int | None:
        """Of each."""
        return self.tp and self.tp * (self.pp or 1) * (self.pcp or 1)

    @property
    def layout(self) -> str | None:
        return layout(self.tp, self.ep, self.dp_attn, self.pp, self.pcp) if self.tp else None

    @property
    def sizes(self) -> dict[str, Any]:
        """As a point has them."""
        return {name: getattr(self, name) for name in ("tp", "pp", "ep", "dp_attn", "dcp", "pcp")}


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
    isl: int | None = None
    osl: int | None = None
    workers: tuple[Worker, ...] = ()  # multinode: prefill, then decode. The labels above are prefill's
    server: Server = Server()
    backend_version: str | None = None
    connector_extras: dict[str, Any] = {}
    sidecar_args: tuple[str, ...] = ()
    store: dict[str, Any] = {}  # further keys of Mooncake's config
    framework: str | None = None
    model_prefix: str | None = None
    precision: str | None = None
    image: str | None = None
    runner: str | None = None
    node_gpus: int | None = None  # what workers are packed by. None: they all share one machine
    transfer: str | None = None  # what moves KV from prefill to decode
    router: str | None = None
    router_args: tuple[str, ...] = ()
    dry: Dry | None = None
    request: RequestOptions = RequestOptions()
    swept: tuple[Axis, ...] = ()  # what its sweep varied on purpose, and so is part of its arm

    @property
    def engine(self) -> str:
        return engine_of(self.framework or VLLM)

    @property
    def disaggregated(self) -> bool:
        """Without decode workers, InferenceX's prefill workers do both jobs."""
        return bool(self.workers and self.workers[1].count)

    @property
    def offloads(self) -> bool:
        return self.offload not in (None, "none")

    @property
    def gpus(self) -> int | None:
        if self.workers:
            each = [worker.count * (worker.gpus or 0) for worker in self.workers if worker.count]
            return sum(each) if all(each) else None
        return self.tp and self.tp * (self.pp or 1) * (self.pcp or 1)

    @property
    def layout(self) -> str | None:
        return layout(self.tp, self.ep, self.dp_attn, self.pp, self.pcp) if self.tp else None

    @property
    def draft_tokens(self) -> int | None:
        return self.speculation.draft_tokens if self.speculation else None

    @property
    def engines(self) -> int:
        """As we launch it: under dp-attn, `tp` counts engines of one GPU, each with its own KV cache."""
        return (self.tp or 1) if self.dp_attn else 1

    @property
    def arm(self) -> tuple[str, ...]:
        """Equal for the points of one curve, whose draft length may change with the concurrency."""
        speculation = self.speculation if "draft_tokens" in self.swept else None
        return self.scenario, msgspec.structs.replace(self, conc=1, speculation=speculation).name

    @property
    def name(self) -> str:
        speculation = self.speculation
        parts = (
            (self.key or self.model.rstrip("/").rpartition("/")[2])[:100],
            self.isl
            and self.osl
            and f"{_length(self.isl)}{'' if self.isl % 1024 == 0 else 'x'}{_length(self.osl)}",
            self.workers and f"{self.workers[0].count}p{self.workers[1].count}d",
            self.layout,
            self.dcp and f"dcp{self.dcp}",
            *(f"decode-{w.layout}{f'-dcp{w.dcp}' if w.dcp else ''}" for w in self.workers[1:] if w.tp),
            self.offload and self.offload[:40],
            self.lazy_offload and "lazy",
            "dram_gb" in self.swept and f"{self.dram_gb:.12g}gb",
            f"k{speculation.draft_tokens}"
            if speculation
            else self.spec_decoding != "none" and self.spec_decoding,
            self.variant and self.variant[:40],
            f"c{self.conc}",
            f"r{self.repeat}",
        )
        # The name becomes a folder, and an attached server chooses the model's part of it.
        return re.sub(r"[^a-z0-9._-]+", "-", "_".join(str(p) for p in parts if p).lower()).lstrip(".-")

    def labels(self) -> dict[str, Any]:
        """`point` in a summary or a plan."""
        names = (
            "name key model scenario isl osl conc gpus tp pp ep dp_attn dcp pcp offload lazy_offload dram_gb"
        )
        roles, speculation = zip(("prefill", "decode"), self.workers, strict=False), self.speculation
        workers = {role: {"count": worker.count, **worker.sizes} for role, worker in roles}
        return {
            **{name: getattr(self, name) for name in names.split()},
            "spec_decoding": self.spec_decoding,
            "draft_tokens": self.draft_tokens,
            "acceptance_length": speculation.acceptance_length if speculation else None,
            "variant": self.variant,
            "repeat": self.repeat,
            **({"workers": workers} if workers else {}),
            **({"swept": self.swept} if self.swept else {}),
        }


def engine_of(framework: str) -> str:
    return framework.strip().lower().removesuffix("-disagg")


def layout(tp: int, ep: int | None, dp_attn: bool | None, pp: int | None, pcp: int | None) -> str:
    """InferenceX's names: TP8, TEP8 with expert parallelism, DEP8 with data-parallel attention too."""
    name = f"{'D' if dp_attn else 'T'}{'EP' if ep == tp > 1 else 'P'}{tp}"
    sizes = {"EP": ep if ep != tp else 1, "PP": pp, "PCP": pcp}
    return "-".join((name, *(f"{kind}{size}" for kind, size in sizes.items() if (size or 1) > 1)))


def same_length(a: float, b: float) -> bool:
    """Golden acceptance lengths have two decimals."""
    return abs(a - b) <= 0.005


def model_name(path: str) -> str:
    """Without its owner or its folders, also where it is a snapshot in the Hub's cache."""
    cached = re.search(r"models--[^/]+?--([^/]+)/snapshots/", path)
    return cached[1] if cached else path.rstrip("/").rpartition("/")[2]


def _length(tokens: int) -> str:
    return str(tokens) if tokens % 1024 else f"{tokens // 1024}k"
