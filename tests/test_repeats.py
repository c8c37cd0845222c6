"""Which points are worth another run."""

from collections import Counter
from itertools import count

import pytest
from support import compare, conversation, refusal, run
from synthetic import NOISE, QUIET, make_requests, write_point

from agentbench.compare.repeats import worth_repeating
from agentbench.inputs.load import find_inputs, load


def write_run(out, offload, conc=32, ttft=1.0, repeat=1, **about):
    requests = make_requests(repeat, noise=QUIET, lanes=8, turns=about.pop("turns", 6), ttft=ttft)
    write_point(out, offload, conc, requests, repeat=repeat, **about)


def wanted(out):
    return sorted(
        (one.point.offload, one.point.conc) for one in worth_repeating(load(find_inputs([str(out)])))
    )


@pytest.mark.parametrize(
    ("ttfts", "host_share", "again"),
    [
        ((1, 0.5, 0.55), 0.4, ["lmcache", "vllm-simple"]),
        ((1, 0.5, 0.95), 0.4, []),  # the open pair is of two losers, and offload is known to pay
        ((1, 0.9, 2), 0.4, ["lmcache", "none"]),
        ((1, 0.75, 0.87), 0, ["lmcache", "vllm-simple"]),
    ],
)
def test_only_open_pairs_that_could_change_the_answer_are_repeated(tmp_path, ttfts, host_share, again):
    for offload, ttft in zip(("none", "lmcache", "vllm-simple"), ttfts, strict=True):
        write_run(tmp_path, offload, ttft=ttft, host_share=host_share)
    assert wanted(tmp_path) == [(offload, 32) for offload in again]


@pytest.mark.slow
@pytest.mark.parametrize(("host_share", "again"), [(0.4, [("lmcache", 32), ("none", 32)]), (0, [])])
def test_losers_are_repeated_while_they_could_show_that_offload_pays(tmp_path, host_share, again):
    write_run(tmp_path, "none")
    write_run(tmp_path, "lmcache", ttft=0.9, host_share=host_share)
    write_run(tmp_path, "none", ttft=0.3, dcp=8)
    assert wanted(tmp_path) == again


def test_a_pair_closes_once_no_difference_worth_having_is_left(tmp_path):
    for repeat, again in ((1, [("lmcache", 4), ("none", 4)]), (2, [])):
        for conc, ttft in ((4, 1.01), (32, 0.5)):
            write_run(tmp_path, "none", conc, repeat=repeat)
            write_run(tmp_path, "lmcache", conc, ttft, repeat)
        assert wanted(tmp_path) == again


@pytest.mark.parametrize(("ttft", "again"), [(1.16, [("lmcache", 32), ("none", 32)]), (1.3, [])])
def test_a_bare_verdict_after_several_rounds_may_be_chance_and_is_run_again(tmp_path, ttft, again):
    for repeat, luck in enumerate((1, 1.04, 0.96), 1):
        write_run(tmp_path, "none", ttft=luck, repeat=repeat, host_share=0)
        write_run(tmp_path, "lmcache", ttft=ttft * luck, repeat=repeat, host_share=0)
    assert compare(tmp_path).row("ttft_s.p50")["verdict"] == "worse"
    assert wanted(tmp_path) == again


@pytest.mark.slow
@pytest.mark.parametrize("unfit", [{"finished": False}, {"manifest": {"seed": 7}}, {"turns": 1}])
def test_what_more_runs_cannot_mend_is_not_repeated(tmp_path, unfit):
    write_run(tmp_path, "none")
    write_run(tmp_path, "lmcache", **unfit)
    assert wanted(tmp_path) == []


def sweep_until_closed(out, ttfts, seed, spread, most_rounds=20):
    """Returns the results. `ttfts` has each point's true factor, by backend and concurrency."""
    seeds, runs, results, todo = count(1000 * seed), Counter(), [], list(ttfts)
    for _ in range(most_rounds):
        for point in todo:
            runs[point] += 1
            noise = NOISE | {"run": spread}
            requests = make_requests(next(seeds), workload=seed, turns=30, ttft=ttfts[point], noise=noise)
            folder = write_point(out, *point, requests, repeat=runs[point])
            (folder / "server.jsonl").write_text(
                ""
            )  # with counters, the expected shares take most of the time
            results += load([found for found in find_inputs([str(out)]) if found.path == folder])
        if not (todo := [(one.point.offload, one.point.conc) for one in worth_repeating(results)]):
            break
    return results


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_a_noisy_sweep_closes_and_spends_its_runs_on_the_close_pair(tmp_path, seed):
    ttfts = {("none", 32): 1, ("lmcache", 32): 0.4, ("vllm-simple", 32): 0.48}
    results = sweep_until_closed(tmp_path, ttfts, seed, spread=0.05)
    runs = Counter(result.point.offload for result in results)
    assert worth_repeating(results) == []
    assert runs["none"] == 1
    assert runs["lmcache"] == runs["vllm-simple"] <= 10


@pytest.mark.slow
def test_run_repeats_the_open_pair_within_its_budget_and_resumes(tmp_path):
    """Half a second cannot tell two equal arms apart, and one lane gives too few calls to judge."""
    talks = [conversation(f"t{number}", 50, pause_s=0.1) for number in range(8)]
    flags = "--offload", "none,vllm-simple", "--conc", "1,8", "--proof-budget", 0, "--repeats", "Auto"

    def measure(*more):
        result = run(tmp_path, *flags, *more, traces=talks)
        points = (summary["point"] for summary in result.summaries)
        return [(p["offload"][0], p["conc"], p["repeat"]) for p in points], " ".join(result.stderr.split())

    first = [(offload, conc, 1) for offload in "nv" for conc in (1, 8)]
    points, said = measure("--max-gpu-hours", 1e-6)
    assert (points, "It stops, since" in said) == (first, True)
    points, said = measure("--resume")
    assert points[:6] == [*first, ("n", 8, 2), ("v", 8, 2)]
    assert points[4:] == [(offload, 8, n) for n in range(2, points[-1][2] + 1) for offload in "nv"]
    assert points[-1][2] <= 5
    again, said = measure("--resume")
    assert (again, "[1/" in said) == (points, False)


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (("--repeats", "often"), "or auto"),
        (("--repeats", 101), "from 1 to 100"),
        (("--max-gpu-hours", 3), "only with --repeats auto"),
        (("--repeats", "auto", "--max-gpu-hours", "nan"), "above 0"),
    ],
)
def test_what_is_no_number_of_rounds_or_no_budget_is_refused(flags, said):
    assert said in refusal("run", *flags)
