"""The scheduler on a virtual clock, where every reply takes one second unless a test says otherwise."""

from heapq import heappop, heappush

import pytest
from support import call, conversation, subagent, trace, write_traces

from agentbench.core.scenario import Scenario
from agentbench.replay.scheduler import Scheduler
from agentbench.workload.corpus import load_traces

OPEN_S = 1000.0
PLAIN = {"start_range": (0, 0), "warmup_requests": 0, "system_idle_cap_s": None, "tree_idle_cap_s": None}


@pytest.fixture
def scheduler_of(tmp_path):
    def make(traces, conc=1, *, seed=1, **settings):
        path = write_traces(tmp_path / "traces.jsonl", traces)
        scenario = Scenario(**{**PLAIN, "traces": str(path), "duration_s": 100, **settings})
        return Scheduler(load_traces(scenario, seed), scenario, conc, seed)

    return make


@pytest.fixture
def replay(scheduler_of):
    def go(traces, conc=1, *, reply_s=lambda send: 1.0, overflows=lambda send: False, **settings):
        """Every send with its time, from the opening of the window."""
        scheduler = scheduler_of(traces, conc, **settings)
        sent, replies, now_s = [], [], OPEN_S
        while not scheduler.warm:
            for send in scheduler.due(0.0):
                sent.append((0.0, send))
                scheduler.complete(send, 0.0)
        scheduler.open(OPEN_S)
        while now_s < scheduler.window_end_s:
            while replies and replies[0][0] <= now_s:
                send = heappop(replies)[2]
                scheduler.complete(send, now_s, overflowed=overflows(send))
            for send in scheduler.due(now_s):
                sent.append((round(now_s - OPEN_S, 6), send))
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


def test_a_subagent_that_is_under_way_is_primed_too_and_one_that_has_ended_is_not(replay):
    def primers(share, **settings):
        sent = replay([with_subagent()], start_range=(share, share), duration_s=1, **settings)
        return [(send.lane, send.play, send.stream, send.turn) for _, send in sent if send.phase == "primer"]

    assert primers(0.5) == [(0, 0, 0, 0), (0, 0, 1, 0)]
    assert primers(0.9) == primers(0.2) == [(0, 0, 0, 0)]
    assert primers(0.5, primers=False) == []


def test_streams_that_are_under_way_resume_as_far_apart_as_they_were_recorded(replay):
    agent = subagent(3, "a", [call(0, [7, 8], api_time=1), call(7, [7, 8, 9], api_time=1)], 30)
    calls = [call(0, [1], api_time=2), agent, call(7, [1, 2], api_time=1), call(20, [1, 2, 3])]
    sent = replay([trace("t", calls)], start_range=(0.25, 0.25), primers=False)
    assert first_play(sent) == [(2, "root", 1), (5, "sa:a", 1), (15, "root", 2)]


@pytest.mark.parametrize(
    ("settings", "first_s"),
    [({}, 30), ({"tree_idle_cap_s": 8}, 6), ({"pause_cap_s": 4}, 3), ({"system_idle_cap_s": 5}, 5)],
)
def test_a_lane_that_starts_within_a_pause_waits_for_the_share_that_is_left(replay, settings, first_s):
    sent = replay([conversation("t", 3, pause_s=40)], start_range=(0.625, 0.625), primers=False, **settings)
    assert first_play(sent) == [(first_s, "root", 2)]


def test_lanes_that_start_at_the_first_turn_are_spread_over_its_pause_once_warm(replay):
    calls = [call(5, [1]), call(25, [1, 2])]
    sent = replay([trace("t", calls)], 30, warmup_requests=1, duration_s=40)
    starts_s = [at_s for at_s, send in sent if (send.phase, send.play) == ("measure", 0)]
    assert len(set(starts_s)) == 30
    assert min(starts_s) < 2 < 18 < max(starts_s) < 20


def test_a_seed_gives_the_same_starts_in_every_release(replay):
    sent = replay([conversation("t", 101, pause_s=1)], 4, start_range=(0.25, 0.75), seed=42, duration_s=0.1)
    primed = {send.lane: send.turn for _, send in sent if send.phase == "primer"}
    assert primed == {0: 36, 1: 37, 2: 74, 3: 30}


def test_a_warm_up_goes_on_into_the_lane_s_next_traces(replay):
    sent = replay([conversation("a", 2), conversation("b", 1), conversation("c", 3)], warmup_requests=4)
    steps = [(send.phase, send.play, send.trace.id, send.turn) for _, send in sent[:5]]
    warmups = [("warmup", *step) for step in ((0, "a", 0), (0, "a", 1), (1, "b", 0), (2, "c", 0))]
    assert steps == [*warmups, ("measure", 2, "c", 1)]


