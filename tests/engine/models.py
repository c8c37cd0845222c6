"""A folder of configs for the models that the shipped launches name.

    python tests/engine/models.py TEST_DATA FOLDER

The publishers' own come from the test data. Those that it lacks are written here, with the same shapes.
"""

import json
import shutil
import sys
from pathlib import Path

_COMMON = {"torch_dtype": "bfloat16", "rms_norm_eps": 1e-6, "hidden_act": "silu"}
QWEN = _COMMON | {
    "architectures": ["Qwen3ForCausalLM"],
    "model_type": "qwen3",
    "num_hidden_layers": 28,
    "hidden_size": 2048,
    "intermediate_size": 6144,
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "vocab_size": 151_936,
    "max_position_embeddings": 40_960,
    "tie_word_embeddings": True,
}
KIMI_DRAFT = _COMMON | {
    "architectures": ["K3DSparkModel"],
    "model_type": "k3_dspark",
    **dict.fromkeys(("num_hidden_layers", "num_target_layers"), 5),
    **dict.fromkeys(("hidden_size", "target_hidden_size"), 7168),
    **dict.fromkeys(("num_attention_heads", "num_key_value_heads"), 64),
    **dict.fromkeys(("qk_nope_head_dim", "v_head_dim"), 128),
    **dict.fromkeys(("vocab_size", "draft_vocab_size"), 163_840),
    "intermediate_size": 14_336,
    "qk_rope_head_dim": 64,
    "q_lora_rank": 1536,
    "kv_lora_rank": 512,
    "max_position_embeddings": 2**20,
    "rope_theta": 50_000.0,
    "target_num_hidden_layers": 93,
    "target_layer_ids": [2, 23, 47, 71, 89],
    "mask_token_id": 163_837,
    "markov_rank": 256,
    "tie_word_embeddings": False,
}


def in_nvfp4(deepseek):
    """As NVIDIA quantizes DeepSeek-R1: the feed-forward layers, and not attention."""
    layers = range(deepseek["num_hidden_layers"])
    kept = ["lm_head", f"model.layers.{len(layers)}*", *(f"model.layers.{n}.self_attn*" for n in layers)]
    quantization = {"quant_algo": "NVFP4", "kv_cache_quant_algo": "FP8", "group_size": 16}
    return {
        "config.json": {key: value for key, value in deepseek.items() if key != "quantization_config"},
        "hf_quant_config.json": {
            "producer": {"name": "modelopt"},
            "quantization": quantization | {"exclude_modules": kept},
        },
    }


def write_models(test_data, folder):
    shutil.copytree(test_data / "models", folder, copy_function=shutil.copyfile, dirs_exist_ok=True)
    for made in (folder, *folder.glob("*")):
        made.chmod(0o755)
    deepseek = json.loads((folder / "deepseek-ai/DeepSeek-R1/config.json").read_text())
    for name, files in {
        "Qwen/Qwen3-1.7B": {"config.json": QWEN},
        "Inferact/Kimi-K3-DSpark": {"config.json": KIMI_DRAFT},
        "nvidia/DeepSeek-R1-0528-FP4": in_nvfp4(deepseek),
    }.items():
        (folder / name).mkdir(parents=True, exist_ok=True)
        for file, content in files.items():
            (folder / name / file).write_text(json.dumps(content))
    return folder


if __name__ == "__main__":
    write_models(*map(Path, sys.argv[1:]))
