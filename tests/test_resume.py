"""A sweep that is cut short, and --resume."""

import json
import os
import pty
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from aiohttp import web
from scripted import Scripted, plain
from support import (
    cli,
    command,
    conversation,
    levels,
    marked_processes,
    offloading,
    read_lines,
    refusal,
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
    assert "VLLM_ROCM_USE_AITER was not set, and is now 1" in resume(
        {}, env=engines | {"VLLM_ROCM_USE_AITER": "1"}
    )
    assert "server.env.MINE was not set, and is now 1" in resume({"server": {"env": {"MINE": "1"}}})
    write_machine(tmp_path, versions={"vllm": "0.34.0"})
    assert "vllm's version was 0.33.0+cu130, and is now 0.34.0" in resume({"conc-list": [2]})
    other = BRIEF | {"traces": [conversation("t", 49)]}
    assert ": traces was " in resume({"conc-list": [2]}, settings=other)
    attempts = sorted((tmp_path / "out" / "attempts").iterdir())
    assert [path.name[-7:] for path in attempts] == ["c1_r1.1", "c1_r1.2", "c2_r1.1", "c2_r1.2"]
    assert all(read_lines(path / "requests.jsonl") for path in attempts)


@pytest.mark.slow
def test_a_point_stands_only_with_its_seed_and_its_scenario(tmp_path):
    with Scripted() as server:

        def resume(seed, **scenario):
            return run(tmp_path, "--url", server.url, "--resume", "--seed", seed, **BRIEF, **scenario).stderr

        assert "0 of 1 points are done" in resume(1)
        assert "1 of 1 points are done" in resume(1)
        assert "seed was 1, and is now 2" in resume(2)
        assert "scenario.pause-cap-s was not set, and is now 60" in resume(2, pause_cap_s=60)


@pytest.fixture
def server():
    """It refuses the requests for which `server.refuses` holds."""
    with Scripted(lambda chat: web.Response(status=500) if server.refuses(chat) else plain(chat)) as server:
        server.refuses = lambda _: False
        yield server


def kept_commands():
    return Path(os.environ["XDG_STATE_HOME"], "agentbench")


def seeds(out):
    return [json.loads(path.read_text())["seed"] for path in sorted(out.glob("*/point.json"))]


def exported(out):
    """Each point's verdict and `outdated` finding, as compare and report get them."""
    rows = json.loads(cli("export", out, "--format", "inferencex", "--force").stdout)
    return [(row["agentbench"]["valid"], levels(row["agentbench"]).get("outdated")) for row in rows]


def on_a_terminal(answer, *arguments):
    ours, theirs = pty.openpty()
    os.write(ours, f"{answer}\n".encode())
    try:
        return subprocess.run(command(*arguments), stdin=theirs, capture_output=True, text=True, timeout=60)
    finally:
        os.close(ours)
        os.close(theirs)


@pytest.mark.slow
def test_a_bare_resume_continues_our_own_command_from_anywhere_and_nobody_else_s(tmp_path, server):
    out = run_flags(tmp_path, **BRIEF)[3]
    flags = ("--url", server.url, "--scenario", "scenario.yaml", "--traces", "traces.jsonl", "--seed", 7)
    server.refuses = lambda _: True
    assert cli("run", *flags, "--out", "out", cwd=tmp_path).returncode == 1
    server.refuses, asked = lambda _: False, len(server.chats)

    copy = shutil.copytree(out, tmp_path / "copy")
    other_user = {"XDG_STATE_HOME": str(tmp_path / "state")}
    assert "--seed 7" in refusal("run", "--resume", "--out", copy)
    assert "If you trust it" in refusal("run", "--resume", "--out", out, env=other_user)
    (manifest,) = out.glob("*/point.json")
    ours = manifest.read_text()
    manifest.write_text(ours.replace('"7"', '"8"'))  # another's folder, where ours was
    assert "If you trust it" in refusal("run", "--resume", "--out", out)
    manifest.write_text(ours)
    assert "records no command" in refusal("run", "--resume", "--out", tmp_path / "typo")
    assert len(server.chats) == asked

    done = cli("run", "--resume", "--out=../out", "--json", cwd=copy)
    assert (done.returncode, len(json.loads(done.stdout)), seeds(out)) == (0, 1, [7]), done.stderr


def test_a_bare_resume_cannot_know_a_secret(tmp_path, engines):
    run(
        tmp_path,
        "--model",
        "m",
        engine_args=["--api-key", "sk-never-kept"],
        env=engines | {"FAKE_ENGINE": "exits"},
    )
    said = refusal("run", "--resume", "--out", tmp_path / "out", env=engines)
    assert ("had a secret" in said, "--api-key '***'" in said) == (True, True)
    assert not any("sk-never-kept" in path.read_text() for path in kept_commands().iterdir())


@pytest.mark.slow
def test_a_point_stays_until_its_replacement_is_valid_and_is_then_taken_back(tmp_path, server):
    def resume(*flags):
        return run(tmp_path, "--url", server.url, "--resume", *flags, **BRIEF)

    out = resume("--seed", 7, "--repeats", 2).out
    server.refuses = lambda _: True
    assert (resume().status, seeds(out), exported(out)) == (1, [7, 7], [(True, "warning")] * 2)
    server.refuses = lambda _: False
    assert (resume().status, seeds(out), exported(out)) == (0, [42, 7], [(True, None), (False, "error")])
    asked = len(server.chats)
    assert "is taken back" in resume("--seed", 7).stderr
    assert (len(server.chats), seeds(out), exported(out)) == (asked, [7, 7], [(True, None)] * 2)


@pytest.mark.slow
def test_a_terminal_is_asked_first(tmp_path, server):
    out = tmp_path / "out"
    flags = ("run", "--url", server.url, *run_flags(tmp_path, **BRIEF), "--resume")
    assert "[y/N]" not in on_a_terminal("", *flags, "--seed", 7, "--offload", "none").stderr
    declined = on_a_terminal("", *flags, "--offload", "none")
    assert (declined.returncode, "seed was 7, and is now 42" in declined.stderr) == (2, True)
    assert "had --offload, which this one lacks" in on_a_terminal("n", *flags, "--seed", 7).stderr
    assert (seeds(out), exported(out), (out / "attempts").exists()) == ([7], [(True, None)], False)

    shutil.rmtree(kept_commands())  # as with a folder of the first release
    assert on_a_terminal("n", "run", "--resume", "--out", out).returncode == 2
    assert "1 of 1 points are done" in on_a_terminal("y", "run", "--resume", "--out", out).stderr
    assert (on_a_terminal("y", *flags, "--offload", "none").returncode, seeds(out)) == (0, [42])


@pytest.mark.slow
def test_resuming_a_part_leaves_the_folder_its_whole_command(tmp_path, server):
    for concs in ("1,2", "2"):
        out = run(tmp_path, "--url", server.url, "--resume", "--conc", concs, **BRIEF).out
    assert "2 of 2 points are done" in cli("run", "--resume", "--out", out).stderr


# The command line, killed just before its rename number argv[1].
KILLED_AT_A_RENAME = """
import itertools, os, sys
from agentbench.cli.main import main
last, count, rename = int(sys.argv.pop(1)), itertools.count(1), os.rename
os.rename = lambda *paths: os.kill(os.getpid(), 9) if next(count) == last else rename(*paths)
main()
"""


@pytest.mark.slow
@pytest.mark.parametrize("rename", [1, 2, 3, 4])
def test_a_kill_between_two_renames_loses_nothing_and_mixes_nothing(tmp_path, engines, rename):
    """One launch serves both points, and keeps its logs in the folder of the first."""
    out = tmp_path / "out"
    flags = ["run", write_config(tmp_path, {"conc-list": [1, 2]}), *run_flags(tmp_path, **BRIEF), "--resume"]
    assert cli(*flags, "--seed", 7, env=engines).returncode == 0
    killed = [sys.executable, "-c", KILLED_AT_A_RENAME, str(rename), *map(str, flags)]
    assert subprocess.run(killed, env=os.environ | engines, capture_output=True).returncode == -9
    wait_for(lambda: not marked_processes(tmp_path))
    assert len({seed for seed, (valid, _) in zip(seeds(out), exported(out), strict=True) if valid}) == 1
    for more, seed in ((("--seed", 7), 7), ((), 42)):
        done = cli(*flags, *more, env=engines)
        assert ("2 of 2 points are done" in done.stderr, seeds(out)) == (True, [seed] * 2), done.stderr
        assert exported(out) == [(True, None)] * 2
