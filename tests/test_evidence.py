"""Cache, offload and acceptance: each fault gets its finding, and a healthy run gets no error."""

import contextlib
import os
import re
import subprocess
import sys
from functools import partial

import pytest
import yaml
from support import HARMLESS, ROOT, call, check, conversation, trace
from support import run as run_any

DSV4 = ("--model", "deepseek-ai/DeepSeek-V4-Pro", "--draft-tokens", 3)
GPU_TOKENS = 4000
# Nine of these at once are more than the GPU holds.
MANY = [conversation(f"t{n}", 6, first_blocks=14, pause_s=0.02, out=2) for n in range(9)]
TALK = [conversation("t", 6, out=200)]


run = partial(run_any, traces=[conversation("t", 6)])


@pytest.fixture
def profile(tmp_path):
    """A token takes 1 MB, so a GB holds 1,000."""
    keys = yaml.safe_load((ROOT / "configs" / "profiles" / "demo.yaml").read_text())
    keys |= {"tp": 1, "gpu-kv-gb": GPU_TOKENS / 1000, "kv-bytes-per-token": 10**6, "dram-gb": 100}
    keys |= {"max-model-len": 2000, "step-s": 0.001, "prefill-token-s": 1e-6, "host-link-gb-s": 10**5}
    (tmp_path / "profile.yaml").write_text(yaml.safe_dump(keys))
    return tmp_path / "profile.yaml"


@pytest.fixture
def faulty(tmp_path, profile):
    """Starts a simulator with these faults, and gives its URL. What it prints goes to faulty.log."""
    with contextlib.ExitStack() as stack:

        def start(faults, *flags):
            words = [
                sys.executable,
                ROOT / "tests" / "faulty.py",
                "sim",
                "--port",
                0,
                "--profile",
                profile,
                *flags,
            ]
            log = stack.enter_context((tmp_path / "faulty.log").open("w"))
            streams = {"stdout": log, "stderr": subprocess.PIPE, "text": True}
            process = subprocess.Popen(list(map(str, words)), env=os.environ | {"FAULTS": faults}, **streams)
            stack.enter_context(process)
            stack.callback(process.terminate)
            return re.search(r"http://\S+", process.stderr.readline())[0]

        yield start


def proofs(result, place=0):
    return [event["proof"] for event in result.lines("events", place) if event["event"] == "proof"]


@pytest.mark.slow
def test_a_tier_that_never_serves_is_found_before_the_window_for_each_backend_and_dcp(tmp_path, engines):
    flags = (
        "--model",
        "m",
        "--tp",
        2,
        "--dcp",
        "1,2",
        "--offload",
        "lmcache",
        "--dram-gb",
        100,
        "--conc",
        "1,2",
    )
    result = run(tmp_path, *flags, "--proof-budget", 90, env=engines | {"FAULTS": "never-serves"})
    seen = [(s["point"]["dcp"], s["valid"], s["host_tier_proven"]) for s in result.summaries]
    assert seen == [(1, True, True), (1, True, True), (2, False, False), (2, False, False)]
    assert (result.findings(2)["offload-broken"], result.lines("requests", 2)) == ("error", [])
    (proof,) = proofs(result, 2)
    assert proofs(result, 3) == [proof]  # one for each launch
    assert len(proof["probes"]) == 4
    assert min(probe["prompt_tokens"] for probe in proof["probes"]) >= 3 * proof["unit_tokens"] == 3 * 512


@pytest.mark.slow
def test_an_attached_tier_that_never_serves_is_found_without_a_reset(tmp_path, faulty):
    url = faulty("never-serves reset-pretends")
    result = run(tmp_path, "--url", url, "--proof-budget", 60)
    assert (result.status, result.findings()["offload-broken"], result.lines("requests")) == (1, "error", [])
    assert (tmp_path / "faulty.log").read_text() == ""


@pytest.mark.parametrize(
    ("faults", "flags", "tries"),
    [
        ("", (), ["reset"]),
        ("stores-late", (), ["reset", "reset"]),
        ("reset-silent", (), ["reset"]),
        ("reset-refused", (), ["pressure"]),
        ("reset-pretends", (), ["reset", "pressure"]),
        ("", ("--lazy-offload",), ["pressure"]),
    ],
)
@pytest.mark.slow
def test_a_working_tier_is_proven_and_each_point_starts_cold_whatever_a_reset_does(
    tmp_path, faulty, faults, flags, tries
):
    url = faulty(faults, *flags)
    result = run(tmp_path, "--url", url, "--reset-cache", "--proof-budget", 60, "--conc", "2,1")
    (proof,) = proofs(result)
    assert (proof["served"], [probe["after"] for probe in proof["probes"]]) == (True, tries)
    assert (result.status, result.findings().keys() - HARMLESS) == (0, set())
    assert result.lines("requests", 1)[0]["cached_tokens"] == 0


