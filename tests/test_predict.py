"""agentbench predict: cache sizes, the forecast, calibration, and what a run's caches should have served."""

import csv
import json

import pytest
import yaml
from support import ROOT, cli, compare, conversation, offloading, plan, refusal, run, run_flags, write_config

SHARES = ("gpu_share", "host_share", "computed_share")
GIB_600 = 600 * 2**30 / 1e9
MLA = {"num_hidden_layers": 61, "num_attention_heads": 128, "kv_lora_rank": 512, "qk_rope_head_dim": 64}
GQA = {"num_hidden_layers": 50, "num_attention_heads": 32, "num_key_value_heads": 4, "hidden_size": 4000}
SIMPLE = offloading("vllm-simple")
# Twelve conversations of some 3,000 tokens. Each pause is a hundred times as long as a reply.
TALKS = [conversation(f"t{number}", 10, first_blocks=40, pause_s=5 + number / 7) for number in range(12)]


def config_of(folder, shape, *rows, args=None, **server):
    (folder / "model").mkdir(exist_ok=True)
    (folder / "model" / "config.json").write_text(json.dumps(shape), encoding="utf-8-sig")
    return write_config(folder, *rows, model=str(folder / "model"), server={"args": args or {}, **server})


def flags_for(folder, **scenario):
    flags = run_flags(folder, TALKS, **{"duration_s": 120, "system_idle_cap_s": None, **scenario})
    return [*flags[:2], *flags[4:]]


def predict(*arguments):
    done = cli("predict", *arguments, "--json", env={"HF_HUB_OFFLINE": "1"})
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_the_same_dram_holds_half_as_much_at_tp_8_and_that_is_warned_of(tmp_path):
    rows = [
        {"tp": tp, **SIMPLE, "server": {"gpu-kv-tokens": n}} for tp, n in ((4, 1_901_888), (8, 3_310_000))
    ]
    config = config_of(tmp_path, MLA, *rows, args={"kv-cache-dtype": "fp8"})
    four, eight = predict(config, "--dram-gb", GIB_600, "--no-search", *flags_for(tmp_path))
    assert [round(one["capacity"]["host_tokens"], -4) for one in (four, eight)] == [4_580_000, 2_290_000]
    assert (four["findings"], eight["findings"][0]["code"]) == ([], "offload-too-small")
    for said in (cli("plan", config, "--dram-gb", GIB_600).stderr, cli("plan", "dsr1-b200-tp8").stderr):
        assert said.count("warning") == said.count("holds 2.29M tokens, below the GPU's 3.31M") == 1


@pytest.mark.parametrize(
    ("shape", "row", "token_bytes"),
    [
        (MLA, {"tp": 8, **SIMPLE}, 8 * 70_272),
        (MLA, {"tp": 8, "dcp-size": 4, **SIMPLE}, 2 * 70_272),
        (MLA, {"tp": 4, "pp": 2, **SIMPLE}, 4 * 70_272),
        (MLA, {"tp": 8, "ep": 8, "dp-attn": True, **SIMPLE}, 8 * 70_272),  # an eighth of the DRAM each
        (MLA, {"tp": 8, **offloading("lmcache")}, 70_272),
        (GQA, {"tp": 4, **SIMPLE}, 100_000),
        (GQA, {"tp": 8, **offloading("lmcache")}, 200_000),
        (GQA, {"tp": 8, "dcp-size": 2, **SIMPLE}, 100_000),
        ({"text_config": GQA | {"sliding_window": 4096, "use_sliding_window": False}}, SIMPLE, 100_000),
    ],
)
def test_a_host_tier_s_size_follows_from_the_model_the_geometry_and_the_backend(
    tmp_path, shape, row, token_bytes
):
    (item,) = plan(config_of(tmp_path, shape, row), "--dram-gb", 1000)
    assert item["capacity"] == {"gpu_tokens": None, "host_tokens": 10**12 // token_bytes}


def test_lmcache_is_shadowed_below_its_watermark_and_a_lazy_tier_never_is(tmp_path):
    rows = (SIMPLE, offloading("lmcache"), offloading("vllm-simple", lazy=True))
    for gpu_tokens, warned in ((9000, ["lmcache"]), (11_000, ["vllm-simple", "lmcache"])):
        said = cli("plan", config_of(tmp_path, GQA, *rows, **{"gpu-kv-tokens": gpu_tokens})).stderr
        assert [line.split("The ")[1].split()[0] for line in said.splitlines()] == warned


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        ({"linear_attn_config": {}}, "recurrent layers"),
        ({"sliding_window": 128}, "a sliding window"),
        ({"index_topk": 2048}, "sparse or compressed attention"),
    ],
)
def test_the_sizes_of_an_irregular_model_are_never_guessed(tmp_path, more, cause):
    given = [
        config_of(tmp_path, MLA | more, SIMPLE),
        "--profile",
        "node",
        "--no-search",
        *flags_for(tmp_path),
    ]
    said = refusal("predict", *given)
    assert cause in said
    assert "--gpu-kv-tokens, --host-kv-tokens and --kv-block-size" in said
    sizes = ["--gpu-kv-tokens", "1,000,000", "--host-kv-tokens", "2M"]
    assert "Give --kv-block-size" in refusal("predict", *given, *sizes)
    (coarse,), (fine,) = (predict(*given, *sizes, "--kv-block-size", size) for size in (1536, 16))
    assert (coarse["capacity"]["gpu_tokens"], coarse["capacity"]["host_tokens"]) == (10**6, 2 * 10**6)
    assert coarse["cache"]["gpu_share"] < fine["cache"]["gpu_share"] - 0.1


