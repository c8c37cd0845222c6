"""Attaching to simulated workers that someone else put behind the real vllm-router."""

import contextlib
import json
import socket
import subprocess
import urllib.request

import pytest
from support import (
    cli,
    compare,
    conversation,
    evaluate,
    levels,
    refusal,
    run,
    run_flags,
    wait_for,
    workers,
    write_config,
    write_task,
)

from agentbench.serving.processes import find_program

pytestmark = pytest.mark.cluster

TRACES = [conversation(name, 200) for name in "abcd"]


@contextlib.contextmanager
def router(*flags):
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as two:
        port, metrics_port = (str(listener.getsockname()[1]) for listener in (one, two))
    ours = ("--port", port, "--prometheus-port", metrics_port, "--worker-startup-check-interval", "1")

    def is_up():
        with (
            contextlib.suppress(OSError),
            urllib.request.urlopen(f"http://127.0.0.1:{port}/health", timeout=5),
        ):
            return True

    with subprocess.Popen(
        [*find_program("vllm-router", {}), *ours, "--policy", "consistent_hash", *flags]
    ) as process:
        try:
            wait_for(is_up)
            yield f"127.0.0.1:{port}"
        finally:
            process.kill()


def metrics(*urls):
    return [word for url in urls for word in ("--metrics-url", url)]


@pytest.fixture(scope="module")
def prefill(simulator):
    return simulator("--role", "prefill", "--tp", 4, "--offload", "none")


@pytest.fixture(scope="module")
def decode(simulator):
    return simulator("--role", "decode", "--tp", 2, "--offload", "none", "--draft-tokens", 3)


def test_roles_and_sizes_come_from_the_workers_and_no_prompt_counts_twice(tmp_path, prefill, decode):
    with router("--vllm-pd-disaggregation", "--prefill", prefill, "--decode", decode) as url:
        result = run(
            tmp_path,
            "--url",
            url,
            *metrics(f"{decode}/metrics", prefill),
            "--conc",
            4,
            traces=TRACES,
            duration_s=2,
        )
        for urls, words in (
            ((decode,), "needs every worker"),
            ((prefill, decode, f"{decode}/"), "twice"),
            ((prefill, decode, decode.replace("127.0.0.1", "localhost")), "twice"),
            ((url,), "not a router's"),
            ((f"both={prefill}",), "prefill=URL or decode=URL"),
        ):
            assert words in refusal("run", "--url", url, *metrics(*urls))
        swapped = metrics(f"Prefill={decode}", f"decode={prefill}")
        wrong = cli("run", "--url", url, *swapped, "--out", tmp_path / "swapped")
    summary, tokens = result.summary, result.summary["tokens"]
    assert (result.status, summary["point"]["gpus"], summary["simulated"]) == (0, 6, True)
    assert (tokens["input"], tokens["output"]) == (tokens["server_input"], tokens["server_output"])
    assert (summary["cache"]["host_share"], summary["transfer"]["computed_tokens"]) == (0, 0)
    assert summary["acceptance"]["measured"] == pytest.approx(2.49, abs=0.03)
    assert (wrong.returncode, "prefill1: It is set up as a decode worker" in wrong.stdout) == (1, True)
    assert cli("export", result.out, "--out", tmp_path / "agg.json").returncode == 0
    exported = json.loads((tmp_path / "agg.json").read_text())
    exported = exported[0] if isinstance(exported, list) else exported
    assert [exported[key] for key in ("disagg", "tp", "num_prefill_gpu", "num_decode_gpu")] == [True, 6, 4, 2]
    assert cli("report", tmp_path / "agg.json", "--out", tmp_path / "agg.html").returncode == 0


def test_a_decode_worker_that_computes_the_prompts_again_makes_the_point_invalid(tmp_path, simulator, decode):
    sends_no_kv = simulator("--offload", "none")
    with router("--vllm-pd-disaggregation", "--prefill", sends_no_kv, "--decode", decode) as url:
        result = run(tmp_path, "--url", url, *metrics(f"prefill={sends_no_kv}", decode), traces=TRACES)
        task = write_task(tmp_path, {"Say it. " * 50: "token"})
        plain = simulator("--role", "decode", "--offload", "none")
    with router("--vllm-pd-disaggregation", "--prefill", sends_no_kv, "--decode", plain) as url:
        flags = ("--task", task, "--max-tokens", 4, "--out", tmp_path / "eval")
        status, scored = evaluate("--url", url, *metrics(f"prefill={sends_no_kv}", plain), *flags)
    assert (status, scored["score"], levels(scored)["transfer-broken"]) == (1, 1, "error")
    assert (result.summary["requests"]["failed"], result.summary["transfer"]["received_tokens"]) == (0, 0)
    assert (result.status, result.findings()["transfer-broken"]) == (1, "error")


def test_a_worker_left_out_makes_the_point_invalid(tmp_path, simulator):
    one, two = (simulator("--offload", "none", "--tp", tp) for tp in (1, 2))
    with router("--worker-urls", one, two) as url:
        result = run(tmp_path, "--url", url, *metrics(one), "--conc", 16, traces=TRACES)
    assert (result.status, result.findings()["counters-differ"]) == (1, "error")


def test_replicas_on_this_machine_are_summed_and_keep_their_conversations(tmp_path):
    rows = [{**workers(count, 0), "conc-list": [8]} for count in (1, 2)]
    config = write_config(tmp_path, *rows, framework="simulator", multinode=True)
    done = cli("run", config, *run_flags(tmp_path, TRACES, duration_s=2), "--json")
    alone, both = json.loads(done.stdout)
    assert (done.returncode, alone["point"]["gpus"], both["point"]["gpus"]) == (0, 1, 2)
    assert both["tokens"]["input"] == both["tokens"]["server_input"]
    assert both["cache"]["gpu_share"] == pytest.approx(both["cache"]["ideal_share"], abs=0.03)
    assert compare(tmp_path / "out").rows
