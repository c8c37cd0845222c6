"""What a model's weights take of each GPU, counted from its config.json."""

import json
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cache
from typing import Any

from agentbench.core.arguments import argument_value, flags_in, spells
from agentbench.core.model import model_file
from agentbench.core.point import Point
from agentbench.dry.plugin.protocol import Gpu

CONFIG, MODELOPT = "config.json", "hf_quant_config.json"
_MAX_LAYERS = 1000
# vLLM's kernel for unquantized experts on Blackwell pads each rank's slice of one to a multiple of this.
_BLACKWELL, _EXPERT_ALIGNMENT = 10, 128
_EXPERTS = ("n_routed_experts", "num_experts", "num_local_experts")
_EXCLUDED = ("ignore", "exclude", "exclude_modules", "ignored_layers", "modules_to_not_convert")
# A weight's bytes, with its share of its block's scale.
_FORMAT_BYTES = {"fp8": 1.0, "nvfp4": 1 / 2 + 1 / 16, "mxfp4": 1 / 2 + 1 / 32, "mxfp8": 1 + 1 / 32}
_UNWEIGHED_FLAGS = (
    "--quantization",
    "--cpu-offload-gb",
    "--offload-group-size",
    "--enable-lora",
    "--hf-overrides",
)

Json = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Weights:
    rank_bytes: float
    hidden_size: int


@dataclass(frozen=True, slots=True)
class _Layout:
    tp: int  # of one engine
    expert_ranks: int
    expert_parallel: bool
    pads_experts: bool
    drafts_itself: bool
    element_bytes: int


class _Uncounted(Exception):
    pass


@cache
def model_texts(model: str, *, download: bool) -> tuple[tuple[str, str], ...]:
    """The files that describe the weights and are to be had, by name."""
    found = {}
    for name in (CONFIG, MODELOPT):
        try:
            found[name] = model_file(model, name, download).read_text(encoding="utf-8-sig")
        except Exception:  # the Hub's errors and its HTTP library's. Most models have only the first
            continue
    return tuple(found.items())


def changes_weights(point: Point) -> str | None:
    """An argument after which the GPUs hold other weights than the checkpoint's."""
    flags = ("--quantization" if word == "-q" else word for word in point.engine_args)
    return next((name for f in flags_in(list(flags)) for name in _UNWEIGHED_FLAGS if spells(f, name)), None)


def weights_of(model: str, point: Point, gpu: Gpu, *, download: bool) -> Weights | str:
    """Or else why they cannot be counted. For plain attention or MLA, with gated feed-forward layers."""
    if flag := changes_weights(point):
        return f"{flag} changes its weights"
    tp = point.tp or 1
    layout = _Layout(
        tp=tp // point.engines,
        expert_ranks=tp * (point.pcp or 1),
        expert_parallel=(point.ep or 1) > 1,
        pads_experts=gpu.capability[0] == _BLACKWELL,
        drafts_itself=bool(point.speculation and (point.speculation.method or "").endswith("mtp")),
        element_bytes=4 if argument_value(point.engine_args, "--dtype") in ("float", "float32") else 2,
    )
    found = _weights(model_texts(model, download=download), layout)
    return found if isinstance(found, str) else Weights(found.rank_bytes / (point.pp or 1), found.hidden_size)


@cache
def _weights(texts: tuple[tuple[str, str], ...], layout: _Layout) -> Weights | str:
    try:
        files = {name: json.loads(text) for name, text in texts}
        outer = files[CONFIG]
        config = outer.get("text_config") or outer
        stated = outer.get("quantization_config") or config.get("quantization_config")
        quantization = stated or files.get(MODELOPT, {}).get("quantization") or {}
        weight_bytes = _weight_bytes(quantization, layout.element_bytes)
        layout = replace(layout, pads_experts=layout.pads_experts and not quantization)
        tables = 1 if config.get("tie_word_embeddings", outer.get("tie_word_embeddings")) else 2
        total = tables * _size(config, "vocab_size", "hidden_size") / layout.tp * layout.element_bytes
        layers = _size(config, "num_hidden_layers")
        layers += (config.get("num_nextn_predict_layers") or 0) * layout.drafts_itself
        if layers > _MAX_LAYERS or config.get("hidden_act", "silu") not in ("silu", "swish"):
            raise _Uncounted("its layers are of a kind whose weights are not counted")
        for layer in range(layers):
            for name, count in (*_attention(config, layout.tp), *_feed_forward(config, layer, layout)):
                total += count * weight_bytes(f"model.layers.{layer}.{name}")
        return Weights(total, config["hidden_size"])
    except _Uncounted as why:
        return str(why)
    except (ArithmeticError, AttributeError, KeyError, RecursionError, TypeError, ValueError, re.error):
        return "its config.json does not describe its weights"


