"""Each figure of a summary, on runs small enough to work out by hand."""

import pytest
from runs import (
    ACCEPTED,
    COMPUTED,
    DRAFTS,
    END_S,
    GPU,
    HOST,
    NO_TEXT,
    NO_USAGE,
    OPEN_S,
    PROMPT,
    TRACES,
    client,
    counted,
    many,
    request,
    sample,
    window,
    worker,
)

from agentbench.engines.common import DERIVED


@pytest.mark.parametrize(
    ("point", "gpus"),
    [
        ({}, 8),
        ({"pcp": 2}, 16),
        ({"pp": 3, "pcp": 2}, 48),
        ({"dcp": 8, "ep": 8, "dp_attn": True}, 8),
        ({"pp": None, "pcp": None}, 8),
        ({"tp": None}, None),
        ({"workers": [worker(3, pcp=2), worker(1, pp=5)]}, 22),
        ({"workers": [worker(3, dcp=2), worker(0, tp=None)]}, 6),
        ({"workers": [worker(3), worker(1, tp=None)]}, None),
    ],
)
def test_pp_and_pcp_add_gpus_and_no_other_parallelism_does(summary, point, gpus):
    made = summary(point=point)
    per_gpu = gpus and pytest.approx(110.1 / gpus)
    assert (made["point"]["gpus"], made["throughput"]["total_tps_per_gpu"]) == (gpus, per_gpu)


STATISTICS = ("mean", "p50", "p75", "p90", "p95", "p99", "std")
RATES = ("input_tps", "output_tps", "total_tps", "total_tps_per_gpu")


def test_a_summary_has_its_keys_and_counts_only_the_measured_requests(summary):
    requests = many(3, input_tokens=1100, ideal_tokens=800) + many(
        2, "short", input_tokens=900, output_tokens=1
    )
    requests += many(1, "overflow") + many(9, phase="warmup", ideal_tokens=1)
    drafts = {"method": "mtp", "draft_tokens": 3, "acceptance_length": 2.4, "golden_length": 2.3}
    made = summary(
        point={"speculation": drafts},
        server={"draft_tokens": 3},
        requests=requests,
        counters={PROMPT: 5000, GPU: 2500, HOST: 1500, COMPUTED: 1000, DRAFTS: 100, ACCEPTED: 150},
    )
    assert tuple(made.pop("stall_s")) == STATISTICS
    for key in ("point", "findings", "ttft_s", "tpot_s", "e2e_s", "interactivity_tps", "throughput"):
        assert made.pop(key)
    tokens = {"input": 5100, "output": 305, "server_input": 5000, "server_output": 305}
    assert made == {
        **{"format": 1, "simulated": False, "dry": False, "valid": False, "window_s": 1000, "traces": TRACES},
        "requests": {"ok": 3, "short": 2, "overflow": 1, "failed": 0, "cut": 0},
        "tokens": tokens | {"input_drift": pytest.approx(0.02)},
        "cache": {"gpu_share": 0.5, "host_share": 0.3, "computed_share": 0.2, "ideal_share": 0.48},
        "acceptance": {"golden": 2.3, "configured": 2.4, "measured": 2.5},
        "client": {"cpu_share": 0.1, "loop_lag_p99_s": 0.0001, "processes": 1}
        | dict.fromkeys(("send_lag_p50_s", "send_lag_p99_s", "send_lag_max_s"), 0),
        **{"expected_cache": None, "host_tier_proven": True, "energy": None, "slo": None, "cost": None},
    }


def test_what_was_not_observed_is_null(summary):
    made = summary(requests=[], samples=[], clients=[], without=["server", "window"])
    groups = ("ttft_s", "tpot_s", "e2e_s", "interactivity_tps", "throughput", "cache", "acceptance", "client")
    assert {value for key in (*groups, "tokens") for value in made[key].values()} == {None}
    assert (tuple(made["ttft_s"]), tuple(made["throughput"]), made["window_s"]) == (STATISTICS, RATES, None)


DRY = {"gpu": "h100", "costs": {}}


@pytest.mark.parametrize(
    ("changes", "dry"),
    [
        ({"manifest": {"simulated": True}}, False),
        ({"server": {"simulated": True}}, False),
        ({"server": {"dry": True}}, True),
        ({"point": {"dry": DRY}}, True),
    ],
)
def test_a_run_is_marked_as_simulated_if_anything_says_so(summary, changes, dry):
    made = summary(**changes)
    assert (made["simulated"], made["dry"]) == (True, dry)


def test_latencies_are_of_the_completed_requests(summary):
    requests = [request(ttft_s=n, e2e_s=3 * n) for n in range(1, 102)]
    requests += [request(status, ttft_s=500, e2e_s=900, output_tokens=9) for status in ("cut", "failed")]
    made, figures = summary(requests=requests + many(1, **NO_TEXT)), (51, 51, 76, 91, 96, 100, 850**0.5)
    for key, factor in (("ttft_s", 1), ("e2e_s", 3), ("tpot_s", 0.02)):
        assert made[key] == pytest.approx({s: n * factor for s, n in zip(STATISTICS, figures, strict=True)})
    assert made["interactivity_tps"] == pytest.approx({"p50": 101 / (3 * 51), "p90": 101 / (3 * 91)})


