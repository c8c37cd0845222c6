"""A sweep that is cut short, and --resume."""

import json
import os
import resource
import signal
import subprocess

import pytest
from scripted import Scripted
from support import (
    command,
    conversation,
    levels,
    marked_processes,
    offloading,
    read_lines,
    run,
    run_flags,
    started,
    wait_for,
    write_config,
    write_machine,
)

import agentbench

FIRST, SECOND = "e_tp1_dcp1_lmcache_c1_r1", "e_tp1_dcp1_lmcache_c4_r1"
BRIEF = {"duration_s": 0.2}


def kill(name):
    return lambda harness, out: os.kill(started(out / FIRST / f"{name}.log")["pid"], signal.SIGKILL)


def send(number):
    return lambda harness, out: harness.send_signal(number)


def fill_the_disk(harness, out):
    """From now on its writes fail, some of them halfway."""
    size = (out / SECOND / "requests.jsonl").stat().st_size + 100
    resource.prlimit(harness.pid, resource.RLIMIT_FSIZE, (size, size))


@pytest.mark.parametrize(
    ("cut", "status", "code"),
    [
        (send(signal.SIGINT), 130, "unfinished"),
        (send(signal.SIGTERM), 130, "unfinished"),
        (send(signal.SIGKILL), -9, "unfinished"),
        (kill("engine"), 1, "process-died"),
        (kill("lmcache"), 1, "process-died"),
        (fill_the_disk, 1, "unfinished"),
    ],
    ids=["ctrl-c", "sigterm", "sigkill", "engine", "sidecar", "full-disk"],
)
@pytest.mark.slow
def test_a_sweep_cut_short_loses_nothing_and_resume_finishes_it(tmp_path, engines, cut, status, code):
    groups = [
        {
            "dram-gb": 1,
            "duration": duration_s,
            "search-space": [{"tp": 1, "conc-list": [conc], **offloading("lmcache")}],
        }
        for conc, duration_s in ((1, 0.2), (4, 2))
    ]
    config = write_config(tmp_path, scenarios={"agentic-coding": groups}, server={"kv-block-size": 64})
    out = tmp_path / "out"
    arguments = command("run", config, *run_flags(tmp_path, **BRIEF))
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(arguments, env=os.environ | engines, **quiet) as harness:
        records = out / SECOND / "requests.jsonl"
        finished = wait_for(lambda: records.exists() and records.read_text().count("\n"))
        cut(harness, out)
        assert "Traceback" not in harness.communicate(timeout=60)[1]
    assert harness.returncode == status
    wait_for(lambda: not marked_processes(tmp_path), timeout_s=30 if status == -9 else 0)

    summary = agentbench.read_summary(out / SECOND)
    assert (summary["valid"], levels(summary)[code]) == (False, "error")
    assert summary["requests"]["ok"] >= finished
    assert not any(json.loads(path.read_text())["valid"] for path in (out / SECOND).glob("summary.json"))

    kept, lost = (out / FIRST / "requests.jsonl").read_bytes(), records.read_bytes()
    result = run(tmp_path, config, "--resume", env=engines, **BRIEF)
    assert (result.status, [summary["valid"] for summary in result.summaries]) == (0, [True, True])
    assert (out / FIRST / "requests.jsonl").read_bytes() == kept
    assert (out / "attempts" / f"{SECOND}.1" / "requests.jsonl").read_bytes() == lost


@pytest.mark.slow
def test_resume_runs_only_what_is_missing_or_changed(tmp_path, engines):
    def resume(*rows, settings=BRIEF, env=engines, **entry):
        result = run(tmp_path, write_config(tmp_path, *rows, **entry), "--resume", env=env, **settings)
        assert result.status == 0, result.summaries
        return result.stderr

    assert "0 of 1 points are done" in resume({})
    (folder,) = (tmp_path / "out").glob("*/")
    (folder / "summary.json").write_text('{"valid": false}')  # the records decide, not this
    assert "1 of 2 points are done" in resume({"conc-list": [1, 2]}, server={"ready-timeout": 99})
    write_machine(tmp_path, available_bytes="the probe fails")
    assert "1 of 1 points are done" in resume({})
    write_machine(tmp_path)
    assert "since its environment changed" in resume({}, env=engines | {"VLLM_ROCM_USE_AITER": "1"})
    assert "since its point changed" in resume({"server": {"env": {"MINE": "1"}}})
    write_machine(tmp_path, versions={"vllm": "0.34.0"})
    assert "since its engine's version changed" in resume({"conc-list": [2]})
    other = BRIEF | {"traces": [conversation("t", 49)]}
    assert "since its traces changed" in resume({"conc-list": [2]}, settings=other)
    attempts = sorted((tmp_path / "out" / "attempts").iterdir())
    assert [path.name[-7:] for path in attempts] == ["c1_r1.1", "c1_r1.2", "c2_r1.1", "c2_r1.2"]
    assert all(read_lines(path / "requests.jsonl") for path in attempts)


def test_a_point_stands_only_with_its_seed_and_its_scenario(tmp_path):
    with Scripted() as server:

        def resume(seed, **scenario):
            return run(tmp_path, "--url", server.url, "--resume", "--seed", seed, **BRIEF, **scenario).stderr

        assert "0 of 1 points are done" in resume(1)
        assert "1 of 1 points are done" in resume(1)
        assert "since its seed changed" in resume(2)
        assert "since its scenario changed" in resume(2, pause_cap_s=60)
