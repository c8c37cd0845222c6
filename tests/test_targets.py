"""Targets, goodput and cost, and the answer that they give."""

import json

import pytest
from support import cli, compare, conversation, offloading, plan, refusal, run, run_flags, write_config
from synthetic import OPEN_S, QUIET, make_requests, write_point

from agentbench import read_summary

SLO = "ttft.p90<=2s"


def ten_requests():
    """TTFT is 0.1 to 1 s. Each has 1,000 prompt tokens, and 101 of output at 10 ms, but the second at 50."""
    requests = make_requests(lanes=1, turns=10, window_s=100)[:10]
    for n, request in enumerate(requests, 1):
        start_s, e2e_s = OPEN_S + 8 * n, n / 10 + (5 if n == 2 else 1)
        request |= {"start_s": start_s, "ttft_s": n / 10, "e2e_s": e2e_s, "end_s": start_s + e2e_s}
        request |= {"input_tokens": 1000, "output_tokens": 101, "cached_tokens": 0, "ideal_tokens": 0}
        request |= {"planned_input_tokens": 1000, "planned_output_tokens": 101}
    return requests


def summary_of(tmp_path, requests, **terms):
    about = {"window_s": 100, "manifest": {"terms": terms}, "tp": 8}
    return read_summary(write_point(tmp_path, "lmcache", 1, requests, **about))


def test_goodput_and_cost_match_a_calculation_by_hand(tmp_path):
    terms = {"slo": "ttft.p50<=750ms,tpot.p50<=40ms", "gpu_hour_price": 3, "dram_gb_hour_price": 0.01}
    summary = summary_of(tmp_path, ten_requests(), **terms)
    slo = summary["slo"]
    assert [(one["value"], one["met"]) for one in slo["conditions"]] == [
        (pytest.approx(0.55), True),
        (pytest.approx(0.01), True),
    ]
    # Seven are quick enough to begin, and one of those is too slow to go on.
    assert (slo["met"], slo["goodput_rps"], slo["goodput_share"]) == (True, 0.06, 0.6)
    # 8 x 3 + 300 x 0.01 = 27 an hour, in which 36 x 1,010 tokens go out and 36 x 10,000 come in.
    assert summary["cost"] == pytest.approx(
        {
            "per_million_output_tokens": 27 / 0.03636,
            "per_million_total_tokens": 27 / 0.39636,
            "per_agent_hour": 27,
        }
    )


def test_nothing_is_judged_or_priced_unasked(tmp_path):
    summary = summary_of(tmp_path, ten_requests())
    assert (summary["slo"], summary["cost"]) == (None, None)


@pytest.mark.parametrize("status", ["failed", "cut", "overflow"])
def test_a_lost_request_counts_against_goodput_and_the_percentiles(tmp_path, status):
    requests = ten_requests()
    requests[0] |= {"status": status}  # the quickest
    slo = summary_of(tmp_path, requests, slo="ttft.p50<=5s,ttft.p90<=5s")["slo"]
    assert [(one["value"], one["met"]) for one in slo["conditions"]] == [
        (pytest.approx(0.65), True),
        (None, False),
    ]
    assert (slo["met"], slo["goodput_share"]) == (False, 0.9)


@pytest.mark.parametrize(
    ("slo", "met"),
    [
        ("ttft.p90<=911ms", True),
        ("ttft.p90<=909ms", False),
        ("interactivity.p50>=61", True),
        ("interactivity.p50>=62", False),
    ],
)
def test_a_target_is_met_up_to_its_bound(tmp_path, slo, met):
    assert summary_of(tmp_path, ten_requests(), slo=slo)["slo"]["met"] == met


def test_an_invalid_point_meets_no_target(tmp_path):
    point = write_point(tmp_path, finished=False, manifest={"terms": {"slo": "ttft.p90<=60s"}})
    assert read_summary(point)["slo"]["met"] is None


@pytest.mark.parametrize(
    ("slo", "said"),
    [
        ("ttft.p90<=5", "needs the unit s or ms"),
        ("ttft<=5s", "not a metric, a percentile and a bound"),
        ("ttf.p90<=5s", "Did you mean ttft?"),
        ("interactivity.p50<=20", "points the wrong way"),
        ("ttft.p90<=1,5s", "needs the unit"),
        ("ttft.p90<=5s,ttft.p90<=6s", "twice"),
    ],
)
def test_a_target_that_cannot_be_read_is_refused_with_an_example(tmp_path, slo, said):
    message = refusal("run", "--slo", slo, "--out", tmp_path)
    assert (said in message, "'ttft.p90<=5s,tpot.p50<=40ms" in message) == (True, True)


def write_arm(out, offload, capacity, concs, *, repeat=1, **labels):
    """TTFT is far within the target up to the capacity, and far past it above."""
    for conc in concs:
        requests = make_requests(conc, lanes=8, turns=6, noise=QUIET, ttft=0.5 if conc <= capacity else 9)
        manifest = {"invocation": ["run", "c.yaml", "--conc=8", "--repeats", "1"]}
        point = write_point(out, offload, conc, requests, repeat=repeat, manifest=manifest, **labels)
        point.rename(f"{point}_{labels.get('dram_gb')}")


