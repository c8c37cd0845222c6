"""predict from flags alone: the GPU's cache from its memory, one request for what is missing, and caveats."""

import json
from importlib.util import find_spec

import pytest
from support import cli, conversation, refusal, run_flags, write_config

# A layer has 10,485,760 parameters of attention and 50,331,648 of feed-forward, and 1,024 elements of KV.
DENSE = {
    "num_hidden_layers": 100,
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_attention_heads": 16,
    "num_key_value_heads": 4,
    "vocab_size": 100_000,
    "max_position_embeddings": 4096,
}
ATTENTION, FEED_FORWARD, TABLES = 100 * 10_485_760, 100 * 50_331_648, 2 * 100_000 * 2048
EXPERTS = DENSE | {"num_experts": 16, "moe_intermediate_size": 384}
FP8 = {"quant_method": "fp8"}
NVFP4 = {"quant_algo": "NVFP4", "ignore": ["lm_head", "model.layers.*.self_attn*"]}
INT4 = {
    "config_groups": {"g": {"weights": {"num_bits": 4, "group_size": 32}}},
    "ignore": ["re:.*self_attn.*"],
}
TALKS = [conversation(f"t{n}", 4, first_blocks=blocks, pause_s=1) for n, blocks in enumerate((8, 8, 8, 90))]
OFFLINE = {"HF_HUB_OFFLINE": "1"}


def model_flags(folder, config=DENSE):
    (folder / "config.json").write_text(json.dumps(config))
    return "--model", "acme/m", "--model-config", folder / "config.json"


def forecast(folder, *flags, talks=TALKS, args=(), **scenario):
    """The summaries, and what stands beside them."""
    workload = run_flags(folder, talks, duration_s=5, **scenario)
    quick = *workload[:2], *workload[4:], "--seeds", 1, "--no-search", "--json"
    done = cli("predict", *flags, *quick, "--", *args, env=OFFLINE)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout), " ".join(done.stderr.split())


def test_flags_alone_give_every_arm_and_what_bends_it(tmp_path):
    sweep = "--gpu", "mi355x", "--tp", 8, "--dcp", "1,2", "--offload", "none,lmcache", "--dram-gb", 1024
    found, said = forecast(
        tmp_path, *model_flags(tmp_path), *sweep, "--conc", "1,2", args=("--kv-cache-dtype", "fp8")
    )
    hosts = {(s["point"]["dcp"], s["point"]["offload"]): s["capacity"]["host_tokens"] for s in found}
    assert len(found) == 8
    assert hosts == {(1, "none"): 0, (1, "lmcache"): 5_000_000, (2, "none"): 0, (2, "lmcache"): 10_000_000}
    assert found[-1]["capacity"]["gpu_tokens"] == pytest.approx(2 * found[0]["capacity"]["gpu_tokens"], abs=1)
    assert found[0]["capacity"]["gpu_source"].startswith("estimated: 92% of the 288 GiB of each mi355x")
    for caveat in (
        "8 ranks hold 2 copies of the KV, and lmcache stores them all",
        "so 1,024 GB hold 5.00M tokens and not 10.00M",
        "The longest 25% of the traces were left out, for the limit of 4,096 tokens",
        "DCP's communication is not in the model",
        "Times are generic",
        "No kernel times are at hand for mi355x",
    ):
        assert said.count(caveat) == 1, said


def test_no_caveat_stands_where_none_applies(tmp_path):
    flags = "--tp", 4, "--offload", "vllm-simple", "--dram-gb", 1000, "--profile", "node"
    assert forecast(tmp_path, *model_flags(tmp_path), *flags, talks=TALKS[:3])[1] == ""


@pytest.mark.skipif(find_spec("aiconfigurator_core") is not None, reason="the extra `kernels` is installed")
def test_generic_times_name_the_extra_that_replaces_them(tmp_path):
    assert "pip install -e '.[kernels]'" in forecast(tmp_path, *model_flags(tmp_path), "--gpu", "h100")[1]


