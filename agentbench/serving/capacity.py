"""How many tokens a point's memory holds: from the model's shape, the geometry and the backend."""

import re
from dataclasses import dataclass

from agentbench.core.arguments import argument_count, argument_value, block_tokens
from agentbench.core.model import Shape
from agentbench.core.point import BYTES_PER_GB, Point
from agentbench.core.tiers import Tiers, shards
from agentbench.offload import backend_of

CHECKPOINT_CHOOSES = "its checkpoint chooses the KV dtype, which kv-cache-dtype would state"
_VLLM_BLOCK_TOKENS = 16
_ELEMENT_BYTES = {"float32": 4, "float": 4, "float16": 2, "half": 2, "bfloat16": 2}
_ELEMENT_BYTES |= dict.fromkeys(("fp8", "fp8_e4m3", "fp8_e5m2", "fp8_inc"), 1)


@dataclass(frozen=True, slots=True)
class Kv:
    token_bytes: float  # of one copy, over all layers
    heads: int  # what TP can split it by
    mla: bool


def kv_of(shape: Shape, point: Point) -> Kv | str:
    """Or else why it cannot be worked out."""
    if shape.irregular:
        return f"it has {shape.irregular}"
    heads = 1 if shape.mla else shape.kv_heads or shape.heads
    if not (shape.layers and shape.layer_elements and heads):
        return "its config.json lacks the layers or the heads"
    if shape.quantized_kv and kv_dtype(point) == "auto":
        return CHECKPOINT_CHOOSES
    if not (size := element_bytes(point)):
        return f"the size of {kv_dtype(point)} KV is not known"
    drafts_itself = point.speculation and (point.speculation.method or "").endswith("mtp")
    layers = shape.layers + (shape.draft_layers if drafts_itself else 0)
    return Kv(layers * shape.layer_elements * size, heads, shape.mla)


def kv_dtype(point: Point) -> str:
    return (argument_value(point.engine_args, "--kv-cache-dtype") or "auto").lower()


def element_bytes(point: Point) -> int | None:
    if kv_dtype(point) != "auto":
        return _ELEMENT_BYTES.get(kv_dtype(point))
    # vLLM runs a float32 checkpoint in 16 bits unless told otherwise.
    return _ELEMENT_BYTES.get((argument_value(point.engine_args, "--dtype") or "").lower(), 2)


def fixed_gpu_tokens(kv: Kv, point: Point, block_tokens: int) -> tuple[int | None, str]:
    """Where an argument sets the cache's size, and which."""
    if blocks := argument_count(point.engine_args, "--num-gpu-blocks-override"):
        return blocks * block_tokens, "num-gpu-blocks-override"
    typed = argument_value(point.engine_args, "--kv-cache-memory-bytes") or ""
    if not (found := re.fullmatch(r"([0-9]{1,18}(?:\.[0-9]+)?)([kmgtKMGT]?)", typed)):
        return None, ""
    # As vLLM reads it: 1k is 1,000, and 1K is 1,024.
    unit = (1024 if found[2].isupper() else 1000) ** " kmgt".index(found[2].lower())
    return int(float(found[1]) * unit / rank_token_bytes(kv, point)), "kv-cache-memory-bytes"


def engine_gpus(point: Point) -> int:
    return (point.gpus or 1) // point.engines


def rank_token_bytes(kv: Kv, point: Point) -> float:
    """On each GPU."""
    ranks = engine_gpus(point) // (point.pp or 1)
    heads = min(kv.heads, (point.tp or 1) // point.engines)  # PCP ranks hold copies
    return kv.token_bytes / (point.pp or 1) / shards(heads, ranks, point.dcp or 1)


def host_token_bytes(kv: Kv, point: Point) -> float:
    """Some backends store one of the copies that the ranks hold, and the others store them all."""
    keeps_one = backend_of(point).storage.keeps_one_copy(point, kv.mla)
    return kv.token_bytes if keeps_one else rank_token_bytes(kv, point) * engine_gpus(point)


def host_tokens(kv: Kv, point: Point) -> int:
    """For each engine."""
    return int((point.dram_gb or 0) * BYTES_PER_GB / point.engines / host_token_bytes(kv, point))


def usual_block_tokens(point: Point, default: int | None) -> int:
    """A block spans all DCP ranks."""
    return (block_tokens(point) or default or _VLLM_BLOCK_TOKENS) * (point.dcp or 1)


def tiers_of(
    point: Point, gpu_tokens: int, host_tokens: int, block_tokens: int, chunk: int | None = None
) -> Tiers:
    """With the habits of the point's backend."""
    storage = backend_of(point).storage
    watermark, evicted_share = storage.eviction(point) if storage.eviction else (1.0, 0.0)
    return Tiers(
        gpu_tokens=gpu_tokens,
        block_tokens=block_tokens,
        host_tokens=host_tokens,
        chunk_tokens=chunk or (storage.chunk_tokens(point) if storage.chunk_tokens else 1),
        lazy=point.lazy_offload,
        stores_output=storage.keeps_output,
        looks_ahead=storage.looks_ahead,
        watermark=watermark,
        evicted_share=evicted_share,
    )
