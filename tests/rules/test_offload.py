"""Whether the host tier was seen to serve, and why it served so little."""

import pytest
from runs import COMPUTED, GPU, HOST, HOST_HITS, counted, many, request, sample, window

UNPROVEN, LOST = "unknown offload-unproven", "offload-lost"
IDLE = "warning offload-not-needed: 0.0% of the prompt tokens came from the host:"


def tier(name="vllm-simple", **server):
    labels = {"offload": name, "dram_gb": 100.0, "lazy_offload": False}
    return {"point": labels, "server": labels | server}


def proof(served, closing=False):
    found = {"served": served, "detail": "Detail.", "unit_tokens": 16, "took_s": 1, "probes": []}
    return {"event": "proof", "t_s": 9, "proof": found, "closing": closing}


def degraded(recovered):
    return {"event": "degraded", "t_s": 9, "recovered": recovered}


@pytest.mark.parametrize(
    ("offload", "hits", "findings"),
    [
        ("none", 0, None),
        ("none", 1, "error label-contradicted: The point has offload none"),
        ("none", 40_000, "error label-contradicted...but 40.0% of its prompt tokens"),
        (None, 40_000, None),
    ],
)
def test_a_point_without_offload_has_no_host_hit(expect, offload, hits, findings):
    expect(findings, point={"offload": offload}, counters={HOST: hits, COMPUTED: 100_000 - hits})


@pytest.mark.parametrize(
    ("events", "hits", "proven", "findings"),
    [
        ([], 1000, True, None),
        ([], 999, True, "warning offload-not-needed"),
        ([], 0, None, [IDLE, f"{UNPROVEN}...never seen to serve. No proof was tried."]),
        ([proof(None)], 0, None, [IDLE, f"{UNPROVEN}...never seen to serve. Detail."]),
        ([proof(True)], 0, True, f"{IDLE}...says nothing"),
        ([proof(False), degraded(False)], 1000, False, "error offload-broken: Detail."),
        ([proof(True), proof(True, closing=True)], 1000, True, None),
        ([proof(True), proof(False, closing=True)], 0, False, f"error {LOST}...after the window. Detail."),
        ([proof(None, closing=True)], 1000, True, f"{UNPROVEN}...outlived the window. Detail."),
        ([degraded(False)], 0, None, f"error {LOST}...its sidecar for good,"),
        ([degraded(True), proof(True)], 0, True, [f"warning {LOST}...sidecar and found it again,", IDLE]),
    ],
)
def test_a_host_tier_is_proven_by_its_proof_or_by_hits(expect, events, hits, proven, findings):
    made = expect(findings, **tier(), events=events, counters={HOST: hits, COMPUTED: 100_000 - hits})
    assert made["host_tier_proven"] is proven


@pytest.mark.parametrize(
    ("changes", "last_hit_s", "findings"),
    [
        (tier("lmcache"), 1080, None),
        (tier("lmcache"), 1079, f"{UNPROVEN}: The sidecar is out of sight"),
        (tier("mooncake"), 1079, UNPROVEN),
        (tier("lmcache") | {"events": [proof(True, closing=True)]}, 1079, None),
        (tier("lmcache") | {"manifest": {}}, 1079, None),
        (tier("lmcache", simulated=True), 1079, None),
        *((tier(name), 1079, None) for name in ("vllm-simple", "vllm-native", "hicache")),
    ],
)
def test_an_attached_server_s_sidecar_must_be_seen_to_outlive_the_window(
    expect, changes, last_hit_s, findings
):
    first, last = window(counted(many(100)) | HOST_HITS)
    hits = last["values"][HOST]
    samples = [first, sample(500, {HOST: hits - 1}), sample(last_hit_s, {HOST: hits}), last]
    expect(findings, **{"manifest": {"commands": []}} | changes, samples=samples)


def turns(lanes):
    """The lanes take turns, each with its own prompt of 100 blocks, which it first sent in the warm-up."""
    return [
        request(start_s=200.0 + n, lane=n % lanes, blocks=[[0, 100]], ideal_tokens=1000)
        | {"phase": "measure" if n >= 0 else "warmup"}
        for n in range(-lanes, 100)
    ][::-1]


