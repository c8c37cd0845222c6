"""How the measurement went: its requests, its workload, the client and the counters."""

import pytest
from runs import (
    COMPUTED,
    GPU,
    HOST,
    NO_USAGE,
    OUTPUT,
    PROMPT,
    TRACES,
    client,
    counted,
    many,
    sample,
    window,
)

FAILED, OVERFLOWED = "requests-failed", "requests-overflowed"
LATE = {"start_s": 1099.5}  # so that a cut request is no stall


@pytest.mark.parametrize(
    ("ok", "lost", "limits", "findings"),
    [
        (108, many(12, "failed"), {}, f"warning {FAILED}: 12 of 120 requests failed (10.0%, limit 10.0%)"),
        (107, many(12, "failed"), {}, f"error {FAILED}: 12 of 119 requests failed (10.1%, limit 10.0%)"),
        (100, many(25, "failed"), {"max-failed-share": 0.2}, f"warning {FAILED}"),
        (100, many(1, "failed"), {"max-failed-share": 0}, f"error {FAILED}...with: no message."),
        (198, many(2, "overflow"), {}, f"warning {OVERFLOWED}: 2 of 200 requests overflowed the context ("),
        (197, many(2, "overflow"), {}, f"error {OVERFLOWED}: 2 of 199...limit 1.0%"),
        (100, many(25, "overflow"), {"max-overflow-share": 0.2}, f"warning {OVERFLOWED}"),
        (100, many(26, "overflow"), {"max-overflow-share": 0.2}, f"error {OVERFLOWED}"),
        (
            107,
            many(12, "failed") + many(9, "cut", **LATE),
            {},
            [f"error {FAILED}: 12 of 119", "warning requests-cut"],
        ),
        (
            100,
            many(1, "failed", error="Rare") + many(2, "failed", error="HTTP 500."),
            {},
            f"warning {FAILED}...most often with: HTTP 500. See",
        ),
        (
            100,
            many(30, "failed", phase="warmup", error="Why") + many(1, "overflow", phase="primer"),
            {},
            f"warning {FAILED}: 31 requests before the window failed...with: Why.",
        ),
    ],
)
def test_lost_requests_above_their_limit_make_a_point_invalid(expect, ok, lost, limits, findings):
    expect(findings, requests=many(ok) + lost, scenario=limits)


@pytest.mark.parametrize(
    ("more", "findings"),
    [
        (many(2, "cut", **LATE), "warning requests-cut: 2 of 102 requests...at the end. Latencies"),
        (
            many(2, "cut", ttft_s=0.1, **LATE)
            + many(1, "cut", ttft_s=0.1, input_tokens=1000, output_tokens=5, **LATE),
            "warning requests-cut: 3 of 103...lacks the tokens of 2,",
        ),
    ],
)
def test_cut_requests_are_counted(expect, more, findings):
    expect(findings, requests=many(100) + more)


@pytest.mark.parametrize(("streamed_s", "level"), [(10.6, "warning"), (10.7, "error")])
def test_throughput_may_lack_five_percent_for_cut_replies_without_a_count(expect, streamed_s, level):
    times = {"start_s": 1099 - streamed_s, "ttft_s": 1.0, "e2e_s": 20.0, "planned_output_tokens": 9000}
    expect(f"{level} requests-cut", requests=many(100) + many(1, "cut", **times))


@pytest.mark.parametrize(
    ("count", "statistic"),
    [(3, "p75"), (4, "p90"), (9, "p90"), (10, "p95"), (19, "p95"), (20, "p99"), (99, "p99")],
)
def test_a_percentile_needs_enough_requests(expect, count, statistic):
    expect(f"warning few-samples: {count} requests are too few for a {statistic}.", requests=many(count))


def test_a_window_without_a_completed_request_is_invalid(expect):
    expect("error no-requests: No measured request", requests=[], scenario={"duration-s": 1})


@pytest.mark.parametrize(
    ("scenario", "findings"),
    [
        ({"duration-s": 900}, None),
        ({"duration-s": 899}, "warning short-window: A window of 899 s"),
        ({"duration-s": 90, "shrink-pauses": 10}, None),
        ({"duration-s": 60, "isl": 1000, "osl": 101}, None),
    ],
)
def test_an_agentic_window_lasts_900_seconds(expect, scenario, findings):
    expect(findings, scenario=scenario)


@pytest.mark.parametrize(
    ("manifest", "tokens", "findings"),
    [
        (
            {"traces": TRACES | {"left_out": 2}},
            1000,
            "warning traces-left-out...2 of 9 traces were left out.",
        ),
        (
            {"traces": TRACES | {"stopped": 3}},
            1000,
            "warning traces-left-out...65,536...and 3 stopped early.",
        ),
        ({"traces": TRACES | {"left_out": 2}, "open_loop": True}, 1000, "warning...2 of 9 requests were"),
        ({"traces": None, "text_measured": None}, 1000, None),
        ({"text_measured": False}, 1000, "warning text-unmeasured: Prompts were sized"),
        ({"traces": TRACES | {"unhashed_share": 0.05}}, 1000, None),
        ({"traces": TRACES | {"unhashed_share": 0.06}}, 1000, "warning traces-unhashed: 6% of the prompt"),
    ],
)
def test_a_workload_that_is_not_the_planned_one_is_told(expect, manifest, tokens, findings):
    expect(findings, manifest=manifest, requests=many(100, input_tokens=tokens))


