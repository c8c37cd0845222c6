"""Launching and ending servers, with stand-ins for the engines. tests/engine has the real ones."""

import json
import subprocess
import sys

import pytest
from scripted import Scripted
from support import (
    HARMLESS,
    cli,
    flag,
    levels,
    offloading,
    plan,
    refusal,
    run,
    run_flags,
    started,
    wait_for,
    write_config,
    write_machine,
)

import agentbench
from agentbench.core.endpoint import Endpoint, open_session
from agentbench.core.errors import LaunchError
from agentbench.core.point import Point
from agentbench.core.service import Service, Site
from agentbench.engines.vllm.launch import environment
from agentbench.serving.processes import Process, wait_until_healthy

MODEL = "deepseek-ai/DeepSeek-V4-Pro"


@pytest.mark.slow
def test_each_point_gets_the_server_that_its_label_names(tmp_path, engines):
    geometry = ["--tp", 8, "--dcp", 8, "--offload", "None, vllm-simple,LMCACHE", "--dram-gb", 2399]
    extra = ["--block-size", "1536", "--speculative_config.attention_backend=TRITON"]
    result = run(tmp_path, "--model", MODEL, *geometry, "--draft-tokens", 3, engine_args=extra, env=engines)
    none, simple, lmcache = (started(result.folder(place) / "engine.log") for place in range(3))
    sidecar = started(result.folder(2) / "lmcache.log")["argv"]

    assert [s["point"]["name"] for s in result.summaries] == [
        f"deepseek-v4-pro_tp8_dcp8_{offload}_k3_c1_r1" for offload in ("none", "vllm-simple", "lmcache")
    ]
    assert "--kv-transfer-config" not in none["argv"]
    assert json.loads(flag(simple["argv"], "--kv-transfer-config"))["kv_connector_extra_config"] == {
        "cpu_bytes_to_use_per_rank": 299_875_000_000,
        "lazy_offload": False,
    }
    assert float(flag(sidecar, "--l1-size-gb")) == pytest.approx(2399e9 / 2**30)
    assert flag(sidecar, "--chunk-size") == "12288"
    assert json.loads(flag(lmcache["argv"], "--speculative-config")) == {
        "attention_backend": "TRITON",
        "method": "mtp",
        "num_speculative_tokens": 3,
        "rejection_sample_method": "synthetic",
        "synthetic_acceptance_length": 2.49,
    }
    assert (flag(none["argv"], "--host"), none["VLLM_SERVER_DEV_MODE"], none["DO_NOT_TRACK"]) == (
        "127.0.0.1",
        "1",
        "1",
    )
    assert json.loads((result.folder(2) / "point.json").read_text())["commands"] == [sidecar, lmcache["argv"]]
    assert {sample["source"] for sample in result.lines("server", 2)} == {"engine", "lmcache"}
    for summary in result.summaries:
        assert levels(summary).keys() <= HARMLESS


@pytest.mark.parametrize(
    ("version", "groups", "sessions"),
    [("0.5.0", False, False), ("0.5.1", True, False), ("0.5.5", True, False), ("0.5.6", True, True)],
)
@pytest.mark.slow
def test_lmcache_gets_the_flags_that_its_release_has(tmp_path, engines, version, groups, sessions):
    write_machine(tmp_path, versions={"lmcache": version})
    flags = "--model", "m", "--offload", "lmcache", "--dram-gb", 100, "--proof-budget", 0
    sidecar = started(run(tmp_path, *flags, env=engines).folder() / "lmcache.log")["argv"]
    assert ("--separate-object-groups" in sidecar, "--session-ttl-seconds" in sidecar) == (groups, sessions)
    assert flag(sidecar, "--l1-init-size-gb") == "94"


def test_queues_and_slow_loads_outlast_no_default_and_the_config_has_the_last_word(tmp_path):
    own = {"args": {"separate-object-groups": False}}, {"args": {"default-kv-lease-ttl": "5m"}}
    rows = offloading("mooncake"), offloading("lmcache", **own[0]), offloading("mooncake", **own[1])
    usual, lmcache, leased = plan(write_config(tmp_path, *rows, server={"ready-timeout": 900}))
    master, engine = usual["commands"]
    assert json.loads(flag(engine, "--kv-transfer-config"))["kv_load_failure_policy"] == "recompute"
    assert [flag(one, "--default_kv_lease_ttl") for one in (master, leased["commands"][0])] == ["60000", "5m"]
    assert [word for word in lmcache["commands"][0] if "groups" in word] == ["--no-separate-object-groups"]
    assert usual["env"]["VLLM_ENGINE_READY_TIMEOUT_S"] == "900"


def test_a_chunk_that_the_sidecar_has_rounded_up_contradicts_the_label(tmp_path, engines):
    flags = "--model", "m", "--offload", "lmcache", "--dram-gb", 1, "--chunk-size", 512
    result = run(tmp_path, *flags, env=engines | {"FAKE_ENGINE": "rounds-chunk"})
    assert "chunk size 512, but the server runs with 1536" in result.message("label-contradicted")


