"""What a person sees: the table, the live view and the plain lines."""

import contextlib
import io
import os
import pty
import re
import subprocess

import pytest
from aiohttp import web
from scripted import Scripted
from support import cli, command, run_flags, wait_for

from agentbench.runner import progress as live


@pytest.mark.slow
def test_with_no_server_the_simulator_shows_the_host_tier_taking_over(tmp_path):
    done = cli("run", "--conc", "1,32", "--duration", 2, cwd=tmp_path)
    rows = [line for line in done.stdout.splitlines() if line.startswith("vllm-simple")]
    host_shares = [float(re.findall(r"([\d.]+)%", row)[1]) for row in rows]
    assert "uses the simulator" in done.stderr
    assert done.stdout.startswith("SIMULATED")
    assert "rank no real backends" in done.stdout
    assert all(row.endswith("simulated") for row in rows)
    assert host_shares[0] == 0 < 10 < host_shares[1]
    assert len(list(tmp_path.glob("results/*/*/summary.json"))) == 2


@pytest.mark.slow
def test_a_terminal_gets_a_live_view(tmp_path):
    screen, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(
        command("run", *run_flags(tmp_path, duration_s=2.5)), stderr=terminal, env=environment
    ):
        os.close(terminal)
        shown = b""
        with contextlib.suppress(OSError):  # how Linux says that the other end has closed
            while received := os.read(screen, 4096):
                shown += received
    os.close(screen)
    for pattern in (
        rb"\(simulated\)",
        rb"measure, 0:0\d left, \d in flight",
        rb"TTFT [\d.]+ ms, TPOT [\d.]+ ms; [\d.]+ output tokens/s",
        rb"GPU [\d.]+%, host [\d.]+%, computed [\d.]+%",
    ):
        assert re.search(pattern, shown)


def test_without_a_terminal_progress_is_plain_lines(monkeypatch):
    monkeypatch.setattr(live, "PLAIN_LINE_S", 0.01)
    log = io.StringIO()
    with live.LiveView(live.Progress("point", lambda: 10.0, lambda: "measure", window_s=(0, 100)), log):
        wait_for(lambda: log.getvalue().count("\n") > 2)
    assert "point | measure, 1:30 left, 0 in flight" in log.getvalue().splitlines()[1]
    assert "\x1b" not in log.getvalue()


def test_a_server_s_words_stay_text(tmp_path):
    pages = {"/v1/models": {"data": [{"id": "../\x1b[2J"}]}}
    with Scripted(lambda chat: web.Response(status=500, text="\x1b]0;owned\x07"), pages=pages) as server:
        done = cli("run", "--url", server.url, *run_flags(tmp_path))
    assert "\\x1b]0;owned" in done.stdout
    assert "\x1b" not in done.stdout + done.stderr
    assert {path.name for path in (tmp_path / "out").iterdir()} == {"2j_c1_r1", "report.html"}
