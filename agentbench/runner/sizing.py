"""A point's cache sizes before it runs: stated, taken from a server, or worked out. Each names its source."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from agentbench.core.arguments import argument_count, argument_value
from agentbench.core.errors import InputError
from agentbench.core.files import model_folder
from agentbench.core.model import Shape, named_irregular, quantizes_kv, read_shape
from agentbench.core.point import BYTES_PER_GB, Point, model_name
from agentbench.core.records import ServerInfo, hit_unit_tokens
from agentbench.core.text import tokens_text
from agentbench.core.tiers import Tiers
from agentbench.dry.gpus import USUAL_UTILIZATION, gpus, known_gpu, usual_batch_tokens
from agentbench.dry.plugin.protocol import estimated_reserve_bytes
from agentbench.offload import backend_of
from agentbench.serving.capacity import (
    Kv,
    element_bytes,
    fixed_gpu_tokens,
    host_tokens,
    kv_dtype,
    kv_of,
    rank_token_bytes,
    tiers_of,
    usual_block_tokens,
)
from agentbench.serving.weights import weights_of
from agentbench.simulator.profile import Profile
from agentbench.sweep.planned import Planned

Found = tuple[int, str]  # tokens, and where the figure is from

_UTILIZATION = "--gpu-memory-utilization"
_MEMORY_FLAGS = f"{_UTILIZATION} --kv-cache-memory-bytes --num-gpu-blocks-override --kv-cache-dtype --dtype"


@dataclass(frozen=True, slots=True)
class KnownServer:
    """A server that is running, or has run."""

    name: str
    point: Point
    info: ServerInfo
    host_tokens: int | None
    launched: bool = False  # by us, so that its arguments are known

    def serves(self, point: Point) -> bool:
        names = (self.info.model, self.info.weights_name or "")
        return model_name(point.model).lower() in (model_name(name).lower() for name in names)

    def has_memory_of(self, point: Point) -> bool:
        theirs, ours = self.point.engine_args, point.engine_args
        return not self.launched or all(
            argument_value(theirs, f) == argument_value(ours, f) for f in _MEMORY_FLAGS.split()
        )

    def host_tokens_at(self, point: Point) -> int:
        """With that point's budget."""
        budget_gb = point.dram_gb or 0
        return round((self.host_tokens or 0) * budget_gb / (self.point.dram_gb or budget_gb or 1))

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
    no_estimate_reason: str  # of the GPU's cache, though the kind of GPU and the KV are known
    shape: Shape | None

    def tiers(self, point: Point) -> Tiers | None:
        if not (self.gpu and self.host and self.block_tokens):
            return None
        return tiers_of(point, self.gpu[0], self.host[0], self.block_tokens, self.chunk_tokens)


def geometry(point: Point) -> tuple[object, ...]:
    return point.tp, point.pp, point.dcp, point.pcp, point.dp_attn


def size_point(
    one: Planned, profile: Profile | None, servers: Sequence[KnownServer] = (), *, download: bool
) -> Sizes:
    """`profile` only where the user has named it for this model."""
    point, stated = one.point, one.stated
    shape, kv = _model(one, profile, download)
    servers = [server for server in servers if server.has_memory_of(point)]
    alike = [server for server in servers if server.is_laid_out_as(point)]
    same_backend = [server for server in alike if server.point.offload == point.offload]
    block = _block_tokens(point, shape, profile, alike)
    # Each list has the most trusted source first.
    caches = [(stated.gpu_tokens, "stated"), *((w.info.gpu_kv_tokens, w.name) for w in same_backend + alike)]
    hosts = [(stated.host_tokens, "stated"), *((w.host_tokens_at(point), w.name) for w in same_backend)]
    estimate: Found | str = ""
    if isinstance(kv, Kv):
        caches.insert(1, fixed_gpu_tokens(kv, point, block or 1))
        caches += _rescaled(kv, point, servers)
        if shape and (kind := known_gpu(stated.gpu, point.runner)):
            estimate = _from_memory(kv, point, kind, model_place(point, stated.model_config), download)
        last = [estimate] if isinstance(estimate, tuple) else []
        if profile and not (stated.gpu and last):  # it is of some other GPU than one that is named
            last = [_from_profile(kv, point, profile)]
        caches += last
        source = "config.json" if shape else "the profile"
        hosts.append((host_tokens(kv, point), f"{kv.token_bytes:,.0f} bytes a token, by {source}"))
    return Sizes(
        gpu=_first(caches),
        host=_first(hosts) if point.dram_gb else (0, "none"),
        block_tokens=block,
        chunk_tokens=same_backend[0].info.chunk_tokens if same_backend and not point.chunk_tokens else None,
        kv=kv if isinstance(kv, Kv) else None,
        no_kv_reason=kv if isinstance(kv, str) else "",
        no_estimate_reason=estimate if isinstance(estimate, str) else "",
        shape=shape,
    )


def model_place(point: Point, model_config: str | None) -> str:
    """Where its config.json is: a path, or a name on the Hub."""
    given = model_config and str(model_folder(model_config, point.model))
    return given or point.server.model_path or point.model


