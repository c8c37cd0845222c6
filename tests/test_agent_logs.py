"""The logs of Claude Code and Codex, as sources of traces."""

import gzip
import json
from dataclasses import dataclass
from datetime import UTC, datetime

import pytest
from support import cli, refusal, write_traces

from agentbench.core.scenario import AGENTIC
from agentbench.workload.convert import converting
from agentbench.workload.recording import RecordedCall
from agentbench.workload.sessions import Agent, Session, recordings
from agentbench.workload.source import find_source
from agentbench.workload.tally import Tally

BLOCK = 64  # sizes here are in blocks, except outputs
MARK = "zq9secret"


def date(time_s):
    return datetime.fromtimestamp(1_780_000_000 + time_s, UTC).isoformat().replace("+00:00", "Z")


def line(kind, name, parent, time_s, **more):
    names = {"uuid": f"{MARK}{name}", "parentUuid": parent and f"{MARK}{parent}", "sessionId": f"{MARK}s"}
    return {
        "type": kind,
        **names,
        "timestamp": date(time_s),
        "cwd": MARK,
        "gitBranch": MARK,
        MARK: MARK,
    } | more


def user(name, parent, time_s, text=MARK, **more):
    return line("user", name, parent, time_s, message={"role": "user", "content": text}, **more)


def result(name, parent, time_s, **more):
    return user(name, parent, time_s, [{"type": "tool_result", "content": MARK}], toolUseResult=MARK, **more)


def reply(name, parent, time_s, blocks, out=10, *, of=None, model="a", kind="text", stop="end_turn", **more):
    usage = {"input_tokens": 4, "cache_creation_input_tokens": 60, "output_tokens": out, "service_tier": MARK}
    usage["cache_read_input_tokens"] = (blocks - 1) * BLOCK
    message = {"id": f"{MARK}{of or name}", "model": MARK + model, "usage": usage, "stop_reason": stop}
    message["content"] = [{"type": kind, kind: MARK}]
    return line("assistant", name, parent, time_s, message=message, requestId=MARK + (of or name), **more)


def opening(**more):
    """Prompts of 12 and 20 blocks. The user's text is 2 of them, and so the preamble 10."""
    return [
        user("u1", None, 0, "x" * (2 * BLOCK * 4), **more),
        reply("r1", "u1", 2, 12, **more),
        result("t1", "r1", 5, **more),
        reply("r2", "t1", 9, 20, **more),
    ]


def event(time_s, kind, outer="event_msg", **payload):
    return {"timestamp": date(time_s), "type": outer, "payload": {"type": kind, "cwd": MARK, **payload}}


def meta(time_s, name, **more):
    return event(time_s, "", "session_meta", id=MARK + name, instructions=MARK, **more)


def turn(time_s, text=MARK, model="a"):
    return [
        event(time_s, "", "turn_context", model=MARK + model),
        event(time_s, "user_message", message=text),
    ]


def item(time_s, kind):
    return event(time_s, kind, "response_item", arguments=MARK, output=MARK)