def _size(config: Json, *keys: str) -> int:
    """Their product."""
    product = 1
    for key in keys:
        if not isinstance(value := config.get(key), int) or value < 1:
            raise _Uncounted(f"its config.json lacks {key}")
        product *= value
    return product


def _attention(config: Json, tp: int) -> Iterator[tuple[str, float]]:
    """Each matrix's name, and its parameters on one GPU."""
    width, heads = _size(config, "hidden_size"), _size(config, "num_attention_heads")
    if latent := config.get("kv_lora_rank"):  # every rank has all of the two projections down
        plain, rope, value = (_size(config, f"{part}_head_dim") for part in ("qk_nope", "qk_rope", "v"))
        query = config.get("q_lora_rank") or 0
        matrices = {
            "q_a_proj": width * query,
            "q_b_proj" if query else "q_proj": (query or width) * heads * (plain + rope) / tp,
            "kv_a_proj_with_mqa": width * (latent + rope),
            "kv_b_proj": latent * heads * (plain + value) / tp,
            "o_proj": heads * value * width / tp,
        }
    else:
        head = width * (config.get("head_dim") or width // heads)
        matrices = dict.fromkeys(("q_proj", "o_proj"), head * heads / tp)
        kv_heads = config.get("num_key_value_heads") or heads
        matrices |= dict.fromkeys(("k_proj", "v_proj"), head * max(1, kv_heads / tp))
    return ((f"self_attn.{name}", count) for name, count in matrices.items())


def _feed_forward(config: Json, layer: int, layout: _Layout) -> Iterator[tuple[str, float]]:
    """`up_proj` stands for all three matrices."""
    width, experts = 3 * _size(config, "hidden_size"), next(filter(None, map(config.get, _EXPERTS)), 0)
    if not experts and any("expert" in key and value for key, value in config.items()):
        raise _Uncounted("its config.json does not say how many experts it has")
    often = config.get("moe_layer_freq", 1)
    is_sparse = (
        layer >= (config.get("first_k_dense_replace") or 0)
        and layer not in (config.get("mlp_only_layers") or ())
        and (layer + 1) % (config.get("decoder_sparse_step") or 1) == 0
        and (often[min(layer, len(often) - 1)] if isinstance(often, list) else layer % often == 0)
    )
    if not (experts and is_sparse):
        yield "mlp.up_proj", width * _size(config, "intermediate_size") / layout.tp
        return
    inner = config.get("moe_intermediate_size") or _size(config, "intermediate_size")
    shared = config.get("shared_expert_intermediate_size") or inner * (config.get("n_shared_experts") or 0)
    slices = 1 if layout.expert_parallel else layout.expert_ranks
    unit = _EXPERT_ALIGNMENT if layout.pads_experts else 1
    padded = math.ceil(inner / slices / unit) * unit * slices
    yield "mlp.experts.0.up_proj", width * padded * experts / layout.expert_ranks
    yield "mlp.shared_experts.up_proj", width * shared / layout.tp


def _weight_bytes(quantization: Json, plain_bytes: int) -> Callable[[str], float]:
    """By a matrix's name."""
    if not quantization:
        return lambda _: plain_bytes
    packed_bytes = _packed_bytes(quantization)
    patterns = [p.removeprefix("language_model.") for key in _EXCLUDED for p in quantization.get(key) or ()]

    def is_excluded(name: str, pattern: str) -> bool:
        if pattern.startswith("re:"):
            return bool(re.match(pattern[3:], name))
        return fnmatchcase(name, pattern) if "*" in pattern else f".{pattern}." in f".{name}."

    return lambda name: plain_bytes if any(is_excluded(name, p) for p in patterns) else packed_bytes


def _packed_bytes(quantization: Json) -> float:
    method = str(quantization.get("quant_algo") or quantization.get("quant_method")).lower()
    if method in _FORMAT_BYTES:
        return _FORMAT_BYTES[method]
    schemes = [group["weights"] for group in (quantization.get("config_groups") or {}).values()]
    scheme, *others = schemes or [quantization]
    if others or not (bits := scheme.get("num_bits") or scheme.get("bits")):
        raise _Uncounted(f"the size of its {method} weights is not known")
    scale_bytes, group = 1 if scheme.get("type") == "float" else 2, scheme.get("group_size") or 0
    return float(bits / 8 + (scale_bytes / group if group > 0 else 0))