@pytest.mark.parametrize(
    ("changes", "tpot_s", "interactivity_tps"),
    [
        ({"output_tokens": 2, "e2e_s": 1.25}, 0.25, 1.6),
        ({"output_tokens": 1, "e2e_s": 2.0}, None, 0.5),
        ({"output_tokens": 0}, None, None),
        ({"e2e_s": 1.0}, None, 101),
    ],
)
def test_a_reply_that_came_all_at_once_has_no_pace(summary, changes, tpot_s, interactivity_tps):
    made = summary(requests=[request(**changes)])
    assert (made["tpot_s"]["p50"], made["interactivity_tps"]["p50"]) == (tpot_s, interactivity_tps)


COUNTS = {"input_tokens": 500, "output_tokens": 40}


@pytest.mark.parametrize(
    ("other", "prompt", "output"),
    [
        (request("short", **COUNTS), 500, 40),
        (request("failed", ttft_s=1, e2e_s=2, **COUNTS), 0, 0),
        (request("overflow", **COUNTS), 0, 0),
        (request(start_s=END_S - 2, e2e_s=5, end_s=END_S + 9, **COUNTS), 500, 10),
        (request("cut", END_S - 4, ttft_s=1, end_s=END_S + 1, **COUNTS), 500, 30),
        (request("cut", END_S - 4, ttft_s=1), 0, 0),
        (request(start_s=END_S - 1, **COUNTS), 500, 0),
        (request(start_s=END_S - 0.5, **COUNTS), 0, 0),
        (request(start_s=END_S - 3, **NO_TEXT, **COUNTS), 500, 40),
        (request(start_s=END_S - 2, **NO_TEXT, **COUNTS), 0, 0),
    ],
)
def test_throughput_counts_a_prompt_at_its_first_token_and_output_as_it_comes(summary, other, prompt, output):
    prompt, output = (1000 + prompt) / 1000, (101 + output) / 1000
    rates = dict(zip(RATES, (prompt, output, prompt + output, (prompt + output) / 8), strict=True))
    assert summary(requests=[request(), other])["throughput"] == pytest.approx(rates)


@pytest.mark.parametrize("requests", [[request(), request(output_tokens=None)], many(1, "cut", **COUNTS)])
def test_throughput_is_unknown_without_the_counts_of_every_completed_reply(summary, requests):
    assert summary(requests=requests)["throughput"] == dict.fromkeys(RATES)


def test_drift_is_of_the_prompts_that_were_counted(summary):
    made = summary(requests=[request(input_tokens=1500), request(**NO_USAGE)])
    assert made["tokens"]["input_drift"] == 0.5


@pytest.mark.parametrize(
    ("last_reply_s", "last_client_s", "window_s"),
    [(100.5, 100.25, 0.5), (200, 300.1234567, 200.123457), (END_S + 9, 0, 1000), (OPEN_S, 0, None)],
)
def test_the_window_of_a_point_that_stopped_ends_with_its_last_record(
    summary, last_reply_s, last_client_s, window_s
):
    reply = request(start_s=OPEN_S, ttft_s=0.1, e2e_s=0.2, end_s=last_reply_s)
    made = summary(requests=[reply], clients=[client(t_s=last_client_s)])
    assert made["window_s"] == window_s
    assert made["throughput"]["input_tps"] == (window_s and pytest.approx(1000 / window_s))


@pytest.mark.parametrize(("stall_us", "p99_s"), [(90_000, 0.001), (110_000, 0.11)])
def test_the_client_s_lag_is_weighted_by_time(summary, stall_us, p99_s):
    clients = [client(stall_us, *[1000] * 500, cpu_s=300), client(*[0] * 250, tick_s=0.02, elapsed_s=600)]
    assert summary(clients=clients)["client"].items() >= {("cpu_share", 0.25), ("loop_lag_p99_s", p99_s)}


def test_of_several_processes_the_busiest_and_the_latest_count(summary):
    clients = [
        client(*[100] * 9000, cpu_s=1, elapsed_s=100),
        client(*[100] * 9000, cpu_s=80, elapsed_s=100, process=1),
        client(*[100] * 100, 30_000, cpu_s=20, elapsed_s=100, process=2),
    ]
    made = summary(clients=clients)["client"]
    assert (made["cpu_share"], made["loop_lag_p99_s"], made["processes"]) == (0.8, 0.03, 2)


def test_send_lag_is_that_of_the_measured_requests(summary):
    requests = [request(send_lag_s=n / 1000) for n in range(101)] + [request(phase="primer", send_lag_s=9)]
    made = summary(requests=requests)["client"]
    assert [made[f"send_lag_{name}_s"] for name in ("p50", "p99", "max")] == pytest.approx([0.05, 0.099, 0.1])


USUAL = counted(many(100))
OPEN, DRAINED = window(USUAL | {GPU: 25_000, COMPUTED: 75_000})
SECOND = GPU.replace("{", '{engine="1",')


@pytest.mark.parametrize(
    ("samples", "gpu_share"),
    [
        ([sample(1, {GPU: 99}), OPEN, DRAINED, sample(END_S + 9, {GPU: 0})], 0.25),
        ([OPEN, DRAINED | {"values": DRAINED["values"] | {SECOND: 25_000}}], 0.4),
        ([OPEN, DRAINED | {"mark": None}], None),
        ([OPEN | {"mark": None}, DRAINED], None),
        (window({GPU: 0, COMPUTED: 0}), None),
        (window({COMPUTED: 5}), None),
        (window({GPU: 5, COMPUTED.replace("{", f"{{{DERIVED},"): -0.5}), None),
    ],
)
def test_cache_shares_are_the_growth_of_all_engines_between_the_window_s_edges(summary, samples, gpu_share):
    assert summary(samples=samples)["cache"]["gpu_share"] == gpu_share
