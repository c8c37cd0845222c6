"""Wrong claims and a killed sidecar, against real vLLM and LMCache."""

import contextlib
import json
import os
import subprocess
import urllib.request

import psutil
import pytest
from support import ROOT, check, cli, command, levels, marked_processes, read_lines, refusal, wait_for

from agentbench.serving.deployment import free_site, services_for
from agentbench.sweep.choices import Choices
from agentbench.sweep.config import expand_config

pytestmark = pytest.mark.engine
START_S = 900
# A slow CPU needs about 100 s to show that a tier is lost. If vLLM hangs, the test waits all of this.
PROOF_S = 240


def is_healthy(url):
    with contextlib.suppress(OSError), urllib.request.urlopen(url, timeout=5):
        return True


@contextlib.contextmanager
def started_by_hand(engine, folder):
    """The CPU config's LMCache point. Gives the engine's URL and the sidecar's process."""
    services = services_for(expand_config("cpu", Choices())[0][-1].point, free_site("127.0.0.1"))
    processes = []
    try:
        for service, route in zip(services, ("healthcheck", "health"), strict=True):
            with (folder / f"{service.name}.log").open("w") as log:
                env = os.environ | service.env | engine
                processes.append(psutil.Popen(service.command, env=env, stdout=log, stderr=log))
            url = f"http://127.0.0.1:{service.port}"
            page = f"{url}/{route}"
            wait_for(lambda page=page: is_healthy(page) or processes[-1].poll() is not None, START_S)
        yield url, processes[0]
    finally:
        # vLLM's workers rename themselves, which hides their variables.
        left = [
            *processes,
            *(child for p in processes if p.is_running() for child in p.children(recursive=True)),
        ]
        for process in left:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        for process in processes:
            process.wait()
        wait_for(lambda: not marked_processes(engine["AGENTBENCH_TEST_MARK"]))


def kill_in_the_window(arguments, out, find_sidecar, env):
    """Runs a point, kills the sidecar after its first measured request, and gives the status and summary."""
    words = command("run", *arguments, "--out", out, "--json")
    with subprocess.Popen(words, env=os.environ | env, stdout=subprocess.PIPE) as client:

        def is_measuring():
            return any(path.stat().st_size for path in out.glob("*/requests.jsonl"))

        wait_for(lambda: is_measuring() or client.poll() is not None, START_S)
        find_sidecar().kill()
        (summary,) = json.loads(client.communicate(timeout=START_S)[0])
    return client.returncode, summary


def test_an_attached_server_contradicts_wrong_claims_and_cannot_hide_a_dead_sidecar(tmp_path, engine, weka):
    with started_by_hand(engine, tmp_path) as (url, sidecar):
        scenario = tmp_path / "brief.yaml"
        scenario.write_text(
            (ROOT / "scenarios" / "cpu.yaml").read_text().replace("grace-s: 600", "grace-s: 30")
        )
        replay = ("--url", url, "--scenario", scenario, "--traces", weka, "--proof-budget", PROOF_S)
        true_claims = ("--offload", "lmcache", "--dcp", 1, "--acceptance-length", 3)
        assert check("--url", url, *true_claims)[:2] == (3, {"acceptance-no-curve": "unknown"})
        assert "has synthetic acceptance" in refusal("eval", "--url", url)
        for number, (flag, value, words) in enumerate(
            [
                ("--offload", "vllm-simple", "offload vllm-simple, but the server runs with lmcache"),
                ("--dcp", 2, "DCP 2, but the server runs with 1"),
                ("--acceptance-length", 2.5, "acceptance length 2.5, but the server runs with 3"),
            ]
        ):
            status, _, said = check("--url", url, flag, value)
            assert (status, words in said) == (1, True)
            done = cli("run", *replay, flag, value, "--out", tmp_path / str(number), "--json")
            assert (done.returncode, words in done.stdout) == (1, True)

        out = tmp_path / "killed"
        status, summary = kill_in_the_window(
            (*replay, "--duration", 40, "--reset-cache"), out, lambda: sidecar, {}
        )
        assert is_healthy(f"{url}/health")
    events = read_lines(out / summary["point"]["name"] / "events.jsonl")
    assert next(event["proof"]["served"] for event in events if event["event"] == "proof")
    # vLLM serves on, or hangs if the sidecar died during a lookup.
    errors = {code for code, level in levels(summary).items() if level == "error"}
    assert (status, bool(errors & {"offload-lost", "server-stalled"})) == (1, True)


def test_killing_the_sidecar_that_we_launched_makes_the_point_invalid(tmp_path, engine, weka):
    def sidecar():
        ours = marked_processes(engine["AGENTBENCH_TEST_MARK"])
        return next(p for p in ours if "--l1-size-gb" in p.cmdline() and not p.children())

    arguments = ("cpu", "--offload", "lmcache", "--traces", weka, "--proof-budget", 0)
    status, summary = kill_in_the_window(arguments, tmp_path, sidecar, engine)
    assert (status, levels(summary)["process-died"]) == (1, "error")
    assert not marked_processes(engine["AGENTBENCH_TEST_MARK"])
