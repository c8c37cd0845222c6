"""A point's labels against what its server says of itself."""

import pytest
from runs import ACCEPTED, DRAFTS, HOST_HITS

SIMPLE = {"offload": "vllm-simple", "dram_gb": 100.0, "lazy_offload": False}
LMCACHE = {"offload": "lmcache", "dram_gb": 100.0}
MTP = {"method": "mtp", "draft_tokens": 3, "acceptance_length": 2.5}
SAYS_MTP = {"spec_method": "mtp", "draft_tokens": 3, "synthetic": True, "acceptance_length": 2.5}


def differs(label, said):
    return f"error label-contradicted: The point has {label}, but the server runs with {said}."


def untold(labels):
    return f"unknown label-unconfirmed: The server does not report: {labels}."


@pytest.mark.parametrize(
    ("point", "server", "findings"),
    [
        ({}, {}, None),
        ({}, {"tp": 4}, differs("TP 8", 4)),
        ({}, {"dcp": 2}, differs("DCP 1", 2)),
        ({"pp": 2, "pcp": 4}, {"pp": 2, "pcp": 4}, None),
        ({"pp": 2}, {}, differs("PP 2", 1)),
        ({}, {"pp": 2}, differs("PP 1", 2)),
        ({"pcp": 2}, {}, differs("PCP 2", 1)),
        ({}, {"pcp": 2}, differs("PCP 1", 2)),
        ({"pp": None, "pcp": 2}, {"pp": 2, "pcp": None}, None),
        ({"ep": 8}, {"expert_parallel": True}, None),
        ({"ep": 8}, {}, differs("expert parallelism on", "off")),
        ({"tp": 2}, {"tp": 2, "expert_parallel": True}, differs("expert parallelism off", "on")),
        ({"tp": 1}, {"tp": 1, "expert_parallel": True}, None),
        ({"tp": None}, {"expert_parallel": True}, None),
        ({"ep": 8}, {"expert_parallel": None}, None),
        ({"dp_attn": True}, {"tp": 1, "dp": 8}, None),
        ({"dp_attn": True}, {}, differs("data-parallel attention on", "off")),
        ({}, {"tp": 4, "dp": 2}, differs("data-parallel attention off", "on")),
        ({}, {"tp": None, "dcp": None}, untold("TP, DCP") + " Start vLLM with VLLM_SERVER_DEV_MODE"),
        ({"tp": None}, {"tp": None, "engine": "sglang"}, untold("TP") + " This engine has no route"),
        ({}, {"tp": None, "rust_frontend": True}, untold("TP") + " vLLM's Rust front end"),
    ],
)
def test_the_geometry_must_be_the_server_s(expect, point, server, findings):
    expect(findings, point=point, server=server)


@pytest.mark.parametrize(
    ("point", "server", "findings"),
    [
        (SIMPLE, SIMPLE, None),
        (SIMPLE, SIMPLE | {"offload": "lmcache"}, differs("offload vllm-simple", "lmcache")),
        (SIMPLE, SIMPLE | {"dram_gb": 99.1}, None),
        (SIMPLE, SIMPLE | {"dram_gb": 98.9}, differs("host GB 100", 98.9)),
        (SIMPLE, SIMPLE | {"dram_gb": 101.1}, differs("host GB 100", 101.1)),
        (LMCACHE, LMCACHE | {"dram_gb": None}, untold("host GB") + " Only its sidecar"),
        (LMCACHE | {"dram_gb": None}, LMCACHE | {"dram_gb": None}, untold("host GB")),
        (LMCACHE | {"dram_gb": None}, {"dram_gb": None}, differs("offload lmcache", "none")),
        (LMCACHE, {}, [differs("offload lmcache", "none"), differs("host GB 100", 0)]),
        (SIMPLE | {"lazy_offload": True}, SIMPLE | {"lazy_offload": True}, None),
        (SIMPLE | {"lazy_offload": True}, SIMPLE, differs("lazy offload on", "off")),
        (SIMPLE, SIMPLE | {"lazy_offload": True}, differs("lazy offload off", "on")),
        (SIMPLE, SIMPLE | {"lazy_offload": None}, untold("lazy offload")),
        (LMCACHE | {"lazy_offload": True}, LMCACHE, untold("lazy offload")),
        (LMCACHE | {"chunk_tokens": 256}, LMCACHE | {"chunk_tokens": 256}, None),
        (LMCACHE | {"chunk_tokens": 256}, LMCACHE | {"chunk_tokens": 512}, differs("chunk size 256", 512)),
        (LMCACHE | {"chunk_tokens": 256}, LMCACHE, None),
        (SIMPLE, SIMPLE | {"chunk_tokens": 512}, None),
        (SIMPLE, SIMPLE | {"prefix_caching": False}, differs("prefix caching on", "off")),
        (SIMPLE, SIMPLE | {"prefix_caching": None}, untold("prefix caching")),
    ],
)
def test_the_host_tier_must_be_the_server_s(expect, point, server, findings):
    expect(findings, point=point, server=server, counters=HOST_HITS)


@pytest.mark.parametrize(
    ("point", "server", "findings"),
    [
        ({}, {"prefix_caching": False}, "warning prefix-caching-off: The server runs without prefix"),
        ({}, {"prefix_caching": None}, None),
        ({"offload": None}, {"prefix_caching": None}, None),
        ({}, SIMPLE, differs("offload none", "vllm-simple")),
        ({}, {"draft_tokens": 3}, differs("draft tokens 0", 3)),
        ({"spec_decoding": None}, {"draft_tokens": 3}, None),
    ],
)
def test_a_baseline_has_prefix_caching_and_nothing_more(expect, point, server, findings):
    expect(findings, point=point, server=server)


@pytest.mark.parametrize(
    ("drafts", "server", "findings"),
    [
        ({}, {}, None),
        ({}, {"draft_tokens": 2}, differs("draft tokens 3", 2)),
        ({}, {"draft_tokens": 0, "spec_method": None}, differs("draft tokens 3", 0)),
        ({"method": "deepseek_mtp"}, {}, None),
        ({"method": "eagle"}, {"spec_method": "eagle"}, None),
        ({"method": "eagle"}, {}, differs("method eagle", "mtp")),
        ({}, {"spec_method": "eagle"}, differs("method mtp", "eagle")),
        ({"draft_model": "a/b/Head/"}, {"draft_model": "/hub/models--a--Head/snapshots/1"}, None),
        ({"draft_model": "/hub/models--a--Head/snapshots/1"}, {"draft_model": "a/Head"}, None),
        ({"draft_model": "a/head"}, {"draft_model": "a/head2"}, differs("draft model a/head", "a/head2")),
        ({"draft_sample_method": "greedy"}, {"draft_sample_method": "greedy"}, None),
        ({"draft_sample_method": "greedy"}, {}, untold("draft sampling")),
        ({}, {"acceptance_length": 2.504}, None),
        ({}, {"acceptance_length": 2.51}, differs("acceptance length 2.5", 2.51)),
        ({}, {"synthetic": False}, differs("acceptance length 2.5", "real verification")),
    ],
)
def test_the_drafting_must_be_the_server_s(expect, drafts, server, findings):
    point = {"spec_decoding": "mtp", "speculation": MTP | drafts, "isl": 1000, "osl": 101}
    counters = {DRAFTS: 4000, ACCEPTED: 6000}
    expect(findings, point=point, server=SAYS_MTP | {"simulated": True} | server, counters=counters)
