"""run --conc auto"""

import json
import math
import random

import pytest
from knee import SLO, knee_server, search, verdicts
from scripted import Scripted, delta
from support import check, cli, compare, refusal, run, write_config

from agentbench.core.records import Request
from agentbench.results.bracket import Guess, bracket, next_conc
from agentbench.runner.miss import MissWatch


def settle(knee, guess=None):
    found = {}
    while conc := next_conc(found, guess):
        assert conc not in found
        found[conc] = conc <= knee
    return found


def test_without_a_forecast_any_capacity_to_2047_takes_at_most_eight_points():
    for knee in range(2048):
        found = bracket(tried := settle(knee))
        assert knee / 1.1 <= (found.met or 0) <= knee < found.missed
        assert len(tried) <= 8


@pytest.mark.parametrize(
    ("error", "is_close", "most"), [(1.05, True, 3), (1.3, True, 5), (4, True, 9), (8, False, 8)]
)
def test_a_forecast_saves_points_and_a_wrong_one_costs_few(error, is_close, most):
    rng = random.Random(0)
    for knee in range(30, 400):
        tried = settle(knee, Guess(knee * math.exp(rng.uniform(-1, 1) * math.log(error)), is_close))
        assert knee / 1.1 <= bracket(tried).met <= knee
        assert len(tried) <= most


def test_a_forecast_is_not_followed_far_past_what_is_known():
    assert next_conc({32: True}, Guess(128, True)) == 128
    assert next_conc({32: True}, Guess(2000, True)) == 128


def watched(late, now_s, slo="ttft.p90<=1s"):
    """Ten requests end each second of a window of 100."""
    watch = MissWatch(slo, conc=4)
    for number in range(now_s * 10):
        fields = dict.fromkeys(Request.__struct_fields__, 1) | {"phase": "measure", "status": "ok"}
        watch.see(Request(**fields | {"end_s": number / 10, "ttft_s": 2.0 if late(number) else 0.5}))
    return bool(watch.certain_miss(now_s, (0, 100)))


@pytest.mark.parametrize(
    ("late", "now_s", "left"),
    [
        (lambda n: True, 14, False),
        (lambda n: True, 16, True),
        (lambda n: n % 2, 26, False),  # a faultless rest would still meet it
        (lambda n: n % 2, 29, True),
        (lambda n: n < 150, 30, False),  # a cold start, which is over
        (lambda n: n % 11 == 0, 80, False),
        (lambda n: n > 600, 84, True),
        (lambda n: n > 600, 86, False),
    ],
)
def test_a_point_is_left_only_when_nothing_could_save_it(late, now_s, left):
    assert watched(late, now_s) == left


@pytest.mark.slow
def test_it_finds_a_knee_and_goes_on_after_its_budget_without_measuring_twice(tmp_path):
    with knee_server(12, noise=0.02, power=30) as server:
        stopped = search(tmp_path, server, "--max-gpu-hours", 0.0037, "--tp", 1)
        assert (stopped.status, "of --max-gpu-hours 0.0037 are spent" in stopped.stderr) == (1, True)
        nonces = {path: path.read_text() for path in stopped.out.glob("*/requests.jsonl")}
        done = search(tmp_path, server, "--resume", "--tp", 1)
    assert (done.status, 0 < len(nonces) < len(done.summaries) <= 8) == (0, True)
    assert nonces == {path: path.read_text() for path in nonces}
    found = verdicts(done)
    assert (found[12], found[13], "serves 12 agents within the target" in done.stderr) == (True, False, True)
    (left,) = (summary for summary in done.summaries if summary["point"]["conc"] == 32)
    assert (left["valid"], left["findings"][0]["code"], left["window_s"] < 1.4) == (False, "left-early", True)
    assert {summary["window_s"] for summary in done.summaries if summary["slo"]["met"]} == {1.5}
    # A point that was left is no fault, and says nothing of a looser target.
    assert "misses at 13" in compare(done.out).said
    _, levels, said = check(done.out / left["point"]["name"])
    assert "left-early" not in levels and "valid point" not in said
    assert (
        "also at" not in (stricter := compare(done.out, "--slo", "ttft.p95<=190ms").said)
        and "misses at 13" in stricter
    )
    assert "no miss yet" in compare(done.out, "--slo", "ttft.p90<=5s").said
    assert "_c32_" not in cli("export", done.out, "--format", "inferencex").stdout


@pytest.mark.slow
def test_one_launch_serves_an_arm_and_a_config_s_expressions_follow_the_search(tmp_path):
    def manifests(folder, row):
        folder.mkdir()
        config = write_config(folder, row, framework="simulator", slo="e2e.p50<=0.001ms")
        done = run(folder, config, "--conc", "auto", duration_s=0.3)
        assert (done.status, "No arm meets the target" in done.stderr) == (0, True)
        return [json.loads((done.folder(n) / "point.json").read_text()) for n in range(len(done.summaries))]

    assert [one["reused_server"] for one in manifests(tmp_path / "a", {})] == [True, True, True, False]
    following = manifests(tmp_path / "b", {"server": {"env": {"LANES": "{{ conc }}"}}})
    assert [one["env"]["LANES"] for one in following] == ["1", "2", "8", "32"]


def test_a_figure_that_is_never_observed_ends_the_search(tmp_path):
    with Scripted(lambda chat: [delta(content="a" * chat.asked), *chat.ending()]) as server:
        done = search(tmp_path, server, slo="tpot.p50<=40ms", duration_s=0.2)
    assert (done.status, set(verdicts(done).values())) == (1, {None})


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ((), "needs a target"),
        (("--slo", SLO, "--repeats", 3), "--repeats does not go with --conc auto"),
        (("--slo", SLO, "--max-gpu-hours", 0), "above 0"),
    ],
)
def test_a_search_that_cannot_be_made_is_refused(tmp_path, flags, said):
    assert said in refusal("run", "--conc", "Auto", "--out", tmp_path, *flags)
