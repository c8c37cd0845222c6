"""agentbench compare, on run folders whose true figures are known."""

import json
import shutil

import pytest
from support import cli, compare, refusal
from synthetic import QUIET, make_requests, write_point

NO_SPREAD = ("--run-spread", 0)


def quiet(seed=0, **shape):
    return make_requests(seed, noise=QUIET, **shape)


@pytest.mark.parametrize(
    ("factor", "verdict"), [(0.96, "better"), (0.981, "undecided"), (1.019, "undecided"), (1.04, "worse")]
)
def test_less_than_two_percent_is_no_win_however_sure(tmp_path, factor, verdict):
    write_point(tmp_path, requests=quiet())
    write_point(tmp_path, "lmcache", requests=quiet(1, ttft=factor))
    found = compare(tmp_path, *NO_SPREAD)
    row = found.row("ttft_s.p50")
    assert not row["low"] <= 1 <= row["high"]
    assert (row["ratio"], row["verdict"]) == (pytest.approx(factor, abs=0.002), verdict)
    assert ("no detectable difference" in found.said) == (verdict == "undecided")


def test_latencies_are_over_the_calls_that_both_reached_and_throughput_over_the_window(tmp_path):
    write_point(tmp_path, requests=quiet())
    further = quiet(1, pace=2, ttft=0.8, tpot=0.5)
    for request in further:  # only the quicker arm gets to the long prompts
        request |= {
            name: request[name] + 9 * (request["turn"] >= 16) for name in ("ttft_s", "e2e_s", "end_s")
        }
    write_point(tmp_path, "lmcache", requests=further)
    found = compare(tmp_path)
    ttft, output = found.row("ttft_s.p50"), found.row("throughput.output_tps")
    assert (ttft["ratio"], ttft["verdict"]) == (pytest.approx(0.8, abs=0.005), "better")
    assert (ttft["paired_share"], ttft["unpaired_ratio"] > 2) == (0.5, True)
    assert (output["ratio"], output["verdict"]) == (pytest.approx(2, rel=0.05), "better")
    assert output["ratio"] == pytest.approx(output["unpaired_ratio"])
    assert found.row("interactivity_tps.p90")["verdict"] == "better"
    assert ttft["arm_cache"] == pytest.approx({"gpu_share": 0.4, "host_share": 0.4, "computed_share": 0.2})
    assert "points the other way over all calls" in found.said
    assert "50% of the requests in common" in cli("compare", tmp_path).stdout


def test_repeats_show_what_one_run_cannot(tmp_path):
    for repeat, (plain, offloaded) in enumerate([(1.0, 0.9), (0.8, 1.1), (1.1, 0.8)], 1):
        write_point(tmp_path, requests=quiet(repeat, ttft=plain), repeat=repeat)
        write_point(tmp_path, "lmcache", requests=quiet(9 + repeat, ttft=offloaded), repeat=repeat)
    once = compare(*sorted(tmp_path.glob("*_1"), reverse=True), *NO_SPREAD)
    thrice = compare(tmp_path, *NO_SPREAD)
    assert (once.row("ttft_s.p50")["verdict"], thrice.row("ttft_s.p50")["verdict"]) == ("better", "undecided")
    assert thrice.row("ttft_s.p50")["ratio"] == pytest.approx(0.9 ** (1 / 3), abs=0.005)
    assert ("run-to-run variation" in once.said, "run-to-run variation" in thrice.said) == (True, False)


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    """Offload does nothing at 4, LMCache at DCP 8 is best at 32, and at 64 the host tier is too small."""
    out = tmp_path_factory.mktemp("sweep")
    ttfts = {("vllm-simple", 1): 0.6, ("vllm-simple", 8): 0.5, ("lmcache", 1): 0.6, ("lmcache", 8): 0.3}
    arms = [(offload, dcp) for offload in ("none", "vllm-simple", "lmcache") for dcp in (1, 8)]
    for number, (offload, dcp) in enumerate(arms):
        for conc in (4, 32, 64):
            requests = quiet(number, ttft=ttfts.get((offload, dcp), 1) if conc == 32 else 1)
            began = {"started_at": f"2026-01-01T0{number}:00:00+00:00"}
            write_point(out, offload, conc, requests, dcp=dcp, manifest=began)
    return out


def test_it_opens_with_the_best_arm_at_each_concurrency_and_has_the_evidence(sweep):
    said = cli("compare", sweep).stdout
    title, _, *rows = (" ".join(line.split()) for line in said.partition("\n\n")[0].splitlines())
    assert (title, rows[0], rows[2][3:]) == (
        "The best arm at each concurrency",
        "4 - - - no detectable difference",
        rows[0][2:],
    )
    assert rows[1] == "32 lmcache dcp8 lmcache dcp8 over none dcp8: 0.30x TTFT p50 40% beats the rest; 1 run"
    assert "Use lmcache dcp8: it leads at concurrency 32, and is beaten at no other." in said
    assert "Concurrency 32: lmcache dcp8 against none dcp8" in said  # which is not the baseline


