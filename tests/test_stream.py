"""Reading the stream: one run against a server that answers each trace in another way."""

from itertools import accumulate, pairwise

import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st
from scripted import DONE, Scripted, delta, event, usage
from support import CAPTURES, call, run, trace

from agentbench.replay.stream import MAX_EVENT_BYTES, Reply

TEXT = delta(content="text")
SCRIPTS = {
    "role-first": lambda chat: [delta(role="assistant", content=""), 0.2, TEXT, *chat.ending()],
    "reasoning": lambda chat: [*[delta(reasoning="hm"), 0.03] * 20, TEXT, *chat.ending()],
    "tool-call": lambda chat: [delta(tool_calls=[{"function": {"name": "ls"}}]), *chat.ending()],
    "silent-counted": lambda chat: [TEXT, usage(74, 1), 0.6, usage(74, chat.asked), DONE],
    "silent": lambda chat: [TEXT, 0.6, *chat.ending()],
    "error-event": lambda chat: [TEXT, event({"error": {"message": "engine is dead", "code": 500}}), DONE],
    "closes-early": lambda chat: [TEXT] * 10,
    "short": lambda chat: [TEXT, *chat.ending(output_tokens=10)],
    "comments": lambda chat: [b": keep-alive\n\n"] * 3,
    "no-usage": lambda chat: [TEXT, 0.02, TEXT, delta(finish="length"), DONE],
    "garbage": lambda chat: [b"data: {not json\n\n", *chat.ending()],
    "not-a-stream": lambda chat: web.json_response({"choices": []}),
    "overflow": lambda chat: web.json_response(
        {"error": {"message": "Maximum context length is 9"}}, status=400
    ),
    "redirect": lambda chat: web.Response(status=307, headers={"Location": "/elsewhere"}),
}
ASKED = 1024  # plus the script's place, which tells the server which to play


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    scripts = list(SCRIPTS.values())
    # The second call is never due, which holds each lane on its trace.
    traces = [trace(name, [call(0, [1], ASKED + i), call(99, [1, 2])]) for i, name in enumerate(SCRIPTS)]
    seen = set()

    def script(chat):
        again, _ = chat.asked in seen, seen.add(chat.asked)
        return [9.0] if again else scripts[chat.asked - ASKED](chat)

    with Scripted(script) as server:
        folder = tmp_path_factory.mktemp("stream")
        return run(
            folder, "--url", server.url, "--conc", len(traces), traces=traces, duration_s=1.5, grace_s=0
        )


@pytest.fixture(scope="module")
def records(result):
    return {line["trace"]: line for line in result.lines("requests") if line["play"] == 0}


def test_a_role_only_chunk_is_not_the_first_token(records):
    assert records["role-first"]["ttft_s"] >= 0.2


def test_the_first_reasoning_delta_is_the_first_token(records):
    assert records["reasoning"]["e2e_s"] - records["reasoning"]["ttft_s"] > 0.3


def test_tokens_without_text_are_timed_by_their_count_or_else_reported(records, result):
    assert records["silent-counted"]["e2e_s"] >= 0.6 > records["silent"]["e2e_s"]
    assert result.findings()["text-missing"] == "warning"


def test_a_tool_call_is_a_token(records):
    assert records["tool-call"]["ttft_s"] is not None


@pytest.mark.parametrize(
    ("name", "status", "words"),
    [
        ("error-event", "failed", "engine is dead"),
        ("closes-early", "failed", "ended before"),
        ("comments", "failed", "ended before"),
        ("garbage", "failed", "unreadable"),
        ("not-a-stream", "failed", "not a stream"),
        ("redirect", "failed", "HTTP 307"),
        ("overflow", "overflow", "Maximum context length"),
    ],
)
def test_a_broken_reply_keeps_its_cause(records, name, status, words):
    assert records[name]["status"] == status
    assert words in records[name]["error"]


def test_fewer_tokens_than_asked_is_short_and_reported(records, result):
    assert (records["short"]["status"], records["short"]["output_tokens"]) == ("short", 10)
    assert result.findings()["requests-short"] == "error"


def test_absent_is_neither_zero_nor_the_requested_length(records, result):
    assert (records["comments"]["ttft_s"], records["comments"]["output_tokens"]) == (None, None)
    assert (records["no-usage"]["input_tokens"], records["no-usage"]["output_tokens"]) == (None, None)
    assert set(result.summary["throughput"].values()) == {None}
    assert result.findings()["usage-missing"] == "unknown"


