"""No winner made of noise: the spread between runs, the answer's error rate, and what stands beside it."""

import shutil

import numpy as np
import pytest
from support import cli, compare, refusal
from synthetic import NOISE, QUIET, make_requests, write_point

from agentbench.compare.noise import RUN_SPREAD, Noise, Standard, Variance, margin


def steady(seed=0, **shape):
    return make_requests(seed, noise=QUIET, lanes=8, turns=6, **shape)


def write_runs(out, offload, ttfts, conc=32, **about):
    for repeat, ttft in enumerate(ttfts, 1):
        write_point(out, offload, conc, steady(repeat, ttft=ttft), repeat=repeat, **about)


@pytest.mark.parametrize(
    ("plain", "offloaded", "flags", "verdict"),
    [
        ([1], [1.06], (), "undecided"),
        ([1], [1.3], (), "worse"),
        ([1], [1.06], ("--run-spread", "0.5%"), "worse"),
        ([1], [1.3], ("--run-spread", 10), "undecided"),
        # Repeats that agree overrule the default, and so do repeats that do not.
        ([1, 1.003, 0.997], [1.06, 1.063, 1.057], (), "worse"),
        ([1, 1.15, 0.87], [1.3, 1.5, 1.13], (), "undecided"),
        # Repeats that bear it out decide more than one run does, which a t-test on so few would not.
        ([1, 1.05, 0.95], [1.2, 1.26, 1.14], (), "worse"),
    ],
)
def test_the_spread_between_runs_is_measured_or_else_assumed(tmp_path, plain, offloaded, flags, verdict):
    write_runs(tmp_path, "none", plain)
    write_runs(tmp_path, "lmcache", offloaded)
    found = compare(tmp_path, *flags)
    assert found.row("ttft_s.p50")["verdict"] == verdict
    assert ("Use none: " in found.said) == (verdict == "worse")
    assert ("% is assumed (--run-spread)" in found.said) == (len(plain) == 1)


def test_no_interval_is_a_point(tmp_path):
    for offload in ("none", "lmcache"):
        write_runs(tmp_path, offload, [1])
    for flags, low in (((), 0.83), (("--run-spread", 0), 0.999)):
        assert {round(row["low"], 3) <= low for row in compare(tmp_path, *flags).rows} == {True}


@pytest.mark.slow
def test_every_arm_and_concurrency_behind_the_answer_widens_the_intervals(tmp_path):
    highs = []
    write_runs(tmp_path, "none", [1])
    for added in ([("lmcache", 32)], [("vllm-simple", 32)], [("none", 64), ("lmcache", 64)]):
        for offload, conc in added:
            write_runs(tmp_path, offload, [1], conc)
        highs.append(compare(tmp_path).row("ttft_s.p50", arm="lmcache", conc=32)["high"])
    # The normal quantiles of 5% shared among 8, 24 and 32 intervals.
    assert np.log(highs) / (np.log(1.05) * 2**0.5) == pytest.approx([2.734, 3.078, 3.163], abs=0.002)


@pytest.mark.slow
@pytest.mark.parametrize(("runs", "spread"), [(1, 0.05), (2, 0.05), (3, 0.05), (3, 0.15), (6, 0.15)])
def test_an_interval_misses_about_as_often_as_it_may(runs, spread):
    logs = np.random.default_rng(0).normal(0, np.log1p(spread), (2000, 2, runs))
    missed = 0
    for before, after in logs:
        repeats = Variance((before.var() + after.var()) / (runs - 1), 2 * runs - 2) if runs > 1 else None
        width = margin(Noise(Variance(0), repeats, 2 / runs), Standard(RUN_SPREAD, 1))
        missed += abs(after.mean() - before.mean()) > np.log(width)
    assert 0.03 < missed / len(logs) < 0.08


@pytest.mark.slow
def test_sweeps_of_identical_arms_seldom_have_a_winner_anywhere(tmp_path):
    false, noise = 0, NOISE | {"run": 0.05}
    for sweep in range(40):
        for number in range(9):
            offload, conc = ("none", "lmcache", "vllm-simple")[number % 3], 8 << number // 3
            requests = make_requests(9 * sweep + number, workload=sweep, lanes=16, turns=8, noise=noise)
            write_point(tmp_path / str(sweep), offload, conc, requests)
        said = compare(tmp_path / str(sweep)).said
        false += said.count("no detectable difference") != 3
    assert false <= 2


def test_the_answer_names_a_percentile_where_the_other_is_undecided(tmp_path):
    plain = make_requests(noise=QUIET, lanes=16, turns=12)
    for request in plain[::3]:
        longer_s = request["e2e_s"] - request["ttft_s"]
        request |= {name: request[name] + longer_s for name in ("e2e_s", "end_s")}
    write_point(tmp_path, requests=plain)
    write_point(tmp_path, "lmcache", requests=make_requests(1, noise=QUIET, lanes=16, turns=12, ttft=2))
    found = compare(tmp_path)
    assert [found.row(f"tpot_s.p{percent}")["verdict"] for percent in (50, 90)] == ["undecided", "better"]
    assert "lmcache in TPOT p90" in found.said