def answer(*arguments, status=0):
    return compare(*arguments, "--slo", SLO, status=status).said


def test_stored_runs_get_a_row_an_arm_a_recommendation_and_a_command(tmp_path):
    write_arm(tmp_path, "none", 20, (20, 22))
    write_arm(tmp_path, "lmcache", 50, (50, 55))
    write_arm(tmp_path, "vllm-simple", 46, (46, 50))
    said = compare(tmp_path, "--slo", " TTFT_s.P90 < 2 s, ", "--gpu-hour-price", 2.5).said
    assert "none 20 - 0% " in said
    assert "lmcache 50 2.50x 40% " in said
    assert " 0.400 misses at 55; 1 run" in said
    assert "Use lmcache: it serves 50 agents within the target, 2.50x as many as without offload." in said
    assert (
        "Next: agentbench run c.yaml --conc auto --slo 'ttft.p90<=2s' --offload lmcache --dram-gb 75,150"
        in said
    )
    assert cli("compare", tmp_path, "--slo", SLO).stdout.startswith("Agents served within ttft.p90<=2s\n")


@pytest.mark.parametrize(("capacity", "least"), [(95, 600), (94, 1200)])
def test_the_answer_names_the_least_budget_that_keeps_95_percent(tmp_path, capacity, least):
    for dram_gb, served in ((300, 40), (600, capacity), (1200, 100)):
        write_arm(
            tmp_path,
            "lmcache",
            served,
            (served, 103 if served > 40 else 44),
            dram_gb=dram_gb,
            swept=["dram_gb"],
        )
    said = answer(tmp_path)
    assert f"Use {least}GB: " in said
    assert f"{least} GB is the least budget that keeps 95% of the best capacity" in said


def test_arms_that_share_no_concurrency_are_still_held_to_one_budget(tmp_path):
    write_arm(tmp_path, "lmcache", 50, (50, 55), dram_gb=900)
    write_arm(tmp_path, "vllm-simple", 30, (30, 33))
    assert "DRAM budgets are unequal" in refusal("compare", tmp_path, "--slo", SLO)
    assert cli("report", tmp_path, "--slo", SLO).returncode == 0
    assert "No arm can be recommended, since the DRAM" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(("host_share", "said"), [(0.004, "Use none: "), (0.006, "Use lmcache: ")])
def test_a_host_tier_that_served_nothing_is_not_recommended(tmp_path, host_share, said):
    write_arm(tmp_path, "none", 20, (20, 22))
    write_arm(tmp_path, "lmcache", 50, (50, 55), host_share=host_share)
    assert said in answer(tmp_path)


def test_wide_brackets_give_bounds_and_ask_for_a_search(tmp_path):
    write_arm(tmp_path / "apart", "none", 8, (8, 17, 64))
    write_arm(tmp_path / "apart", "lmcache", 64, (8, 17, 64))
    said = answer(tmp_path / "apart")
    assert ("none 8 to 16 " in said, "lmcache 64 or more at least 4.00x" in said) == (True, True)
    assert "run c.yaml --conc auto --slo 'ttft.p90<=2s' --resume --out" in said
    for offload in ("none", "lmcache"):
        write_arm(tmp_path / "level", offload, 8, (8, 64))
    assert "these points do not show whether the capacity of lmcache is higher" in answer(tmp_path / "level")


def test_a_capacity_that_is_not_monotonic_or_not_repeatable_says_so(tmp_path):
    write_arm(tmp_path, "lmcache", 0, (30,))
    write_arm(tmp_path, "lmcache", 44, (40, 44))
    write_arm(tmp_path, "lmcache", 40, (44,), repeat=2)
    assert "lmcache 40 - 40% misses at 44; not monotonic: also at 30; runs disagree at 44" in answer(tmp_path)


def test_a_price_for_dram_alone_is_refused(tmp_path):
    write_point(tmp_path)
    assert "Give --gpu-hour-price too" in refusal("report", tmp_path, "--dram-gb-hour-price", 1)
    assert "must be from 0" in refusal("report", tmp_path, "--gpu-hour-price", "nan")


def test_budgets_and_draft_lengths_are_axes():
    flags = ("--model", "deepseek-ai/DeepSeek-V4-Pro", "--tp", 8, "--offload", "none,vllm-simple")
    points = [item["point"] for item in plan(*flags, "--dram-gb", "300, 600", "--draft-tokens", "0,3")]
    assert sorted((p["dram_gb"], p["draft_tokens"] or 0) for p in points) == [
        (gb, k) for gb in (0, 300, 600) for k in (0, 3)
    ]
    assert len({point["name"] for point in points}) == 6
    assert "unclear" in refusal("plan", *flags, "--dram-gb", "1,200")