def used(time_s, blocks, total_blocks, out=10, reasoning=0):
    def usage(size):
        counts = {"input_tokens": size * BLOCK, "cached_input_tokens": size * BLOCK // 2}
        return counts | {"output_tokens": out, "reasoning_output_tokens": reasoning}

    info = {"last_token_usage": usage(blocks), "total_token_usage": usage(total_blocks)}
    return event(time_s, "token_count", info=info)


def rollout(reasoning=0):
    """The same calls as `opening`."""
    return [
        meta(0, "p", source="cli"),
        *turn(0, "x" * (2 * BLOCK * 4)),
        event(1, "token_count", info=None),
        item(2, "function_call"),
        used(2, 12, 12, reasoning=reasoning),
        item(5, "function_call_output"),
        used(6, 12, 12, reasoning=reasoning),
        event(9, "message", "response_item", role="assistant", content=MARK),
        used(9, 20, 32),
    ]


SUBAGENT = {"isSidechain": True, "agentId": MARK}
SPAWNED = {"subagent": {"thread_spawn": {"parent_thread_id": f"{MARK}p"}}}
SOURCES = {
    "claude-code": [opening(), [user("a1", None, 3, **SUBAGENT), reply("a2", "a1", 4, 5, **SUBAGENT)]],
    "codex": [rollout(), [meta(3, "c", source=SPAWNED), *turn(3), used(4, 5, 5)]],
}


def text_of(lines):
    return "".join(json.dumps(one) + "\n" for one in lines)


def write(folder, *files):
    (logs := folder / "logs" / MARK).mkdir(parents=True)
    for number, lines in enumerate(files):
        (logs / f"{MARK}{number}.jsonl").write_text(lines if isinstance(lines, str) else text_of(lines))
    return logs.parent


@dataclass
class Converted:
    traces: list
    tally: Tally

    def calls(self):
        (trace,) = self.traces
        calls = [call for entry in trace["requests"] for call in entry.get("requests", [entry])]
        return sorted(calls, key=lambda call: call["t"])

    def reused(self):
        ids = [call["hash_ids"] for call in self.calls()]
        return [max((len({*a} & {*b}) for b in ids[:n]), default=0) for n, a in enumerate(ids)]

    def column(self, *keys):
        return [tuple(call[key] for key in keys) for call in self.calls()]

    def subagents(self):
        return [len(entry["requests"]) for entry in self.traces[0]["requests"] if "requests" in entry]

    def noted(self, words):
        return sum(
            count for what, count in (self.tally.inferred + self.tally.skipped).items() if words in what
        )


def convert(folder, *files):
    return converted(write(folder, *files), folder / "out")


def converted(logs, out):
    """In this process, since there are many cases."""
    source = find_source(str(logs), None, tally := Tally())
    with converting(out, is_anonymous=True) as keep:
        for recording in source.format.read(source.files, AGENTIC, tally):
            keep(recording)
    return Converted([json.loads(one) for one in (out / "traces.jsonl").read_text().splitlines()], tally)


def describe(*arguments):
    done = cli("traces", *arguments, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize(("name", "cached_share"), [("claude-code", 34 / 37), ("codex", 0.5)])
def test_a_conversion_is_the_same_workload_and_holds_no_name(tmp_path, name, cached_share):
    facts = describe(write(tmp_path, *SOURCES[name]), "--out", tmp_path / "out")
    assert (facts["format"], facts["traces"], facts["subagents"], facts["requests"]) == (name, 1, 1, 3)
    assert (facts["input_tokens"], facts["output_tokens"]) == (37 * BLOCK, 30)
    assert (facts["ideal_hit_rate"], facts["provider_cached_share"]) == (12 / 37, cached_share)
    assert describe(tmp_path / "out")["fingerprint"] == facts["fingerprint"]
    (file,) = (tmp_path / "out").iterdir()
    assert MARK not in file.name + file.read_text()
    # Nor a hash of one: other names give the same bytes.
    renamed = convert(tmp_path / "b", *(text_of(lines).replace(MARK, "otherword") for lines in SOURCES[name]))
    assert renamed.traces == [json.loads(file.read_text())]


@pytest.mark.parametrize("name", SOURCES)
def test_pauses_are_the_tools_time_and_the_preamble_leaves_out_the_users_text(tmp_path, name):
    found = convert(tmp_path, SOURCES[name][0])
    assert found.column("t", "api_time", "in") == [(0, 2, 12 * BLOCK), (5, 4, 20 * BLOCK)]
    assert found.traces[0]["system_tokens"] == 10 * BLOCK


@pytest.mark.parametrize("name", SOURCES)
@pytest.mark.parametrize(
    ("suffix", "saved"),
    [
        (".jsonl", lambda data: b"\xef\xbb\xbf" + data),
        (".jsonl", lambda data: data.replace(b"\n", b"\r\n")),
        (".jsonl", lambda data: b"\n" + data.replace(b"\n", b"\n \n")),
        (".jsonl", lambda data: b'"cwd": "\\ud83d'.join(data.rsplit(b'"cwd": "', 1))),
        (".jsonl.gz", gzip.compress),
    ],
    ids=["bom", "crlf", "blank", "half-emoji", "gzip"],
)
def test_the_way_of_saving_changes_nothing(tmp_path, name, suffix, saved):
    lines = SOURCES[name][0]
    (file := tmp_path / f"log{suffix}").write_bytes(saved(text_of(lines).encode()))
    assert converted(file, tmp_path / "saved").traces == convert(tmp_path, lines).traces


@pytest.mark.parametrize("name", SOURCES)
def test_a_torn_line_is_noted_at_the_end_and_refused_elsewhere(tmp_path, name):
    lines = SOURCES[name][0]
    torn = text_of(lines) + text_of(lines[-1:])[:40]
    found = convert(tmp_path, torn)
    assert (len(found.calls()), found.noted("not yet whole")) == (2, 1)
    said = refusal("traces", write(tmp_path / "b", torn + "\n" + text_of(lines)), "--format", name)
    assert f"{MARK}0.jsonl:{len(lines) + 1}: not a usable line" in said


@pytest.mark.parametrize(
    ("name", "old", "new", "cause"),
    [
        ("claude-code", date(5), "1970-01-21T14:26:40Z", "seconds were taken for milliseconds"),
        ("claude-code", f'"{date(5)}"', "1780000005", "the number 1780000005.0, whose unit is unknown"),
        ("codex", date(5), "+058376-01-01T00:00:00Z", "milliseconds were taken for seconds"),
        (
            "claude-code",
            "cache_read_input_tokens",
            "cacheReadInputTokens",
            "too like `cache_read_input_tokens`",
        ),
        ("codex", '"output_tokens": 10', '"output_tokens": -1', "`output_tokens` is not a count"),
    ],
)
def test_a_wrong_value_is_refused_with_its_cause(tmp_path, name, old, new, cause):
    said = refusal("traces", write(tmp_path, text_of(SOURCES[name][0]).replace(old, new)))
    assert cause in " ".join(said.split())


def test_a_new_count_beside_the_known_ones_is_only_noted(tmp_path):
    found = convert(tmp_path, text_of(opening()).replace("service_tier", "cache_deleted_input_tokens"))
    assert found.tally.unknown_keys == {"cache_deleted_input_tokens"}


def test_the_lines_of_one_reply_are_one_call_with_the_largest_output(tmp_path):
    lines = [
        user("u", None, 0),
        reply("a", "u", 1, 12, 1, stop=None),
        reply("b", "a", 2, 12, 50, of="a"),
        result("t", "b", 3),  # while the reply still streams
        reply("c", "b", 4, 12, 2, of="a", stop=None),
        reply("d", "t", 7, 14, 1, stop=None),
    ]
    found = convert(tmp_path, lines)
    assert found.column("t", "api_time", "out") == [(0, 4, 50), (4, 3, 1)]
    assert (found.reused(), found.noted("may be too low")) == ([0, 12], 1)


def test_an_error_is_no_call_and_does_not_break_the_history(tmp_path):
    synthetic = reply("e2", "e1", 11, 1)
    synthetic["message"]["model"] = "<synthetic>"
    errors = [reply("e1", "r2", 10, 1, isApiErrorMessage=True), synthetic]
    found = convert(tmp_path, [*opening(), *errors, user("u", "e2", 20), reply("r3", "u", 22, 25)])
    assert (found.reused(), found.noted("no model wrote")) == ([0, 12, 20], 2)


BOUNDARY = line("system", "b", None, 10, subtype="compact_boundary")


@pytest.mark.parametrize(
    ("more", "reused", "note"),
    [
        ([user("u", "r2", 20), reply("r3", "u", 22, 20)], [20], None),
        ([user("u", "r2", 20), reply("r3", "u", 22, 19)], [10], "shrank"),
        ([BOUNDARY, user("u", "b", 20), reply("r3", "u", 22, 25)], [10], "compactions"),
        ([user("u", "r2", 20, isCompactSummary=True), reply("r3", "u", 22, 25)], [10], "compactions"),
        ([user("u", "r1", 20), reply("r3", "u", 22, 25)], [12], "rewinds"),
        ([user("u", None, 20), reply("r3", "u", 22, 25)], [10], "history is not in the log"),
        ([user("u", "lost", 20), reply("r3", "u", 22, 25)], [20], "parent is missing"),
        ([user("u", "v", 20), user("v", "u", 20), reply("r3", "u", 22, 25)], [20], "parent is missing"),
        ([reply("r3", "r2", 22, 25, model="b"), reply("r4", "r3", 24, 30)], [0, 20], "changes of model"),
    ],
)
def test_what_a_prompt_keeps_follows_the_links_and_not_the_cached_counts(tmp_path, more, reused, note):
    found = convert(tmp_path, opening() + more)
    assert found.reused() == [0, 12, *reused]
    assert found.noted(note) if note else len(+found.tally.inferred) == 1


@pytest.mark.parametrize(
    ("asks", "kind", "blocks", "reused"),
    [
        (user, "thinking", 33, 25),
        (user, "thinking", 34, 30),
        (result, "thinking", 33, 30),
        (user, "text", 33, 30),
    ],
)
def test_reasoning_is_dropped_where_a_users_turn_has_no_room_for_the_reply(
    tmp_path, asks, kind, blocks, reused
):
    turn = [reply("r3", "r2", 11, 25, kind=kind), result("t", "r3", 12), reply("r4", "t", 13, 30, 4 * BLOCK)]
    found = convert(tmp_path, [*opening(), *turn, asks("u", "r4", 20), reply("r5", "u", 22, blocks)])
    assert found.reused()[-1] == reused


@pytest.mark.parametrize("order", [1, -1])
def test_a_resumed_session_goes_on_from_the_lines_that_it_repeats(tmp_path, order):
    other = {"sessionId": "other"}
    resumed = [*opening(**other), user("u", "r2", 50, **other), reply("r3", "u", 52, 25, **other)]
    found = convert(tmp_path, *[opening(), resumed][::order])
    assert (found.reused(), found.noted("copies")) == ([0, 12, 20], 2)


def test_a_later_copy_in_the_same_file_does_not_lengthen_a_call(tmp_path):
    found = convert(tmp_path, [*opening(), reply("again", "r2", 900, 12, of="r1")])
    assert found.column("t", "api_time") == [(0, 2), (5, 4)]


def test_a_subagent_that_copies_its_parent_shares_its_history(tmp_path):
    aside = [*opening(**SUBAGENT), user("u", "r2", 20, **SUBAGENT), reply("r3", "u", 22, 25, **SUBAGENT)]
    found = convert(tmp_path, aside, opening())
    assert (found.reused(), found.subagents()) == ([0, 12, 20], [1])


def test_inline_subagents_are_told_apart_by_their_links(tmp_path):
    inline = [
        user("a", None, 10),
        user("b", None, 11),
        reply("a1", "a", 12, 5),
        reply("b1", "b", 13, 6),
        reply("a2", "a1", 14, 8),
    ]
    found = convert(tmp_path, opening() + [one | {"isSidechain": True} for one in inline])
    assert (found.reused(), found.subagents()) == ([0, 12, 0, 0, 5], [2, 1])


@pytest.mark.parametrize(
    ("more", "reused"),
    [
        ([*turn(20), used(22, 25, 57)], [20]),
        ([*turn(20), used(22, 20, 52)], [20]),  # as large as the last, but the total has grown
        ([event(10, "", "compacted", message=MARK), used(10, 0, 32, 0), *turn(20), used(22, 25, 57)], [10]),
        ([*turn(20, model="b"), used(22, 25, 57)], [0]),
        (
            [
                *turn(20),
                used(22, 25, 57),
                event(23, "thread_rolled_back", num_turns=1),
                *turn(24),
                used(26, 30, 87),
            ],
            [20, 20],
        ),
    ],
)
def test_what_a_codex_prompt_keeps(tmp_path, more, reused):
    assert convert(tmp_path, rollout() + more).reused() == [0, 12, *reused]


def test_codex_reasoning_is_within_the_output_and_may_leave_the_prompt(tmp_path):
    found = convert(tmp_path, [*rollout(reasoning=8), *turn(20), used(22, 18, 50)])
    assert (found.column("out"), found.reused()) == ([(10,)] * 3, [0, 12, 12])


def test_a_codex_call_ends_with_its_reply_though_its_usage_waits_for_the_tool(tmp_path):
    more = [*turn(20), item(22, "function_call"), item(80, "function_call_output"), used(80, 25, 57)]
    assert convert(tmp_path, rollout() + more).column("t", "api_time")[-1] == (20, 2)


def test_codex_usage_may_be_totals_alone(tmp_path):
    found = convert(tmp_path, text_of(rollout()).replace("last_token_usage", "other"))
    assert found.column("in") == [(12 * BLOCK,), (20 * BLOCK,)]


def fork(first_call_s):
    copied = [one | {"timestamp": date(100)} for one in rollout()]
    return [meta(100, "f", forked_from_id=f"{MARK}p"), *copied, *turn(100), used(100 + first_call_s, 25, 57)]


def test_a_codex_fork_goes_on_from_the_calls_that_it_copies(tmp_path):
    found = convert(tmp_path, fork(0.5), rollout())
    assert (found.reused(), found.noted("copies"), found.noted("a tool's time")) == ([0, 12, 20], 2, 1)


@pytest.mark.parametrize(("first_call_s", "calls"), [(0.9, 1), (1.1, 2)])
def test_without_its_parent_a_forks_copies_are_told_by_their_burst(tmp_path, first_call_s, calls):
    found = convert(tmp_path, [*fork(first_call_s), used(110, 30, 87)])
    assert (len(found.calls()), found.noted("not here")) == (calls, 4 - calls)


def test_codex_subagents_with_equal_usage_are_not_copies(tmp_path):
    children = [[meta(3, name, source=SPAWNED), *turn(3), used(3.5, 5, 5)] for name in "ab"]
    assert convert(tmp_path, rollout(), *children).subagents() == [1, 1]


def test_a_session_s_file_brings_its_subagents_and_what_is_not_read_is_named(tmp_path):
    (tmp_path / "s" / "subagents").mkdir(parents=True)
    child = [one | {"isSidechain": True, "agentId": "a", "requestId": "other"} for one in opening()]
    write_traces(tmp_path / "s.jsonl", opening())
    write_traces(tmp_path / "s" / "subagents" / "agent-a.jsonl", child)  # whose message ids are the same
    (tmp_path / "notes.json").write_text("{}", encoding="utf-16")
    (tmp_path / "s.jsonl.1").write_text("")
    alone, whole = (cli("traces", source, "--json") for source in (tmp_path / "s.jsonl", tmp_path))
    assert [
        (json.loads(d.stdout)["requests"], json.loads(d.stdout)["subagents"]) for d in (alone, whole)
    ] == [(4, 1)] * 2
    assert (f"such as {tmp_path}/notes.json" in whole.stderr, "s.jsonl.1" in whole.stderr) == (True, True)
    assert "within the SOURCE" in refusal("traces", tmp_path, "--out", tmp_path / "mine")


@pytest.mark.parametrize(("branches", "sessions"), [(250, 1), (251, 2)])
def test_a_session_of_very_many_unrelated_prompts_is_cut(branches, sessions):
    calls = [RecordedCall(n, 0, 0.5, "m", 128, 1, ((1, 1), (10 + n, 1))) for n in range(branches)]
    found = list(recordings([Session(Agent(calls))], Tally()))
    assert (len(found), sum(len(one.calls) for one in found)) == (sessions, branches)