def test_the_answer_calls_no_arms_alike_that_a_row_tells_apart(tmp_path):
    """The likeliest winner is a little ahead in all, and decidedly in nothing."""
    write_point(tmp_path, requests=steady(ttft=1.15))
    write_point(tmp_path, "lmcache", requests=steady(1, ttft=0.87, tpot=1.08))
    write_point(tmp_path, "vllm-simple", requests=steady(2, ttft=0.93, tpot=0.87))
    found = compare(tmp_path)
    assert found.row("ttft_s.p50", arm="lmcache")["verdict"] == "better"
    assert "32 lmcache or vllm-simple lmcache over none: " in found.said
    assert "no detectable difference" not in found.said


@pytest.fixture
def one_invalid(tmp_path):
    """It has another seed too, which is no reason to refuse the others."""
    write_runs(tmp_path, "none", [1])
    write_runs(tmp_path, "lmcache", [0.5])
    write_runs(tmp_path, "vllm-simple", [0.1], finished=False, manifest={"seed": 7})
    return tmp_path


def test_an_invalid_point_is_left_out_and_named_and_shows_in_the_status(one_invalid):
    found = compare(one_invalid, status=3)
    assert {(row["arm"], row["valid"], row["forced"]) for row in found.rows} == {("lmcache", True, False)}
    assert "Not compared: vllm-simple at 32 is" in found.said
    assert ("is invalid (unfinished)." in found.said, "Use lmcache: " in found.said) == (True, True)
    forced = compare(one_invalid, "--force")
    assert (forced.row("ttft_s.p50", arm="vllm-simple")["valid"], "FORCED" in forced.said) == (False, True)
    shutil.rmtree(next(one_invalid.glob("lmcache*")))
    assert "is invalid (unfinished)" in refusal("compare", one_invalid, "--fail-on-regression", 5)


def test_the_gate_passes_no_sweep_with_an_invalid_point_and_still_fails_one(one_invalid):
    assert "not every point is valid" in compare(one_invalid, "--fail-on-regression", 5, status=3).said
    compare(one_invalid, "--fail-on-regression", 5, "--baseline", "lmcache", status=1)


@pytest.mark.slow
def test_an_invalid_baseline_gives_way_only_where_nobody_chose_it(tmp_path):
    for position, offload in enumerate(("none", "lmcache", "vllm-simple")):
        write_runs(tmp_path, offload, [1], finished=offload != "none", manifest={"position": position})
    assert compare(tmp_path, status=3).rows[0]["baseline"] == "lmcache"
    for flags in (("--baseline", "none"), ("--fail-on-regression", 5)):
        assert "nothing to compare" in refusal("compare", tmp_path, *flags)


def test_the_gate_passes_no_run_of_which_nothing_was_compared(tmp_path):
    for offload in ("none", "lmcache"):
        write_runs(tmp_path / "before", offload, [1], 8)
    write_runs(tmp_path / "after", "vllm-simple", [3], 32)
    said = compare(tmp_path / "before", tmp_path / "after", "--fail-on-regression", 5, status=3).said
    assert "nothing of after was compared" in said


def drifting(requests):
    return [request | {"planned_input_tokens": request["input_tokens"] * 95 // 100} for request in requests]


def test_warnings_that_bear_on_the_figures_stand_beside_the_answer(tmp_path):
    """All three have few-samples and token-drift, and the host tier of one was not needed."""
    cut = drifting(steady(1, ttft=0.5))
    cut[-1] |= {"status": "short", "planned_output_tokens": cut[-1]["output_tokens"] + 1}
    write_point(tmp_path / "shared", requests=drifting(steady()))
    write_point(tmp_path / "shared", "lmcache", requests=drifting(steady(1)), host_share=0)
    assert "token-drift" in cli("check", tmp_path / "shared").stdout
    assert "Warnings" not in compare(tmp_path / "shared").said
    more = [request | {"planned_input_tokens": request["input_tokens"] * 104 // 100} for request in steady(1)]
    write_point(tmp_path / "shared", "vllm-simple", requests=more)
    assert "affect these figures: token-drift (none at 32; vllm-simple" in compare(tmp_path / "shared").said
    write_point(tmp_path / "own", requests=steady())
    write_point(tmp_path / "own", "lmcache", requests=cut)
    named = "Warnings affect these figures: requests-short (lmcache at 32) and token-drift (lmcache at 32)."
    assert named in compare(tmp_path / "own").said
    assert cli("report", tmp_path / "own", "--run-spread", 50).returncode == 0
    answer = (tmp_path / "own" / "report.html").read_text().partition('class="answer"')[2].partition("<ul")[0]
    assert (named in answer, "no detectable difference" in answer) == (True, True)
