"""agentbench eval with real lm-eval, against real vLLM and LMCache on the CPU."""

import pytest
from support import cli, evaluate, levels, marked_processes, write_task

pytestmark = pytest.mark.engine

# The model knows the first three. Nobody could know the last.
ANSWERS = {
    "What is the capital of France?": "Paris",
    "What is the capital of Japan?": "Tokyo",
    "What is the capital of Italy?": "Rome",
    "What is my cat called?": "Zorblax",
}


def scored(folder, engine, offload, threshold):
    flags = ("--task", write_task(folder, ANSWERS), "--max-tokens", 12, "--out", folder / "out")
    rows = ("--scenario", "agentic-coding", "--offload", offload)
    found = evaluate("cpu", *rows, *flags, "--threshold", threshold, env=engine, timeout_s=1200)
    assert not marked_processes(engine["AGENTBENCH_TEST_MARK"])
    return found


def test_a_point_with_drafts_and_lmcache_passes_under_real_verification(tmp_path, engine):
    status, result = scored(tmp_path, engine, "lmcache", 0.75)
    assert (status, result["passed"], result["score"], result["findings"]) == (0, True, 0.75, [])
    told = [result["server"][key] for key in ("draft_tokens", "verification", "synthetic", "offload")]
    assert told == [3, "standard", False, "lmcache"]
    trials = result["restore"]["engine"]["trials"]
    assert {(t["probe"]["host_tokens"] >= 3 * 64, t["after"] in t["before"]) for t in trials} == {
        (True, True)
    }
    restore = result["restore"]["engine"]
    assert restore["reached_tokens"] > 0.8 * restore["workload_tokens"] > 500
    assert cli("check", tmp_path / "out").returncode == 0
    assert trials[-2]["after"] != trials[-1]["after"]


def test_a_score_below_the_threshold_fails(tmp_path, engine):
    status, result = scored(tmp_path, engine, "none", 0.76)
    assert (status, result["score"], levels(result)) == (1, 0.75, {"accuracy-low": "error"})
