"""Expands the geometry flags into points, which have no scenario yet."""

from dataclasses import dataclass
from itertools import product

from agentbench.core.errors import InputError, Refusal, choice
from agentbench.core.point import VLLM, Point, Server, Speculation
from agentbench.core.records import ServerInfo
from agentbench.offload import offered, taking


@dataclass(frozen=True, slots=True, kw_only=True)
class Grid:
    """None or empty: not given."""

    conc: tuple[int, ...] = ()
    tp: int | None = None
    dcp: tuple[int, ...] = ()
    offload: tuple[str, ...] = ()
    dram_gb: float | None = None
    lazy_offload: bool = False
    chunk_tokens: int | None = None
    kv_block_tokens: int | None = None


def check_dcp(tp: int, dcp: int) -> None:
    if tp % dcp:
        suited = ", ".join(str(size) for size in range(1, tp + 1) if tp % size == 0)
        raise Refusal(
            f"DCP {dcp} does not divide TP {tp}, whose ranks it splits. Choose from {suited}.", "dcp-size"
        )


def launched_points(grid: Grid, model: str, speculation: Speculation | None) -> list[Point]:
    tp, backends = grid.tp or 1, grid.offload or ("none",)
    for dcp in grid.dcp:
        check_dcp(tp, dcp)
    for backend in backends:
        choice(backend, offered(VLLM), "--offload")
    if backends != ("none",) and not grid.dram_gb:
        raise InputError("--offload needs --dram-gb: the host memory for KV, in GB for all ranks together.")
    if grid.dram_gb and not grid.offload:
        raise InputError("--dram-gb needs an --offload backend.")
    lazy, chunked = taking("lazy"), taking("chunk-size")
    for flag, given, takers in (
        ("--lazy-offload", grid.lazy_offload, lazy),
        ("--chunk-size", grid.chunk_tokens, chunked),
    ):
        if given and not set(takers) & set(backends):
            raise InputError(f"{flag} needs --offload {' or '.join(takers)}.")
    return [
        Point(
            model=model,
            scenario="",
            conc=conc,
            tp=tp,
            pp=1,
            ep=1,
            dp_attn=False,
            dcp=dcp,
            pcp=1,
            offload=offload,
            dram_gb=0.0 if offload == "none" else grid.dram_gb,
            lazy_offload=grid.lazy_offload and offload in lazy,
            chunk_tokens=grid.chunk_tokens if offload in chunked else None,
            spec_decoding=speculation.label if speculation else "none",
            speculation=speculation,
            server=Server(kv_block_tokens=grid.kv_block_tokens),
        )
        for dcp, offload, conc in product(grid.dcp or (1,), backends, grid.conc or (1,))
    ]


def attached_points(
    claims: Grid, info: ServerInfo, speculation: Speculation | None = None, claims_no_drafts: bool = False
) -> list[Point]:
    """Each label is the user's claim or, where there is none, the server's word."""
    if len(claims.dcp) > 1 or len(claims.offload) > 1:
        raise InputError(
            "With --url, --dcp and --offload describe that one server, so each takes one value. "
            "Only `run --model` sweeps them."
        )
    if claims.dram_gb and claims.offload == ("none",):
        raise InputError("--offload none and --dram-gb cannot both be true of one server. Leave one out.")
    offload = choice(claims.offload[0], offered(), "--offload") if claims.offload else info.offload
    no_drafts = claims_no_drafts or info.draft_tokens == 0
    return [
        Point(
            model=info.model,
            scenario="",
            conc=conc,
            tp=claims.tp or info.tp_label,
            pp=info.pp,
            ep=None if info.expert_parallel is None else info.tp_label if info.expert_parallel else 1,
            dp_attn=None if info.dp is None else info.dp > 1,
            dcp=claims.dcp[0] if claims.dcp else info.dcp,
            pcp=info.pcp,
            offload=offload,
            dram_gb=claims.dram_gb or (0.0 if offload == "none" else info.dram_gb),
            lazy_offload=claims.lazy_offload or bool(info.lazy_offload),
            spec_decoding=speculation.label if speculation else "none" if no_drafts else None,
            speculation=speculation,
        )
        for conc in claims.conc or (1,)
    ]