def _block_tokens(
    point: Point, shape: Shape | None, profile: Profile | None, alike: list[KnownServer]
) -> int | None:
    irregular = shape.irregular if shape else named_irregular(point.model, point.model_prefix)
    if told := next((w.info for w in alike if w.info.block_tokens), None):
        return hit_unit_tokens(point, told) if irregular else (told.block_tokens or 1) * (point.dcp or 1)
    usual = usual_block_tokens(point, profile.block_tokens if profile else None)
    return None if irregular and not point.server.kv_block_tokens else usual


def _rescaled(kv: Kv, point: Point, seen: list[KnownServer]) -> Iterator[Found]:
    token_bytes = rank_token_bytes(kv, point)
    for w in seen:
        if w.info.gpu_kv_tokens and (w.point.gpus, w.point.dp_attn) == (point.gpus, point.dp_attn):
            yield (
                int(w.info.gpu_kv_tokens * rank_token_bytes(kv, w.point) / token_bytes),
                f"{w.name}, rescaled",
            )


def _from_profile(kv: Kv, point: Point, profile: Profile) -> Found:
    unheeded = f", whatever {_UTILIZATION[2:]} is" * bool(argument_value(point.engine_args, _UTILIZATION))
    return int(profile.gpu_kv_bytes(point.gpus or 1) / rank_token_bytes(kv, point)), f"the profile{unheeded}"


def _from_memory(kv: Kv, point: Point, kind: str, model: str, download: bool) -> Found | str:
    """As vLLM sizes its cache, but for the reserve, which it profiles. Or else why there is no figure."""
    typed = argument_value(point.engine_args, _UTILIZATION) or str(USUAL_UTILIZATION)
    if not re.fullmatch(r"0?\.[0-9]+|1(\.0*)?", typed):
        return f"{_UTILIZATION[2:]} {typed} is no share from 0 to 1"
    if isinstance(weights := weights_of(model, point, gpus()[kind], download=download), str):
        return weights
    batch_tokens = argument_count(point.engine_args, "--max-num-batched-tokens") or usual_batch_tokens(kind)
    memory_gib, weights_gib = gpus()[kind].memory_gib, weights.rank_bytes / 2**30
    reserve_gib = estimated_reserve_bytes(batch_tokens, weights.hidden_size) / 2**30
    room = f"{float(typed):.0%} of the {memory_gib:.0f} GiB of each {kind}"
    taken = f"{weights_gib:.1f} GiB of weights and {reserve_gib:.1f} in reserve"
    tokens = int(
        (memory_gib * float(typed) - weights_gib - reserve_gib) * 2**30 / rank_token_bytes(kv, point)
    )
    if tokens < 1:
        return f"{taken} do not fit {room} at TP {point.tp}: raise --tp, or choose a larger --gpu"
    draft = ", not counting the draft model" * bool(point.speculation and point.speculation.draft_model)
    return tokens, f"estimated: {room}, less {taken}{draft}"


def _model(one: Planned, profile: Profile | None, download: bool) -> tuple[Shape | None, Kv | str]:
    """Its KV, or else why that is unknown."""
    point, given = one.point, one.stated.model_config
    model = model_place(point, given)
    if shape := read_shape(model, download=download):
        quantized = kv_dtype(point) == "auto" and quantizes_kv(model, download=download)
        return shape, kv_of(replace(shape, quantized_kv=shape.quantized_kv or quantized), point)
    if given:
        raise InputError(f"{given}: cannot be read as a model's config.json. Check its path and its JSON.")
    if named_irregular(point.model, point.model_prefix):
        return None, "not all its layers keep KV for every token"
    if not profile or not (size := element_bytes(point)):
        return None, "its config.json could not be found or fetched"
    token_bytes = profile.kv_bytes_per_token * size / (profile.kv_element_bytes or size)
    return None, Kv(token_bytes, profile.kv_heads, profile.kv_heads == 1)


def _first(found: list[tuple[int | None, str]]) -> Found | None:
    return next(((tokens, source) for tokens, source in found if tokens), None)


def host_gb(point: Point, tiers: Tiers, tokens: float) -> float:
    """The budget, for all engines, that would give each so many tokens."""
    return (point.dram_gb or 0) * tokens / tiers.host_tokens


def host_bytes_a_token(point: Point, tiers: Tiers) -> float:
    return host_gb(point, tiers, 1) * BYTES_PER_GB / point.engines


def shadow_warning(point: Point, gpu_tokens: int | None, host_tokens: int | None) -> str | None:
    if not (gpu_tokens and host_tokens):
        return None
    tiers = tiers_of(point, gpu_tokens, host_tokens, 1)
    if not tiers.host_is_shadowed:
        return None
    before = " before it evicts" if tiers.watermark < 1 else ""
    least_gb = host_gb(point, tiers, tiers.gpu_tokens / tiers.watermark)
    lazy = ", or use lazy offload" if "lazy" in backend_of(point).settings else ""
    return (
        f"The {point.offload} tier holds {tokens_text(tiers.usable_host_tokens)} tokens{before}, below "
        f"the GPU's {tokens_text(tiers.gpu_tokens)}. It repeats what the GPU holds, so it can serve next to "
        f"nothing. Give it well over {least_gb:,.4g} GB{lazy}."
    )
