"""Whether the point, and its server, lasted to the end."""

import pytest
from runs import END_S, OUTPUT, PROMPT, RUNNING, WAITING, counted, many, request, sample, window

from agentbench.core.errors import BEFORE_LOG

USUAL = counted(many(100))
REFUSED = "connection refused"
CUT = "warning requests-cut"


def abort(reason, message="Why."):
    return {"event": "abort", "t_s": 9, "reason": reason, "message": message}


def exited(expected):
    return {"event": "exit", "t_s": 9, "process": "lmcache", "status": -9, "expected": expected}


@pytest.mark.parametrize(
    ("events", "findings"),
    [
        ([exited(True)], None),
        ([exited(False)], "error process-died: The lmcache process exited with -9."),
        (
            [exited(False), abort("launch", f"Why.{BEFORE_LOG}a{BEFORE_LOG}b")],
            "error launch-failed: Why. Read",
        ),
        ([abort("warmup"), abort("error")], "error warmup-failed: Why."),
        ([abort("label")], "error stopped-early: Why."),
        ([abort("proof")], "error stopped-early: Why."),
        ([abort("failures")], "error unfinished: The point did not run to its end. Why."),
    ],
)
def test_whatever_stops_a_point_makes_it_invalid(expect, events, findings):
    expect(findings, events=events)


def test_a_point_that_never_began_is_only_unfinished(expect):
    changes = {"requests": many(1, "failed", phase="primer"), "samples": [], "clients": []}
    expect(
        "error unfinished...end. Its records have no end marker.",
        without=("server", "window", "end"),
        **changes,
    )


RESTARTED, UNKNOWN = "error process-died: The server's counters began again", "unknown cache-unknown"


@pytest.mark.parametrize(
    ("name", "readings", "failures", "findings"),
    [
        (PROMPT, [60, 60], 0, None),
        (PROMPT, [60, 59.5], 0, [RESTARTED, UNKNOWN]),
        ('a_total{b="{"}', [60, 59], 0, [RESTARTED, UNKNOWN]),
        (
            PROMPT,
            [60, 59, 58],
            0,
            ["warning counters-differ: The server's counters went back 2 times", UNKNOWN],
        ),
        (PROMPT, [60, 59, 58], 1, [RESTARTED, "warning requests-failed", UNKNOWN]),
        (RUNNING, [60, 59], 0, None),
        ("process_start_time_seconds", [7, 7], 0, None),
        ("process_start_time_seconds", [7, 8], 0, [RESTARTED, UNKNOWN]),
    ],
)
def test_counters_that_begin_again_show_a_restart(expect, name, readings, failures, findings):
    between = (sample(200 + place, {name: value}) for place, value in enumerate(readings))
    expect(findings, samples=window(USUAL, *between), requests=many(100) + many(failures, "failed"))


@pytest.mark.parametrize(
    ("errors", "events", "findings"),
    [
        (
            [None, None, REFUSED],
            [],
            ["error process-died: By the end, the lmcache", "warning scrapes-missed"],
        ),
        ([None, REFUSED], [exited(True)], ["error process-died: By the end", "warning scrapes-missed"]),
        ([None, REFUSED], [exited(False)], ["error process-died...exited", "warning scrapes-missed"]),
        ([None, REFUSED, None], [], "warning scrapes-missed"),
        ([REFUSED, REFUSED], [], None),
    ],
)
def test_a_process_that_stops_listening_has_died(expect, errors, events, findings):
    sidecar = [sample(200, {}, source="lmcache", error=error) for error in errors]
    expect(findings, samples=window(USUAL, *sidecar), events=events)


@pytest.mark.parametrize(
    ("window_s", "ttft_s", "silent_s", "stalled"),
    [
        (10, 0.1, 1, False),
        (10, 0.1, 1.25, True),
        (1000, 1, 50, False),
        (1000, 1, 51, True),
        (1000, 40, 80, False),
        (1000, 40, 81, True),
    ],
)
@pytest.mark.parametrize("last", ["reply", "request"])
def test_a_silence_is_a_stall_above_a_second_a_share_of_the_window_and_two_prefills(
    expect, window_s, ttft_s, silent_s, stalled, last
):
    end_s = 100.0 + window_s
    heard_s, sent_s = (end_s - silent_s - 2 * (last != kind) for kind in ("reply", "request"))
    requests = many(100, start_s=100.0, ttft_s=ttft_s, e2e_s=heard_s - 100)
    requests += [request("cut", sent_s), request("cut", end_s - 0.5)]
    stall = f"error server-stalled: 2 requests waited, and no token came, from {silent_s:.0f} s before"
    expect([stall, CUT] if stalled else CUT, requests=requests, end_s=end_s)


@pytest.mark.parametrize(
    ("gauges", "level"),
    [
        ({}, "warning"),
        ({RUNNING: 0, WAITING: 0}, "warning"),
        ({RUNNING: 1, WAITING: 1}, "warning"),
        ({RUNNING: 0, WAITING: 1}, "error"),
    ],
)
def test_one_lost_stream_is_an_error_only_if_it_waits_in_an_idle_server(expect, gauges, level):
    samples = window(USUAL, sample(300, {RUNNING: 5}), sample(END_S, gauges))
    expect([f"{level} server-stalled: 1 req", CUT], requests=many(100) + many(1, "cut"), samples=samples)


def test_an_unfinished_point_has_not_stalled(expect):
    expect(["error unfinished", CUT], requests=many(100) + many(2, "cut"), without=["end"])


STILL, KV = "warning server-stalled: The server's counters stood still for 11 s", "vllm:kv_cache_usage_perc"


@pytest.mark.parametrize(
    ("first", "changes", "apart_s", "server", "findings"),
    [
        ({OUTPUT: 60, RUNNING: 1}, {}, 10, {}, None),
        ({OUTPUT: 60, RUNNING: 1}, {RUNNING: 2}, 11, {}, STILL),
        ({OUTPUT: 60, WAITING: 1}, {}, 11, {}, STILL),
        ({OUTPUT: 60, RUNNING: 0}, {}, 11, {}, None),
        ({RUNNING: 1}, {}, 11, {}, None),
        ({OUTPUT: 60, RUNNING: 1}, {OUTPUT: 61}, 11, {}, None),
        ({OUTPUT: 60, RUNNING: 1, KV: 0.1}, {KV: 0.2}, 11, {}, None),
        ({OUTPUT: 60, RUNNING: 1}, {}, 11, {"engine": "sglang"}, None),
    ],
)
def test_counters_may_stand_still_for_ten_seconds_in_a_busy_server(
    expect, first, changes, apart_s, server, findings
):
    readings = sample(300, first), sample(301, first), sample(300 + apart_s, first | changes)
    expect(findings, samples=window(USUAL, *readings), server=server)
