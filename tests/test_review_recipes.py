"""agentbench check on a checkout whose rows name recipes, and whose lengths are injected."""

import re
import shutil

import pytest
import yaml
from checkouts import KEY, commit, entry, grave, logged, make_checkout, review, write
from recipes import (
    BUDGET_GB,
    CURVES,
    KIMI,
    MASTER,
    MULTI,
    MULTI_RECIPE,
    RECIPE,
    TOP,
    disaggregated,
    drafts,
    make_tree,
    multinode_entry,
    recipe,
    recipe_entry,
    recipe_row,
    tier,
    variant,
)
from support import cli, offloading, refusal

HISTORY = logged(pr=1) + "\n" + logged(pr=2)
LOGGED = {"perf-changelog.yaml": HISTORY + "\n" + logged()}
IMAGES = {"sglang": "lmsysorg/sglang:v1"}
EAGLE = {"speculative-algorithm": "EAGLE", "speculative-num-steps": 3}
DSPARK = {"speculative-algorithm": "DSPARK", "speculative-dspark-block-size": 6, "speculative-num-steps": 1}
TRT = {"speculative_config": {"decoding_type": "MTP", "max_draft_len": 2}}
ATOM = {"method": "mtp", "num-speculative-tokens": 3}
PROBABILISTIC = {"method": "dspark", "model": "org/Draft", "draft_sample_method": "probabilistic"}
OFFLOADS = recipe_entry(recipe_row(**offloading("vllm-simple")))


def lengths(said):
    """By concurrency."""
    lines = re.findall(r"(?m)^  \S+: ([\d.]+) for .*, conc (.*)$", said)
    return {int(conc): float(length) for length, concs in lines for conc in concs.split(", ")}


def of_engine(tmp_path, engine, args, env=None, **keys):
    framework = {"trtllm": "trt"}.get(engine, engine)
    one = recipe_entry(framework=framework, image=IMAGES.get(engine, "vllm/vllm-openai:v1"), **keys)
    return review(make_tree(tmp_path, one, {RECIPE: recipe(args, env, engine)}))


def line_of(root, found):
    return (root / found["path"]).read_text().splitlines()[found["line"] - 1]


@pytest.mark.parametrize(
    ("engine", "args", "keys", "length"),
    [
        ("vllm", drafts(3), {}, 2.49),
        ("vllm", drafts(3, **PROBABILISTIC), KIMI, 2.96),
        ("vllm", drafts(3, **PROBABILISTIC, rejection_sample_method="block"), KIMI, 3.00),
        ("vllm", drafts(3, **PROBABILISTIC, rejection_sample_method="synthetic"), KIMI, 3.00),
        ("sglang", EAGLE, {}, 2.49),
        ("sglang", DSPARK, {}, 3.77),
        ("trtllm", TRT, {}, 2.27),
        ("atom", ATOM, {}, 2.49),
        ("atom", ATOM | {"method": "dspark"}, KIMI, 3.00),
    ],
)
def test_a_recipe_without_a_length_passes_and_is_told_which_it_gets(tmp_path, engine, args, keys, length):
    status, findings, said = of_engine(tmp_path, engine, args, **keys)
    assert (status, findings, lengths(said)) == (0, [], {1: length, 4: length})


@pytest.mark.parametrize(
    ("engine", "args", "env", "name"),
    [
        (
            "vllm",
            drafts(rejection_sample_method="synthetic", synthetic_acceptance_length=2.49),
            None,
            "synthetic_acceptance_length",
        ),
        ("sglang", EAGLE, {"SGLANG_SIMULATE_ACC_LEN": "2.49"}, "SGLANG_SIMULATE_ACC_LEN"),
        ("trtllm", TRT, {"TLLM_SPEC_DECODE_FORCE_NUM_ACCEPTED_TOKENS": 1.27}, "FORCE_NUM"),
        ("atom", ATOM | {"spec-decode-acceptance-length": 2.49}, None, "spec-decode-acceptance-length"),
    ],
)
def test_a_written_length_is_an_error_even_if_it_is_golden(tmp_path, engine, args, env, name):
    status, (found,), _ = of_engine(tmp_path, engine, args, env)
    assert (status, found["code"], found["path"], found["conc"]) == (
        1,
        "acceptance-written",
        f"{TOP}/{RECIPE}",
        [1, 4],
    )
    assert name in line_of(tmp_path, found)


