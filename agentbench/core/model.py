"""What a model's config.json says about its KV cache."""

import json
import os
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from agentbench.core.files import user_path

# Their recurrent layers make vLLM choose the block size at start-up, whatever --block-size says.
_HYBRID_NAME = re.compile(r"kimi-?k3|kimi-linear|qwen3\.5|qwen3-next", re.IGNORECASE)
# Known to be irregular, for where no config.json is at hand.
_IRREGULAR_NAME = re.compile(
    r"deepseek-v(4|3\.2)|dsv4|glm-?5|gpt-?oss|gemma|llama-?4|nemotron", re.IGNORECASE
)
_HYBRID_KEY = re.compile(
    r"attn_type_list|mamba|ssm_|linear_attn|linear_conv|hybrid_override|full_attention_interval"
)
_LOCAL_LAYER = re.compile(r"sliding|chunked")
_SPARSE_KEY = re.compile(r"index_head_dim|index_topk|compress_ratios|sparse_attention")
_OTHER_HEADS_KEY = re.compile(r"multi_query|kv_heads|head_kv|attention_groups")
_HYBRID_LAYER = re.compile(r"linear|mamba|conv")


@dataclass(frozen=True, slots=True)
class Shape:
    mla: bool
    hybrid: bool
    heads: int | None
    kv_heads: int | None
    layers: int | None
    layer_elements: int | None  # of KV, for one token
    draft_layers: int
    max_tokens: int | None
    quantized_kv: bool
    irregular: str | None  # what makes its KV other than so many bytes for every token


def named_hybrid(*names: str | None) -> bool:
    return any(name and _HYBRID_NAME.search(name) for name in names)


def named_irregular(*names: str | None) -> bool:
    return named_hybrid(*names) or any(name and _IRREGULAR_NAME.search(name) for name in names)


@cache
def quantizes_kv(model: str, *, download: bool) -> bool:
    """ModelOpt says so in a file of its own, which vLLM follows unless the dtype is given."""
    try:
        text = model_file(model, "hf_quant_config.json", download).read_text(encoding="utf-8-sig")
        return bool(json.loads(text)["quantization"]["kv_cache_quant_algo"])
    except Exception:  # most models have no such file
        return False


@cache
def read_shape(model: str, *, download: bool) -> Shape | None:
    """Of a name, a folder or the file itself. None if it is not to be had, as inside a container."""
    try:
        config = json.loads(model_file(model, "config.json", download).read_text(encoding="utf-8-sig"))
        quantization = config.get("quantization_config") or {}
        config = config.get("text_config") or config
        layers = f"{config.get('layer_types')} {config.get('layers_block_type')}"
        compressed = str(config.get("model_type")).startswith("deepseek_v4")
        hybrid = any(map(_HYBRID_KEY.search, config)) or bool(_HYBRID_LAYER.search(layers))
        sliding = config.get("sliding_window") and config.get("use_sliding_window") is not False
        irregular = {
            "recurrent layers": hybrid,
            "a sliding window": sliding or config.get("attention_chunk_size") or _LOCAL_LAYER.search(layers),
            "sparse or compressed attention": compressed or any(map(_SPARSE_KEY.search, config)),
            "layers that share their KV": config.get("num_kv_shared_layers"),
            "layers of different shapes": config.get("block_configs"),
        }
        return Shape(
            mla=bool(config.get("kv_lora_rank")) or compressed,
            hybrid=hybrid,
            layers=_count(config.get("num_hidden_layers")),
            layer_elements=_layer_elements(config),
            max_tokens=_count(config.get("max_position_embeddings")),
            draft_layers=_count(config.get("num_nextn_predict_layers")) or 0,
            quantized_kv=any("kv_cache" in key and value for key, value in quantization.items()),
            irregular=next((name for name, found in irregular.items() if found), None),
            heads=_count(config.get("num_attention_heads")),
            # Not the query heads where it is absent: some models spell it otherwise.
            kv_heads=_count(config.get("num_key_value_heads")),
        )
    except Exception:  # the Hub's errors and its HTTP library's, or a file of another shape
        return None


def _layer_elements(config: dict[str, Any]) -> int | None:
    if latent := _count(config.get("kv_lora_rank")):
        return latent + (_count(config.get("qk_rope_head_dim")) or 0)
    heads, width = _count(config.get("num_attention_heads")), _count(config.get("hidden_size"))
    key = _count(config.get("head_dim")) or (heads and width and width // heads)
    kv_heads = _count(config.get("num_key_value_heads"))
    if not kv_heads and not any(map(_OTHER_HEADS_KEY.search, config)):
        kv_heads = heads
    return key and kv_heads and kv_heads * (key + (_count(config.get("v_head_dim")) or key))


def model_file(model: str, name: str, download: bool) -> Path:
    if (path := user_path(model)).is_file():
        return path if name == "config.json" else path.with_name(name)
    if path.is_dir() or not download:
        return path / name
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(model, name))


def _count(value: Any) -> int | None:
    return value if isinstance(value, int) and value > 0 else None
