"""Whether the server had the load of the label. The usual run has two lanes, for 1,000 seconds."""

import pytest
from runs import END_S, RUNNING, WAITING, counted, many, request, sample, window

CUT, FAILED = "warning requests-cut", "warning requests-failed"
HUNG, LOST = "warning server-stalled", "error server-stalled"
GRACE_END_S = END_S + 30


def hung(for_s, lane=0, **changes):
    return request("cut", END_S - for_s, lane=lane, end_s=GRACE_END_S, **changes)


def streaming(for_s, tokens):
    """It was still getting tokens when it was cut."""
    counts = {"input_tokens": 1000, "output_tokens": tokens, "planned_output_tokens": 50_000}
    return hung(for_s, ttft_s=1.0, e2e_s=for_s + 30.0, **counts)


@pytest.mark.parametrize(
    ("lost", "findings"),
    [
        ([hung(100)], [f"{HUNG}: 1 requests hung, for up to 100 s: 5.0% of the agents' time.", CUT]),
        ([hung(101)], [LOST, CUT]),
        ([hung(51), hung(51, lane=1)], [f"{LOST}: 2 requests hung, for up to 51 s: 5.1%", CUT]),
        ([hung(100), hung(90), hung(10)], [f"{HUNG}: 3 requests...5.0%", CUT]),
        ([hung(300, ttft_s=1.0, e2e_s=200.0, input_tokens=1000, output_tokens=9950)], [HUNG, CUT]),
        ([request("failed", 150, end_s=250), request("failed", 160, end_s=240)], [f"{HUNG}...5.0%", FAILED]),
        ([request("failed", 150, end_s=210), request("failed", 190, end_s=251)], [f"{LOST}...5.1%", FAILED]),
        # The slowest reply took 1 s for its first token, and 0.02 s for each further one.
        ([request("failed", 150, end_s=152)], FAILED),
        ([request("failed", 150, end_s=152.1)], [HUNG, FAILED]),
        ([streaming(370, 9950)], CUT),
        ([streaming(371, 9950)], [f"{LOST}...171 s", CUT]),
    ],
)
def test_a_point_may_lose_five_percent_of_its_lanes_time(expect, lost, findings):
    expect(findings, requests=many(100) + lost)


@pytest.mark.parametrize(("slowest_s", "findings"), [(165.0, CUT), (164.0, [LOST, CUT])])
def test_a_long_queue_is_load_like_any_other(expect, slowest_s, findings):
    expect(findings, requests=[*many(100), request(ttft_s=slowest_s, e2e_s=slowest_s + 2), hung(300)])


@pytest.mark.parametrize(
    ("ttft_s", "waited_s", "findings"), [(0.1, 1.0, FAILED), (0.1, 1.25, [HUNG, FAILED])]
)
def test_nothing_has_hung_within_a_second(expect, ttft_s, waited_s, findings):
    expect(findings, requests=[*many(100, ttft_s=ttft_s), request("failed", 150, end_s=150 + waited_s)])


@pytest.mark.parametrize(("count", "level"), [(5, HUNG), (6, LOST)])
def test_an_open_loop_has_no_lanes_to_lose(expect, count, level):
    requests = many(100) + [hung(900)] * count
    expect([f"{level}...% of the requests.", CUT], requests=requests, manifest={"open_loop": True})


@pytest.mark.parametrize(
    ("gauges", "level"),
    [({RUNNING: 0, WAITING: 0}, HUNG), ({RUNNING: 1, WAITING: 1}, HUNG), ({RUNNING: 0, WAITING: 1}, LOST)],
)
def test_a_request_that_waits_in_an_idle_server_is_an_error_at_once(expect, gauges, level):
    samples = window(counted(many(100)), sample(300, {RUNNING: 5}), sample(END_S, gauges))
    expect([level, CUT], requests=[*many(100), hung(10)], samples=samples)


@pytest.mark.parametrize(
    ("starts_s", "findings"),
    [
        ((1050, 1090), FAILED),
        ((1049, 1090), [f"{LOST}: The last 2 requests failed, from 51 s before the end.", FAILED]),
        ((300,), FAILED),
        ((150, 160), FAILED),
    ],
)
def test_a_server_that_fails_every_request_from_some_time_on_is_gone(expect, starts_s, findings):
    expect(findings, requests=many(100) + [request("failed", start_s) for start_s in starts_s])


@pytest.mark.parametrize(
    ("overtakers", "changes", "server", "findings"),
    [
        (10, {}, {}, [f"{LOST}: 2 requests hung, for up to 900 s: 85.0%", CUT]),
        (9, {}, {}, CUT),
        (10, {"cached_tokens": 200}, {}, [LOST, CUT]),
        (10, {"cached_tokens": 201}, {}, CUT),
        (10, {}, {"engines": 2}, CUT),
    ],
)
def test_a_request_that_is_overtaken_has_hung_and_excuses_no_other(
    expect, overtakers, changes, server, findings
):
    answered_late = request(start_s=250.0, lane=1, ttft_s=800.0, e2e_s=802.0)
    requests = [*many(100), *many(overtakers, start_s=300.0, **changes), answered_late, hung(900)]
    expect(findings, requests=requests, server=server)


@pytest.mark.parametrize(
    ("late_s", "findings"),
    [(0.9, None), (1.1, "warning stream-late: 100 streams"), (9.9, "warning"), (10.1, "error stream-late")],
)
def test_streams_that_close_late_idle_the_lanes(expect, late_s, findings):
    starts_s = [(lane, 100.0 + 19 * turn) for lane in (0, 1) for turn in range(50)]
    late = [request("ok", at_s, lane=lane, untimed_s=0.0, end_s=at_s + 3 + late_s) for lane, at_s in starts_s]
    expect(findings, requests=late)


def test_an_unfinished_point_has_not_stalled(expect):
    expect(["error unfinished", CUT], requests=[*many(100), hung(900)], without=["end"])
