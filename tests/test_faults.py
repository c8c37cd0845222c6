"""Faulty servers beside their innocent neighbours: 200 ms to the first token, and replies of 41 tokens."""

import json
import shutil
import subprocess
import time

import pytest
from scripted import Scripted, delta
from support import call, cli, command, conversation, levels, run, run_flags, trace, write_traces

import agentbench

TOKEN, PACE_S = delta(content=" tok"), 0.01
TALK = [conversation("t", 200, out=41)]


def tokens(count):
    return [TOKEN, *[PACE_S, TOKEN] * (count - 1)]


def healthy(chat):
    return [delta(role="assistant"), 0.2, *tokens(41), *chat.ending()]


def errors(summary):
    return {code for code, level in levels(summary).items() if level == "error"}


def measure(folder, script, conc=8, pages=None, **scenario):
    with Scripted(script, pages=pages) as server:
        settings = {"traces": TALK, "duration_s": 0.5, "grace_s": 10, "max_loop_lag_s": 0.25} | scenario
        return run(folder, "--url", server.url, "--conc", conc, **settings)


SCRIPTS = {
    "healthy": (healthy, None),
    "three tokens a chunk": (
        lambda chat: [
            0.2,
            TOKEN,
            *[3 * PACE_S, delta(content=" tok" * 3)] * 13,
            PACE_S,
            TOKEN,
            *chat.ending(),
        ],
        None,
    ),
    "ends late": (lambda chat: [0.2, *tokens(41), 0.3, *chat.ending()], None),
    "a template": (lambda chat: [0.2, *tokens(41), *chat.ending(prompt_tokens=chat.tokens + 200)], None),
    "two tokens": (lambda chat: [0.2, *tokens(2), *chat.ending(2)], "requests-short"),
    "410 tokens": (lambda chat: [0.2, TOKEN, *[PACE_S, TOKEN * 10] * 41, *chat.ending(411)], "requests-long"),
    "usage of 410": (lambda chat: [0.2, *tokens(41), *chat.ending(410)], "requests-long"),
    "few prompt tokens": (
        lambda chat: [0.2, *tokens(41), *chat.ending(41, chat.tokens // 50)],
        "token-drift",
    ),
    "held to the end": (lambda chat: [0.6, *[TOKEN] * 41, *chat.ending()], "stream-buffered"),
    "half in the first": (
        lambda chat: [0.4, delta(content=" tok" * 21), PACE_S, *tokens(20), *chat.ending()],
        "stream-buffered",
    ),
    "half without text": (lambda chat: [0.2, *tokens(21), 20 * PACE_S, *chat.ending()], "text-missing"),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", SCRIPTS)
def test_replies_that_are_not_the_work_make_a_point_invalid(tmp_path, name):
    script, code = SCRIPTS[name]
    result = measure(tmp_path, script)
    assert result.status == bool(code)
    assert code in errors(result.summary) if code else not errors(result.summary)
    if not code or name == "half in the first":
        assert 0.9 * PACE_S < result.summary["tpot_s"]["p50"] < 3 * PACE_S  # a busy server is slower
    assert "The chat template adds" not in result.message("token-drift") or not code


@pytest.mark.slow
@pytest.mark.parametrize(("hanging", "codes"), [(8, {"server-stalled"}), (0, set())])
def test_lanes_that_hang_leave_the_others_a_quieter_server(tmp_path, hanging, codes):
    def script(chat):
        return [delta(role="assistant"), 60] if chat.number < hanging else healthy(chat)

    assert errors(measure(tmp_path, script, 16, duration_s=2, grace_s=2).summary) == codes


@pytest.mark.slow
def test_a_server_that_stops_halfway_is_invalid_and_not_waited_for(tmp_path):
    def script(chat):
        return healthy(chat) if chat.number < 2 else [600]

    stopped = measure(tmp_path, script, 1, duration_s=3, grace_s=1).summary
    assert errors(stopped) == {"server-stalled"}
    shutil.rmtree(tmp_path / "out")
    left = measure(tmp_path, script, 1, duration_s=3600, warmup_stall_s=2)
    assert (errors(left.summary), left.summary["window_s"] < 10) == ({"server-stalled"}, True)
    assert "No token came for" in left.message("server-stalled")


@pytest.mark.slow
def test_a_server_without_metrics_that_dies_in_a_pause(tmp_path):
    flags = run_flags(
        tmp_path, [conversation("t", 2, pause_s=99, out=41)], duration_s=3, system_idle_cap_s=None
    )
    with Scripted(healthy) as server:
        client = subprocess.Popen(
            command("run", "--url", server.url, *flags, "--json"), stdout=subprocess.PIPE
        )
        while client.poll() is None and not any(
            f.stat().st_size for f in tmp_path.glob("out/*/requests.jsonl")
        ):
            time.sleep(0.05)
    assert errors(json.loads(client.communicate()[0])[0]) == {"process-died"}


@pytest.mark.parametrize(("times", "codes"), [(9, {"other-traffic"}), (1, set())])
def test_other_clients_load_is_not_the_label(tmp_path, times, codes):
    served = []

    def metrics():
        return f"vllm:generation_tokens_total {41 * len(served) * times}\n".encode()

    result = measure(tmp_path, lambda chat: served.append(1) or healthy(chat), pages={"/metrics": metrics})
    assert errors(result.summary) == codes


def test_a_copy_that_lost_half_of_its_requests(tmp_path):
    result = measure(tmp_path, healthy)
    lines = (file := result.folder() / "requests.jsonl").read_text().splitlines(True)
    file.write_text("".join(lines[: len(lines) // 2]))
    assert (errors(result.summary), errors(agentbench.read_summary(result.folder()))) == (
        set(),
        {"records-lost"},
    )


@pytest.mark.parametrize(
    ("ids", "rate", "warned"), [(2, 2 / 218 * 0.8, True), (0, 0, True), (218, 0.8, False)]
)
def test_a_block_without_an_id_counts_against_the_hit_rate(tmp_path, ids, rate, warned):
    calls = [call(turn, range(ids), tail=14_000 - 64 * ids) for turn in range(5)]
    done = cli("traces", write_traces(tmp_path / "t.jsonl", [trace("t", calls)]), "--json")
    assert json.loads(done.stdout)["ideal_hit_rate"] == pytest.approx(rate)
    assert ("warning traces-unhashed" in done.stderr) == warned
    if ids == 2:
        assert (
            measure(tmp_path, healthy, 1, traces=[trace("t", calls)]).findings()["traces-unhashed"]
            == "warning"
        )
