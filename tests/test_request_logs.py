"""Request logs and OpenTelemetry spans as sources of traces."""

import gzip
import json
from datetime import UTC, datetime

import pytest
from support import cli, read_lines, refusal

NOW_S = 1_800_000_000


def say(role, word, tokens=640):
    """With its role, it is four characters a token."""
    return {"role": role, "content": (f"{word} " * 4 * tokens)[: 4 * tokens - len(role) - 1]}


def history(name, turns, opening=None):
    """640 tokens a message, so 1,280 a turn."""
    messages = opening or [say("system", "rules"), say("user", name)]
    for turn in range(1, turns):
        messages = [*messages, say("assistant", f"{name}{turn}"), say("user", f"{turn}{name}")]
    return messages


def record(t, messages, tokens=None, **more):
    usage = {"prompt_tokens": tokens or 640 * len(messages), "completion_tokens": 10}
    return {
        "timestamp": NOW_S + t,
        "duration_ms": 500,
        "model": "m",
        "messages": messages,
        "usage": usage,
    } | more


def value(plain):
    if isinstance(plain, dict):
        return {"kvlistValue": {"values": pairs(plain)}}
    if isinstance(plain, list):
        return {"arrayValue": {"values": list(map(value, plain))}}
    return {"intValue": str(plain)} if isinstance(plain, int) else {"stringValue": plain}


def pairs(attributes):
    return [{"key": key, "value": value(plain)} for key, plain in attributes.items()]


def span(name, t, attributes, parent="", trace="t", duration_s=1, **more):
    times = {"startTimeUnixNano": t, "endTimeUnixNano": t + duration_s}
    raw = {"traceId": trace, "spanId": name, "parentSpanId": parent, "attributes": pairs(attributes)}
    raw |= {key: str(int((NOW_S + time) * 1000) * 10**6) for key, time in times.items()}
    return {"resourceSpans": [{"scopeSpans": [{"spans": [raw | more]}]}]}


def used(tokens, operation="chat"):
    counts = {"gen_ai.usage.input_tokens": tokens, "gen_ai.usage.output_tokens": 10}
    return counts | {"gen_ai.operation.name": operation}


def write(file, records):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("".join(json.dumps(one) + "\n" for one in records))
    return file