@pytest.mark.parametrize(
    ("config", "gpu", "tp", "weights_bytes"),
    [
        (DENSE, "h100", 1, 2 * (ATTENTION + FEED_FORWARD + TABLES)),
        (DENSE | {"quantization_config": FP8}, "h100", 4, (ATTENTION + FEED_FORWARD + 2 * TABLES) / 4),
        (DENSE | {"quantization_config": NVFP4}, "b200", 1, 2 * (ATTENTION + TABLES) + FEED_FORWARD * 9 / 16),
        (DENSE | {"quantization_config": INT4}, "h100", 1, 2 * (ATTENTION + TABLES) + FEED_FORWARD * 9 / 16),
        (EXPERTS, "h100", 4, 2 * (ATTENTION + TABLES + FEED_FORWARD * 3 / 4) / 4),
        (EXPERTS, "b200", 4, 2 * (ATTENTION + TABLES + FEED_FORWARD) / 4),  # slices of 96 are padded to 128
    ],
)
def test_the_gpu_s_cache_is_its_memory_less_weights_and_reserve(tmp_path, config, gpu, tp, weights_bytes):
    flags = *model_flags(tmp_path, config), "--gpu", gpu, "--tp", tp, "--profile", "node"
    (one,), said = forecast(tmp_path, *flags, args=("--gpu-memory-utilization=0.5",))
    memory_gib, batch_tokens = {"h100": (79.18, 8192), "b200": (178.35, 16_384)}[gpu]
    room_bytes = (memory_gib / 2 - 3) * 2**30 - 48 * batch_tokens * 2048 - weights_bytes
    assert one["capacity"]["gpu_tokens"] == pytest.approx(room_bytes / (204_800 / tp), abs=1)
    assert "Times are those of the profile node, whatever the GPU" in said


def test_the_runner_s_gpu_comes_after_the_flag_and_after_a_profile(tmp_path):
    config = write_config(tmp_path, {}, runner="cluster:mi300x-a")
    for flags, source in (
        ((), "mi300x"),
        (("--gpu", "mi355x"), "mi355x"),
        (("--profile", "node"), "profile"),
    ):
        (one,), _ = forecast(tmp_path, config, *model_flags(tmp_path)[2:], *flags)
        assert source in one["capacity"]["gpu_source"]


def test_the_estimate_is_near_the_caches_of_real_and_dry_runs(tmp_path, test_data):
    for model, tokens in (("deepseek-ai/DeepSeek-R1", 1_169_472), ("Qwen/Qwen3-235B-A22B", 1_908_544)):
        flags = "--model", model, "--model-config", test_data / "models", "--gpu", "b200", "--tp", 8
        (one,), _ = forecast(tmp_path, *flags, "--profile", "node")
        assert one["capacity"]["gpu_tokens"] == pytest.approx(tokens, rel=0.01)


def test_all_that_is_missing_is_asked_for_at_once(tmp_path):
    sweep = "--tp", 8, "--dcp", "1,2", "--offload", "none,vllm-simple", "--dram-gb", 100
    said = refusal("predict", "--model", "acme/m", *sweep, env=OFFLINE)
    assert "Give --model-config and --gpu (h100" in said
    assert "--gpu-kv-tokens and --host-kv-tokens, as vLLM logs at start-up, for one parallel layout" in said
    quantized = DENSE | {"quantization_config": FP8 | {"kv_cache_scheme": {"num_bits": 8}}}
    assert ") and `-- --kv-cache-dtype DTYPE`" in refusal("predict", *model_flags(tmp_path, quantized))
    said = refusal("predict", *model_flags(tmp_path, DENSE | {"sliding_window": 128}), *sweep)
    assert "--gpu (" not in said and "--dry" in said


@pytest.mark.parametrize(
    ("more", "args", "said"),
    [
        ({"num_hidden_layers": 900}, (), "do not fit 92% of the 79 GiB of each h100 at TP 1: raise --tp"),
        ({"quantization_config": {"quant_method": "novel"}}, (), "size of its novel weights is not known"),
        ({"quantization_config": FP8 | {"ignore": ["re:("]}}, (), "does not describe its weights"),
        ({"moe_num_experts": 64}, (), "does not say how many experts"),
        ({"vocab_size": "many"}, (), "lacks vocab_size"),
        ({"hidden_act": "relu2"}, (), "weights are not counted"),
        ({}, ("-q", "fp8"), "--quantization changes its weights"),
        ({}, ("--gpu-memory-utilization", "90"), "gpu-memory-utilization"),
        ({}, ("--tensor-parallel-size", "2"), "sets what the point owns"),
    ],
)
def test_a_cache_that_cannot_be_estimated_is_never_guessed(tmp_path, more, args, said):
    assert said in refusal("predict", *model_flags(tmp_path, DENSE | more), "--gpu", "h100", "--", *args)


def test_a_cache_below_the_context_limit_and_traces_that_stop_are_told(tmp_path):
    flags = *model_flags(tmp_path), "--gpu-kv-tokens", 800
    said = forecast(tmp_path, *flags, over_long="stop")[1]
    assert "vLLM would need a max-model-len of 800 or less" in said
    assert "The longest 75% of the traces stop early" in said


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("", "Give a CONFIG, or a --model"),
        ("one-gpu --model m", "--model does not go with CONFIG"),
        ("--model m --key k", "--key does not go with --model"),
        ("--model m --gpu b201", "Did you mean b200?"),
    ],
)
def test_flags_that_make_no_forecast(words, said):
    assert said in refusal("predict", *words.split())
