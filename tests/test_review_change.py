"""agentbench check --base: the points that a change affects, and its changelog."""

import lzma

import pytest
from checkouts import (
    KEY,
    LAUNCHER,
    LIBRARY,
    PULL,
    SCRIPT,
    VLLM,
    commit,
    entry,
    grave,
    logged,
    make_checkout,
    review,
    row,
    write,
)
from support import cli, offloading, refusal

MASTER, CHANGELOG = "configs/my-master.yaml", "perf-changelog.yaml"
HISTORY = logged(pr=1) + "\n" + logged(pr=2)
FLAWED = {"old": entry(framework="atom")}  # it has no script
RUNNER, HANDED_ON = "runners/launch_b200-x.sh", VLLM.replace("vllm serve", "sbatch /site/job.slurm")
TUNED = VLLM.replace("2 * CONC", "4 * CONC")
MORE = {KEY: entry(row(**{"conc-list": [1, 4, 8, 16, 32]})), **FLAWED}
APPENDING = HISTORY + "\n" + logged(more="  append-only: true\n")


@pytest.fixture
def root(tmp_path):
    return commit(make_checkout(tmp_path, {KEY: entry(), **FLAWED}))


def changed(root, files):
    return review(write(root, files), "--base", "base", "--pr", 7)


def test_the_points_are_listed_by_their_true_names_and_old_findings_are_left_out(root):
    rows = row(**{"conc-list": [1, 4]}), row(tp=4, ep=4, **{"dp-attn": True, "conc-list": [32, 64]})
    write(root, {MASTER: {KEY: entry(*rows), **FLAWED}, CHANGELOG: HISTORY + "\n" + logged()})
    done = cli("check", root, "--base", "base")
    assert (done.returncode, review(root)[0]) == (0, 1)
    assert done.stdout.splitlines()[:4] == [
        "Added 2 points:",
        f"  {KEY}: agentic-coding DEP4 mtp, conc 32, 64",
        "Removed 2 points:",
        f"  {KEY}: agentic-coding TP8 mtp, conc 8, 16",
    ]


def test_a_script_s_change_affects_the_points_whose_launch_it_alters(root):
    _, findings, said = changed(
        root, {SCRIPT: VLLM.replace("2.27", "2.3"), CHANGELOG: HISTORY + "\n" + logged()}
    )
    assert [(f["code"], f["conc"]) for f in findings] == [("acceptance-not-golden", [8, 16])]
    assert f"Altered 2 points:\n  {KEY}: agentic-coding TP8 mtp, conc 8, 16" in said


@pytest.mark.parametrize(
    ("files", "level"),
    [
        ({SCRIPT: TUNED}, "error"),
        ({SCRIPT: VLLM + "run_client --faster\n"}, "error"),
        ({SCRIPT: VLLM + "# a comment\n"}, "warning"),
        ({MASTER: {KEY: entry(image="vllm/vllm-openai:v2"), **FLAWED}}, "error"),
        ({"benchmarks/lib.sh": LIBRARY + "export VLLM_FAST=1\n"}, "error"),
        ({"benchmarks/lib.sh": LIBRARY + "unused() { :; }\n"}, None),
        (
            {SCRIPT: TUNED, CHANGELOG: HISTORY + "\n" + logged(more="  scenario-type: [fixed-seq-len]\n")},
            "error",
        ),
        ({SCRIPT: TUNED, CHANGELOG: HISTORY + "\n" + logged("dsv4-*", "XXX")}, None),
    ],
)
def test_a_changed_recipe_needs_an_entry(root, files, level):
    assert [(f["code"], f["key"], f["level"]) for f in changed(root, files)[1]] == (
        [("changelog-missing", KEY, level)] if level else []
    )


@pytest.mark.parametrize(
    ("text", "code", "words", "line"),
    [
        (HISTORY + "\n" + logged().replace(f"  pr-link: {PULL}7\n", ""), "entry", "pr-link is missing", 13),
        (HISTORY + "\n" + logged(pr=8), "entry", "pull request 8, not 7", 17),
        (HISTORY + "\n" + logged().replace(f"{PULL}7", "TBD"), "entry", "no link", 17),
        (HISTORY + "\n" + logged(KEY[:-1]), "entry", f"Did you mean {KEY}?", 14),
        (HISTORY + "\n" + logged(more="  append_only: true\n"), "entry", "Did you mean append-only?", 17),
        (HISTORY + logged(), "entry", "blank line before", 12),
        (HISTORY + "\n" + logged()[:-1], "entry", "one newline", 16),
        (logged(pr=1) + "\n" + logged() + "\n" + logged(pr=2), "history", "comes before old ones", 7),
        (HISTORY.replace("Change 2", "Other") + "\n" + logged(), "history", "changed or removed", 10),
        (HISTORY.replace("\n\n", "\n \n") + "\n" + logged(), "history", "blanks", 6),
        (HISTORY.replace("\n", "\r\n"), "history", "CRLF", 1),
        (HISTORY + "  evals-only: true\n", "history", "last entry", 12),
    ],
)
def test_each_fault_of_the_changelog_is_named_with_its_line(root, text, code, words, line):
    status, (found,), _ = changed(root, {CHANGELOG: text})
    assert (status, found["code"], found["path"], found["line"]) == (1, f"changelog-{code}", CHANGELOG, line)
    assert words in found["message"]