SMALL, BROKEN = "warning offload-too-small", "warning offload-broken"
STORED, EVICTED = "lmcache_mp_l1_write_chunks_total", "lmcache_mp_l1_evicted_chunks_total"


@pytest.mark.parametrize(
    ("changes", "gpu_hits", "findings"),
    [
        # Of each prompt's 1,000 tokens, a hit loses one and a half units of 16.
        (tier(), 92_700, f"{IDLE} the GPU kept"),
        (tier(), 92_500, f"{SMALL}: 0.0% of..., while 5% or more...again. It passed its proof"),
        (tier(chunk_tokens=256), 56_700, IDLE),
        (tier(chunk_tokens=256), 56_500, SMALL),
        (tier(gpu_kv_tokens=110_101), 0, IDLE),
        (tier(gpu_kv_tokens=110_100), 0, f"{SMALL}...while 98% or more"),
        (tier() | {"manifest": {"open_loop": True}}, 99_000, f"{IDLE}...again. This point says nothing"),
        (tier() | {"events": []}, 0, [UNPROVEN, f"{UNPROVEN}...again: it is too small, or broken."]),
        # Ten prompts take 10,000 tokens, and can count on 70% of a tier.
        (tier(host_kv_tokens=14_300), 0, f"{BROKEN}...though the host tier had room"),
        (tier(host_kv_tokens=14_300), 92_500, BROKEN),
        (tier(host_kv_tokens=1000), 0, f"{SMALL}...It holds 1,000 tokens. "),
        (tier(host_kv_tokens=12_800, gpu_kv_tokens=5000), 0, f"{SMALL}...12,800 tokens, and the GPU 5,000."),
        (tier(host_kv_tokens=7150, engines=2), 0, BROKEN),
        (tier() | {"manifest": {"host_kv_tokens": 14_300}}, 0, BROKEN),
        # LMCache evicts from 80% on, a fifth at once. Only its own word on its size counts.
        (tier("lmcache", host_kv_tokens=22_400), 0, BROKEN),
        (tier("lmcache", host_kv_tokens=20_000), 0, SMALL),
        (tier("lmcache", host_kv_tokens=14_300, simulated=True), 0, BROKEN),
        (tier("lmcache", host_kv_tokens=12_800, simulated=True), 0, SMALL),
        (tier("lmcache") | {"manifest": {"host_kv_tokens": 99_000}}, 0, f"{SMALL}...passed its proof"),
    ],
)
def test_an_idle_host_tier_was_not_needed_or_too_small_or_broken(expect, changes, gpu_hits, findings):
    counters = {GPU: gpu_hits, COMPUTED: 100_000 - gpu_hits}
    expect(findings, **{"events": [proof(True)]} | changes, requests=turns(10), counters=counters)


@pytest.mark.parametrize(("ideal_tokens", "findings"), [(73, f"{IDLE} hardly any was used"), (75, SMALL)])
def test_a_workload_without_reuse_is_not_said_to_have_stayed_on_the_gpu(expect, ideal_tokens, findings):
    expect(findings, **tier(), events=[proof(True)], requests=many(100, ideal_tokens=ideal_tokens))


@pytest.mark.parametrize(("repeats", "findings"), [(5, SMALL), (6, BROKEN)])
def test_a_tier_is_broken_only_if_it_had_room_for_five_percent_of_the_prompts(expect, repeats, findings):
    """It holds one prompt, which a lane that goes twice in a row would have found."""
    requests = turns(10)
    for later, earlier in zip(requests[: 10 * repeats : 10], requests[1::10], strict=False):
        later["lane"] = earlier["lane"]
    changes = tier(host_kv_tokens=1500) | {"events": [proof(True)]}
    expect(findings, **changes, requests=requests, counters={GPU: 0, COMPUTED: 100_000})


@pytest.mark.parametrize(
    ("sidecar", "findings"), [({STORED: 5}, BROKEN), ({STORED: 5, EVICTED: 1}, SMALL), ({STORED: 0}, SMALL)]
)
def test_a_sidecar_that_stored_and_never_evicted_had_room(expect, sidecar, findings):
    samples = window(counted(many(100))) + window(sidecar, source="lmcache")
    expect(findings, **tier("lmcache"), events=[proof(True)], requests=turns(10), samples=samples)