def facts(*arguments):
    done = cli("traces", *arguments, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def shape(found):
    return found["traces"], found["requests"], found["input_tokens"], found["reused_blocks"] * 64


def counted(notes, word):
    return sum(count for what, count in notes.items() if word in what)


@pytest.fixture
def read(tmp_path):
    return lambda records, *flags: facts(write(tmp_path / "log.jsonl", records), *flags)


def test_messages_link_calls_in_any_order_and_a_user_or_a_made_up_id_links_none(read):
    lines = [
        record(10 * turn + lane, history(name, turn), user="ann", trace_id=f"{name}{turn}")
        for turn in (3, 1, 2)
        for lane, name in enumerate("ab")
    ]
    found = read(lines)
    assert (found["format"], *shape(found)) == ("requests", 2, 6, 15_360, 7680)
    assert (found["pause_s"]["max"], counted(found["inferred"], "by their messages")) == (9.5, 4)


@pytest.mark.parametrize(
    "openings",
    [
        [history("same", 1)] * 2,
        [[*history("example", 2)[:3], say("user", name)] for name in "ab"],
    ],
    ids=["one task", "worked examples"],
)
def test_conversations_that_open_alike_stay_apart(read, openings):
    lines = [
        record(10 * turn + lane, history(name, turn, openings[lane]))
        for turn in (1, 2, 3)
        for lane, name in enumerate("ab")
    ]
    found = read(lines)
    assert (found["traces"], found["trace_requests"]["max"], found["side_chains"]) == (2, 3, 0)


def test_conversations_with_one_first_exchange_stay_apart_and_a_rewind_takes_no_others_opening(read):
    def turns(name):
        second = [*history("hi", 2)[:3], say("user", name)]
        return [second[:2], second, history(name, 2, second)]

    rewound = [*turns("b")[2][:-1], say("user", "edited")]
    found = read([record(t, one) for t, one in enumerate([*turns("a"), *turns("b")[:2], *turns("c")[:2]])])
    assert (found["traces"], found["trace_requests"]["max"]) == (3, 3)
    lines = [*turns("b"), turns("b")[0], history("x", 2, rewound)]
    assert read([record(t, one) for t, one in enumerate(lines)])["trace_requests"]["max"] == 4


def test_a_prompt_shares_only_with_those_to_its_own_model(read):
    found = read([record(turn, history("a", turn), model=model) for turn, model in enumerate("xyxx", 1)])
    assert (*shape(found), counted(found["inferred"], "changes of model")) == (1, 4, 12_800, 1280 + 3840, 2)


def test_sizes_link_nothing_against_images_or_whole_histories_and_an_image_is_sized_by_type(read):
    def shown(n):
        return [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": f"/{n}.png"}}]}]

    lines = [record(n, shown(n), 32_000 * n, session_id="images") for n in (1, 2)]
    lines += [record(n, history(f"h{n}", 2)[1:], 32_000 * n, session_id="histories") for n in (1, 2)]
    assert shape(read([*lines, record(9, shown(9), usage={})])) == (3, 5, 192_000 + 1002, 0)


def test_a_trace_links_calls_and_hides_no_session(read):
    lines = [record(t, [], 640 * t, trace_id=str(t), metadata={"session_id": "s"}) for t in (1, 2)]
    lines += [record(t, [], 640 * t, trace_id="one") for t in (3, 4)]
    assert shape(read(lines)) == (2, 4, 6400, 640 + 1920)


def test_whole_seconds_may_hide_under_a_second_between_calls_that_sizes_link(read):
    cases = ((3, 3999, 640), (3, 4000, 1280), (3.1, 3300, 2560))
    lines = [
        record(t, [], size + 64 * bool(t), duration_ms=duration_ms, session_id=size)
        for later_s, duration_ms, size in cases
        for t in (0, later_s)
    ]
    assert shape(read(lines))[3] == 640


def test_a_logs_own_keys_are_no_near_misses_and_an_output_count_stands_alone(read):
    own = {"message": "ok", "max_completion_tokens": 9, "prompt_token_ids": [1], "version_id": "v"}
    lines = [
        record(1, history("a", 1), usage={"completion_tokens": 900}, **own),
        record(2, [], usage={"prompt_tokens": 64, "completion_tokens_details": {"a": 1}}, **own),
        record(3, history("b", 1), mesages=[1]),
    ]
    assert read(lines)["output_tokens"] == 900 + 200 + 10


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"messages": None, "mesages": history("a", 1)}, "`mesages`"),
        ({"usage": {"promt_tokens": 9}}, "`promt_tokens`"),
        ({"timestamp": "1970-01-21T11:40:00Z"}, "`timestamp` is in the year 1970"),
    ],
    ids=range(3),
)
def test_a_misspelt_key_or_an_impossible_date_is_refused_by_name(tmp_path, keys, cause):
    line = {key: one for key, one in (record(1, history("a", 1)) | keys).items() if one}
    assert cause in refusal("traces", write(tmp_path / "log.jsonl", [line]))


def test_a_reminder_that_moves_to_the_last_message_keeps_the_conversation(read):
    lines = [record(turn, [*history("a", turn)[:-1], say("user", "remember")]) for turn in (2, 3)]
    assert shape(read(lines)) == (1, 2, 6400, 1920)


def test_a_session_id_joins_and_divides_whatever_the_messages(read):
    names = (("a", 1, "x"), ("other", 1, "x"), ("a", 2, "y"), ("a", 3, "y"))
    lines = [
        record(t, history(n, turns), metadata={"session_id": i}) for t, (n, turns, i) in enumerate(names)
    ]
    assert shape(read(lines)) == (2, 4, 8960, 640 + 2560)


def test_a_cache_mark_moves_freely_and_other_tools_break_the_prefix(read):
    def marked(turns, tool):
        *earlier, last = history("a", turns)
        part = {"type": "text", "text": last["content"], "cache_control": {"type": "ephemeral", "ttl": "1h"}}
        return record(turns, [*earlier, last | {"content": [part]}], tools=[{"name": tool}], session_id="s")

    assert shape(read([marked(1, "ls"), marked(2, "ls"), marked(3, "cat")])) == (1, 3, 7680, 1280)