def test_a_lane_begins_its_next_trace_when_its_last_reply_ends(replay):
    sent = replay([conversation(name, 1) for name in "abcde"], 2, duration_s=2.5)
    lane = [(at_s, send.play, send.trace.id) for at_s, send in sent if send.lane == 1]
    assert lane == [(0, 0, "b"), (1, 1, "d"), (2, 2, "a")]


def test_an_overflow_of_the_root_drops_the_subagents_that_it_would_have_started(replay):
    sent = replay([with_subagent()], overflows=lambda send: True, duration_s=1.5)
    assert [(at_s, send.play, send.stream) for at_s, send in sent] == [(0, 0, 0), (1, 1, 0)]


def test_the_tree_idle_cap_waits_for_the_whole_tree_and_keeps_its_streams_apart(replay):
    agent = subagent(3, "a", [call(0, [7, 8], api_time=1), call(67, [7, 8, 9])], 900)
    calls = [call(0, [1], api_time=2), agent, call(52, [1, 2])]
    sent = replay(
        [trace("t", calls)], reply_s=lambda send: 30.0 if send.stream else 1.0, tree_idle_cap_s=19.5
    )
    assert first_play(sent) == [(0, "root", 0), (1, "sa:a", 0), (50.5, "root", 1), (71, "sa:a", 1)]


def test_caps_of_both_kinds_hold_pause_after_pause(replay):
    traces = [conversation("a", 4, pause_s=500), conversation("b", 2, pause_s=900)]
    sent = replay(
        traces, 2, reply_s=lambda s: 50.0 if s.lane else 1.0, system_idle_cap_s=5, tree_idle_cap_s=20
    )
    assert [at_s for at_s, _, _ in first_play(sent)] == [0, 21, 42, 55]


@pytest.mark.parametrize("tree_cap_s", [None, 20])
def test_idle_time_that_was_skipped_shortens_no_later_pause(replay, tree_cap_s):
    starts_s = (0, 500, 503, 1003, 1012, 1022.5)
    calls = [call(at_s, list(range(turn + 1)), api_time=0) for turn, at_s in enumerate(starts_s)]
    sent = replay([trace("t", calls)], system_idle_cap_s=10, tree_idle_cap_s=tree_cap_s)
    assert [at_s for at_s, _, _ in first_play(sent)] == [0, 11, 15, 26, 36, 47]


def test_an_overflow_of_one_subagent_leaves_the_later_ones(replay):
    first, second = (subagent(at_s, name, [call(0, [at_s])], 1) for at_s, name in ((3, "a"), (13, "b")))
    calls = [call(0, [1], api_time=2), first, call(10, [1, 2], api_time=2), second, call(20, [1, 2, 4])]
    sent = replay([trace("t", calls)], overflows=lambda send: send.stream == 1)
    assert [name for _, name, _ in first_play(sent)] == ["root", "sa:a", "root", "sa:b", "root"]


def test_primers_go_out_128_at_a_time_and_all_end_before_the_warm_up(scheduler_of):
    scheduler = scheduler_of([conversation("t", 9)], 129, start_range=(0.5, 0.5), warmup_requests=1)
    first = scheduler.due(3.0)
    assert (len(first), scheduler.unmeasured_left, first[0].due_s, scheduler.due(3.0)) == (128, 258, 3.0, [])
    for send in first:
        scheduler.complete(send, 4.0)
    (last,) = scheduler.due(4.0)
    assert (last.phase, scheduler.due(4.0)) == ("primer", [])
    scheduler.complete(last, 5.0)
    assert {send.phase for send in scheduler.due(5.0)} == {"warmup"}


def test_a_call_keeps_its_due_time_and_none_goes_out_once_the_window_has_ended(scheduler_of):
    scheduler = scheduler_of([conversation("t", 3, pause_s=10)], duration_s=20)
    scheduler.open(50.0)
    (send,) = scheduler.due(52.0)
    scheduler.complete(send, 53.0)
    assert (send.due_s, scheduler.phase, scheduler.next_due_s()) == (50, "measure", 63)
    assert (scheduler.due(70.0), scheduler.in_flight) == ([], 0)


def test_an_open_loop_trace_goes_out_at_its_own_times_and_once(scheduler_of):
    lines = [{"timestamp": ms, "input_length": 9, "output_length": 1} for ms in (0, 2000, 7000)]
    scheduler, sent = scheduler_of(lines), []
    scheduler.open(50.0)
    while due_s := scheduler.next_due_s():
        sent += scheduler.due(due_s + 1)
    for send in sent:
        scheduler.complete(send, 60.0)
    assert ([send.due_s for send in sent], scheduler.next_due_s()) == ([50, 52, 57], None)
