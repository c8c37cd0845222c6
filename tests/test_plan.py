"""agentbench plan: from a config to points, commands and GPU-hours."""

import csv
import json

import pytest
import yaml
from support import ROOT, cli, flag, offloading, plan, refusal, write_config


def transfer(item):
    return json.loads(flag(item["commands"][-1], "--kv-transfer-config"))


def drafts(item):
    return json.loads(flag(item["commands"][-1], "--speculative-config"))


@pytest.fixture(scope="module")
def amd(test_data):
    return plan(test_data / "inferencex" / "amd-master.yaml")


def test_inferencex_s_master_config_gives_exactly_its_generator_s_rows(amd, test_data):
    with (test_data / "inferencex" / "amd-master.points.csv").open() as file:
        header, *rows = csv.reader(file)
    names = [name.removesuffix("_backend") for name in header]
    ours = [[json.dumps(item["point"][name]).strip('"') for name in names] for item in amd]
    assert len(rows) == len({item["point"]["name"] for item in amd}) == 564
    assert sorted(ours) == sorted(rows)


def test_a_point_that_cannot_be_launched_says_why(amd):
    reasons = " ".join(item["reason"] or "" for item in amd)
    assert all(bool(item["commands"]) != bool(item["reason"]) for item in amd)
    for words in (
        "for a script of InferenceX's",
        "amd-master.yaml:637: The row has spec-decoding mtp",
    ):
        assert words in reasons


@pytest.mark.parametrize(
    ("mib", "per_node", "utilization", "row", "gigabytes"),
    [
        (3_095_781, 8, 0.80, {"tp": 8}, 2399),
        (3_095_781, 8, 0.80, {"tp": 2, "pp": 2}, 1199),
        (2_964_436, 8, 0.95, {"tp": 2, "pcp-size": 2}, 1424),
        (1_471_356, 8, 0.80, {"tp": 8, "dcp-size": 8}, 1234),
        (860_160, 4, 0.80, {"prefill": {"num-worker": 2, "tp": 8}}, 721),
        (860_160, 4, 0.80, {"prefill": {"num-worker": 2, "tp": 2}}, 360),
    ],
)
def test_the_dram_budget_follows_inferencex_s_rule(tmp_path, mib, per_node, utilization, row, gigabytes):
    node = {"available-cpu-dram-mib": mib, "gpus-per-node": per_node}
    (tmp_path / "nodes.yaml").write_text(yaml.safe_dump({"hardware": {"cluster:a": node}}))
    multinode = "prefill" in row
    row = {**row, **offloading("vllm-simple"), "conc-list": [1]}
    row |= {"decode": {"num-worker": 1, "tp": 4}} if multinode else {}
    groups = {"agentic-coding": [{"dram-utilization": utilization, "search-space": [row]}]}
    config = write_config(tmp_path, runner="cluster:a", multinode=multinode, scenarios=groups)
    (item,) = plan(config, "--runners", tmp_path / "nodes.yaml")
    assert item["point"]["dram_gb"] == gigabytes


def test_each_backend_gets_the_one_budget_in_its_own_unit(tmp_path):
    geometry = {"tp": 4, "ep": 4, "dp-attn": True, "pp": 2}
    backends = [
        offloading("vllm-simple", lazy=True),
        offloading("vllm-native", **{"extra-config": {"eviction_policy": "arc"}}),
        offloading("LMCache", args={"max-workers": 2}),
        offloading("mooncake", store={"protocol": "tcp"}),
    ]
    simple, native, lmcache, mooncake = plan(
        write_config(tmp_path, *(geometry | b for b in backends)), "--dram-gb", 800
    )
    extras = "kv_connector_extra_config"
    assert transfer(simple)[extras] == {"cpu_bytes_to_use_per_rank": 100 * 10**9, "lazy_offload": True}
    assert transfer(native)[extras] == {"cpu_bytes_to_use": 200 * 10**9, "eviction_policy": "arc"}
    sidecar = lmcache["commands"][0]
    assert float(flag(sidecar, "--l1-size-gb")) == pytest.approx(745.058, abs=0.001)
    assert (flag(sidecar, "--max-workers"), sidecar.count("--max-workers")) == ("2", 1)
    store = json.loads(mooncake["files"]["mooncake.json"])
    assert (store["global_segment_size"], store["protocol"]) == (100 * 10**9, "tcp")
    assert mooncake["env"]["MOONCAKE_CONFIG_PATH"].endswith("mooncake.json")

    command = simple["commands"][-1]
    assert (simple["point"]["name"], simple["point"]["gpus"]) == ("e_dep4-pp2_dcp1_vllm-simple_lazy_c1_r1", 8)
    assert [flag(command, f"--{kind}-parallel-size") for kind in ("tensor", "data", "pipeline")] == [
        "1",
        "4",
        "2",
    ]
    assert "--enable-expert-parallel" in command


def test_the_kimi_config_pins_golden_lengths_and_derives_the_chunk():
    first, *others = plan("kimik3-mi355x")
    assert (drafts(first)["num_speculative_tokens"], drafts(first)["synthetic_acceptance_length"]) == (8, 4.0)
    assert {(i["point"]["dram_gb"], i["point"]["conc"]) for i in others} == {(2399, 32), (2399, 72)}
    assert {i["point"]["offload"] for i in others if i["point"]["dcp"] != 8} == {"vllm-native"}
    lmcache = [item["commands"] for item in others if item["point"]["offload"] == "lmcache"]
    assert [(flag(s, "--chunk-size"), flag(e, "--max-num-seqs")) for s, e in lmcache] == [
        ("2048", "40"),  # the least, which LMCache rounds up to 12,288
        ("2048", "80"),
    ]


