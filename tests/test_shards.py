"""A point whose requests are sent by several processes."""

import json
import os
import signal
import subprocess
import time
from collections import Counter
from contextlib import contextmanager

import psutil
import pytest
from scripted import Scripted, delta, plain, private_ca
from support import (
    call,
    command,
    conversation,
    levels,
    read_lines,
    run,
    run_flags,
    subagent,
    trace,
    wait_for,
)

from agentbench.replay.shards import processes_for

TWO = ("--conc", 4, "--client-procs", 2)


@pytest.mark.parametrize(
    ("conc", "cores", "processes"), [(256, 64, 1), (257, 64, 2), (4096, 64, 16), (4096, 8, 4), (4096, 1, 1)]
)
def test_the_processes_follow_the_load_and_the_cores(monkeypatch, conc, cores, processes):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(cores)))
    assert processes_for(conc, None, open_loop=False) == processes


def calls_of(result):
    keys = ("lane", "play", "trace", "stream", "turn", "phase", "status", "input_tokens", "output_tokens")
    return Counter(tuple(line[key] for key in keys) for line in result.lines("requests"))


@pytest.mark.slow
def test_three_processes_send_the_calls_of_one_and_share_its_clock(tmp_path):
    # Each lane goes through its first calls well within the window, and then into a pause that outlasts it.
    helper = subagent(0.15, "a", [call(0.15, range(50, 53)), call(0.2, range(50, 55))], 0.1)
    traces = [
        trace(
            f"t{n}",
            [call(0, range(4 + n)), call(0.1, range(9)), helper, call(0.3, range(12)), call(99, range(14))],
        )
        for n in range(4)
    ]
    scenario = {"duration_s": 2, "start_range": [0.0005, 0.0005], "warmup_requests": 1}
    scenario |= {"system_idle_cap_s": 50}
    tls, certificate = private_ca(tmp_path)
    results, arrivals_s = {}, {}

    def noting(chat):
        arrivals_s[processes].append(time.monotonic())
        return plain(chat)

    for processes in (1, 3):
        (folder := tmp_path / str(processes)).mkdir()
        arrivals_s[processes] = []
        with Scripted(noting, tls=tls) as server:
            flags = ("--url", server.url, "--ca-file", certificate, "--header", "X-Team: ours", "--conc", 5)
            results[processes] = run(folder, *flags, "--client-procs", processes, traces=traces, **scenario)
        assert {chat.headers["X-Team"] for chat in server.chats} == {"ours"}
        assert results[processes].status == 0
        assert results[processes].summary["client"]["processes"] == processes

    assert calls_of(results[3]) == calls_of(results[1])
    assert Counter(key[5] for key in calls_of(results[3])) == {"primer": 5, "warmup": 5, "measure": 15}
    # On clocks of their own, the processes' records would not line up with what the server saw.
    requests = sorted(results[3].lines("requests"), key=lambda line: line["start_s"])
    least_offset_s = min(seen_s - r["start_s"] for seen_s, r in zip(arrivals_s[3], requests, strict=True))
    ends_s = sorted(line["end_s"] for line in requests)
    assert all(seen_s - least_offset_s < end_s for seen_s, end_s in zip(arrivals_s[3], ends_s, strict=True))
    events = results[3].lines("events")
    (window,) = (event for event in events if event["event"] == "window")
    assert all(window["t_s"] <= r["start_s"] < window["end_s"] for r in requests if r["phase"] == "measure")
    assert {event["process"] for event in events if event["event"] == "client"} == {0, 1, 2, 3}


@pytest.mark.slow
def test_a_timed_trace_is_shared_by_request(tmp_path):
    rows = [
        {"timestamp": 50 * n, "input_length": 600, "output_length": 2, "hash_ids": [0, n + 1]}
        for n in range(6)
    ]
    with Scripted() as server:
        result = run(tmp_path, "--url", server.url, "--client-procs", 2, traces=rows, duration_s=5)
    assert (result.summary["requests"]["ok"], result.summary["client"]["processes"]) == (6, 2)


def endless(chat):
    return [delta(content="a"), 600] if chat.number >= 8 else plain(chat)


@contextmanager
def under_way(tmp_path, script, **scenario):
    """The command, and its sending processes, of which none may be left afterwards."""
    with Scripted(script) as server:
        flags = run_flags(tmp_path, [conversation("t", 500, pause_s=0)], **scenario)
        words = command("run", "--url", server.url, "--json", *TWO, *flags)
        with psutil.Popen(words, stdout=subprocess.PIPE, start_new_session=True) as client:
            wait_for(lambda: len(server.chats) >= 12)
            senders = [child for child in client.children() if "agentbench.replay.sender" in child.cmdline()]
            assert len(senders) == 2
            yield client, senders
        wait_for(lambda: not any(s.is_running() and s.status() != psutil.STATUS_ZOMBIE for s in senders))


def summary_of(client):
    (summary,) = json.loads(client.communicate(timeout=60)[0])
    return summary


@pytest.mark.slow
def test_a_dead_process_makes_the_point_invalid_at_once(tmp_path):
    with under_way(tmp_path, endless, duration_s=600) as (client, senders):
        senders[0].kill()
        summary = summary_of(client)
    assert (client.returncode, summary["valid"], levels(summary)["unfinished"]) == (1, False, "error")
    assert "was killed by signal 9" in json.dumps(summary["findings"])


@pytest.mark.slow
def test_one_late_process_makes_the_point_client_bound(tmp_path):
    with under_way(tmp_path, plain, duration_s=2, max_loop_lag_s=0.2) as (client, senders):
        senders[1].suspend()
        time.sleep(0.4)
        senders[1].resume()
        summary = summary_of(client)
    assert (levels(summary)["client-bound"], client.returncode) == ("error", 1)


@pytest.mark.slow
def test_ctrl_c_records_what_every_process_had_in_flight(tmp_path):
    with under_way(tmp_path, endless, duration_s=600) as (client, _):
        os.killpg(client.pid, signal.SIGINT)
        summary = summary_of(client)
    (requests,) = (tmp_path / "out").glob("*/requests.jsonl")
    assert (client.returncode, summary["requests"]["cut"], len(read_lines(requests))) == (130, 4, 12)


@pytest.mark.slow
def test_no_process_outlives_a_killed_command(tmp_path):
    with under_way(tmp_path, endless, duration_s=600) as (client, _):
        client.kill()