@pytest.mark.parametrize(
    ("engine", "args", "keys", "codes"),
    [
        ("vllm", drafts(9), {}, {"acceptance-no-curve"}),
        ("vllm", drafts("3"), {}, {"acceptance-no-curve"}),
        ("vllm", drafts(3), {"model-prefix": "other"}, {"acceptance-no-curve"}),
        ("vllm", drafts(3, "dspark"), KIMI, {"acceptance-no-curve"}),  # it must state its sampler
        (
            "atom",
            ATOM | {"spec-decode-acceptance-rate": 0.5},
            {},
            {"acceptance-written", "acceptance-invalid", "acceptance-not-real"},
        ),
        ("sglang", EAGLE | {"speculative-accept-threshold-acc": 0.5}, {}, {"acceptance-not-real"}),
        (
            "vllm",
            drafts(3) | {"speculative-config.num_speculative_tokens": 5},
            {},
            {"acceptance-not-injected"},
        ),
        ("sglang", EAGLE | {"speculative_num_steps": 5}, {}, {"acceptance-not-golden"}),
    ],
)
def test_what_would_not_be_submitted_or_not_run_as_injected_is_an_error(tmp_path, engine, args, keys, codes):
    assert grave(of_engine(tmp_path, engine, args, **keys)[1]) == {("error", code) for code in codes}


def test_two_curves_that_fit_alike_are_an_error(tmp_path):
    root = make_tree(tmp_path)
    identities = root / TOP / CURVES / "identities.yaml"
    identities.write_text(identities.read_text() + "twin: {select: {model_prefixes: [dsv4], method: mtp}}\n")
    write(root / TOP / CURVES, {"twin.yaml": {"twin": {"thinking_on": {3: 3.5}}}})
    assert grave(review(root)[1]) == {("error", "acceptance-curve-ambiguous")}


def test_adaptive_verification_gets_no_length_and_is_no_pass(tmp_path):
    _, findings, said = of_engine(tmp_path, "vllm", drafts(enable_adaptive_verification=True))
    assert (grave(findings), lengths(said)) == ({("unknown", "acceptance-unknown")}, {})


def test_the_decode_role_picks_the_curve_and_an_eval_recipe_is_checked_as_one(tmp_path):
    files = {MULTI_RECIPE: disaggregated(drafts(1), drafts(3))}
    status, _, said = review(make_tree(tmp_path, multinode_entry(), files))
    assert (status, lengths(said)) == (0, {4: 2.49, 8: 2.49})
    files[f"{MULTI}/mine/e.yaml"] = disaggregated(drafts(1), drafts(3, rejection_sample_method="fly"))
    (found,) = review(make_tree(tmp_path, multinode_entry(more={"eval-srt-recipe": "e.yaml"}), files))[1]
    assert (found["code"], found["path"].endswith("e.yaml")) == ("acceptance-not-real", True)


def test_a_framework_outside_the_checkout_s_own_table_gets_no_length(tmp_path):
    pinned = drafts(rejection_sample_method="synthetic", synthetic_acceptance_length=2.49)
    root = make_tree(tmp_path, multinode_entry("new-vllm"), {MULTI_RECIPE: disaggregated({}, pinned)})
    written = {("error", "acceptance-written")}
    assert grave(review(root)[1]) == written | {
        ("error", "acceptance-not-injected"),
        ("error", "acceptance-not-real"),
    }
    injector = "infx/srt_slurm/synthetic_acceptance.py"
    write(root / TOP, {injector: 'open("ran", "w")\nENGINES = {"new-vllm": "vllm"}\n'})
    assert grave(review(root)[1]) == written
    write(root / TOP, {injector: 'ENGINES = {"new-vllm": "newer"}\n'})
    assert (grave(review(root)[1]), list(root.rglob("ran"))) == (
        written | {("unknown", "acceptance-unknown")},
        [],
    )