@pytest.mark.parametrize(
    ("flags", "baseline"),
    [
        ((), "none dcp1"),
        (("--baseline", "DCP1, vllm_simple"), "vllm-simple dcp1"),
        (("--baseline", "vllm-simple"), "vllm-simple dcp8"),
    ],
)
@pytest.mark.slow
def test_the_baseline_is_the_first_arm_or_the_nearest_of_those_named(sweep, flags, baseline):
    assert compare(sweep, *flags).row("ttft_s.p50", arm="lmcache dcp8", conc=32)["baseline"] == baseline


def test_bad_input_is_named(sweep, tmp_path):
    assert "Did you mean lmcache dcp8" in refusal("compare", sweep, "--baseline", "lmcach dcp8")
    assert "takes a percentage" in refusal("compare", sweep, "--fail-on-regression", "nan")
    assert "--run-spread takes a percentage" in refusal("report", sweep, "--run-spread", "-1")
    assert "no such file" in refusal("compare", tmp_path / "gone")
    assert "holds no point.json" in refusal("compare", tmp_path)
    folder = write_point(tmp_path)
    assert "nothing to compare" in refusal("compare", tmp_path)
    (folder / "requests.jsonl").write_text("{}\n")
    assert "requests.jsonl:1" in refusal("compare", tmp_path, sweep)


def test_a_trade_is_no_win_and_a_gain_without_host_hits_is_not_offload_s(tmp_path):
    for conc, tpot, host_share in ((8, 1, 0), (32, 1.5, 0.4)):
        write_point(tmp_path, conc=conc, requests=quiet())
        write_point(tmp_path, "lmcache", conc, quiet(1, ttft=0.5, tpot=tpot), host_share=host_share)
    said = compare(tmp_path).said
    assert "8 - - - no host tier served a token" in said
    assert "32 - - - a trade: lmcache is better in TTFT, and none in TPOT" in said
    assert "No arm is detectably the best: a latency target would decide between them." in said


def test_no_arm_is_recommended_that_is_beaten_at_another_concurrency(tmp_path):
    for conc, ttft in ((8, 2), (32, 0.5)):
        write_point(tmp_path, conc=conc, requests=quiet())
        write_point(tmp_path, "lmcache", conc, quiet(1, ttft=ttft))
    assert (
        "No arm is the best at every concurrency (none leads at 8; lmcache leads at 32)"
        in compare(tmp_path).said
    )


def test_a_gain_from_dcp_is_not_credited_to_offload(tmp_path):
    write_point(tmp_path, requests=quiet())
    write_point(tmp_path, "lmcache", requests=quiet(1, ttft=0.5), dcp=8)
    assert "Whether offload pays is not shown" in compare(tmp_path).said


def test_arms_of_unequal_size_are_judged_by_throughput_a_gpu(tmp_path):
    write_point(tmp_path, requests=quiet(), tp=4)
    write_point(tmp_path, requests=quiet(1, pace=1.5), tp=8)
    found = compare(tmp_path)
    assert found.row("throughput.total_tps")["verdict"] == "better"
    assert found.row("throughput.total_tps_per_gpu")["ratio"] == pytest.approx(0.75, rel=0.05)
    assert "Use TP4: " in found.said


def test_too_few_calls_give_no_interval_and_no_pass(tmp_path):
    write_point(tmp_path, requests=quiet(lanes=2, turns=3))
    write_point(tmp_path, "lmcache", requests=quiet(lanes=2, turns=3, ttft=3))
    found = compare(tmp_path, "--fail-on-regression", 5, status=3)
    assert {(row["low"], row["verdict"]) for row in found.rows} == {(None, "undecided")}
    assert "too few calls" in found.said


