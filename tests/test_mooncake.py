"""Mooncake traces, and the hit rate against a cache's size."""

import json

import pytest
from scripted import Scripted, delta
from support import cli, conversation, refusal, run, run_flags, write_traces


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
    assert found["requests"] == 12_031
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
        (good | {"delay": 5}, "delay"),
    ):
        said = refusal("traces", write_traces(tmp_path / "m.jsonl", [good, line]))
        assert ("m.jsonl:2" in said, cause in said) == (True, True)
