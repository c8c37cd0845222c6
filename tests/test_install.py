"""The installed package works away from the checkout. The git URL installs what is committed."""

import subprocess
import sys

import pytest
from support import ROOT

pytestmark = pytest.mark.install


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_backends_are_compared_in_an_empty_folder(tmp_path, source):
    programs, empty = tmp_path / "venv" / "bin", tmp_path / "empty"
    subprocess.run([sys.executable, "-m", "venv", programs.parent], check=True)
    package = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        subprocess.run([programs / "pip", "wheel", "-q", "--no-deps", "-w", tmp_path, ROOT], check=True)
        (package,) = tmp_path.glob("*.whl")
    subprocess.run([programs / "pip", "install", "-q", "--no-compile", package], check=True)
    empty.mkdir()
    flags = ["--offload", "none,vllm-simple", "--conc", "48", "--slo", "ttft.p90<=500ms", "--duration", "4"]
    flags += ["--draft-tokens", "3", "--client-procs", "2"] if source == "git" else []
    done = subprocess.run([programs / "agentbench", "run", *flags], cwd=empty, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "vllm-simple serves at least 48 agents" in done.stdout.replace(
        "Use vllm-simple: it", "vllm-simple"
    )
    assert len(list(empty.glob("results/*/*/summary.json"))) == 2
    assert "Agents served within" in next(empty.glob("results/*/report.html")).read_text()