def test_a_profile_stands_in_for_a_missing_config_json_only_where_it_can(tmp_path):
    def capacity(model="acme/r1", args=None, **server):
        config = write_config(
            tmp_path,
            {"tp": 4, **SIMPLE},
            model=model,
            server={"profile": "dsr1-b200", "args": args or {}, **server},
        )
        return plan(config)[0]["capacity"]["gpu_tokens"]

    assert capacity(args={"kv-cache-dtype": "fp8"}) == pytest.approx(1_901_888, abs=32)
    assert capacity() == pytest.approx(1_901_888 / 2, abs=32)
    assert capacity(args={"kv-cache-memory-bytes": "20G"}) == 20 * 2**30 // 70_272
    assert capacity(args={"kv-cache-memory": "20G"}) == 20 * 2**30 // 70_272  # as vLLM's log advises it
    assert capacity("deepseek-ai/DeepSeek-V4-Pro") is None
    assert "cannot be read as a model's" in refusal("predict", "dsr1-b200-tp4", "--model-config", "none.json")


def test_a_checkpoint_that_quantizes_its_kv_must_have_the_dtype_stated(tmp_path):
    config = config_of(tmp_path, GQA, SIMPLE)
    (tmp_path / "model" / "hf_quant_config.json").write_text(
        '{"quantization": {"kv_cache_quant_algo": "FP8"}}'
    )
    assert "checkpoint chooses the KV dtype" in refusal("predict", config, "--gpu-kv-tokens", 5000)


def test_how_drafts_are_drawn_chooses_the_curve(tmp_path):
    config = config_of(tmp_path, MLA, {"spec-decoding": "mtp"}, **{"gpu-kv-tokens": 100_000})
    flags = "--model-prefix", "kimik3", "--draft-tokens", 3, "--seeds", 1, *flags_for(tmp_path)
    found = [predict(config, *flags, "--draft-sample-method", how) for how in ("greedy", "probabilistic")]
    assert [one["point"]["acceptance_length"] for (one,) in found] == [2.87, 3.0]


def test_an_unknown_or_ambiguous_gpu_size_is_asked_for(tmp_path):
    config = config_of(tmp_path, GQA, SIMPLE, {"tp": 2, **SIMPLE})
    assert "no kind of GPU is named. Give --gpu (h100" in refusal("predict", config)
    assert "rows that differ in" in refusal("predict", config, "--gpu-kv-tokens", 5000)


