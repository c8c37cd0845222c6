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
_HYBRID_KEY = re.compile(r"mamba|ssm_|linear_attn|linear_conv|hybrid_override|full_attention_interval")
_HYBRID_LAYER = re.compile(r"linear|mamba|conv")


@dataclass(frozen=True, slots=True)
class Shape:
    mla: bool
    hybrid: bool
    heads: int | None
    kv_heads: int | None


def named_hybrid(*names: str | None) -> bool:
    return any(name and _HYBRID_NAME.search(name) for name in names)


@cache
def read_shape(model: str, *, download: bool) -> Shape | None:
    """None if the file is not to be had, as for a path inside a container."""
    try:
        config = json.loads(_config_path(model, download).read_text(encoding="utf-8-sig"))
        config = config.get("text_config") or config
        layers = f"{config.get('layer_types')} {config.get('layers_block_type')}"
        return Shape(
            mla=bool(config.get("kv_lora_rank")) or str(config.get("model_type")).startswith("deepseek_v4"),
            hybrid=any(map(_HYBRID_KEY.search, config)) or bool(_HYBRID_LAYER.search(layers)),
            heads=_count(config.get("num_attention_heads")),
            # Not the query heads where it is absent: some models spell it otherwise.
            kv_heads=_count(config.get("num_key_value_heads")),
        )
    except Exception:  # the Hub's errors and its HTTP library's, or a file of another shape
        return None


def _config_path(model: str, download: bool) -> Path:
    if (folder := user_path(model)).is_dir() or not download:
        return folder / "config.json"
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(model, "config.json"))


def _count(value: Any) -> int | None:
    return value if isinstance(value, int) and value > 0 else None
