"""The scheduler on a virtual clock, where every reply takes one second unless a test says otherwise."""

from heapq import heappop, heappush

import pytest
from support import call, conversation, subagent, trace, write_traces

from agentbench.core.scenario import Scenario
from agentbench.replay.scheduler import Scheduler
from agentbench.workload.corpus import load_traces

PLAIN = {"start_range": (0, 0), "warmup_requests": 0, "system_idle_cap_s": None, "tree_idle_cap_s": None}


@pytest.fixture
def replay(tmp_path):
    def go(traces, conc=1, *, reply_s=lambda send: 1.0, overflows=lambda send: False, seed=1, **settings):
        """Every send with its time. The window opens at 0."""
        path = write_traces(tmp_path / "traces.jsonl", traces)
        scenario = Scenario(**{**PLAIN, "traces": str(path), "duration_s": 100, **settings})
        scheduler = Scheduler(load_traces(scenario, seed), scenario, conc, seed)
        sent, replies, now_s = [], [], 0.0
        while not scheduler.warm:
            for send in scheduler.due(0.0):
                sent.append((0.0, send))
                scheduler.complete(send, 0.0)
        scheduler.open(0.0)
        while now_s < scenario.duration_s:
            while replies and replies[0][0] <= now_s:
                send = heappop(replies)[2]
                scheduler.complete(send, now_s, overflowed=overflows(send))
            for send in scheduler.due(now_s):
                sent.append((round(now_s, 6), send))
                heappush(replies, (now_s + reply_s(send), len(sent), send))
            now_s = min(
                t for t in (scheduler.next_due_s(), replies[0][0] if replies else None) if t is not None
            )
        return sent

    return go


def first_play(sent):
    return [(at_s, s.trace.streams[s.stream].name, s.turn) for at_s, s in sent if s.play == s.lane == 0]


def with_subagent(start_s=3):
    agent = subagent(start_s, "a", [call(0, [7, 8], api_time=1), call(2, [7, 8, 9], api_time=1)], 3)
    return trace("t", [call(0, [1], api_time=2), agent, call(7, [1, 2], api_time=1)])


def test_a_pause_runs_from_the_end_of_the_reply(replay):
    sent = replay([trace("t", [call(0, [1], api_time=4), call(10, [1, 2], api_time=9), call(20, [1, 2, 3])])])
    assert first_play(sent) == [(0, "root", 0), (7, "root", 1), (9, "root", 2)]


def test_a_subagent_starts_after_its_turn_and_holds_back_the_join(replay):
    sent = replay([with_subagent()], reply_s=lambda send: 10.0 if send.stream else 1.0)
    assert first_play(sent) == [(0, "root", 0), (1, "sa:a", 0), (12, "sa:a", 1), (22, "root", 1)]


def test_a_subagent_that_overlapped_its_turn_starts_from_the_dispatch(replay):
    sent = replay([with_subagent(start_s=1.5)], reply_s=lambda send: 5.0)
    assert first_play(sent)[:2] == [(0, "root", 0), (1.5, "sa:a", 0)]


def test_an_overflow_ends_a_child_and_releases_the_join(replay):
    sent = replay([with_subagent()], overflows=lambda send: send.stream == 1)
    assert first_play(sent) == [(0, "root", 0), (1, "sa:a", 0), (6, "root", 1)]


def test_an_overflow_of_the_root_recycles_the_lane(replay):
    sent = replay([conversation("a", 5), conversation("b", 5)], overflows=lambda send: True, duration_s=1.5)
    assert [(send.trace.id, send.turn) for _, send in sent] == [("a", 0), ("b", 0)]


def test_a_side_chain_becomes_a_child_and_a_rewrite_stays_in_the_root(replay):
    calls = [call(0, [1, 2]), call(5, [1, 9]), call(10, [1, 2, 3]), call(15, [1, 4]), call(20, [1, 4, 5])]
    streams = [(name, turn) for _, name, turn in first_play(replay([trace("t", calls)]))]
    assert streams == [("root", 0), ("fa:001", 0), ("root", 1), ("root", 2), ("root", 3)]


def test_the_system_idle_cap_applies_only_when_nothing_is_in_flight(replay):
    traces = [conversation("a", 2, pause_s=500), conversation("b", 2, pause_s=900)]
    sent = replay(traces, 2, reply_s=lambda send: 30.0 if send.lane else 1.0, system_idle_cap_s=10)
    assert first_play(sent) == [(0, "root", 0), (40, "root", 1)]


@pytest.mark.parametrize("cap", ["tree_idle_cap_s", "pause_cap_s"])
def test_a_long_pause_is_capped_while_other_lanes_are_busy(replay, cap):
    sent = replay([conversation("a", 2, pause_s=500), conversation("b", 200)], 2, **{cap: 20})
    assert first_play(sent) == [(0, "root", 0), (21, "root", 1)]


def test_a_mid_trace_start_primes_the_turn_before_and_warms_up_from_there(replay):
    sent = replay([conversation("t", 11, pause_s=10)], start_range=(0.45, 0.45), warmup_requests=2)
    steps = [(at_s, send.phase, send.turn, send.output_tokens) for at_s, send in sent[:4]]
    assert steps == [(0, "primer", 4, 1), (0, "warmup", 5, 1), (0, "warmup", 6, 1), (5, "measure", 7, 8)]


def test_each_lane_plays_the_same_calls_whatever_the_server_s_speed(replay):
    traces = [conversation(f"t{i}", 3 + i) for i in range(7)]

    def lanes(reply_s, seed=1):
        sent = replay(traces, 3, reply_s=reply_s, start_range=(0.25, 0.75), warmup_requests=2, seed=seed)
        return [[(s.play, s.trace.id, s.turn) for _, s in sent if s.lane == lane][:20] for lane in range(3)]

    assert (
        lanes(lambda send: 1.0) == lanes(lambda send: 0.1 + 2 * send.lane) != lanes(lambda send: 1.0, seed=2)
    )


def test_every_lane_meets_every_trace_even_when_their_counts_share_a_factor(replay):
    sent = replay([conversation(f"t{i}", 1) for i in range(8)], 8, duration_s=8)
    assert len({(send.lane, send.trace.id) for _, send in sent}) == 64


def test_the_context_that_has_been_idle_longest_is_primed_first(replay):
    traces = [conversation(name, 2, pause_s=pause_s) for name, pause_s in (("a", 20), ("b", 90), ("c", 4))]
    sent = replay(traces, 3, start_range=(0.5, 0.5), duration_s=1)
    assert [send.trace.id for _, send in sent if send.phase == "primer"] == ["b", "a", "c"]
