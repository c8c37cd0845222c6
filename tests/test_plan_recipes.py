"""plan and run on InferenceX's rows, with their recipes as they are."""

import json

import pytest
from checkouts import KEY
from recipes import (
    BUDGET_GB,
    KIMI,
    MASTER,
    RECIPE,
    TOP,
    drafts,
    make_tree,
    recipe,
    recipe_entry,
    recipe_row,
    tier,
    variant,
)
from support import cli, offloading, plan, refusal


def planned(tmp_path, keys, *flags, row=None, **entry):
    one = recipe_entry(recipe_row(**{"conc-list": [4], **(row or {})}), **entry)
    (item,) = plan(make_tree(tmp_path, one, {RECIPE: keys}), *flags)
    return item


def value(item, flag, command=-1):
    words = item["commands"][command]
    return words[words.index(flag) + 1]


def test_the_command_has_the_recipe_s_arguments_and_the_injected_length(tmp_path):
    spec = drafts(3, "dspark", model="org/Draft", draft_sample_method="probabilistic", attention_backend="X")
    args = {
        "max_num_seqs": 8,
        "no-enable-log-requests": True,
        "enforce-eager": False,
        "cudagraph-capture-sizes": [1, 2],
    }
    args |= {
        "decode-context-parallel-size": 2,
        "served-model-name": "other",
        **spec,
        **tier(lazy_offload=True, more=1),
    }
    keys = recipe(args, {"A": 1, "B": "role", "NIC": "@fabric.nic"}, environment={"B": "all"})
    item = planned(tmp_path, keys, row={"dcp-size": 2, **offloading("vllm-simple")}, **KIMI)
    (words,) = item["commands"]
    assert words[words.index("--max-num-seqs") :] == [
        "--max-num-seqs",
        "8",
        "--no-enable-log-requests",
        "--cudagraph-capture-sizes",
        "1",
        "2",
    ]
    pinned = {"rejection_sample_method": "synthetic", "synthetic_acceptance_length": 2.96}
    assert json.loads(value(item, "--speculative-config")) == json.loads(*spec.values()) | pinned
    assert json.loads(value(item, "--kv-transfer-config")) == json.loads(
        *tier(BUDGET_GB * 10**9 // 8, lazy_offload=True, more=1).values()
    )
    assert (value(item, "--decode-context-parallel-size"), item["point"]["dram_gb"]) == ("2", BUDGET_GB)
    assert (item["env"]["A"], item["env"]["B"], "NIC" in item["env"]) == ("1", "all", False)


def test_the_sidecar_has_the_recipe_s_size_and_what_is_left_out_is_told(tmp_path):
    extras = {"lmcache.mp.port": 1, "lmcache.mp.mq_timeout": 9}
    connector = {
        "kv_connector": "LMCacheMPConnector",
        "kv_role": "kv_both",
        "kv_connector_extra_config": extras,
    }
    service = {
        "name": "c",
        "type": "lmcache-server",
        "args": ["--l1-size-gb", "@dram.total-gb", "--chunk-size=512", "--max-workers", 2],
    }
    service["env"] = {"LMCACHE_MORE": 1}
    keys = recipe(drafts() | {"connector": json.dumps(connector)}, services=[service], setup_script="s.sh")
    item = planned(tmp_path, keys, row=offloading("lmcache"))
    assert [float(value(item, flag, 0)) for flag in ("--l1-size-gb", "--chunk-size", "--max-workers")] == [
        BUDGET_GB,
        512,
        2,
    ]
    sent = json.loads(value(item, "--kv-transfer-config"))["kv_connector_extra_config"]
    assert (sent["lmcache.mp.mq_timeout"], str(sent["lmcache.mp.port"])) == (9, value(item, "--port", 0))
    assert item["env"]["LMCACHE_MORE"] == "1"
    assert "setup scripts are not run" in cli("plan", tmp_path / TOP / MASTER).stderr


def test_a_fixed_length_row_verifies_and_a_variant_without_drafts_is_labelled_so(tmp_path):
    written = recipe(drafts(rejection_sample_method="synthetic", synthetic_acceptance_length=3))
    group = {"isl": 8192, "osl": 1024, "search-space": [recipe_row(**{"conc-list": [4]})]}
    item = planned(tmp_path, written, scenarios={"fixed-seq-len": [group]})
    assert json.loads(value(item, "--speculative-config")) == json.loads(
        *drafts(rejection_sample_method="block").values()
    )
    item = planned(tmp_path, {"base": recipe({}), "override_a": variant(SPEC_DECODING="mtp")})
    assert (item["point"]["spec_decoding"], "--speculative-config" in item["commands"][0]) == ("none", False)


def test_flags_and_a_server_block_go_over_the_recipe(tmp_path):
    keys, server = recipe(drafts() | {"max-num-seqs": 8}), {"model-path": "/w", "args": {"max-num-seqs": 2}}
    item = planned(tmp_path, keys, "--draft-tokens", 2, server=server)
    assert (item["point"]["acceptance_length"], item["commands"][0][2], value(item, "--max-num-seqs")) == (
        2.27,
        "/w",
        "2",
    )


@pytest.mark.parametrize(
    ("args", "row", "words", "line"),
    [
        (drafts(9), {}, "no value for 9 draft tokens", "speculative-config"),
        (drafts() | {"config": "more.yaml"}, {}, "--config", " config"),
        (
            drafts() | {"tensor-parallel-size": 2, "data-parallel-size": 4},
            {"dp-attn": True},
            "one GPU",
            "tensor-parallel",
        ),
        (drafts() | {"max-num-seqs": 1, "max_num_seqs": 2}, {}, "twice", "max_num_seqs"),
        (drafts() | {"middleware": "/infmax-workspace/m.py"}, {}, "a container", "middleware"),
        (drafts() | tier(), {}, "no budget without offload", "@dram"),
        (drafts() | tier(10**11), {}, "the row has offload none", "kv-transfer"),
        (
            drafts() | tier(connector="LMCacheConnectorV1"),
            offloading("lmcache"),
            "LMCacheConnectorV1",
            "kv-transfer",
        ),
    ],
)
def test_what_would_be_another_launch_is_listed_and_never_run(tmp_path, args, row, words, line):
    item = planned(tmp_path, recipe(args), row=row)
    path, number, reason = item["reason"].split(":", 2)
    assert (item["commands"], path, words in reason) == ([], str(tmp_path / TOP / RECIPE), True), reason
    assert line in (tmp_path / TOP / RECIPE).read_text().splitlines()[int(number) - 1]
    assert words in refusal("run", tmp_path, "--out", tmp_path / "out")


def test_a_concurrency_without_a_variant_does_not_borrow_another_s(tmp_path):
    item = planned(tmp_path, {"base": recipe(), "override_a": variant(CONC=4)}, "--conc", 5, "--key", KEY)
    assert "no variant of its recipe is for CONC 5" in item["reason"]


def test_a_budget_that_is_not_given_is_not_zero(tmp_path):
    group = {"search-space": [recipe_row(**offloading("hicache"), **{"conc-list": [4]})]}
    keys = {"framework": "sglang", "scenarios": {"agentic-coding": [group]}}
    assert planned(tmp_path, recipe(), **keys)["point"]["dram_gb"] is None
    assert "needs a budget" in refusal("plan", make_tree(tmp_path, recipe_entry(**keys, server={"args": {}})))