def test_it_finds_the_band_and_the_dram_that_a_concurrency_needs(tmp_path):
    """The GPU holds three conversations, and the host ten."""
    config = config_of(tmp_path, GQA, {"conc-list": [2, 6, 24], **SIMPLE}, **{"gpu-kv-tokens": 10_000})
    given = [config, *flags_for(tmp_path, start_range=[0, 1]), "--seeds", 3]
    few, some, many = predict(*given, "--dram-gb", 3.2)
    largest = [max(SHARES, key=one["cache"].get) for one in (few, some, many)]
    assert largest == list(SHARES)
    assert (some["predicted"], some["simulated"], some["seeds"]) == (True, True, 3)
    low, high = some["spread"]["cache.host_share"]
    assert low < some["cache"]["host_share"] < high
    band = some["band"]
    assert 3 <= band["low"] <= band["peak"] <= band["high"] < 24
    assert band["suggested"][0] < band["low"] and band["high"] < band["suggested"][-1]
    needed_gb = many["dram"]["dram_gb"]
    for share, served in ((1, True), (0.5, False)):
        (again,) = predict(*given, "--conc", 24, "--dram-gb", share * needed_gb, "--no-search")
        assert (again["cache"]["host_share"] > 0.8 * again["cache"]["ideal_share"]) == served
    text = cli("predict", *given, "--dram-gb", 3.2, "--target-conc", 1).stdout
    assert text.startswith("PREDICTED")
    assert f"Worth measuring: --conc {','.join(map(str, band['suggested']))}" in text
    assert "Concurrency 1 needs no DRAM" in text


@pytest.mark.slow
def test_a_run_on_the_simulator_is_what_the_model_expects_and_calibrates_it(tmp_path):
    profile = yaml.safe_load((ROOT / "configs" / "profiles" / "demo.yaml").read_text())
    profile |= {"step-s": 0.02, "prefill-token-s": 0.00004, "gpu-kv-gb": 0.3}
    (file := tmp_path / "slow.yaml").write_text(yaml.safe_dump(profile))
    talks = [conversation(f"t{n}", 30, first_blocks=40, pause_s=0.2 + n / 20) for n in range(5)]
    sweep = ["--profile", file, "--conc", 5, "--offload", "none,vllm-simple", "--proof-budget", 0]
    result = run(tmp_path, *sweep, traces=talks, duration_s=3)
    row = compare(result.out).rows[0]
    assert row["arm_cache"]["host_share"] > 0.2
    for side in ("baseline", "arm"):
        expected = row[f"{side}_expected_cache"]
        assert {name: expected[name] for name in SHARES} == pytest.approx(row[f"{side}_cache"], abs=0.05)
    assert row["arm_expected_cache"]["delivered_share"] == pytest.approx(1, abs=0.15)

    config = write_config(tmp_path, {"tp": 8, "conc-list": [5], **SIMPLE}, model="simulated")
    flags = [
        "--scenario",
        tmp_path / "scenario.yaml",
        "--traces",
        tmp_path / "traces.jsonl",
        "--dram-gb",
        300,
    ]
    (predicted,) = predict(config, *flags, "--calibrate", result.out, "--no-search")
    measured = result.summaries[1]
    assert predicted["capacity"]["gpu_tokens"] == measured["expected_cache"]["gpu_tokens"]
    assert predicted["tpot_s"]["p50"] == pytest.approx(measured["tpot_s"]["p50"], rel=0.3)
    assert predicted["cache"]["host_share"] == pytest.approx(measured["cache"]["host_share"], abs=0.2)


def test_capacities_come_from_a_live_server(tmp_path, simulator):
    url = simulator("--profile", "demo", "--dram-gb", 100)
    config = write_config(tmp_path, {"tp": 8, **SIMPLE}, model="simulated")
    (one,) = predict(config, "--url", url, "--dram-gb", 200, "--no-search", *flags_for(tmp_path))
    assert one["capacity"]["gpu_tokens"] == pytest.approx(5e9 / 35136, rel=0.001)
    assert one["capacity"]["host_tokens"] == pytest.approx(200e9 / 8 / 35136, rel=0.001)


@pytest.mark.slow
def test_the_shipped_config_gives_the_shares_of_inferencex_s_runs(test_data, weka):
    found = predict("dsr1-b200-tp4", "--traces", weka, "--no-search")
    found = {(one["point"]["conc"], one["point"]["offload"] != "none"): one["cache"] for one in found}
    rows = list(
        csv.DictReader((test_data / "inferencex" / "dsr1-b200-tp4-offload.csv").read_text().splitlines())
    )
    pairs = [
        ({name: float(row[name]) for name in SHARES}, found[int(row["conc"]), row["offload"] == "on"])
        for row in rows
    ]
    assert sum(max(SHARES, key=seen.get) == max(SHARES, key=said.get) for seen, said in pairs) >= 8
    assert sum(abs(seen[name] - said[name]) for seen, said in pairs for name in SHARES) / 30 <= 0.10