def test_tilert_drafts_on_decode_and_its_connector_is_no_host_tier(tmp_path):
    prefill = drafts(1) | {"kv-transfer-config": '{"kv_connector": "TileRTConnector"}'}
    keys = disaggregated(prefill, {"with-mtp": True, "num-mtp": 2}, engine="tilert")
    keys["roles"]["prefill"]["engine"] = {"type": "vllm"}
    status, _, said = review(make_tree(tmp_path, multinode_entry("tilert"), {MULTI_RECIPE: keys}))
    assert (status, lengths(said)) == (0, {4: 2.27, 8: 2.27})
    keys["roles"]["decode"]["args"]["with-mtp"] = False
    assert grave(review(write(tmp_path, {f"{TOP}/{MULTI_RECIPE}": keys}))[1]) == {
        ("error", "label-contradicted")
    }


def test_an_aggregated_worker_may_name_its_recipe_in_the_earlier_way(tmp_path):
    worker = {"tp": 8, "additional-settings": ["CONFIG_FILE=recipes/mine/r.yaml:zip_override_k[1]"]}
    one = entry(
        {"spec-decoding": "mtp", "conc-list": [4], "worker": worker, "num-nodes": 2, "power": True},
        multinode=True,
    )
    zipped = {"roles": {"agg": {"args": {"speculative-config": [*drafts(1).values(), *drafts(2).values()]}}}}
    status, _, said = review(
        make_tree(tmp_path, one, {MULTI_RECIPE: {"base": recipe(), "zip_override_k": zipped}})
    )
    assert (status, lengths(said), "not known" in said) == (0, {4: 2.27}, False)


VARIANTS = {
    "base": recipe(),
    "override_c1": variant(drafts(1), CONC=1),
    "override_c4": variant(CONC="4", KV_OFFLOADING="none"),
    "override_c4_dram": variant(tier(), CONC="4", KV_OFFLOADING="dram", TOTAL_CPU_DRAM_GB=BUDGET_GB),
    "override_c8": variant({"speculative-config": None}, CONC="8", SPEC_DECODING="mtp"),
    "zip_override_dep": variant(
        {"tensor-parallel-size": [1], "data-parallel-size": 8, "enable-expert-parallel": True},
        CONC=["16", "32"],
    ),
}


def test_each_point_gets_its_own_variant(tmp_path):
    rows = (
        recipe_row(**{"conc-list": [1, 4, 8]}),
        recipe_row(**offloading("vllm-simple"), **{"conc-list": [4]}),
    )
    rows += (recipe_row(ep=8, **{"dp-attn": True, "conc-list": [16, 32]}),)
    status, findings, said = review(make_tree(tmp_path, recipe_entry(*rows), {RECIPE: VARIANTS}))
    assert (status, findings, lengths(said)) == (0, [], {1: 1.79, 4: 2.49, 16: 2.49, 32: 2.49})