@pytest.mark.parametrize("budget_s", [0, 0.001])
@pytest.mark.slow
def test_without_a_proof_the_run_goes_on_and_host_hits_settle_it(tmp_path, faulty, budget_s):
    result = run(tmp_path, "--url", faulty(""), "--proof-budget", budget_s, "--conc", "1,9", traces=MANY)
    assert (result.status, result.findings(0)["offload-unproven"]) == (0, "unknown")
    assert [summary["host_tier_proven"] for summary in result.summaries] == [None, True]
    assert "offload-unproven" not in result.findings(1)


@pytest.mark.slow
def test_an_idle_tier_is_told_as_never_needed_too_small_or_broken(tmp_path, faulty):
    def idle(name, faults, flags, conc, traces):
        (folder := tmp_path / name).mkdir()
        result = run(
            folder,
            "--url",
            faulty(faults, *flags),
            "--reset-cache",
            "--conc",
            conc,
            traces=traces,
            duration_s=1,
        )
        assert result.status == 0
        return [code for code in result.findings() if code.startswith("offload")]

    assert idle("a", "", (), 1, [trace("t", [call(0, range(8)), call(0, range(9))])]) == [
        "offload-not-needed"
    ]
    assert idle("b", "", ("--dram-gb", 1), 9, MANY) == ["offload-too-small"]
    assert idle("c", "serves-once", ("--dram-gb", 40), 9, MANY) == ["offload-broken"]


def test_shares_come_from_the_tokens_by_source_whatever_other_counters_say(tmp_path, faulty):
    result = run(tmp_path, "--url", faulty("misleads"), "--reset-cache", "--conc", 9, traces=MANY)
    records, cache = result.lines("requests"), result.summary["cache"]
    cached_share = sum(r["cached_tokens"] for r in records) / sum(r["input_tokens"] for r in records)
    assert cache["gpu_share"] + cache["host_share"] == pytest.approx(cached_share)
    assert (cache["host_share"] > 0.1, result.findings().keys() - HARMLESS) == (True, set())


@pytest.mark.parametrize(
    ("fault", "code"),
    [({"FAKE_ENGINE": "sidecar-dies"}, "process-died"), ({"FAULTS": "degraded"}, "offload-lost")],
)
@pytest.mark.slow
def test_a_lost_sidecar_makes_the_point_invalid_though_the_engine_serves_on(tmp_path, engines, fault, code):
    flags = ("--model", "m", "--tp", 2, "--dcp", 2, "--offload", "lmcache", "--dram-gb", 100)
    result = run(tmp_path, *flags, env=engines | fault, duration_s=1)
    assert (result.status, result.findings()[code]) == (1, "error")


@pytest.mark.slow
def test_the_unseen_sidecar_of_an_attached_server_must_outlive_the_window(tmp_path, faulty):
    url = faulty("serves-once passes-for-real", "--offload", "lmcache")
    result = run(tmp_path, "--url", url, "--proof-budget", 60)
    assert [proof["served"] for proof in proofs(result)] == [True, False]
    assert (result.status, result.findings()["offload-lost"]) == (1, "error")


@pytest.mark.slow
def test_without_a_proof_early_hits_do_not_vouch_for_an_unseen_sidecar(tmp_path, faulty):
    url = faulty("serves-once passes-for-real", "--offload", "lmcache")
    result = run(tmp_path, "--url", url, "--proof-budget", 0, "--conc", 9, traces=MANY, duration_s=2.5)
    assert "outlived the window" in result.message("offload-unproven")


def test_a_config_of_3_84_with_counters_of_1_4_is_invalid(tmp_path, faulty):
    kimi = ("--model", "Kimi-K3", "--draft-tokens", 7, "--draft-sample-method", "probabilistic")
    url = faulty("accepts-1.4", *kimi, "--offload", "none")
    result = run(tmp_path, "--url", url, traces=TALK)
    assert result.summary["acceptance"] == {
        "golden": 3.84,
        "configured": 3.84,
        "measured": pytest.approx(1.4, abs=0.05),
    }
    assert (result.status, result.findings()["acceptance-mismatch"]) == (1, "error")
    assert check("--url", url)[:2] == (1, {"acceptance-mismatch": "error"})


def test_real_acceptance_at_the_golden_mean_is_told_by_its_positions(tmp_path, faulty):
    result = run(tmp_path, "--url", faulty("decays", *DSV4, "--offload", "none"), traces=TALK, duration_s=1)
    assert "decay by position like real ones" in result.message("acceptance-mismatch")


@pytest.mark.parametrize(("faults", "level"), [("", None), ("decays", "error"), ("accepts-1.4", "error")])
@pytest.mark.slow
def test_without_dev_mode_the_counters_tell_how_drafts_are_accepted(tmp_path, faulty, faults, level):
    url = faulty(f"no-dev-mode {faults}", *DSV4, "--offload", "none")
    assert check("--url", url)[1]["acceptance-unknown"] == "unknown"
    run(tmp_path, "--url", url, "--conc", 2, traces=TALK, duration_s=1)
    _, found, said = check("--url", url)
    assert (found.get("acceptance-not-golden"), found.get("acceptance-unknown")) == (level, None), said
