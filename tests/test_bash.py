"""What we work out of a script is what bash makes of it. These scripts are ours, and safe to run."""

import subprocess

import pytest
from support import ROOT

from agentbench.inferencex.checkout import Checkout
from agentbench.inferencex.follow import follow
from agentbench.shell.unknown import first_mark, place_of

ENV = {"CONC": "12", "TP": "8", "MODEL": "org/Model-FP4", "EMPTY": ""}
SCRIPTS = (ROOT / "tests" / "scripts.txt").read_text().split("\n---\n")


def worked_out(folder, script, **env):
    (folder / "benchmarks").mkdir(exist_ok=True)
    (folder / "benchmarks" / "s.sh").write_text(script + "\n")
    return follow(Checkout(folder), "benchmarks/s.sh", ENV | env)


@pytest.mark.parametrize("script", SCRIPTS, ids=range(len(SCRIPTS)))
def test_the_launch_is_the_one_that_bash_makes(tmp_path, script):
    (tmp_path / "vllm").write_text("#!/bin/sh\nshift; printf '%s\\0' \"$@\"\n")
    (tmp_path / "vllm").chmod(0o755)
    env = ENV | {"PATH": f"{tmp_path}:/usr/bin:/bin"}
    real = subprocess.run(
        ["bash", "-c", script], env=env, cwd=tmp_path, capture_output=True, text=True, check=True
    )
    (tmp_path / "f").unlink(missing_ok=True)
    outcome = worked_out(tmp_path, script)
    assert [list(one.words) for one in outcome.started] == [real.stdout.split("\0")[:-1]], outcome.doubt


@pytest.mark.parametrize(
    "lines",
    [
        "K=$(curl host)",
        "K=$RANDOM",
        "K=$SET_BY_NOBODY",
        "K=$(cat /etc/hostname)",
        "if nvidia-smi | grep -q B200; then K=2; fi",
        "case $(hostname) in a*) K=2 ;; esac",
        "[ -f /dev/kfd ] && K=2",
        "f() { probe && return; K=2; }; f",
        "while probe; do K=$J; J=2; done",
        "for f in *.yaml; do K=2; done",
        "for n in 1 2; do probe && break; K=2; done",
        "probe | { read -r x; echo $x > f; }; K=$(cat f)",
        "nvidia-smi && K=2",
        "cd /data || K=2",
        "echo 1 > k; tune --out=k; K=$(cat k)",
        "for n in {1..90}; do probe && break; [ $n = 50 ] && K=2; done",
    ],
)
def test_what_only_a_run_could_tell_is_unknown_with_its_line(tmp_path, lines):
    (started,) = worked_out(tmp_path, f'K=1 J=1\n{lines}\nvllm serve "$K" "$TP"').started
    assert (place_of(first_mark(started.words[0])), started.words[1]) == (("benchmarks/s.sh", 2), "8")


def test_an_unknown_that_changes_nothing_is_no_matter(tmp_path):
    script = (
        "K=1; probe || exit 1; if probe; then K=2; else K=2; fi; until probe; do sleep 1; done; vllm serve $K"
    )
    (started,) = worked_out(tmp_path, script).started
    assert (started.words, started.condition) == (("2",), None)
