"""The installed package works away from the checkout. The git URL installs what is committed."""

import json
import subprocess
import sys

import pytest
from support import ROOT

pytestmark = pytest.mark.install


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs_in_an_empty_folder(tmp_path, source):
    programs, empty = tmp_path / "venv" / "bin", tmp_path / "empty"
    subprocess.run([sys.executable, "-m", "venv", programs.parent], check=True)
    package = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        subprocess.run([programs / "pip", "wheel", "-q", "--no-deps", "-w", tmp_path, ROOT], check=True)
        (package,) = tmp_path.glob("*.whl")
    subprocess.run([programs / "pip", "install", "-q", package], check=True)
    empty.mkdir()
    flags = ["--conc", "1,32,72", "--json"] + (["--draft-tokens", "3"] if source == "git" else [])
    done = subprocess.run([programs / "agentbench", "run", *flags], cwd=empty, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    shares = [summary["cache"]["host_share"] for summary in json.loads(done.stdout)]
    assert shares[0] < shares[1] < shares[2]
    assert len(list(empty.glob("results/*/*/summary.json"))) == 3
