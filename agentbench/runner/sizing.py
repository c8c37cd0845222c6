"""A point's cache sizes before it runs: stated, taken from a server, or worked out. Never guessed."""

from collections.abc import Sequence
from dataclasses import dataclass

from agentbench.core.errors import InputError
from agentbench.core.point import BYTES_PER_GB, Point, model_name
from agentbench.core.records import Account, hit_unit_tokens
from agentbench.core.tiers import Tiers
from agentbench.report.text import tokens_text
from agentbench.serving.arguments import argument_value
from agentbench.serving.capacity import Kv, host_tokens, kv_of, rank_token_bytes, tiers_of, usual_block_tokens
from agentbench.serving.model import Shape, named_hybrid, read_shape
from agentbench.simulator.profile import Profile
from agentbench.sweep.planned import Planned

Found = tuple[int, str]  # tokens, and where the figure is from


@dataclass(frozen=True, slots=True)
class Witness:
    """A server that is running, or has run."""

    name: str
    point: Point
    account: Account
    host_tokens: int | None

    def serves(self, point: Point) -> bool:
        names = (self.account.model, self.account.weights_name or "")
        return model_name(point.model).lower() in (model_name(name).lower() for name in names)

    def is_laid_out_as(self, point: Point) -> bool:
        return all(
            told in (None, wanted) for told, wanted in zip(geometry(self.point), geometry(point), strict=True)
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class Sizes:
    """For each engine. None is unknown."""

    gpu: Found | None
    host: Found | None
    block_tokens: int | None
    chunk_tokens: int | None
    kv: Kv | None
    no_kv_reason: str
    shape: Shape | None

    def tiers(self, point: Point) -> Tiers | None:
        if not (self.gpu and self.host and self.block_tokens):
            return None
        return tiers_of(point, self.gpu[0], self.host[0], self.block_tokens, self.chunk_tokens)


def geometry(point: Point) -> tuple[object, ...]:
    return point.tp, point.pp, point.dcp, point.pcp, point.dp_attn


def size_point(
    one: Planned, profile: Profile | None, witnesses: Sequence[Witness] = (), *, download: bool
) -> Sizes:
    """`profile` only where the user has named it for this model."""
    point, stated = one.point, one.stated
    shape = read_shape(stated.model_config or point.server.model_path or point.model, download=download)
    if stated.model_config and not shape:
        raise InputError(
            f"{stated.model_config}: cannot be read as a model's config.json. Check its path and JSON."
        )
    kv, source = kv_of(shape, point) if shape else "its config.json is not at hand", "config.json"
    if not shape and named_hybrid(point.model, point.model_prefix):
        kv = "it has recurrent layers"
    elif not shape and profile:
        kv, source = Kv(profile.kv_bytes_per_token, profile.kv_heads, profile.kv_heads == 1), "the profile"
    irregular = shape.irregular if shape else named_hybrid(point.model, point.model_prefix)
    known = kv if isinstance(kv, Kv) else None
    alike = [witness for witness in witnesses if witness.is_laid_out_as(point)]
    same_backend = [witness for witness in alike if witness.point.offload == point.offload]

    gpus: list[tuple[int | None, str]] = [(stated.gpu_tokens, "stated")]
    gpus += ((witness.account.gpu_kv_tokens, witness.name) for witness in (*same_backend, *alike))
    hosts: list[tuple[int | None, str]] = [(stated.host_tokens, "stated")]
    hosts += (
        (round(w.host_tokens * (point.dram_gb or 0) / (w.point.dram_gb or point.dram_gb or 1)), w.name)
        for w in same_backend
        if w.host_tokens
    )
    if known:
        token_bytes, fixed = (
            rank_token_bytes(known, point),
            argument_value(point.engine_args, "--kv-cache-memory-bytes"),
        )
        gpus += (
            [(int(int(fixed) / token_bytes), "kv-cache-memory-bytes")] if fixed and fixed.isdecimal() else []
        )
        gpus += (
            (
                int(w.account.gpu_kv_tokens * rank_token_bytes(known, w.point) / token_bytes),
                f"{w.name}, rescaled",
            )
            for w in witnesses
            if w.account.gpu_kv_tokens and (w.point.gpus, w.point.dp_attn) == (point.gpus, point.dp_attn)
        )
        gpus += [(int(profile.gpu_kv_bytes(point.gpus or 1) / token_bytes), "the profile")] if profile else []
        hosts.append((host_tokens(known, point), f"{known.token_bytes:,.0f} bytes a token, by {source}"))

    block: int | None = usual_block_tokens(point, profile.block_tokens if profile else None)
    if told := next((w for w in alike if w.account.block_tokens), None):
        block = (
            hit_unit_tokens(point, told.account)
            if irregular
            else (told.account.block_tokens or 1) * (point.dcp or 1)
        )
    elif irregular and not point.server.kv_block_tokens:
        block = None
    return Sizes(
        gpu=_first(gpus),
        host=_first(hosts) if point.dram_gb else (0, "none"),
        block_tokens=block,
        chunk_tokens=next((w.account.chunk_tokens for w in same_backend if not point.chunk_tokens), None),
        kv=known,
        no_kv_reason="" if known else str(kv),
        shape=shape,
    )


def _first(found: list[tuple[int | None, str]]) -> Found | None:
    return next(((tokens, source) for tokens, source in found if tokens), None)


def host_gb(point: Point, tiers: Tiers, tokens: float) -> float:
    """The budget, for all engines, that would give each so many tokens."""
    return (point.dram_gb or 0) * tokens / tiers.host_tokens


def host_bytes_a_token(point: Point, tiers: Tiers) -> float:
    return host_gb(point, tiers, 1) * BYTES_PER_GB / point.engines


def shadow_warning(point: Point, sizes: Sizes) -> str | None:
    if not (sizes.gpu and sizes.host):
        return None
    tiers = tiers_of(point, sizes.gpu[0], sizes.host[0], 1)
    if not tiers.host_is_shadowed:
        return None
    before = " before it evicts" if tiers.watermark < 1 else ""
    least_gb = host_gb(point, tiers, tiers.gpu_tokens / tiers.watermark)
    lazy = ", use lazy offload" if point.offload == "vllm-simple" else ""
    return (
        f"The {point.offload} tier holds {tokens_text(tiers.usable_host_tokens)} tokens{before}, below "
        f"the GPU's {tokens_text(tiers.gpu_tokens)}. It repeats what the GPU holds, so it can serve next to "
        f"nothing. Give it well over {least_gb:,.4g} GB{lazy}, or raise DCP."
    )
