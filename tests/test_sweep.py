"""Running a config's points, with stand-ins for the engines."""

import asyncio
import json
import os
import subprocess

import pytest
from scripted import Scripted
from support import (
    command,
    offloading,
    refusal,
    run,
    run_flags,
    started,
    wait_for,
    write_config,
    write_machine,
)

from agentbench.core.point import Point
from agentbench.runner import launch
from agentbench.runner.target import Target


def engine_pids(result):
    return [started(result.folder(place) / "engine.log")["pid"] for place in range(len(result.summaries))]


def manifest(result, place=0):
    return json.loads((result.folder(place) / "point.json").read_text())


@pytest.mark.slow
def test_one_launch_serves_equal_commands_and_repeats_interleave_with_one_seed(tmp_path, engines):
    config = write_config(tmp_path, {}, offloading("vllm-simple"), {"conc-list": [2]})
    result = run(tmp_path, config, "--repeats", 2, "--seed", 7, env=engines, duration_s=0.2)
    points = [(s["point"]["offload"], s["point"]["conc"], s["point"]["repeat"]) for s in result.summaries]
    pids = engine_pids(result)
    assert points == [(o, c, r) for r in (1, 2) for o, c in (("none", 1), ("none", 2), ("vllm-simple", 1))]
    assert [pids.index(pid) for pid in pids] == [0, 0, 2, 3, 3, 5]
    assert {manifest(result, place)["seed"] for place in range(6)} == {7}
    assert result.lines("requests", 1)[0]["cached_tokens"] == 0


@pytest.mark.slow
def test_fresh_server_launches_for_every_point(tmp_path, engines):
    result = run(tmp_path, write_config(tmp_path, {"conc-list": [1, 2]}), "--fresh-server", env=engines)
    assert len(set(engine_pids(result))) == 2


@pytest.mark.slow
def test_dp_conversations_keep_to_one_rank_and_a_server_not_known_to_be_idle_is_replaced(tmp_path, engines):
    config = write_config(tmp_path, {"tp": 2, "ep": 2, "dp-attn": True, "conc-list": [4, 1]})
    result = run(tmp_path, config, env=engines | {"FAKE_ENGINE": "no-evidence"})
    sent = [line.split()[1:] for line in (result.folder() / "engine.log").read_text().splitlines()[1:]]
    assert len(sent) > 4
    assert sorted(rank for rank, _ in set(map(tuple, sent))) == ["0", "0", "1", "1"]
    assert len(set(engine_pids(result))) == 2


@pytest.mark.parametrize(("readings", "idle"), [([2, 1, 0], True), ([1] * 99, False)])
async def test_a_server_is_idle_only_once_nothing_runs_or_waits(tmp_path, monkeypatch, readings, idle):
    monkeypatch.setattr(launch, "IDLE_WAIT_S", 5 if idle else 0.3)
    left = iter(readings)
    page = b"vllm:num_requests_running 0\nvllm:num_requests_waiting %d\n"
    with Scripted(pages={"/metrics": lambda: page % next(left)}) as server:
        attached = launch.Launch(Target(url=server.url), Point(model="m", scenario="s", conc=1), tmp_path)
        assert await attached.becomes_idle(asyncio.Event()) is idle
    assert (next(left, None) is None) is idle


@pytest.mark.parametrize(("flags", "count"), [([], 2), (["--fail-fast"], 1)])
def test_a_failed_point_stops_the_sweep_only_with_fail_fast(tmp_path, engines, flags, count):
    config = write_config(tmp_path, {"server": {"env": {"FAKE_ENGINE": "exits"}}}, {"conc-list": [2]})
    result = run(tmp_path, config, *flags, env=engines)
    assert (result.status, result.findings(0), len(result.summaries)) == (
        1,
        {"launch-failed": "error"},
        count,
    )
    assert all(summary["requests"]["ok"] for summary in result.summaries[1:])


@pytest.mark.parametrize(
    ("server", "words"),
    [
        ({"expect-log": ["Simulated server", "Using AITER"]}, "no log has `Using AITER`"),
        ({"ready-timeout": 0.3, "env": {"FAKE_ENGINE": "hangs"}}, "not healthy after 0.3 s"),
    ],
)
def test_a_start_that_is_not_as_the_config_expects_fails(tmp_path, engines, server, words):
    assert words in run(tmp_path, write_config(tmp_path, {}, server=server), env=engines).message(
        "launch-failed"
    )


def test_a_prefix_that_passes_on_no_variables_still_gives_the_engine_its_own(tmp_path, engines):
    prefix = ["env", "-i", *(f"{name}={value}" for name, value in engines.items())]
    server = {"command-prefix": prefix, "env": {"MINE": "two words", "HF_TOKEN": "hf_not_for_ps"}}
    result = run(tmp_path, write_config(tmp_path, offloading("lmcache"), server=server), env=engines)
    for log in ("engine.log", "lmcache.log"):
        expected = {"MINE": "two words", "DO_NOT_TRACK": "1", "HF_TOKEN": None}
        assert started(result.folder() / log).items() >= expected.items()
    assert manifest(result)["versions"]["lmcache"] == "0.5.7.post1"
    assert "hf_not_for_ps" not in json.dumps(manifest(result))


@pytest.mark.slow
def test_a_launch_waits_for_gpu_memory_and_no_second_run_gets_the_folder(tmp_path, engines):
    write_machine(tmp_path, gpus=[[70, 80], [80, 80]])
    arguments = ["run", write_config(tmp_path, {}), *run_flags(tmp_path)]
    with subprocess.Popen(command(*arguments), env=os.environ | engines):
        try:
            wait_for(lambda: list(tmp_path.glob("out/*/point.json")))
            assert "Another run is using" in refusal(*arguments, "--resume", env=engines)
            assert not list(tmp_path.glob("out/*/engine.log"))
        finally:
            write_machine(tmp_path, gpus=[[0, 80], [80, 80]])  # the second GPU is a neighbour's
    (summary,) = tmp_path.glob("out/*/summary.json")
    assert json.loads(summary.read_text())["requests"]["ok"] > 0


@pytest.mark.slow
def test_fixed_length_requests_share_nothing(tmp_path, engines):
    groups = {"fixed-seq-len": [{"isl": 8192, "osl": 16, "search-space": [{"tp": 8, "conc-list": [2]}]}]}
    result = run(
        tmp_path,
        write_config(tmp_path, scenarios=groups),
        env=engines,
        duration_s=1.5,
        traces=False,
        shrink_tokens=4,
        output_tokens=2,
    )
    records = result.lines("requests")
    assert len(records) > 2
    assert {(r["input_tokens"], r["output_tokens"], r["cached_tokens"]) for r in records} == {(8198, 16, 0)}
    assert result.summary["cache"] == {"gpu_share": 0, "host_share": 0, "computed_share": 1, "ideal_share": 0}