def test_dev_mode_is_off_beyond_loopback():
    modes = [
        environment(Point(model="m", scenario="s", conc=1), Site(host))["VLLM_SERVER_DEV_MODE"]
        for host in ("::1", "0.0.0.0", "node7")
    ]
    assert modes == ["1", "0", "0"]


def test_secrets_reach_the_engine_but_no_result_or_log(tmp_path, engines):
    secrets = ["hf_abcdefghij", "key-for-the-engine", "inside-some-json"]
    extra = ["--api-key", secrets[1], "--model-loader-extra-config", json.dumps({"aws_secret": secrets[2]})]
    result = run(tmp_path, "--model", "m", engine_args=extra, env=engines | {"HF_TOKEN": secrets[0]})
    written = result.stderr + "".join(path.read_text() for path in result.folder().iterdir())
    assert started(result.folder() / "engine.log")["HF_TOKEN"] == "***"
    assert [secret for secret in secrets if secret in written] == []


def test_a_server_that_contradicts_its_label_is_stopped_before_the_window(tmp_path, engines):
    result = run(
        tmp_path, "--model", "m", "--tp", 8, "--dcp", 8, env=engines | {"FAKE_ENGINE": "ignores-dcp"}
    )
    assert "DCP 8, but the server runs with 1" in result.message("label-contradicted")
    assert (result.status, result.lines("requests")) == (1, [])


def test_an_engine_that_exits_gives_one_message_with_the_end_of_its_log(tmp_path, engines):
    flags = ["--model", "m", "--offload", "lmcache", "--dram-gb", 1, "--conc", "1,2", *run_flags(tmp_path)]
    done = cli("run", *flags, env=engines | {"FAKE_ENGINE": "exits"})
    assert (done.returncode, done.stdout, done.stderr.count("error: ")) == (1, "", 1)
    assert "`vllm serve m` exited with status 1 while starting" in done.stderr
    assert "OutOfMemoryError: on rank 3" in done.stderr
    assert "RuntimeError: see above\n\nThe report is" in done.stderr
    assert "exited with status 1" in (tmp_path / "out" / "report.html").read_text()
    summaries = map(agentbench.read_summary, (tmp_path / "out").glob("*/"))
    assert list(map(levels, summaries)) == [{"launch-failed": "error"}] * 2


def test_a_broken_trace_is_found_before_any_launch(tmp_path, engines):
    flags = run_flags(tmp_path)
    (tmp_path / "traces.jsonl").write_text("{")
    assert "traces.jsonl:1" in refusal("run", "--model", "m", *flags, env=engines)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("pages", "words"), [({"/health": b""}, "not the process that answers"), ({}, "not healthy")]
)
async def test_only_our_own_child_counts_as_healthy(tmp_path, pages, words):
    with Scripted(pages=pages) as stranger:
        port = int(stranger.url.rpartition(":")[2])
        process = Process(
            Service("engine", "sleep", ["sleep", "600"], "127.0.0.1", port, "/health"), tmp_path
        )
        try:
            async with open_session() as session:
                with pytest.raises(LaunchError, match=words):
                    await wait_until_healthy(
                        process, [process], Endpoint(session, stranger.url), timeout_s=0.3
                    )
        finally:
            await process.stop()


def test_a_server_that_ignores_sigterm_is_killed(tmp_path):
    guard = "from agentbench.serving import guard; import sys; guard.TERMINATE_WAIT_S = 0.2; "
    guard += "sys.exit(guard.guard(sys.argv[1], ['sh', '-c', 'trap \"\" TERM; echo up; sleep 600']))"
    log = tmp_path / "log"
    with subprocess.Popen([sys.executable, "-c", guard, log], stdin=subprocess.PIPE) as process:
        wait_for(lambda: log.exists() and log.read_text())
    assert process.returncode == 137


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--tp 8 --dcp 3", "does not divide"),
        ("--offload lmcash", "Did you mean lmcache?"),
        ("--offload lmcache", "needs --dram-gb"),
        ("--conc 1,024", "024 is not one"),
        ("--tp 8 --dcp 8 --offload lmcache --dram-gb 1 --chunk-size 256 -- --block-size 1536", "12,288"),
        ("-- --tensor_parallel_size=4", "Use --tp"),
        ("-- -dcp 2", "Use --dcp"),
        ("-- --kv-transfer-config.kv_connector X", "Use --offload"),
        ("-- --kv-offloading-s 8", "Use --offload"),
        ("--draft-tokens 3 -- -sc.synthetic_acceptance_length 4", "golden curve"),
        ("-- --max-model-len 100", "too long for the context limit"),
    ],
)
def test_what_cannot_run_as_labelled_is_refused_before_launch(tmp_path, engines, flags, words):
    assert words in refusal("run", "--model", MODEL, *run_flags(tmp_path), *flags.split(), env=engines)
    assert not (tmp_path / "out").exists()
