"""Making the load, against scripted servers."""

import json
import signal
import subprocess
import time
import tracemalloc
from collections import Counter

import pytest
from aiohttp import web
from scripted import Scripted, delta, plain, usage
from support import (
    call,
    command,
    conversation,
    levels,
    run,
    run_flags,
    trace,
    wait_for,
    write_traces,
)

from agentbench.core.scenario import Scenario
from agentbench.workload.corpus import load_traces


def test_a_server_that_closes_idle_connections_causes_no_failure_and_no_repeat(tmp_path):
    traces = [conversation("t", 50, pause_s=0.05)]
    with Scripted(keepalive_s=0.05) as server:
        result = run(tmp_path, "--url", server.url, "--conc", 8, traces=traces, duration_s=1)
    assert result.summary["requests"] == {
        "ok": len(server.chats),
        "short": 0,
        "overflow": 0,
        "failed": 0,
        "cut": 0,
    }
    assert len({json.dumps(chat.body) for chat in server.chats}) == len(server.chats) > 16


def test_long_histories_reach_the_server_at_the_requested_concurrency(tmp_path):
    """No reply goes out until all the lanes' requests are open, so a client that limited them would hang."""
    lanes = 128

    def script(chat):
        while server.most_open < lanes:
            yield 0.02
        yield from (delta(content="a"), *chat.ending(prompt_tokens=102_410))

    traces = [trace("t", [call(0, range(1600)), call(99, range(1601))])]
    with Scripted(script) as server:
        result = run(tmp_path, "--url", server.url, "--conc", lanes, traces=traces, grace_s=60)
    assert server.most_open == result.summary["requests"]["ok"] == lanes
    assert server.chats[-1].tokens == 102_410


@pytest.mark.slow
def test_a_stalled_client_is_marked_client_bound(tmp_path):
    with Scripted() as server:
        flags = run_flags(tmp_path, duration_s=1.5, max_loop_lag_s=Scenario().max_loop_lag_s)
        client = subprocess.Popen(
            command("run", "--url", server.url, "--json", *flags), stdout=subprocess.PIPE
        )
        wait_for(lambda: len(server.chats) > 2)
        client.send_signal(signal.SIGSTOP)
        time.sleep(0.2)
        client.send_signal(signal.SIGCONT)
        (summary,) = json.loads(client.communicate()[0])
    assert levels(summary)["client-bound"] == "error"
    assert summary["client"]["loop_lag_p99_s"] >= 0.15
    assert client.returncode == 1


@pytest.mark.slow
def test_a_stream_that_never_ends_is_cut_and_the_next_point_starts(tmp_path):
    def script(chat):
        return [delta(content="a"), usage(chat.tokens, 3), 3600] if chat.number == 0 else plain(chat)

    with Scripted(script) as server:
        result = run(tmp_path, "--url", server.url, "--conc", "2,1", grace_s=0.5)
    (cut,) = [record for record in result.lines("requests") if record["status"] == "cut"]
    (window,) = [event for event in result.lines("events") if event["event"] == "window"]
    assert (cut["output_tokens"], cut["finish_reason"]) == (3, None)
    assert cut["end_s"] >= window["end_s"] + 0.5
    assert result.findings()["requests-cut"] == "warning"
    assert result.summaries[1]["requests"]["ok"] > 0


@pytest.mark.slow
def test_a_long_reply_adds_no_draining_tail_to_the_throughput(tmp_path):
    def script(chat):
        return (
            [delta(content="a"), 2.0, delta(content="b"), *chat.ending()] if chat.asked > 8 else plain(chat)
        )

    traces = [conversation("long", 500, out=100_000), conversation("short", 500)]
    with Scripted(script) as server:
        result = run(tmp_path, "--url", server.url, "--conc", 2, traces=traces)
    records = result.lines("requests")
    (window,) = [event for event in result.lines("events") if event["event"] == "window"]
    (long,) = [record for record in records if record["trace"] == "long"]
    inside = (window["end_s"] - long["start_s"] - long["ttft_s"]) / (long["e2e_s"] - long["ttft_s"])
    assert long["status"] == "ok"
    assert max(record["start_s"] - record["send_lag_s"] for record in records) < window["end_s"]
    assert result.summary["window_s"] == 0.5
    assert result.summary["throughput"]["output_tps"] == pytest.approx(inside * 100_000 / 0.5, rel=0.02)


def test_the_window_opens_without_a_burst_after_warm_up(tmp_path):
    traces = [conversation(f"t{i}", 20, pause_s=1.0) for i in range(40)]
    settings = {"start_range": [0.25, 0.75], "warmup_requests": 2, "duration_s": 1}
    with Scripted() as server:
        result = run(tmp_path, "--url", server.url, "--conc", 40, traces=traces, **settings)
    records = result.lines("requests")
    (window,) = [event for event in result.lines("events") if event["event"] == "window"]
    due_s = [r["start_s"] - r["send_lag_s"] - window["t_s"] for r in records if r["phase"] == "measure"]
    assert Counter(r["phase"] for r in records) == {"primer": 40, "warmup": 80, "measure": len(due_s)}
    assert {r["planned_output_tokens"] for r in records if r["phase"] != "measure"} == {1}
    assert len(due_s) > 30
    assert max(Counter(int(time_s * 10) for time_s in due_s).values()) <= 10