@pytest.mark.parametrize(
    ("keys", "changes", "words"),
    [
        ({"conc-list": [2]}, {}, "no variant of its recipe is for CONC 2"),
        ({"tp": 4}, {}, "override_c1 has TP times DP 8 where the row has 4"),
        ({"ep": 8}, {}, "expert parallelism False"),
        ({"dcp-size": 2}, {}, "DCP 1 where the row has 2"),
        ({"conc-list": [16], "ep": 8}, {}, "dp-attn True"),
        ({"spec-decoding": "none"}, {}, "spec-decoding mtp where the row has none"),
        (
            {"conc-list": [8]},
            {"override_c8": variant({"speculative-config": None}, CONC=8)},
            "spec-decoding none",
        ),
        ({}, {"override_too": variant(CONC=1)}, "2 variants of its recipe fit"),
        ({}, {"base": recipe(model={"container": "me/fork"})}, "the image me/fork"),
        ({}, {"base": recipe(engine="sglang")}, "the engine sglang"),
        ({"srt-recipe": "r.yaml:override_no"}, {}, "no variant override_no"),
        ({"srt-recipe": "gone.yaml"}, {}, "does not exist"),
        ({}, {"zip_override_bad": variant({"a": [1, 2], "b": [1, 2, 3]})}, "one length"),
        ({}, {"override_c1": variant(tier(), CONC=1)}, "no budget without offload"),
        (
            {**offloading("vllm-simple"), "conc-list": [4]},
            {"override_c4_dram": variant(tier(), CONC=4, KV_OFFLOADING="dram", TOTAL_CPU_DRAM_GB=9)},
            "TOTAL_CPU_DRAM_GB 9",
        ),
    ],
)
def test_exactly_one_variant_must_fit(tmp_path, keys, changes, words):
    one = recipe_entry(recipe_row(**{"conc-list": [1], **keys}))
    status, (found,), _ = review(make_tree(tmp_path, one, {RECIPE: VARIANTS | changes}))
    assert (status, found["code"], words in found["message"]) == (1, "launch-missing", True), found


@pytest.mark.parametrize("block", ["agentic-single", "agentic"])
def test_a_fragment_lies_over_the_shared_block(tmp_path, block):
    shared = {"environment": {"SGLANG_SIMULATE_ACC_LEN": 3}, "roles": {"agg": {"args": drafts(2)}}}
    root = make_tree(tmp_path, files={f"configs/srt-recipes/{block}.yaml": shared, RECIPE: recipe({})})
    _, findings, said = review(root)
    assert (grave(findings), lengths(said)) == ({("error", "acceptance-written")}, {1: 2.27, 4: 2.27})
    assert "ACC_LEN" in line_of(root, findings[0])


LMCACHE = {"connector": '{"kv_connector": "LMCacheMPConnector", "kv_role": "kv_both"}'}


@pytest.mark.parametrize(
    ("backend", "args", "size", "found"),
    [
        ("vllm-simple", tier(), None, []),
        ("vllm-simple", tier("@dram.total-bytes"), None, [("error", "dram-over-limit")]),
        ("vllm-simple", tier("@dram.total-tb"), None, [("unknown", "launch-unknown")]),
        ("vllm-simple", tier(connector="OffloadingConnector"), None, [("error", "label-contradicted")]),
        ("vllm-simple", {}, None, [("error", "label-contradicted")]),
        ("lmcache", LMCACHE, 1561, []),
        ("lmcache", LMCACHE, "@dram.total-gb", [("warning", "dram-off-budget")]),  # LMCache reads GiB
        ("lmcache", {"connector": "lmcache"}, 1561, [("unknown", "launch-unknown")]),
    ],
)
def test_the_host_tier_is_held_against_the_row(tmp_path, backend, args, size, found):
    services = [{"name": "cache", "type": "lmcache-server", "args": ["--l1-size-gb", size]}] if size else []
    one = recipe_entry(recipe_row(**offloading(backend)))
    findings = review(make_tree(tmp_path, one, {RECIPE: recipe(drafts() | args, services=services)}))[1]
    assert [(f["level"], f["code"]) for f in findings] == found


@pytest.mark.parametrize(
    ("script", "found"),
    [
        (
            'V=${KV_OFFLOAD_BACKEND_VERSION:-}\n[ -n "$V" ] || exit 1\npip install "lmcache==$V"',
            set(),
        ),
        ("pip install lmcache==0.1", {("error", "label-contradicted")}),
        ("pip install vllm==0.1", {("error", "engine-patched")}),
        ("exit 1\npip install vllm==0.1", {("unknown", "engine-patched")}),
    ],
)
def test_the_setup_script_is_followed(tmp_path, script, found):
    services = [{"name": "cache", "type": "lmcache-server", "args": ["--l1-size-gb", 1561]}]
    backend = {"kv-offloading": "dram", "kv-offload-backend": {"name": "lmcache", "version": "0.5.3"}}
    files = {
        RECIPE: recipe(drafts() | LMCACHE, services=services, setup_script="s.sh"),
        f"{MULTI}/configs/s.sh": script,
    }
    assert grave(review(make_tree(tmp_path, recipe_entry(recipe_row(**backend)), files))[1]) == found