def test_every_argument_variable_and_version_that_differs_is_printed(tmp_path):
    same = ["--block-size", "64", "-cc", '{"a": 1, "b": {"c": 2}}']
    write_point(tmp_path, args=[*same, "--max-num-seqs", "64"], manifest={"env": {"VLLM_A": "1"}})
    other = ["--compilation-config", '{"b": {"c": 3}, "a": 1}', "--block_size=64", "--max-num-seqs", "80"]
    changes = {"inherited_env": {"NCCL_ALGO": "Ring"}, "env": {"VLLM_A": "1"}}
    changes["versions"] = {"agentbench": "0.1.0", "python": "3.11.7", "engine": "0.35.0", "lmcache": "0.5.7"}
    write_point(tmp_path, "lmcache", args=[*other, "--enforce-eager"], manifest=changes)
    text = cli("compare", tmp_path).stdout
    beyond, labelled = (text.split("Differences")[part].split("\n\n")[0].splitlines()[1:] for part in (1, 2))
    assert [line.strip() for line in beyond] == [
        "--compilation-config.b.c: [none: 2; lmcache: 3]",
        "--enforce-eager: [none: not set; lmcache: set]",
        "--max-num-seqs: [none: 64; lmcache: 80]",
        "variable NCCL_ALGO: [none: not set; lmcache: Ring]",
        "version engine: [none: agentbench-simulator-0.1.0; lmcache: 0.35.0]",
    ]
    assert "  version lmcache: [none: not recorded; lmcache: 0.5.7]" in labelled
    assert "also differ in --compilation-config.b.c, --enforce-eager" in " ".join(text.split())


def change(folder, name, **values):
    stored = json.loads((folder / "point.json").read_text())
    (folder / "point.json").write_text(json.dumps(stored | {name: stored[name] | values}))


@pytest.mark.parametrize(
    ("unlike", "reason"),
    [
        ({"manifest": {"seed": 7}}, "workloads differ in seed"),
        ({"window_s": 2000.0}, "workloads differ in duration-s"),
        ({"traces": {"fingerprint": "other"}}, "workloads differ in traces"),
        ({"dram_gb": 322.1}, "budgets are unequal"),
        ({"length": 2.9}, "acceptance is unequal at 3 draft tokens"),
        ({"real": False}, "simulated figures would be compared with real ones"),
    ],
)
def test_unlike_arms_are_refused_unless_forced(tmp_path, unlike, reason):
    write_point(tmp_path)
    write_point(tmp_path, "vllm-simple")
    folder = write_point(tmp_path, "lmcache", **{k: v for k, v in unlike.items() if k != "traces"})
    change(folder, "traces", **unlike.get("traces", {}))
    assert reason in refusal("compare", tmp_path)
    forced = compare(tmp_path, "--force")
    assert all(row["forced"] for row in forced.rows)
    assert reason in forced.said
    assert "FORCED" in forced.said


def test_an_invalid_point_never_wins(tmp_path):
    write_point(tmp_path, requests=quiet())
    write_point(tmp_path, "lmcache", requests=quiet(1, ttft=0.5), finished=False)
    found = compare(tmp_path, "--force", "--fail-on-regression", 5, status=3)
    assert (found.row("ttft_s.p50")["valid"], "Use lmcache" in found.said) == (False, False)


def test_one_sweep_of_two_models_is_two_comparisons(tmp_path):
    for model, seed in (("a/big", 1), ("a/small", 2)):
        for offload, ttft in (("none", seed), ("lmcache", seed / 2)):
            about = {"model": model, "manifest": {"seed": seed}}
            folder = write_point(tmp_path, offload, requests=quiet(ttft=ttft), **about)
            folder.rename(f"{folder}-{seed}")
    pairs = {(row["baseline"], row["arm"]) for row in compare(tmp_path).rows}
    assert pairs == {("big none", "big lmcache"), ("small none", "small lmcache")}


@pytest.fixture
def releases(tmp_path):
    """LMCache got 20% slower, and is still far quicker than no offload."""
    for seed, (name, ttft) in enumerate((("before", 0.5), ("after", 0.6))):
        for conc in (8, 32):
            write_point(tmp_path / name, conc=conc, requests=quiet(seed))
            write_point(tmp_path / name, "lmcache", conc, quiet(seed, ttft=ttft if conc == 32 else 0.5))
    return tmp_path / "before", tmp_path / "after"


def test_the_gate_holds_each_arm_against_its_twin(releases):
    before, after = releases
    failed = compare(before, after, "--fail-on-regression", "10%", "--run-spread", 2, status=1)
    assert "ttft_s.p50 of lmcache after at concurrency 32 is 20." in failed.said
    assert "more runs are needed" in compare(before, after, "--fail-on-regression", 10, status=3).said
    assert "Passed" in compare(before, after, "--fail-on-regression", 25).said
    assert "Passed" in compare(before, after, "--fail-on-regression", 10, "--baseline", after).said
    shutil.rmtree(next(after.glob("lmcache*_32_1")))
    lacking = compare(before, after, "--fail-on-regression", 10, status=3)
    assert "only lmcache before has concurrency 32" in lacking.said