def test_more_traces_add_only_their_compact_form(tmp_path):
    def peak_bytes(count):
        traces = [conversation(f"t{i}", 20, first_blocks=1600) for i in range(count)]
        path = write_traces(tmp_path / f"{count}.jsonl", traces)
        tracemalloc.start()
        load_traces(Scenario(traces=str(path)), seed=0)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    # Each call has 100,000 tokens: 400,000 bytes as text, and 13,000 as a list of ids.
    assert (peak_bytes(20) - peak_bytes(2)) / (18 * 20) < 1000


def test_drift_in_prompt_tokens_is_reported(tmp_path):
    def script(chat):
        return [0.02, delta(content="a"), *chat.ending(prompt_tokens=round(chat.tokens * 1.05))]

    with Scripted(script) as server:
        result = run(tmp_path, "--url", server.url)
    assert result.findings()["token-drift"] == "warning"
    assert "5.0% more" in result.message("token-drift")


def test_traces_beyond_the_context_limit_are_left_out_and_counted(tmp_path):
    traces = [conversation(f"t{i}", 3, first_blocks=100 if i % 2 else 8) for i in range(6)]
    with Scripted(limit=2000) as server:
        result = run(tmp_path, "--url", server.url, traces=traces)
    assert "3 of 6 traces were left out" in result.message("traces-left-out")
    assert result.summary["traces"]["left_out"] == 3
    assert {record["trace"] for record in result.lines("requests")} <= {"t0", "t2", "t4"}
    assert "token-drift" not in result.findings()


def test_30_percent_of_http_500_makes_the_point_invalid(tmp_path):
    with Scripted(
        lambda c: web.Response(status=500, text="boom") if c.number % 10 < 3 else plain(c)
    ) as server:
        result = run(tmp_path, "--url", server.url, "--conc", 4)
    assert (result.status, result.summary["valid"]) == (1, False)
    assert result.findings()["requests-failed"] == "error"
    assert "HTTP 500: boom" in result.message("requests-failed")


def test_a_server_that_fails_everything_ends_the_point_early(tmp_path):
    with Scripted(lambda chat: web.Response(status=500)) as server:
        result = run(tmp_path, "--url", server.url, duration_s=3600)
    assert result.findings().items() >= {"unfinished": "error", "no-requests": "error"}.items()
    assert result.summary["throughput"]["total_tps"] is None


@pytest.mark.parametrize(
    ("script", "words"),
    [(lambda chat: web.Response(status=500), "primer failed"), (lambda chat: [60], "0.3 s")],
)
def test_a_failed_or_stalled_primer_ends_the_point(tmp_path, script, words):
    with Scripted(script) as server:
        result = run(tmp_path, "--url", server.url, start_range=[0.5, 0.5], warmup_stall_s=0.3)
    assert result.status == 1
    assert words in result.message("warmup-failed")


def test_requests_carry_the_key_the_settings_and_a_session_for_each_conversation(tmp_path):
    key = "sk-never-in-a-result"

    def script(chat):
        return web.Response(status=401, text=f"bad key {key}") if chat.number == 1 else plain(chat)

    with Scripted(script) as server:
        result = run(tmp_path, "--url", f"{server.url}/v1/", "--conc", 3, env={"OPENAI_API_KEY": key})
    sessions = {chat.headers["X-Correlation-ID"] for chat in server.chats}
    assert len(sessions) == 3 < len({chat.headers["X-Request-ID"] for chat in server.chats})
    assert {chat.headers["Authorization"] for chat in server.chats} == {f"Bearer {key}"}
    assert server.chats[0].body.items() >= {"model": "scripted", "stream": True, "ignore_eos": True}.items()
    written = result.stderr + "".join(path.read_text() for path in result.folder().iterdir())
    assert "bad key ***" in written
    assert key not in written


def test_a_server_without_evidence_gives_unknowns_and_nulls_but_exit_0(tmp_path):
    with Scripted(lambda chat: [1.0, *plain(chat)], tokenize=False) as server:
        result = run(tmp_path, "--url", server.url, "--tp", 8, "--offload", "lmcache")
    findings = result.findings()
    assert (findings["cache-unknown"], findings["label-unconfirmed"]) == ("unknown", "unknown")
    assert findings["text-unmeasured"] == "warning"
    assert result.summary["cache"]["host_share"] is None
    assert result.summary["point"].items() >= {"tp": 8, "dcp": None, "offload": "lmcache"}.items()
    assert (result.status, result.summary["simulated"]) == (0, False)


@pytest.mark.slow
def test_an_engine_that_hangs_is_not_a_slow_one(tmp_path):
    with Scripted(lambda chat: plain(chat) if chat.number < 6 else [3600]) as server:
        result = run(tmp_path, "--url", server.url, "--conc", 2, duration_s=2, grace_s=0.1)
    assert result.summary["requests"]["cut"] == 2
    assert (result.status, result.findings()["server-stalled"]) == (1, "error")


def test_one_request_that_waits_for_good_in_an_idle_server_makes_the_point_invalid(tmp_path):
    pages = {"/metrics": b"vllm:num_requests_running 0\nvllm:num_requests_waiting 1\n"}
    with Scripted(lambda chat: [3600] if chat.number else plain(chat), pages=pages) as server:
        result = run(tmp_path, "--url", server.url, duration_s=1.5, grace_s=0.1)
    assert result.findings()["server-stalled"] == "error"