def test_new_tokens_go_to_new_messages_and_the_providers_cache_is_only_reported(read):
    branch = [*history("a", 2)[:3], say("user", "edited")]
    lines = [record(1, history("a", 1), 6400), record(2, history("a", 2), 7680), record(3, branch, 7680)]
    for line in lines:
        line["usage"]["prompt_tokens_details"] = {"cached_tokens": line["usage"]["prompt_tokens"] // 4}
    found = read(lines)
    assert (*shape(found), found["provider_cached_share"]) == (1, 3, 21_760, 6400 + 7040, 0.25)


def test_bare_bodies_get_estimates_that_are_counted(read):
    image = {"role": "user", "content": [{"image_url": {"url": "data:image/png;base64," + "A" * 99_999}}]}
    found = read([{"messages": history("a", 1)}, {"messages": history("a", 2)}, {"messages": [image]}])
    assert (*shape(found), found["output_tokens"]) == (2, 3, 3840 + 1002, 1280, 640 + 200 + 200)
    words = ("prompt sizes", "reply's length", "of 200", "start times", "durations")
    assert [counted(found["inferred"], word) for word in words] == [3, 1, 2, 3, 3]
    assert (found["pause_s"]["max"], found["provider_cached_share"]) == (1, None)


@pytest.mark.slow
def test_every_wrapping_is_one_workload(read):
    def wrappings(turn):
        body, start_s, tokens = {"model": "m", "messages": history("a", turn)}, NOW_S + 9 * turn, 1280 * turn
        usage = {"prompt_tokens": tokens, "completion_tokens": 10}
        parts = {
            "input_tokens": 80,
            "cache_read_input_tokens": tokens - 280,
            "cache_creation_input_tokens": 200,
        }
        whole = {"input_tokens": tokens, "input_tokens_details": {"cached_tokens": 64}, "output_tokens": 10}
        dates = {
            key: datetime.fromtimestamp(start_s + late_s, UTC).replace(tzinfo=None).isoformat(" ")
            for key, late_s in (("startTime", 0), ("endTime", 0.5))
        }
        gateway = {"timestamp": start_s * 1000, "latency_ms": 500}
        return [
            record(9 * turn, body["messages"]),
            body | usage | {"call_type": "acompletion", "startTime": start_s, "endTime": start_s + 0.5},
            usage | dates | {"call_type": "", "messages": "{}", "proxy_server_request": json.dumps(body)},
            gateway | {"request": {"body": body}, "response": {"usage": parts | {"output_tokens": 10}}},
            gateway
            | {"request_body": {"model": "m", "input": body["messages"]}, "response": {"usage": whole}},
        ]

    assert len({read(lines)["fingerprint"] for lines in zip(wrappings(1), wrappings(2), strict=True)}) == 1


def test_a_batchs_answers_join_its_requests(tmp_path):
    asked = [{"custom_id": f"r{turn}", "body": {"messages": history("a", turn)}} for turn in (1, 2)]
    answered = [
        {"custom_id": f"r{turn}", "response": {"status_code": 200, "body": record(turn, [], 1920 * turn)}}
        for turn in (2, 1)
    ]
    write(tmp_path / "in.jsonl", asked), write(tmp_path / "out.jsonl", answered)
    assert shape(facts(tmp_path)) == (1, 2, 5760, 1920)


def test_redacted_and_provider_held_conversations_go_by_structure(read):
    hidden = [{"role": "user", "content": "redacted-by-litellm"}]
    lines = [record(t, hidden, 128 * t, session_id="s") for t in (1, 2)]
    lines += [record(t, hidden, 64 * t) for t in (3, 4)]
    lines += [
        record(5, history("a", 1), id="r"),
        record(6, [say("user", "b")], 2560, previous_response_id="r"),
    ]
    found = read(lines)
    assert (*shape(found), counted(found["inferred"], "no messages")) == (4, 6, 4672, 128 + 1280, 2)


def test_what_reached_no_model_or_is_there_twice_is_skipped(read):
    odd = ({"status": "failure"}, {"status_code": 429}, {"cache_hit": "True"}, {"call_type": "aembedding"})
    lines = [record(t, history("a", 1), id="r") for t in (1, 1, 60)]
    found = read([*lines, *(record(2, history("a", 2), **keys) for keys in odd), {"event": "started"}])
    words = ("repeated", "failed", "own cache", "no chat")
    assert (found["requests"], [counted(found["skipped"], word) for word in words]) == (2, [1, 2, 1, 2])


@pytest.mark.slow
def test_each_versions_attributes_and_content_are_one_workload(read):
    def versions(turn):
        messages, tokens = history("a", turn), 1280 * turn
        old = {"gen_ai.usage.prompt_tokens": tokens, "gen_ai.usage.completion_tokens": 10}
        arize = {"llm.token_count.prompt": tokens, "llm.token_count.completion": 10}
        events = [{"name": f"gen_ai.{one['role']}.message", "attributes": pairs(one)} for one in messages]

        def numbered(form):
            return {form.format(n, key): one[key] for n, one in enumerate(messages) for key in one}

        return [
            span("s", 9 * turn, attributes, trace=str(turn), **more)
            for attributes, more in (
                (used(tokens) | {"gen_ai.input.messages": json.dumps(messages)}, {}),
                (used(tokens) | {"gen_ai.input.messages": messages}, {}),
                (old, {"events": events}),
                (old | numbered("gen_ai.prompt.{}.{}"), {}),
                (arize | numbered("llm.input_messages.{}.message.{}"), {}),
            )
        ]

    found = [read(lines) for lines in zip(versions(1), versions(2), strict=True)]
    assert {(one["format"], *shape(one)) for one in found} == {("otel", 1, 2, 3840, 1280)}
    assert len({one["fingerprint"] for one in found}) == 1


def test_a_call_counts_once_however_many_spans_tell_of_it(read):
    lines = [
        span("agent", 0, used(1920, "invoke_agent"), duration_s=20),
        span("outer", 1, used(640), "agent", duration_s=3),
        span("http", 1, {}, "outer"),
        *[span("inner", 2, used(640), "http")] * 2,
        span("wide", 5, used(1280), "agent", duration_s=3),
        span("orphan", 6, used(1280), "not exported"),
        span("failed", 9, used(1920), "agent", status={"code": 2}),
        span("vector", 10, used(64, "embeddings"), "agent"),
    ]
    found = read(lines)
    assert (*shape(found), found["output_tokens"]) == (1, 2, 1920, 640, 20)
    words = ("repeat or sum", "repeated", "failed", "no chat")
    assert [counted(found["skipped"], word) for word in words] == [3, 1, 1, 1]


def test_parallel_calls_of_one_size_both_count_and_share_nothing(read):
    lines = [span("a", 1, used(640), "root", duration_s=5), span("b", 2, used(640), "root")]
    assert shape(read([*lines, span("c", 2.5, used(1280), "root")])) == (1, 3, 2560, 0)


def test_without_content_a_conversation_grows_across_traces_around_its_subagent(read):
    agent = {"gen_ai.operation.name": "invoke_agent"}
    lines = [
        span("wrapper", 0, agent | {"gen_ai.conversation.id": "c"}),
        span("main", 0, agent, "wrapper"),
        span("first", 1, used(1280), "main"),
        span("sub", 3, agent | {"gen_ai.conversation.id": "its own"}, "main"),
        span("a", 3, used(1920), "sub"),
        span("b", 5, used(2560), "sub"),
        span("second", 9, used(3200) | {"gen_ai.conversation.id": "c"}, trace="next"),
        span("compacted", 11, used(640) | {"gen_ai.conversation.id": "c"}, trace="next"),
    ]
    found = read(lines)
    assert (*shape(found), found["subagents"]) == (1, 5, 9600, 1280 + 1920, 1)


def test_spans_with_only_the_newest_message_go_by_structure(read):
    lines = [
        span(n, 9 * t, used(6400 * t) | {"gen_ai.input.messages": [say("user", n, 9)]})
        for t, n in ((1, "a"), (2, "b"))
    ]
    assert shape(read(lines)) == (1, 2, 19_200, 6400)


def test_cached_tokens_are_added_only_where_the_input_cannot_hold_them(read):
    cached = {"gen_ai.usage.cache_read.input_tokens": 600, "gen_ai.usage.cache_creation.input_tokens": 40}
    found = read([span("s", 1, used(tokens) | cached, trace=str(tokens)) for tokens in (639, 640)])
    assert (found["input_tokens"], counted(found["inferred"], "left out the cached")) == (1279 + 640, 1)


def requests_of(mark):
    names = dict.fromkeys(("model", "user", "session_id", "api_key", mark), mark)
    return [
        record(turn, history(mark, turn), id=f"{mark}{turn}", tools=[{"name": mark}], **names)
        for turn in (1, 2)
    ]


def spans_of(mark):
    names = dict.fromkeys(("gen_ai.request.model", "gen_ai.conversation.id", "gen_ai.agent.name", mark), mark)
    calls = [
        span(
            f"{mark}{n}",
            2 * n,
            used(1280 * n) | names | {"gen_ai.input.messages": history(mark, n)},
            parent,
            mark,
        )
        for n, parent in ((1, ""), (2, mark))
    ]
    return [*calls, span(mark, 3, names | {"gen_ai.operation.name": "execute_tool"}, trace=mark)]


BOTH = pytest.mark.parametrize("log_of", [requests_of, spans_of])


@BOTH
def test_a_conversion_is_the_same_workload_and_holds_nothing_of_the_text(tmp_path, log_of):
    written = []
    for mark in ("SECRET", "HIDDEN"):
        write(tmp_path / mark / mark / f"{mark}.jsonl", log_of(mark))
        found = facts(tmp_path / mark, "--out", out := tmp_path / f"out{len(written)}")
        written.append({file.name: file.read_text() for file in out.iterdir()})
    assert written[0] == written[1]
    assert "SECRET" not in str(written)
    assert read_lines(out / "traces.jsonl")[0]["system_tokens"] in range(640, 645)
    assert (found["requests"], found["fingerprint"]) == (2, facts(out)["fingerprint"])


@pytest.mark.slow
@BOTH
def test_the_way_a_log_is_saved_changes_nothing(tmp_path, log_of):
    clean = write(tmp_path / "clean.jsonl", log_of("é\ud83d"))
    odd = b"\xef\xbb\xbf" + clean.read_bytes().replace(b"\n", b"\r\n\r\n") + clean.read_bytes()[:90]
    (tmp_path / "odd.jsonl.gz").write_bytes(gzip.compress(odd))
    (tmp_path / "whole.json").write_text(json.dumps(log_of("é\ud83d"), indent=1))
    found = [facts(tmp_path / name) for name in ("clean.jsonl", "odd.jsonl.gz", "whole.json")]
    assert len({one["fingerprint"] for one in found}) == 1
    assert [counted(one["skipped"], "not yet whole") for one in found] == [0, 1, 0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("log_of", "line", "cause"),
    [
        (requests_of, '{"messages": SECRET', "Expecting value"),
        (requests_of, record(1, history("a", 1), timestamp="SECRET"), "`timestamp` is not a date"),
        (requests_of, record(1, history("a", 1), timestamp=5000), "`timestamp` is no recent date"),
        (requests_of, record(1, history("a", 1), duration_ms=5e9), "in another unit"),
        (requests_of, record(1, history("a", 1), "SECRET"), "`prompt_tokens` is not a count"),
        (spans_of, span("s", 1, used(9), startTimeUnixNano=NOW_S * 1000), "is in milliseconds"),
        (spans_of, span("s", 1, used(9), endTimeUnixNano="SECRET"), "endTimeUnixNano"),
    ],
    ids=range(7),
)
def test_damage_names_its_line_and_quotes_nothing(tmp_path, log_of, line, cause):
    log = write(tmp_path / "log.jsonl", log_of("a")[:1])
    log.write_text(f"{log.read_text()}{line if isinstance(line, str) else json.dumps(line)}\n")
    message = refusal("traces", log)
    assert (f"{log}:2: " in message, cause in message, "SECRET" in message) == (True, True, False), message