def test_the_gate_takes_a_limit_for_each_metric_and_adds_to_a_job_s_summary(releases, tmp_path):
    (summary := tmp_path / "summary.md").write_text("An earlier step.\n")
    for limits, status in (("15,ttft=21", 0), ("tpot=5", 0), ("50, TTFT=25%, ttft_s.p90=19", 1)):
        compare(*releases, *NO_SPREAD, "--fail-on-regression", limits, "--markdown", summary, status=status)
    text = summary.read_text()
    assert (text.startswith("An earlier step.\n### Passed"), text.count("### Passed")) == (True, 2)
    assert "its limit.\n\n- ttft\\_s.p90 of lmcache after at concurrency 32 is " in text
    assert "| 32 | lmcache after | lmcache before | ttft\\_s.p50 |" in text
    for limits, said in (("tft=5", "Did you mean ttft?"), ("2,5", "Write 2.5")):
        assert said in refusal("compare", *releases, "--fail-on-regression", limits)


def test_the_gate_does_not_pass_an_arm_that_lacks_a_concurrency_which_two_others_have(tmp_path):
    for offload in ("none", "lmcache", "vllm-simple"):
        for conc in (8, 32):
            write_point(tmp_path, offload, conc, quiet())
    assert "Passed" in compare(tmp_path, "--fail-on-regression", 10).said
    shutil.rmtree(next(tmp_path.glob("lmcache*_32_1")))
    assert "lmcache lacks concurrency 32" in compare(tmp_path, "--fail-on-regression", 10, status=3).said


def test_the_gate_passes_no_run_that_has_lost_an_arm_or_its_metrics_and_sees_past_a_new_arm(releases):
    before, after = releases
    write_point(after, "vllm-simple", requests=quiet(ttft=0.1))
    failed = compare(before, after, "--fail-on-regression", 5, *NO_SPREAD, status=1)
    assert "lmcache after at concurrency 32" in failed.said
    for folder in after.glob("lmcache*"):
        shutil.rmtree(folder)
    assert "only lmcache has" in compare(before, after, "--fail-on-regression", 5, status=3).said
    for conc in (8, 32):
        write_point(after, "lmcache", conc, [r | {"output_tokens": None} for r in quiet(ttft=0.5)])
    assert "only one side observed tpot_s" in compare(before, after, "--fail-on-regression", 5, status=3).said


def test_the_gate_finds_twins_where_the_change_is_a_label(releases, tmp_path):
    for offload, ttft in (("none", 1), ("lmcache", 0.8)):
        write_point(tmp_path / "new", offload, requests=quiet(ttft=ttft), variant="v2")
    assert "of lmcache v2" in compare(releases[0], tmp_path / "new", "--fail-on-regression", 5, status=1).said


def test_one_conversation_is_trusted_no_more_than_one_call(tmp_path):
    for seed in range(1, 21):
        for number, (offload, ttft) in enumerate((("none", 1), ("lmcache", 1), ("vllm-simple", 4))):
            write_point(
                tmp_path, offload, seed, make_requests(3 * seed + number, lanes=1, turns=45, ttft=ttft)
            )
    rows = [row for row in compare(tmp_path).rows if row["verdict"] != "undecided"]
    assert [row for row in rows if row["arm"] == "lmcache"] == []
    assert sum(row["metric"] == "ttft_s.p50" for row in rows) >= 18


def test_offload_is_held_against_its_own_variant_without_it(tmp_path):
    for offload, variant, ttft in (("none", "eager", 2), ("none", "graphs", 1), ("lmcache", "graphs", 1)):
        write_point(tmp_path, offload, requests=quiet(ttft=ttft), variant=variant)
    assert (
        "Use none graphs: it leads at concurrency 32, though nothing here rules out lmcache graphs"
        in compare(tmp_path).said
    )


def test_a_point_that_was_run_again_stays_the_baseline(tmp_path):
    for position, (offload, hour) in enumerate((("lmcache", 9), ("none", 2))):
        write_point(
            tmp_path, offload, manifest={"position": position, "started_at": f"2026-01-01T0{hour}:00"}
        )
    assert compare(tmp_path).rows[0]["baseline"] == "lmcache"


def test_runs_are_pooled_only_when_asked(releases):
    assert len({row["arm"] for row in compare(releases[0].parent).rows}) == 2
    assert {row["arm"] for row in compare(*releases, "--as-repeats").rows} == {"lmcache"}
    assert {row["arm"] for row in compare(*releases).rows} == {"none after", "lmcache after"}


@pytest.mark.slow
def test_a_shell_s_star_and_a_folder_saved_on_windows_change_nothing(sweep, tmp_path):
    copy = shutil.copytree(sweep, tmp_path / "copy")
    for file in copy.glob("*/*"):
        file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n\r\n"))
    (copy / "report.html").write_text("old")
    write_point(copy / "attempts", finished=False)
    assert compare(*copy.iterdir()).rows == compare(sweep).rows
