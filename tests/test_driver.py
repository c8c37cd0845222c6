"""When a replay gives up, against a client that answers at once."""

import asyncio
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
from support import conversation, write_traces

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

    async def send(_):
        if not left:
            await asyncio.Future()
        return SimpleNamespace(phase="measure", status=left.pop(), end_s=0.0)

    client = SimpleNamespace(send=send, clock=lambda: 0.0 if left else 1.0)
    scheduler.open(0.0)
    with pytest.raises(Abort, match=words) if words else nullcontext():
        async with Driver(scheduler, client, scenario, conc) as driver:
            await driver.measure(1.0)
    assert not left