@pytest.mark.parametrize(
    ("name", "found"),
    [("owner", set()), ("draft-policy", {"acceptance-unknown"}), ("kv-share", {"dram-unknown"})],
)
@pytest.mark.parametrize("place", ["row", "recipe"])
def test_an_unknown_key_gives_one_note_and_unknowns_only_where_it_may_bear(tmp_path, place, name, found):
    rows = [recipe_row(**offloading("vllm-simple"), **{"conc-list": [conc]}) for conc in (1, 2, 4)]
    rows[2]["srt-recipe"], keys = "other.yaml", recipe(drafts() | tier())
    files = {RECIPE: dict(keys), RECIPE.replace("r.yaml", "other.yaml"): keys}
    for one in rows[:2] if place == "row" else [files[RECIPE]]:
        one[name] = 1
    _, findings, said = review(make_tree(tmp_path, recipe_entry(*rows), files))
    assert ({f["code"] for f in findings}, said.count(f"the key {name} is not known, and is passed")) == (
        found,
        1,
    )
    assert {conc for f in findings for conc in f["conc"]} == ({1, 2} if found else set())


def test_an_unknown_scenario_is_unknown_and_our_own_entries_stay_strict(tmp_path):
    video = recipe_entry(scenarios={"video": [{"frames": 9}]})
    _, (found,), said = review(make_tree(tmp_path, files={MASTER: {KEY: recipe_entry(), "v": video}}))
    assert (found["level"], found["key"], lengths(said)) == ("unknown", "v", {1: 2.49, 4: 2.49})
    for name, one in {MASTER: recipe_entry(owner=1, server={}), "mine.yaml": entry(owner=1)}.items():
        assert "unknown key owner" in refusal("plan", write(tmp_path / TOP, {name: {KEY: one}}) / name)
    slip = write(tmp_path / TOP, {MASTER: {KEY: recipe_entry(recipe_row(dcp_size=2))}})
    assert "Did you mean dcp-size?" in refusal("check", slip)


def test_a_master_config_or_a_recipe_is_checked_with_its_rows(tmp_path):
    other = RECIPE.replace("r.yaml", "other.yaml")
    entries = {KEY: recipe_entry(), "bad": recipe_entry(recipe_row(**{"srt-recipe": "other.yaml"}))}
    root = make_tree(
        tmp_path, files={MASTER: entries, other: recipe(drafts(9)), f"{MULTI}/idle.yaml": recipe()}
    )
    assert [cli("check", f"{TOP}/{name}", cwd=root).returncode for name in ("", MASTER, RECIPE, other)] == [
        1,
        1,
        0,
        1,
    ]
    assert "no row of the master configs uses it" in refusal("check", root / TOP / MULTI / "idle.yaml")


def test_a_recipe_outside_the_checkout_is_not_read(tmp_path):
    write(tmp_path, {"outside.yaml": recipe()})
    root = make_tree(
        tmp_path / "repository", recipe_entry(recipe_row(**{"srt-recipe": "../" * 6 + "outside.yaml"}))
    )
    assert (root / TOP / RECIPE).parent.joinpath("../" * 6, "outside.yaml").exists()
    assert grave(review(root)[1]) == {("error", "launch-missing")}


def test_files_as_an_editor_on_windows_saves_them_give_the_same(tmp_path):
    root = make_tree(tmp_path, OFFLOADS, {RECIPE: recipe(drafts(synthetic_acceptance_length=3) | tier())})
    clean = review(root)
    for path in root.rglob("*.yaml"):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
    assert (review(root), clean[0]) == (clean, 1)


