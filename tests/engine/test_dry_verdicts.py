"""What vLLM refuses in a dry run, and the sizes that it gives, against real logs."""

import csv
import json
import re

import pytest
from recipes import RECIPE, TOP, drafts, make_tree, recipe, recipe_entry, recipe_row, tier, variant
from support import ROOT, cli, offloading, write_config

pytestmark = pytest.mark.engine

V4 = "deepseek-ai/DeepSeek-V4-Pro"


def findings(dry, *words):
    done = cli("check", *dry.flags, "--json", *words, env=dry.env, timeout_s=900)
    return done.returncode, json.loads(done.stdout)


def test_a_dspark_draft_with_triton_mla_under_dcp_is_refused_at_its_line(tmp_path, dry):
    text = (ROOT / "configs" / "kimik3-mi355x.yaml").read_text()
    text = text.replace("    method: dspark\n", "    method: dspark\n    attention_backend: TRITON_MLA\n")
    (config := tmp_path / "k3.yaml").write_text(text)
    picked = "--conc", 32, "--offload", "vllm-simple", "--runners", ROOT / "configs" / "runners.yaml"
    status, (found,) = findings(dry, config, *picked)
    assert (status, found["code"], found["simulated"], found["dry"]) == (1, "launch-refused", True, True)
    assert "non-causal MLA attention with DCP not supported" in found["message"]
    assert text.splitlines()[found["line"] - 1].strip() == "attention_backend: TRITON_MLA"


def test_deepseek_v4_under_dcp_is_refused(dry):
    launch = "--model", V4, "--gpu", "b200", "--tp", 8, "--dcp", 8, "--", "--kv-cache-dtype", "fp8"
    status, (found,) = findings(dry, *launch)
    assert (status, found["code"]) == (1, "launch-refused")
    assert "DCP not support sliding window" in found["message"]


def test_a_misspelt_flag_is_refused_and_what_the_stand_in_lacks_is_unknown(tmp_path, dry):
    rows = {"server": {"args": {"max-modle-len": 9}}}, {"pp": 2}
    config = write_config(tmp_path, *rows, model="Qwen/Qwen3-1.7B")
    _, (refused, unknown) = findings(dry, config, "--gpu", "h200")
    assert (refused["code"], unknown["code"]) == ("launch-refused", "dry-unknown")
    assert "max-modle-len" in config.read_text().splitlines()[refused["line"] - 1]
    assert "no pipeline stages" in unknown["message"]


@pytest.mark.parametrize(
    ("args", "entry", "code", "words"),
    [
        ({"load-format": "fastsafetensorz", "numa-bind": True}, {}, "launch-refused", "fastsafetensorz"),
        ({"enable-lora": True}, {}, "dry-unknown", "cannot weigh LoRA adapters"),
        (
            {"calculate-kv-scales": True},
            {"image": "vllm/vllm-openai:v0.19.1"},
            "dry-unknown",
            "of vLLM 0.19.1",
        ),
    ],
)
def test_what_stands_in_neither_passes_nor_refuses_a_launch(tmp_path, dry, args, entry, code, words):
    config = write_config(tmp_path, {"server": {"args": args}}, model="Qwen/Qwen3-1.7B", **entry)
    _, (found,) = findings(dry, config, "--gpu", "h200")
    assert (found["code"], words in found["message"]) == (code, True), found


def test_kimi_k3_has_the_blocks_of_a_real_b300(dry):
    """InferenceX's changelog has 3,249,215 tokens in 42.23 GiB, at 689 blocks to a full request."""
    arguments = "--trust-remote-code", "--kv-cache-dtype", "fp8", "--max-num-seqs", 48
    launch = "--model", "moonshotai/Kimi-K3", "--gpu", "b300", "--tp", 8, "--", *arguments
    done = cli("check", *dry.flags, *launch, "--kv-cache-memory-bytes", int(42.23 * 2**30), env=dry.env)
    blocks = re.search(r"([\d,]+) blocks", " ".join(done.stdout.split()))
    assert blocks, done.stdout
    assert int(blocks[1].replace(",", "")) == pytest.approx(3_249_215 / 2**20 * 689, rel=0.01)


def test_predict_has_the_host_tier_of_a_real_run_and_vllm_s_preemptions(dry, test_data, weka):
    rows = csv.DictReader((test_data / "inferencex" / "dsr1-b200-tp4-offload.csv").read_text().splitlines())
    real = next(row for row in rows if (row["conc"], row["offload"]) == ("24", "on"))
    point = "dsr1-b200-tp4", "--conc", 32, "--offload", "vllm-simple", "--traces", weka, "--duration", 700
    done = cli("predict", *point, *dry.flags, "--no-search", "--json", env=dry.env, timeout_s=900)
    assert done.returncode == 0, done.stderr
    (found,), (fast,) = (
        json.loads(done.stdout),
        json.loads(cli("predict", *point, "--no-search", "--json").stdout),
    )
    assert found["capacity"]["host_tokens"] == pytest.approx(int(real["host_kv_tokens"]), rel=0.01)
    assert found["capacity"]["gpu_tokens"] == pytest.approx(int(real["gpu_kv_tokens"]), rel=0.05)
    assert (found["dry"], found["simulated"], fast["dry"], fast["preemptions"]) == (True, True, False, None)
    assert found["preemptions"] > 0 and found["cache"]["host_share"] > 0.05
    assert found["tpot_s"]["p50"] == pytest.approx(fast["tpot_s"]["p50"], rel=0.3)


def test_behind_the_rust_front_end_the_log_confirms_the_labels(dry):
    launch = "--model", "Qwen/Qwen3-1.7B", "--gpu", "gb200", "--tp", 2, "--offload", "vllm-simple"
    done = cli("check", *dry.flags, *launch, "--dram-gb", 900, env=dry.env | {"VLLM_USE_RUST_FRONTEND": "1"})
    assert (done.returncode, "served a stored prompt" in " ".join(done.stdout.split())) == (0, True), (
        done.stdout
    )


def test_a_submission_s_recipe_is_reviewed_and_started_as_it_is(tmp_path, dry):
    base = recipe(drafts() | {"kv-cache-dtype": "fp8", "max-model-len": 65536})
    keys = {
        "base": base,
        "override_a": variant(tier(), CONC=1),
        "override_b": variant({"max-modle-len": 9}, CONC=4),
    }
    rows = recipe_row(**offloading("vllm-simple"), **{"conc-list": [1]}), recipe_row(**{"conc-list": [4]})
    root = make_tree(tmp_path, recipe_entry(*rows), {RECIPE: keys})
    done = cli("check", *dry.flags, "--json", root, env=dry.env, timeout_s=900)
    (found,) = json.loads(done.stdout)
    assert (done.returncode, found["code"], found["conc"]) == (1, "launch-refused", [4])
    assert "max-modle-len" in (root / TOP / RECIPE).read_text().splitlines()[found["line"] - 1]
    assert "2.49 for 3 draft tokens" in done.stderr and "served a stored prompt" in done.stderr