def test_tpot_counts_tokens_from_usage_not_chunks(tmp_path):
    with Scripted(lambda chat: [*[delta(content="a b c d"), 0.02] * 25, *chat.ending()]) as server:
        traces = [trace("t", [call(0, [1], out=100), call(99, [1, 2])])]
        result = run(tmp_path, "--url", server.url, traces=traces)
    (record,) = result.lines("requests")
    decode_s = record["e2e_s"] - record["ttft_s"]
    assert record["output_tokens"] == 100
    assert decode_s > 0.3
    assert result.summary["tpot_s"]["p50"] == pytest.approx(decode_s / 99, rel=0.09)


def test_a_reply_in_one_chunk_or_of_one_token_has_no_tpot(tmp_path):
    with Scripted(lambda chat: [0.02, TEXT, *chat.ending()]) as server:
        result = run(
            tmp_path, "--url", server.url, traces=[trace("t", [call(0, [1], 50), call(0, [1, 2], 1)])]
        )
    assert {record["output_tokens"] for record in result.lines("requests")} == {1, 50}
    assert set(result.summary["tpot_s"].values()) == {None}
    assert result.summary["ttft_s"]["p50"] >= 0.02


def read(pieces):
    reply = Reply()
    for piece in pieces:
        reply.feed(piece, 1.0)
    reply.close()
    counts = reply.input_tokens, reply.output_tokens, reply.cached_tokens
    return reply.status(4), reply.first_text_s, *counts, reply.finish_reason, reply.error


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("llama.chat-stream-cached.sse", (1030, 4, 1029)),
        ("vllm033-lmcache-spec.chat-stream-external-hit.sse", (330, 31, 256)),
    ],
)
@given(
    ending=st.sampled_from([b"\n", b"\r\n", b"\r"]), cuts=st.sets(st.integers(1, 2000)), single=st.booleans()
)
def test_any_split_and_line_ending_gives_the_same_record(name, counts, ending, cuts, single):
    stream = (CAPTURES / name).read_bytes().replace(b"\n", ending)
    edges = range(len(stream) + 1) if single else [0, *sorted(cuts), len(stream)]
    pieces = [stream[start:end] for start, end in pairwise(edges)]
    assert read(pieces) == ("ok", 1.0, *counts, "length", None)


def test_an_event_may_span_lines_and_lack_its_last_blank_line():
    stream = (
        b'data: {"choices":\r\ndata: [{"delta": {"content": "\xc3\xa9"}}]}\r\n\r\n' + usage(3, 4).rstrip()
    )
    assert read([bytes([byte]) for byte in stream]) == ("ok", 1.0, 3, 4, None, None, None)


def test_an_endless_event_is_refused():
    assert "larger than the limit" in read([b"data: " + b"x" * MAX_EVENT_BYTES])[-1]


@pytest.mark.parametrize(
    ("gaps_ms", "first"),
    [
        ([10] * 7, 1),
        ([0.3] * 7, 1),
        ([0.2] * 7, 8),
        ([0, 0, 0, 10, 10, 10, 10], 4),
        ([0.1] * 3 + [10] * 4, 4),
    ],
)
def test_tokens_that_come_in_a_burst_count_as_first_unless_a_gpu_could_make_them_so(gaps_ms, first):
    reply = Reply()
    for at_ms in accumulate([100, *gaps_ms]):
        reply.feed(TEXT, at_ms / 1000)
    reply.feed(usage(74, 8), 1.0)
    assert reply.first_tokens() == first


@pytest.mark.parametrize(
    ("opening", "later", "chunks", "first"),
    [
        (" Certainly", "!", 40, 1),
        (" Certainly", "!!!!", 10, 1),
        (" a" * 8, " a", 33, 8),
        (" a" * 21, " a" * 4, 5, 21),
    ],
)
def test_one_long_word_is_not_taken_for_many_tokens(opening, later, chunks, first):
    reply = Reply()
    for number, text in enumerate([opening, *[later] * chunks], 1):
        reply.feed(delta(content=text), number / 100)
    reply.feed(usage(74, 41), 1.0)
    assert reply.first_tokens() == first


@pytest.mark.parametrize(("opening", "silently"), [(" tok", True), (" tok" * 4, False)])
def test_the_first_text_tells_whether_the_tokens_before_it_had_any(opening, silently):
    reply = Reply()
    reply.feed(delta(content=opening), 0.1)
    reply.feed(delta(content=" tok" * 37) + usage(74, 41), 0.5)
    assert reply.opens_silently() is silently