def changed(root, files):
    return review(write(root, {f"{TOP}/{name}": one for name, one in files.items()}), "--base", "base")


@pytest.mark.slow
def test_an_edit_of_one_variant_alters_only_its_points(tmp_path):
    root = commit(make_tree(tmp_path, files={RECIPE: VARIANTS}))
    assert changed(root, {RECIPE: "# A comment.\n" + yaml.safe_dump(VARIANTS, sort_keys=True)})[:2] == (0, [])
    edited = {RECIPE: VARIANTS | {"override_c1": variant(drafts(2), CONC=1)}}
    _, findings, said = changed(root, edited)
    assert (grave(findings), f"Altered 1 point:\n  {KEY}: agentic-coding TP8 mtp, conc 1\n" in said) == (
        {("error", "changelog-missing")},
        True,
    )
    assert changed(root, {**edited, **LOGGED})[:2] == (0, [])
    (found,) = changed(root, {RECIPE: VARIANTS | {"override_c1": variant(drafts(9), CONC=1)}})[1]
    assert (found["code"], found["conc"]) == ("acceptance-no-curve", [1])


@pytest.mark.slow
def test_a_shared_block_a_curve_and_the_injector_are_part_of_a_change(tmp_path):
    injector, shared = "infx/srt_slurm/synthetic_acceptance.py", "configs/srt-recipes/agentic.yaml"
    root = commit(make_tree(tmp_path, files={injector: "A = 1\n"}))
    assert grave(changed(root, {injector: "A = 2\n"})[1]) == {("unknown", "launch-unknown")}
    curve = f"{CURVES}/dsv4_mtp.yaml"
    findings = changed(root, {injector: "A = 1\n", curve: {"dsv4": {"thinking_on": {1: 1.5}}}})[1]
    assert grave(findings) == {("unknown", "golden-changed"), ("error", "acceptance-no-curve")}
    assert "Altered 2 points" in changed(root, {shared: {"environment": {"FAST": "1"}}})[2]


def test_a_new_key_in_the_changelog_is_noted(tmp_path):
    log = {"perf-changelog.yaml": HISTORY + "\n" + logged(more="  urgent: true\n")}
    status, _, said = changed(commit(make_tree(tmp_path)), log)
    assert (status, "perf-changelog.yaml:17: the key urgent is not known" in said) == (0, True)


def move(root):
    (root / TOP).mkdir()
    for path in [path for path in root.iterdir() if path.name not in (".git", TOP)]:
        path.rename(root / TOP / path.name)


@pytest.mark.slow
def test_the_move_alone_changes_no_point_from_either_folder(tmp_path):
    root = commit(make_checkout(tmp_path, {KEY: entry(), "old": entry(framework="atom")}))
    move(root)
    for folder in (root, root / TOP):
        status, findings, said = review(folder, "--base", "base")
        assert (status, findings, "No point is added, removed or altered." in said) == (0, [], True)


@pytest.mark.slow
def test_a_script_that_becomes_a_recipe_across_the_move_is_judged_by_the_new_rule(tmp_path):
    root = commit(make_checkout(tmp_path))
    move(root)
    for folder in ("runners", "golden_al_distribution"):
        shutil.rmtree(root / TOP / folder)
    make_tree(root, recipe_entry(recipe_row(**{"conc-list": [1, 4, 8, 16]})), LOGGED)
    status, findings, said = review(root, "--base", "base")
    assert (status, findings, "Altered 4 points" in said) == (0, [], True)
    assert grave(changed(root, {RECIPE: recipe(drafts(synthetic_acceptance_length=2.49))})[1]) == {
        ("error", "acceptance-written")
    }