@pytest.mark.slow
def test_terms_come_from_a_config_its_runner_or_flags_and_change_without_a_new_run(tmp_path):
    node = {"available-cpu-dram-mib": 9999, "gpus-per-node": 8, "gpu-hour-price": 4}
    (tmp_path / "runners.yaml").write_text(json.dumps({"hardware": {"node": node}}))
    config = write_config(tmp_path, {}, framework="simulator", runner="node", slo="ttft.p50<=60s")
    first = run(tmp_path, config)
    assert (first.summary["slo"]["met"], first.summary["cost"]["per_agent_hour"]) == (True, 4)
    again = run(tmp_path, config, "--resume", "--slo", "ttft.p50<=0.001ms", "--gpu-hour-price", 5)
    assert (again.summary["slo"]["met"], again.summary["cost"]["per_agent_hour"]) == (False, 5)
    assert (again.summary["ttft_s"], read_summary(again.folder())) == (first.summary["ttft_s"], again.summary)


@pytest.mark.slow
def test_a_budget_that_was_measured_is_not_measured_again_as_part_of_an_axis(tmp_path):
    first = run(tmp_path, "--dram-gb", 300)
    both = run(tmp_path, "--dram-gb", "300,600", "--resume")
    assert (both.summaries[0], "_600gb_" in both.summaries[1]["point"]["name"]) == (first.summary, True)
    assert run(tmp_path, "--dram-gb", 600, "--resume").summary == both.summaries[1]
    assert {(row["baseline"], row["arm"]) for row in compare(both.out).rows} == {("300GB", "600GB")}


def test_axes_and_terms_are_saved_in_a_config_and_a_search_is_estimated(tmp_path):
    flags = (
        "--model",
        "deepseek-ai/DeepSeek-V4-Pro",
        "--tp",
        8,
        "--offload",
        "none,vllm-simple",
        "--conc",
        8,
    )
    flags += ("--dram-gb", "300,600", "--draft-tokens", "0,2,3", "--slo", SLO, "--write", tmp_path / "c.yaml")
    names = {item["point"]["name"] for item in plan(*flags)}
    searches = plan(tmp_path / "c.yaml", "--conc", "auto")
    assert ({item["point"]["name"] for item in searches}, len(names)) == (names, 9)
    # A load of 900 s, four warm-ups of 600 s and three windows of 3,630 s, or else eight of each, on 8 GPUs.
    assert (searches[0]["gpu_hours"], searches[0]["search"]["most_gpu_hours"]) == pytest.approx(
        (31.533, 77.2), abs=0.001
    )


def test_an_idle_tier_is_not_the_least_budget(tmp_path):
    write_arm(tmp_path, "none", 100, (100, 103))
    for dram_gb, served, share in ((300, 105, 0), (1200, 110, 0.4)):
        write_arm(
            tmp_path, "lmcache", served, (served, 113), dram_gb=dram_gb, swept=["dram_gb"], host_share=share
        )
    said = answer(tmp_path)
    assert ("Use lmcache 1200GB" in said, "--dram-gb 1200 " in said) == (True, True)


def test_two_nights_are_not_ranked_against_each_other(tmp_path):
    for night, served in (("n1", 50), ("n2", 30)):
        write_arm(tmp_path / night, "none", 20, (20, 22))
        write_arm(tmp_path / night, "lmcache", served, (served, served + 3))
    said = answer(tmp_path / "n1", tmp_path / "n2")
    assert said.index("Use lmcache n2: it serves 30") < said.index("Use lmcache n1")
    assert "lmcache n2 serves FEWER agents than lmcache n1: 30 against 50." in said
    assert f"--out {tmp_path / 'n2'}" in said


@pytest.mark.slow
def test_a_forecast_ends_in_the_answer_follows_its_config_and_can_be_priced_again(tmp_path):
    def forecast(listed):
        server = {"args": {"max-num-seqs": "{{ conc }}"}, "profile": "node", "gpu-kv-tokens": 40_000}
        server |= {"host-kv-tokens": 400_000}
        config = write_config(tmp_path, offloading("vllm-simple") | {"conc-list": [listed]}, server=server)
        flags = run_flags(tmp_path, [conversation("t", 40, first_blocks=60, pause_s=1)], duration_s=10)
        terms = "--slo", "ttft.p50<=500ms", "--gpu-hour-price", 3, "--dram-gb-hour-price", 2
        done = cli(
            "predict", config, *flags[:2], *flags[4:], *terms, "--seeds", 1, "--out", tmp_path / "f.json"
        )
        assert done.returncode == 0, done.stderr
        return int(done.stdout.partition("vllm-simple serves ")[2].split()[0]), " ".join(done.stdout.split())

    (few, _), (served, said) = forecast(2), forecast(900)
    assert (few > 10, few) == (True, pytest.approx(served, rel=0.1))
    assert "Concurrency 900 misses the target with any amount of DRAM" in said
    assert f" {7 / served:.3g} misses at" in compare(tmp_path / "f.json", "--gpu-hour-price", 5).said
    assert cli("report", tmp_path / "f.json", "--out", tmp_path / "f.html").returncode == 0


def test_the_differences_of_arms_that_share_no_concurrency_name_none(tmp_path):
    write_arm(tmp_path, "lmcache", 50, (50, 55))
    write_arm(tmp_path, "none", 30, (30, 33))
    said = cli("compare", tmp_path, "--slo", SLO).stdout
    assert "offload: [" in said and "(concurrency" not in said
