"""When agentbench itself is killed, or runs out of memory."""

import os
import subprocess
import sys

import psutil
import pytest
from support import ROOT, command, marked_processes, run_flags, started, wait_for


def test_no_process_of_a_server_outlives_a_kill_of_its_guard_and_the_harness(tmp_path, engines):
    """The stand-in leaves a worker in a session of its own, and with no parent."""
    arguments = command("run", "--model", "m", *run_flags(tmp_path))
    env = os.environ | engines | {"FAKE_ENGINE": "hangs"}
    with subprocess.Popen(arguments, env=env) as harness, subprocess.Popen(["sleep", "60"]) as neighbour:
        (log,) = wait_for(lambda: [p for p in tmp_path.glob("out/*/engine.log") if p.stat().st_size])
        engine = psutil.Process(started(log)["pid"])
        wait_for(lambda: engine.name() == "sleep")
        guard = engine.parent()
        guard.suspend()  # so that neither sees the other go
        harness.kill()
        guard.kill()
        try:
            wait_for(lambda: not marked_processes(tmp_path), timeout_s=10)
            assert neighbour.poll() is None
        finally:
            neighbour.kill()


FAILING_TO_READ = """
import os
from agentbench.cli.main import main
from agentbench.inputs import load
os.sched_getaffinity = lambda _: range(2)
load._FEWEST_BYTES_TO_SHARE = {fewest_bytes}
load.read_run = lambda _: {fault}
main()
"""


@pytest.mark.parametrize(
    ("fault", "fewest_bytes"),
    [
        ("bytearray(2**60)", 2**60),
        pytest.param("bytearray(2**60)", 0, marks=pytest.mark.slow),
        pytest.param("os.kill(os.getpid(), 9)", 0, marks=pytest.mark.slow),
    ],
    ids=["here", "in a worker", "a killed worker"],
)
def test_running_out_of_memory_is_no_failed_gate(fault, fewest_bytes):
    stored, code = ROOT / "tests" / "format1", FAILING_TO_READ.format(fault=fault, fewest_bytes=fewest_bytes)
    arguments = [sys.executable, "-c", code, "compare", stored, stored, "--fail-on-regression", "5"]
    done = subprocess.run(arguments, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr.count("\n"), "Memory ran out" in done.stderr) == (2, 1, True)
