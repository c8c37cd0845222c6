"""When a replay gives up, against a client that answers at once."""

import asyncio
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
from support import call, conversation, trace, write_traces

from agentbench.core.scenario import Scenario
from agentbench.replay.driver import Abort, Driver
from agentbench.replay.scheduler import Scheduler
from agentbench.workload.corpus import load_traces


@pytest.mark.parametrize(
    ("conc", "statuses", "words"),
    [
        (1, ["failed"] * 19, None),
        (1, ["failed"] * 20, "20 of 20 requests"),
        (1, ["ok"] * 10 + ["failed"] * 10, None),
        (1, ["ok"] * 10 + ["failed"] * 11, "11 of 21 requests"),
        (1, ["ok"] * 9 + ["failed"] * 5 + ["overflow"] * 6, "11 of 20 requests"),
        (1, ["short"] * 20, None),
        (30, ["failed"] * 29, None),
        (30, ["failed"] * 30, "30 of 30 requests"),
    ],
)
async def test_a_point_stops_once_most_are_lost_of_twenty_requests_and_one_for_each_lane(
    tmp_path, conc, statuses, words
):
    path = write_traces(tmp_path / "traces.jsonl", [conversation("t", 2, pause_s=0)])
    scenario = Scenario(traces=str(path), start_range=(0, 0), warmup_requests=0, duration_s=1, grace_s=0)
    scheduler, left = Scheduler(load_traces(scenario, 1), scenario, conc, 1), statuses[::-1]

    async def send(*_):
        if not left:
            await asyncio.Future()
        return SimpleNamespace(phase="measure", status=left.pop(), end_s=0.0, ttft_s=None)

    client = SimpleNamespace(send=send, clock=lambda: 0.0 if left else 1.0)
    scheduler.open(0.0)
    with pytest.raises(Abort, match=words) if words else nullcontext():
        async with Driver(scheduler, client, scenario, conc, print) as driver:
            await driver.measure(1.0)
    assert not left


@pytest.mark.parametrize(
    ("window_s", "ttft_s", "blocks", "heard_s", "ended_s"),
    [
        (100, 1, 1, 0, 31),
        (100, 1, 1, 50, 81),
        (1000, 1, 1, 0, 101),
        (100, 10, 1, 0, 41),
        (1000, 10, 2, 0, 161),
        (3000, 900, 1, 0, 1801),
        (100, None, 1, 0, None),
    ],
)
async def test_a_silent_server_is_waited_for_as_long_as_a_prefill_could_take(
    tmp_path, monkeypatch, window_s, ttft_s, blocks, heard_s, ended_s
):
    calls = [call(0, [1], tail=0), call(0, range(1, blocks + 1), tail=0)]
    path = write_traces(tmp_path / "traces.jsonl", [trace("t", calls)])
    scenario = Scenario(
        traces=str(path), start_range=(0, 0), warmup_requests=0, duration_s=window_s, grace_s=0
    )
    scheduler, now_s = Scheduler(load_traces(scenario, 1), scenario, 1, 1), [0.0]

    async def send(asked, _):
        if asked.turn:
            await asyncio.Future()
        return SimpleNamespace(phase="measure", status="ok", end_s=0.0, ttft_s=ttft_s)

    def skip(delay_s, wake):
        """The timer's wait passes at once, unless a reply wakes the driver first."""
        now_s[0] += delay_s * (driver._measured > 0 and bool(scheduler.in_flight))
        return loop.call_soon(wake)

    monkeypatch.setattr(loop := asyncio.get_running_loop(), "call_later", skip)
    client = SimpleNamespace(send=send, clock=lambda: now_s[0], heard_s=lambda: min(heard_s, now_s[0]))
    scheduler.open(0.0)
    with pytest.raises(Abort, match="No token came") if ended_s else nullcontext():
        async with Driver(scheduler, client, scenario, 1, print) as driver:
            await driver.measure(window_s)
    assert now_s[0] == (ended_s or window_s)
