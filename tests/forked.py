"""Runs the command line in a fork of a process that has its imports done, which saves a second a run."""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(
    [
        "agentbench.cli.main",
        "agentbench.report.page.page",
        "agentbench.check.inputs",
        "agentbench.runner.sweep",
        "agentbench.sweep.config",
        "pytest",
        "pydantic.main",
        "plotly",
        "scipy.special",
        "uvloop",
    ]
)


def _child(arguments, env, cwd, folder):
    sys.stdin = Path(folder, "0").open()  # noqa: SIM115
    for descriptor in (1, 2):
        os.dup2(os.open(Path(folder, str(descriptor)), os.O_WRONLY | os.O_CREAT), descriptor)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.argv = ["agentbench", *arguments]
    from agentbench.cli.main import main

    main()


def run_forked(arguments, env, cwd, timeout_s, stdin):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "0").write_text(stdin)
        process = _FORKS.Process(target=_child, args=(arguments, env, cwd, folder))
        process.start()
        try:
            process.join(timeout_s)
            status = process.exitcode
        finally:
            process.kill()
        stdout, stderr = (Path(folder, name).read_text() for name in "12")
    assert status is not None, f"still running after {timeout_s} s: {stderr}"
    return subprocess.CompletedProcess(arguments, status, stdout, stderr)
