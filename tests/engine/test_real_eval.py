"""agentbench eval with real lm-eval, against real vLLM and LMCache on the CPU."""

import pytest
from support import ROOT, cli, evaluate, marked_processes, write_task

pytestmark = pytest.mark.engine

# The model knows the first three. Nobody could know the last.
ANSWERS = {
    "What is the capital of France?": "Paris",
    "What is the capital of Japan?": "Tokyo",
    "What is the capital of Italy?": "Rome",
    "What is my cat called?": "Zorblax",
}


def test_a_point_with_drafts_and_lmcache_passes_under_real_verification(tmp_path, engine):
    # The restore check goes up to the longest prompt, and a CPU computes each slowly.
    (scenario := tmp_path / "short.yaml").write_text(
        (ROOT / "scenarios" / "cpu.yaml").read_text().replace("900", "480")
    )
    flags = ("--task", write_task(tmp_path, ANSWERS), "--max-tokens", 12, "--out", tmp_path / "out")
    rows = ("--scenario", scenario, "--offload", "lmcache")
    status, result = evaluate("cpu", *rows, *flags, "--threshold", 0.75, env=engine, timeout_s=1200)
    assert not marked_processes(engine["AGENTBENCH_TEST_MARK"])
    assert (status, result["passed"], result["score"], result["findings"]) == (0, True, 0.75, [])
    told = [result["server"][key] for key in ("draft_tokens", "verification", "synthetic", "offload")]
    assert told == [3, "standard", False, "lmcache"]
    trials = result["restore"]["engine"]["trials"]
    assert {(t["probe"]["host_tokens"] >= 3 * 64, t["after"] in t["before"]) for t in trials} == {
        (True, True)
    }
    restore = result["restore"]["engine"]
    assert restore["reached_tokens"] > 0.8 * restore["workload_tokens"] > 300
    assert cli("check", tmp_path / "out").returncode == 0
    assert trials[-2]["after"] != trials[-1]["after"]