@pytest.mark.parametrize(
    ("args", "keys", "passes"),
    [
        ({"tensor-parallel-size": 8}, {"container": "vllm/vllm-openai:v1"}, True),
        ({"tensor-parallel-size": 8, "data-parallel-size": 2}, {}, False),
        ({}, {"workers": 1}, True),
        ({}, {"workers": 2}, False),
        ({"tensor-parallel-size": 4}, {}, False),
        ({}, {"container": "me/fork:v1"}, False),
    ],
)
def test_a_role_of_a_multinode_recipe_has_its_worker_s_tp_and_the_row_s_image(tmp_path, args, keys, passes):
    both = disaggregated({}, drafts() | args)
    both["roles"]["decode"] |= keys
    findings = review(make_tree(tmp_path, multinode_entry(), {MULTI_RECIPE: both}))[1]
    assert grave(findings) == (set() if passes else {("error", "label-contradicted")})


def test_another_model_s_prefix_is_an_error(tmp_path):
    keys = {"model": "moonshotai/Kimi-K3.1-Pro", "model-prefix": "kimik3"}
    _, (found,), said = of_engine(tmp_path, "vllm", drafts(3, **PROBABILISTIC), **keys)
    assert (found["code"], "under kimik3.1" in found["message"], lengths(said)) == (
        "acceptance-not-golden",
        True,
        {},
    )
    assert "model-prefix" in line_of(tmp_path, found)


@pytest.mark.parametrize(
    ("setting", "inputs", "is_unknown"),
    [
        ("A=1", "thinking:true", False),
        ("THINKING_MODE=thinking_off", "", True),
        ("A=1", "thinking:false", True),
    ],
)
def test_settings_around_the_engine_that_may_choose_another_curve_are_unknown(
    tmp_path, setting, inputs, is_unknown
):
    one = multinode_entry(more={"prefill": {"num-worker": 1, "tp": 8, "additional-settings": [setting]}})
    keys = disaggregated({}, drafts(), benchmark={"env": {"AIPERF_EXTRA_INPUTS": inputs}})
    status, _, said = review(make_tree(tmp_path, one, {MULTI_RECIPE: keys}))
    assert (status, lengths(said)) == (3 * is_unknown, {4: 2.49, 8: 2.49})


@pytest.mark.parametrize(("package", "found"), [("vllm", {("error", "engine-patched")}), ("mine", set())])
def test_a_pythonpath_in_a_recipe_may_shadow_the_engine(tmp_path, package, found):
    files = {RECIPE: recipe(env={"PYTHONPATH": "/infmax-workspace/more"}), f"more/{package}/__init__.py": ""}
    assert grave(review(make_tree(tmp_path, files=files))[1]) == found


def test_broken_json_is_named_at_its_line(tmp_path):
    _, (found,), _ = of_engine(tmp_path, "vllm", {"speculative-config": '{"method": mtp}'})
    assert "not a JSON object" in found["message"] and "speculative-config" in line_of(tmp_path, found)


def test_a_renamed_recipe_keeps_its_old_error_and_another_value_on_that_line_is_new(tmp_path):
    def overriding(layers):
        return disaggregated({}, drafts() | {"hf-overrides": {"num_hidden_layers": layers}})

    root = commit(make_tree(tmp_path, multinode_entry(), {MULTI_RECIPE: overriding(60)}))
    (root / TOP / MULTI_RECIPE).unlink()
    new = f"{MULTI}/mine/new.yaml"
    status, _, said = changed(
        root, {MASTER: {KEY: multinode_entry(more={"srt-recipe": "new.yaml"})}, new: overriding(60)}
    )
    assert (status, "No point is added, removed or altered." in said) == (0, True)
    assert grave(changed(root, {new: overriding(2), **LOGGED})[1]) == {("error", "model-overridden")}


def test_a_deleted_injector_is_unknown(tmp_path):
    root = commit(make_tree(tmp_path, files={f"{CURVES}/__init__.py": "A = 1\n"}))
    (root / TOP / CURVES / "__init__.py").unlink()
    assert grave(changed(root, {})[1]) == {("unknown", "launch-unknown")}
