import contextlib
import os
import re
import shlex
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
import uvloop
from hypothesis import settings
from support import ROOT, command, marked_processes, write_machine

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
# The tests start agentbench hundreds of times, and each start would compile it again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
# Its idle threads spin, on the cores that the other tests need.
os.environ["OPENBLAS_NUM_THREADS"] = "1"


def pytest_asyncio_loop_factories():
    return {"uvloop": uvloop.new_event_loop}  # as the command line has it


@pytest.fixture(autouse=True)
def _no_keys_of_the_developer(monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    monkeypatch.delenv("VLLM_API_KEY", raising=False)


@pytest.fixture(scope="session", autouse=True)
def _no_state_of_the_developer(tmp_path_factory):
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture(scope="session")
def test_data():
    folder = os.environ.get("AGENTBENCH_TEST_DATA")
    if not folder:
        pytest.skip("AGENTBENCH_TEST_DATA is not set; see docs/architecture.md")
    return Path(folder)


@pytest.fixture(scope="session")
def weka(test_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("weka")
    with tarfile.open(test_data / "weka" / "traces.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder / "traces"


@pytest.fixture(scope="module")
def simulator():
    """Starts `agentbench sim` with these flags, and gives its URL."""
    with contextlib.ExitStack() as stack:

        def start(*flags):
            process = subprocess.Popen(command("sim", "--port", 0, *flags), stderr=subprocess.PIPE, text=True)
            stack.enter_context(process)
            stack.callback(process.terminate)
            return re.search(r"http://\S+", process.stderr.readline())[0]

        yield start


@pytest.fixture
def engines(tmp_path):
    """Variables under which `vllm` and `lmcache` are stand-ins. No process of theirs may outlive the test."""
    (programs := tmp_path / "bin").mkdir()
    for name in ("vllm", "lmcache"):
        start = shlex.join([sys.executable, str(ROOT / "tests" / "fake_engine.py"), name])
        (programs / name).write_text(f'#!/bin/sh\nexec {start} "$@"\n')
        (programs / name).chmod(0o755)
    # The engine's Python, which is asked about its machine.
    (programs / "python3").write_text(f"#!/bin/sh\ncat {shlex.quote(str(write_machine(tmp_path)))}\n")
    (programs / "python3").chmod(0o755)
    yield {
        "PATH": f"{programs}:{os.environ['PATH']}",
        "AGENTBENCH_TEST_MARK": str(tmp_path),
        "HF_HUB_OFFLINE": "1",
    }
    left = marked_processes(tmp_path)
    for process in left:
        process.kill()
    assert not left
