"""Mooncake traces, and the hit rate against a cache's size."""

import gzip
import json

import pytest
from scripted import Scripted, delta
from support import cli, conversation, read_lines, refusal, run, run_flags, write_scenario, write_traces


def request(timestamp, ids, tail=0, output=4):
    return {
        "timestamp": timestamp,
        "input_length": 512 * len(ids) - tail,
        "output_length": output,
        "hash_ids": ids,
    }


def describe(*arguments):
    done = cli("traces", *arguments, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_the_public_trace_gives_its_known_values(test_data):
    found = describe(test_data / "mooncake" / "conversation_trace.jsonl", "--capacity-tokens", 5859 * 512)
    assert (found["requests"], found["fingerprint"][:12]) == (12_031, "e495e69ad7fa")
    assert (found["ideal_hit_rate"], *found["hit_rates"]) == pytest.approx((0.3664, 0.1361), abs=0.0001)


def test_a_cache_loses_the_end_of_its_oldest_prompt_first(tmp_path):
    file = write_traces(
        tmp_path / "m.jsonl", [request(0, [1, 2, 3]), request(1, [4, 5]), request(2, [1, 2, 3], 9)]
    )
    sizes = ("--capacity-tokens", "1024, 1536, 2.048k, 1M")
    clean = describe(file, *sizes)
    assert clean["hit_rates"] == [0, 1 / 8, 2 / 8, 3 / 8]
    file.write_bytes(b"\xef\xbb\xbf\r\n" + file.read_bytes().replace(b"\n", b"\r\n\r\n"))
    assert describe(file, *sizes) == clean
    assert "is unclear" in refusal("traces", file, "--capacity-tokens", "3,000,000")


def test_conversations_that_are_live_together_push_each_other_out(tmp_path):
    file = write_traces(tmp_path / "w.jsonl", [conversation(name, 9, pause_s=1) for name in "abcd"])
    alone, together = (describe(file, "--capacity-tokens", 1600, "--conc", conc) for conc in (1, 4))
    assert alone["hit_rates"] == [alone["ideal_hit_rate"]]
    assert together["hit_rates"][0] < alone["hit_rates"][0] / 4


def test_requests_go_out_at_their_timestamps_and_are_timed_from_them(tmp_path):
    lines = [
        request(5000, [1, 2]),
        request(5000, [1, 3], 12),
        request(5100, [9] * 9),
        request(5400, [1, 2, 4]),
    ]
    with Scripted(lambda chat: [0.6, delta(content="a"), *chat.ending()], limit=4000) as server:
        result = run(tmp_path, "--url", server.url, traces=lines, duration_s=600, system_idle_cap_s=0)
    records = sorted(result.lines("requests"), key=lambda record: record["stream"])
    (window,) = (event for event in result.lines("events") if event["event"] == "window")
    assert [record["start_s"] - window["t_s"] for record in records] == pytest.approx([0, 0, 0.4], abs=1e-5)
    assert all(record["ttft_s"] >= 0.6 + record["send_lag_s"] for record in records)
    assert [record["input_tokens"] for record in records] == [1024, 1012, 1536]
    assert result.summary["window_s"] == pytest.approx(1.4)
    assert "1 of 4 requests were left out" in result.message("traces-left-out")
    texts = sorted((chat.body["messages"][0]["content"] for chat in server.chats), key=len)
    assert texts[2].startswith(max(texts[:2], key=texts[2].startswith))
    shared = next(i for i, letters in enumerate(zip(*texts, strict=False)) if len(set(letters)) > 1)
    assert 0.4 < shared / len(texts[0]) < 0.6


def test_what_cannot_be_replayed_as_labelled_is_refused(tmp_path):
    good = request(0, [1, 2])
    assert "Use --conc 1" in refusal("run", "--conc", 8, *run_flags(tmp_path, [good]))
    for line, cause in (
        (good | {"input_length": 128}, "mooncake-block-tokens"),
        (good | {"sessionId": "a"}, "too like `session_id`"),
        (good | {"timestamp": None}, "no timestamp"),
        (good | {"timestamp": 1.7e18}, "nanoseconds"),
    ):
        said = refusal("traces", write_traces(tmp_path / "m.jsonl", [good, line]))
        assert ("m.jsonl:2" in said, cause in said) == (True, True)
    write_traces(tmp_path / "other.jsonl", [good])
    assert "must be the only file" in refusal("traces", tmp_path)


def turn(session, tokens, output=100, **more):
    return {"session_id": session, "input_length": tokens, "output_length": output, **more}


def converted(folder, lines):
    """Its description, and each conversation's starts and prompt sizes."""
    found = describe(write_traces(folder / "m.jsonl", lines), "--out", folder / "weka")
    traces = read_lines(folder / "weka" / "traces.jsonl")
    return found, [[(call["t"], call["in"]) for call in one["requests"]] for one in traces]


def counted(notes, words):
    return sum(count for note, count in notes.items() if words in note)


def test_a_sessions_turns_add_to_its_history_and_its_id_stays_behind(tmp_path):
    lines = [
        turn("SECRET", 1024, hash_ids=[1, 2], timestamp=9000, group="SECRET"),
        turn(0, 600, hash_ids=[1, 3]),
        turn("SECRET", 512, hash_ids=[4], delay=1500),
        {"session_id": "SECRET", "input_tokens": 64, "output_tokens": 1, "delay_ms": 250},
    ]
    found, conversations = converted(tmp_path, lines)
    assert conversations == [[(0, 1024), (1.5, 1636), (1.75, 1800)], [(0, 600)]]
    assert found["reused_blocks"] == 1024 // 64 + 1636 // 64
    assert (found["unknown_keys"], counted(found["skipped"], "across conversations")) == (["group"], 512)
    assert "SECRET" not in (tmp_path / "weka" / "traces.jsonl").read_text() + json.dumps(found)
    assert describe(tmp_path / "weka")["fingerprint"] == found["fingerprint"]
    clean = (tmp_path / "m.jsonl").read_bytes()
    (packed := tmp_path / "m.jsonl.gz").write_bytes(
        gzip.compress(b"\xef\xbb\xbf\r\n" + clean.replace(b"\n", b"\r\n\r\n"))
    )
    assert describe(packed) == found | {"source": str(packed)}


@pytest.mark.parametrize(("last_id", "sizes"), [(None, [512, 1024, 512]), (8, [512, 1540, 2056, 2572])])
def test_turns_are_whole_prompts_where_half_of_them_begin_alike(tmp_path, last_id, sizes):
    prompts = [[1], [1, 2], [7], *[[last_id]] * bool(last_id)]
    lines = [request(2000 * n, ids) | {"session_id": "a"} for n, ids in enumerate(prompts)]
    _, (calls,) = converted(tmp_path, lines[::-1])
    assert calls == [(2 * n, size) for n, size in enumerate(sizes)]


def test_conversion_links_requests_that_extend_each_other_but_not_by_a_common_opening(tmp_path):
    prompts = [[0, 1], [0], [0, 2], [0, 1, 3], [0, 2, 4], [0, 1, 3, 5]]
    lines = [request(1000 * n, ids) for n, ids in enumerate(prompts)]
    found, conversations = converted(tmp_path, lines)
    assert conversations == [[(0, 1024), (3, 1536), (5, 2048)], [(0, 512)], [(0, 1024), (2, 1536)]]
    timed = describe(tmp_path / "m.jsonl")
    assert (timed["open_loop"], found["open_loop"]) == (True, False)
    lost_tokens = 512 * timed["reused_blocks"] - 64 * found["reused_blocks"]
    assert counted(found["skipped"], "across conversations") == lost_tokens == 1024
    untimed = write_traces(tmp_path / "u.jsonl", [line | {"timestamp": None} for line in lines])
    # Merging eight of the recorded blocks would leave no reuse at all.
    shrunk = describe(untimed, "--conc", 3, "--scenario", write_scenario(tmp_path, shrink_tokens=8))
    assert (shrunk["traces"], shrunk["ideal_hit_rate"]) == (3, found["ideal_hit_rate"])


def test_the_public_trace_keeps_its_totals_as_conversations(test_data, tmp_path):
    lines = read_lines(test_data / "mooncake" / "conversation_trace.jsonl")[:2000]
    found, _ = converted(tmp_path, lines)
    totals = [sum(line[key] for line in lines) for key in ("input_length", "output_length")]
    assert [found["requests"], found["input_tokens"], found["output_tokens"]] == [2000, *totals]
    assert found["traces"] < 2000


def test_sessions_run_as_lanes_and_wait_their_delay_after_each_reply(tmp_path):
    lines = [turn(name, 300, 4, delay=200 * later) for name in "ab" for later in (0, 1)]
    with Scripted(lambda chat: [0.1, delta(content="a"), *chat.ending()]) as server:
        result = run(tmp_path, "--url", server.url, "--conc", 2, traces=lines, duration_s=0.8)
    for lane in (0, 1):
        first, second, *_ = (record for record in result.lines("requests") if record["lane"] == lane)
        assert (first["planned_input_tokens"], second["planned_input_tokens"]) == (300, 604)
        assert second["start_s"] - first["end_s"] >= 0.199


@pytest.mark.parametrize(
    ("first", "gap", "session", "doubt"),
    [
        (0, 4.9, None, "seconds, as"),
        (0, 5, None, None),
        (0, 199, "a", "seconds, as"),
        (0, 200, "a", None),
        (1.7e9, 30, None, "seconds, as"),
        (1.7e12, 600_000, None, None),
        (0, 600_001, None, "microseconds"),
    ],
)
def test_timestamps_that_look_like_another_unit_get_a_note(tmp_path, first, gap, session, doubt):
    lines = [request(first + n * gap, [n]) | {"session_id": session} for n in range(3)]
    notes = describe(write_traces(tmp_path / "m.jsonl", lines))["inferred"]
    assert counted(notes, f"If they are {doubt or ''}") == (3 if doubt else 0)


def test_unix_time_in_microseconds_is_refused(tmp_path):
    file = write_traces(tmp_path / "m.jsonl", [request(1.7e15 + n * 1e6, [n]) for n in range(2)])
    assert "microseconds" in refusal("traces", file)
