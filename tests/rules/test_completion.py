"""Whether the point, and its server, lasted to the end."""

import pytest
from runs import OUTPUT, PROMPT, RUNNING, WAITING, counted, many, sample, window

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
        ([abort("stalled")], "error server-stalled: Why."),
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
        (["HTTP 404", "HTTP 404"], [], None),
        (["HTTP 404", REFUSED], [], "error process-died: By the end"),
    ],
)
def test_a_process_that_stops_listening_has_died(expect, errors, events, findings):
    sidecar = [sample(200, {}, source="lmcache", error=error) for error in errors]
    expect(findings, samples=window(USUAL, *sidecar), events=events)


@pytest.mark.parametrize(
    ("end", "last_s", "scenario", "findings"),
    [
        ({}, 200, {}, None),
        ({"requests": 101}, 1099, {}, "error records-lost: requests.jsonl has 100 lines...101."),
        ({"requests": 99}, 1099, {}, "error records-lost"),
        # Without a count, only a silence longer than any pause shows it.
        ({"requests": None}, 1037, {}, None),
        ({"requests": None}, 1036, {}, "error records-lost: requests.jsonl ends 61 s early...above 10 s."),
        ({"requests": None}, 747, {"system-idle-cap-s": None}, None),
        ({"requests": None}, 746, {"system-idle-cap-s": None}, "error records-lost"),
        ({"requests": None}, 200, {"system-idle-cap-s": None, "tree-idle-cap-s": None}, None),
    ],
)
def test_a_copy_that_lost_requests_is_invalid(expect, end, last_s, scenario, findings):
    expect(findings, requests=many(100, start_s=last_s), end=end, scenario=scenario)


STILL, KV = "warning server-stalled: The server's counters did not move for 11 s", "vllm:kv_cache_usage_perc"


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