def test_a_row_and_its_variants_override_the_entry(tmp_path):
    args = {"max_num_seqs": 1, "enforce-eager": True, "async-scheduling": True, "cc": {"a": 1, "b": {"c": 2}}}
    row = {
        "server": {
            "args": {"--max-num-seqs": "{{ conc * 2 }}", "enforce-eager": None, "async-scheduling": False}
        },
        "variants": {"plain": None, "fused": {"args": {"cc": {"b": {"d": "{{ range(tp + 1) }}"}}}}},
    }
    config = write_config(tmp_path, row, server={"args": args, "model-path": "/weights"})
    config.write_text(config.read_text().replace("plain", "off"))  # which YAML would read as false
    fused, plain = plan(config)
    assert [item["point"]["variant"] for item in (fused, plain)] == ["fused", "off"]
    command = fused["commands"][0]
    assert command[2:5] == ["/weights", "--served-model-name", "m"]
    assert command[-5:] == [
        "--no-async-scheduling",
        "--cc",
        '{"a":1,"b":{"c":2,"d":[0,1]}}',
        "--max-num-seqs",
        "2",
    ]
    assert "--enforce-eager" not in command


def test_fixed_length_rows_verify_their_drafts_and_rows_without_the_label_have_none(tmp_path):
    rows = [{"tp": 1, "conc-list": [1], "spec-decoding": label} for label in ("MTP", "none")]
    groups = {"fixed-seq-len": [{"isl": 8192, "osl": 1024, "search-space": rows}]}
    speculating, plain = plan(write_config(tmp_path, scenarios=groups, speculative={"draft-tokens": 2}))
    assert drafts(speculating) == {"method": "mtp", "num_speculative_tokens": 2}
    assert "--speculative-config" not in plain["commands"][0]
    assert plain["point"]["name"] == "e_8k1k_tp1_dcp1_none_c1_r1"


def test_conc_picks_rows_and_an_unlisted_value_takes_the_nearest():
    done = cli("plan", "kimik3-mi355x", "--conc", "1,64", "--offload", "none,lmcache", "--json")
    points = [(i["point"]["conc"], i["point"]["offload"], i["point"]["dcp"]) for i in json.loads(done.stdout)]
    assert points == [(1, "none", 1), (64, "lmcache", 8)]
    assert "Concurrency 64 runs with the settings that the config gives for 72." in done.stderr


def test_gpu_hours_count_a_load_for_each_launch_and_repeats_interleave(tmp_path):
    ranged = {"tp": 4, "conc-list": None, "conc-start": 4, "conc-end": 12}
    server = {"load-estimate": 1800, "warmup-estimate": 870}
    config = write_config(tmp_path, ranged, {"tp": 2}, server=server)
    items = plan(config, "--repeats", 2, "--duration", 2700)
    steps = [(i["launch"], i["point"]["repeat"], i["point"]["conc"], i["gpu_hours"]) for i in items]
    assert steps[:5] == [(1, 1, 4, 6), (1, 1, 8, 4), (1, 1, 12, 4), (2, 1, 1, 3), (3, 2, 4, 6)]
    text = cli("plan", config, "--duration", 2700, "--fresh-server").stdout
    assert "4 points, 21.0 GPU-hours, 6.0 h (2.0 loading, 1.0 warm-up) in 4 launches." in text
    assert "$ vllm serve m --host 127.0.0.1" in text


def test_a_config_saved_on_windows_reads_alike(tmp_path):
    text = (ROOT / "configs" / "cpu.yaml").read_text()
    (tmp_path / "Mine.YML").write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n\r\n").encode())
    assert plan(tmp_path / "Mine.YML") == plan("cpu")


def test_every_spelling_of_a_mapping_merges_into_one_flag(tmp_path):
    args = {
        "compilation-config": '{"mode": 3, "sizes": [{{ conc / 1 }}], "old": 1}',
        "no-enable-prefix-caching": True,
    }
    row = {
        "server": {
            "args": {
                "-cc.pass_config.x": False,
                "compilation_config": {"old": None},
                "enable-prefix-caching": True,
            }
        }
    }
    config = write_config(
        tmp_path, row | offloading("lmcache", args={"max_workers": 4}), server={"args": args}
    )
    ((sidecar, engine),) = [item["commands"] for item in plan(config)]
    assert json.loads(flag(engine, "--compilation-config")) == {
        "mode": 3,
        "sizes": [1],
        "pass_config": {"x": False},
    }
    assert not [word for word in engine if word.startswith(("-cc", "--no-"))]
    assert flag(sidecar, "--max-workers") == "4"
    assert "would replace the whole" in refusal("plan", config, "--", "-cc.mode=0")


def test_a_flag_that_reaches_no_row_is_refused():
    assert "no chosen row has spec-decoding" in refusal("plan", "one-gpu", "--draft-tokens", 3)
    assert "no chosen row offloads" in refusal("plan", "one-gpu", "--offload", "none", "--dram-gb", 3)


def test_a_plan_shows_no_secret(tmp_path):
    server = {
        "env": {"HF_TOKEN": "hf_secret_one"},
        "args": {"api-key": "secret_two"},
        "command-prefix": "docker run -e DB_PASSWORD=secret_three image",
    }
    text = cli("plan", write_config(tmp_path, {}, server=server)).stdout
    assert "docker run" in text
    assert "secret_" not in text


def test_a_row_that_inferencex_starts_by_a_script_is_not_passed_off_as_the_submitted_launch(tmp_path):
    config = write_config(tmp_path, {})
    assert "by a script" not in cli("plan", config).stderr
    master = config.rename(tmp_path / "amd-master.yaml")
    assert "are not the submitted launch" in cli("plan", master).stderr