@pytest.mark.parametrize(
    ("ttft_s", "e2e_s", "lags_us", "findings"),
    [
        (0.1, 3.0, [25_000], None),
        (0.1, 3.0, [26_000], "error client-bound"),
        (0.5, 3.0, [49_000], None),
        (0.5, 3.0, [51_000], "error client-bound"),
        (2.5, 3.0, [49_000], None),
        (2.5, 3.0, [51_000], "error client-bound"),
        (2.0, 4.0, [99_999], None),
        (2.0, 4.0, [100_000], "warning client-bound"),
        (2.0, 4.0, [2000] * 9000 + [900_000], "warning...up to 900 ms late (2 ms at p99)...TTFT 2000 ms"),
        (2.0, 4.0, [], None),
    ],
)
def test_a_late_client_invalidates_a_point_only_if_that_shows_in_the_latencies(
    expect, ttft_s, e2e_s, lags_us, findings
):
    expect(findings, requests=many(100, ttft_s=ttft_s, e2e_s=e2e_s), clients=[client(), client(*lags_us)])


LISTED = {"commands": [], "metrics_urls": {"engine": "http://127.0.0.1:1"}}
TRAFFIC, DIFFER = "warning other-traffic: The server counted", "counters-differ: The server counted"


@pytest.mark.parametrize(
    ("counters", "manifest", "findings"),
    [
        ({PROMPT: 100_001}, {}, f"{TRAFFIC} 100,001 input tokens...our requests 100,000. The load"),
        ({OUTPUT: 10_101}, LISTED, f"{TRAFFIC} 10,101 output tokens...10,100. If the workers are"),
        ({PROMPT: 102_000}, {}, TRAFFIC),
        ({PROMPT: 102_001}, {}, [TRAFFIC, "unknown cache-unknown: Where the prompt"]),
        ({OUTPUT: 10_303}, {}, [TRAFFIC, "unknown cache-unknown"]),
        ({PROMPT: 104_999}, {}, [TRAFFIC, "unknown cache-unknown"]),
        ({PROMPT: 105_001}, {}, ["error other-traffic", "unknown cache-unknown"]),
        ({OUTPUT: 10_606}, {}, ["error other-traffic", "unknown cache-unknown"]),
        ({OUTPUT: 9596}, {}, f"warning {DIFFER}"),
        ({OUTPUT: 9594}, {}, f"error {DIFFER}...claim tokens that it did not make"),
        ({PROMPT: 90_001, OUTPUT: 5000}, {}, [f"error {DIFFER}", f"warning {DIFFER}"]),
        ({PROMPT: 90_000, OUTPUT: 5000}, {}, [f"warning {DIFFER}"] * 2),
        ({PROMPT: 99_999}, {}, f"warning {DIFFER} 99,999 input"),
        ({PROMPT: 50_000}, {"commands": []}, f"warning {DIFFER}"),
        ({PROMPT: 50_000}, LISTED | {"commands": [["vllm"]]}, f"warning {DIFFER}"),
        ({PROMPT: 98_000}, LISTED, f"warning {DIFFER}"),
        ({PROMPT: 97_999}, LISTED, f"error {DIFFER}...Give every worker"),
        ({PROMPT: None, OUTPUT: None}, {}, None),
        (dict.fromkeys((GPU, HOST, COMPUTED)), {}, "unknown cache-unknown"),
    ],
)
def test_the_server_must_count_our_tokens_and_no_others(expect, counters, manifest, findings):
    expect(findings, counters=counters, manifest=manifest)


@pytest.mark.parametrize(
    ("unsure", "prompt", "output"),
    [
        (many(1, "failed"), 1500, 101),
        (many(1, "failed", input_tokens=1000, output_tokens=40), 1000, 101),
        (many(1, "cut", input_tokens=1000, output_tokens=40, **LATE), 1000, 101),
        (many(1, "cut", input_tokens=1000, output_tokens=120, **LATE), 1000, 120),
        (many(1, **NO_USAGE), 1500, 101),
        (many(1, "short", output_tokens=40), 1000, 40),
        (many(1, "overflow"), 0, 0),
    ],
)
def test_the_server_may_have_worked_on_a_request_beyond_what_it_told(summary, unsure, prompt, output):
    def foreign(more):
        counters = {PROMPT: 100_000 + prompt + more, OUTPUT: 10_100 + output + more}
        findings = summary(requests=many(100) + unsure, counters=counters)["findings"]
        return sum(found["code"] == "other-traffic" for found in findings)

    assert (foreign(0), foreign(1)) == (0, 2)


@pytest.mark.parametrize(
    ("source", "findings"),
    [
        ("engine", "warning scrapes-missed: 1 of 3 readings of the engine metrics failed (slow)."),
        ("router", None),
    ],
)
def test_a_missed_reading_is_told_only_of_a_source_that_has_metrics(expect, source, findings):
    expect(findings, samples=window(counted(many(100)), sample(500, {}, source=source, error="slow")))


@pytest.mark.parametrize(
    ("open_loop", "send_lag_s", "findings"),
    [(True, 0.049, None), (True, 0.051, "error client-bound...51 ms late at p99"), (False, 0.4, None)],
)
def test_send_lag_counts_where_it_is_part_of_ttft(expect, open_loop, send_lag_s, findings):
    requests = many(100, ttft_s=0.5, e2e_s=3.0, send_lag_s=send_lag_s)
    expect(findings, requests=requests, manifest={"open_loop": open_loop})