@pytest.mark.parametrize(
    ("files", "is_unknown"),
    [
        ({"benchmarks/lib.sh": LIBRARY + "X=1\n"}, False),
        ({RUNNER: "if [[ $MODEL_PREFIX == other ]]; then export A=1; fi\n" + LAUNCHER}, False),
        ({RUNNER: "if [[ $MODEL_PREFIX == dsv4 ]]; then export A=1; fi\n" + LAUNCHER}, True),
        ({SCRIPT: HANDED_ON.replace("2.27", "2.3")}, True),
        ({SCRIPT.replace("dsv4", "beside"): "X=1\n"}, True),  # the unseen job may read it
    ],
)
def test_an_old_unknown_counts_only_where_it_may_hide_the_change(tmp_path, files, is_unknown):
    root = commit(make_checkout(tmp_path, {KEY: entry(image="me/fork")}, {SCRIPT: HANDED_ON}))
    status, findings, said = changed(root, {**files, CHANGELOG: HISTORY + "\n" + logged()})
    assert (status, grave(findings)) == ((3, {("unknown", "launch-unknown")}) if is_unknown else (0, set()))
    assert f"shown without --base: 1 error{'' if is_unknown else ', 1 unknown'} in 1 key." in said


def test_a_point_with_an_old_error_is_counted_and_not_as_passing(tmp_path):
    script = VLLM.replace("2.27", "2.3")
    root = commit(make_checkout(tmp_path, files={SCRIPT: script}))
    files = {SCRIPT: script.replace("2 * CONC", "CONC"), CHANGELOG: HISTORY + "\n" + logged()}
    status, findings, said = changed(root, files)
    assert (status, findings, "1 error in 1 key" in said, "1 fail" in said) == (0, [], True, True)
    assert "No error" not in said
    (found,) = changed(root, {SCRIPT: script, MASTER: {KEY: MORE[KEY]}})[1]
    assert (found["code"], found["conc"]) == ("acceptance-not-golden", [32])
    (found,) = changed(root, {SCRIPT: VLLM.replace("2.27", "2.4"), MASTER: {KEY: entry()}})[1]
    assert (found["code"], found["conc"]) == ("acceptance-not-golden", [8, 16])


def test_a_second_patch_in_a_script_is_new(tmp_path):
    script = VLLM.replace("# before", "patch -p1 < a.diff\n# before")
    root = commit(make_checkout(tmp_path, files={SCRIPT: script}))
    assert changed(root, {SCRIPT: "X=1\n" + script, CHANGELOG: HISTORY + "\n" + logged()})[0] == 0
    findings = changed(root, {SCRIPT: script.replace("# before", "patch -p1 < b.diff")})[1]
    assert grave(findings) == {("error", "engine-patched")}


def test_a_new_curve_blames_no_key_that_does_not_use_it(tmp_path):
    root = commit(make_checkout(tmp_path, files={SCRIPT: VLLM.replace("2.27", "2.3")}))
    curve = {"golden_al_distribution/dsv4_dflash.yaml": {"other": {"thinking_on": {1: 1.5}}}}
    assert grave(changed(root, curve)[1]) == {("unknown", "golden-changed")}


def test_a_change_cannot_pass_by_editing_its_golden_curve(root):
    (curve,) = (root / "golden_al_distribution").glob("dsv4_mtp*")
    curve.write_text(curve.read_text().replace("2.49", "3.49"))
    findings = changed(root, {SCRIPT: VLLM.replace("2.49", "3.49"), CHANGELOG: HISTORY + "\n" + logged()})[1]
    assert [(f["level"], f["code"]) for f in findings if f["key"] != "old"] == [("unknown", "golden-changed")]


def test_an_old_link_may_be_corrected_on_its_own(root):
    corrected = HISTORY.replace(f"{PULL}1", f"{PULL}3")
    assert changed(root, {CHANGELOG: corrected})[:2] == (0, [])
    assert grave(changed(root, {CHANGELOG: corrected + "\n" + logged()})[1]) == {
        ("error", "changelog-history")
    }


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({MASTER: MORE}, None),
        ({MASTER: MORE, SCRIPT: VLLM.replace("# before", '[ "$CONC" = 32 ] && export MORE=1')}, None),
        ({MASTER: MORE, SCRIPT: TUNED}, "alters existing points"),
        ({MASTER: {KEY: entry(row(**{"conc-list": [1, 32]})), **FLAWED}}, "points are removed"),
        ({MASTER: MORE, SCRIPT: VLLM + "router --policy round_robin\n"}, "alters existing points"),
        ({MASTER: {KEY: entry(row(), row(**offloading("vllm-simple"))), **FLAWED}}, "a new curve"),
        ({}, "adds no point"),
    ],
)
def test_append_only_may_only_add_points(root, files, words):
    findings = changed(root, {**files, CHANGELOG: APPENDING})[1]
    assert [(f["code"], words in f["message"]) for f in findings] == (
        [("changelog-append-only", True)] if words else []
    )


def test_the_real_changelog_takes_an_entry_at_its_end_and_nowhere_else(tmp_path, test_data):
    real = lzma.decompress((test_data / "inferencex" / "perf-changelog.yaml.xz").read_bytes()).decode()
    root = commit(make_checkout(tmp_path, files={CHANGELOG: real}))
    assert changed(root, {SCRIPT: TUNED, CHANGELOG: f"{real}\n{logged()}"})[:2] == (0, [])
    earlier, mark, last = real.rpartition("- config-keys:")
    (found,) = changed(root, {CHANGELOG: f"{earlier}{logged()}\n{mark}{last}"})[1]
    assert (found["code"], found["line"]) == ("changelog-history", earlier.count("\n") + 1)


def test_a_ref_that_git_lacks_gets_one_message(root):
    assert "Fetch that ref" in refusal("check", root, "--base", "origin/nowhere")
    assert "--pr needs --base" in refusal("check", root, "--pr", 7)
