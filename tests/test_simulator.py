"""The engine model on a virtual clock, and its HTTP front through an independent client."""

import json
import urllib.request
from itertools import pairwise

import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from prometheus_client.parser import text_string_to_metric_families

from agentbench.core.blocks import BlockIndex
from agentbench.core.point import Point
from agentbench.core.tiers import Tiers
from agentbench.simulator.cache import Cache
from agentbench.simulator.engine import EngineModel, Generation, Setup
from agentbench.simulator.profile import Profile

# One GPU that holds 100 blocks of 10 tokens, each token a megabyte.
PROFILE = Profile(
    tp=1,
    dram_gb=1,
    gpu_kv_gb=1,
    kv_bytes_per_token=1e6,
    kv_heads=1,
    block_tokens=10,
    max_model_len=10_000,
    max_num_seqs=8,
    max_batched_tokens=200,
    step_s=0.01,
    prefill_token_s=0.001,
    decode_token_s=0,
    context_token_s=0,
    host_link_gb_s=10,
)


def tiers(profile=PROFILE, **labels):
    return profile.tiers(Point(model="m", scenario="s", conc=1, **labels))


def make_engine(dram_gb=0, lazy_offload=False, **drafting):
    return EngineModel(
        Setup(profile=PROFILE, tp=1, tiers=tiers(dram_gb=dram_gb, lazy_offload=lazy_offload), **drafting)
    )


def job(first_id, blocks, output_tokens=1):
    return Generation(((first_id, blocks),), blocks * 10 + 1, output_tokens)


def serve(engine, *jobs):
    for one in jobs:
        engine.submit(one)
    while (time_s := engine.next_event_s()) is not None:
        engine.advance(time_s)
    return jobs[-1]


def test_prefill_is_chunked_and_decodes_share_their_steps():
    engine = make_engine()
    assert serve(engine, job(1, 50)).first_token_s == pytest.approx(3 * 0.01 + 501 * 0.001)
    jobs = [job(1000 * i, 1, output_tokens=101) for i in range(1, 5)]
    serve(engine, *jobs)
    assert [one.end_s - one.first_token_s for one in jobs] == pytest.approx([1.0] * 4)


@pytest.mark.parametrize(
    ("dram_gb", "lazy", "host_tokens"), [(0, False, 0), (2, False, 600), (0.7, False, 0), (1.4, True, 600)]
)
def test_an_evicted_prompt_returns_only_from_a_tier_that_could_keep_it(dram_gb, lazy, host_tokens):
    engine = make_engine(dram_gb=dram_gb, lazy_offload=lazy)
    serve(engine, job(1, 60))
    assert serve(engine, job(1, 60)).gpu_tokens == 600
    evicted_s = serve(engine, job(1000, 99)).end_s
    again = serve(engine, job(1, 60))
    assert (again.gpu_tokens, again.host_tokens) == (0, host_tokens)
    if host_tokens:
        assert again.first_token_s - evicted_s == pytest.approx(0.6 / 10 + 0.011)


def test_dcp_multiplies_capacity_only_where_ranks_held_copies():
    assert [tiers(tp=8, dcp=dcp).gpu_tokens for dcp in (1, 8)] == [1000, 8000]
    assert [tiers(replace(PROFILE, kv_heads=8), tp=8, dcp=dcp).gpu_tokens for dcp in (1, 8)] == [8000, 8000]


def test_a_step_yields_the_floor_or_the_ceiling_of_the_acceptance_length():
    engine = make_engine(draft_tokens=3, acceptance_length=2.49)
    engine.submit(one := job(1, 1, output_tokens=900))
    counts = []
    while (time_s := engine.next_event_s(every_step=True)) is not None:
        engine.advance(time_s)
        counts.append(engine.tokens_out(one))
    assert {after - before for before, after in pairwise(counts[:-1])} == {2, 3}
    assert 1 + engine.counters().accepted_tokens / engine.counters().drafts == pytest.approx(2.49, abs=0.005)


@given(prompts=st.lists(st.lists(st.integers(0, 1), min_size=1, max_size=8), max_size=40))
def test_the_cache_of_runs_equals_a_plain_lru_of_blocks(prompts):
    cache, index, plain = Cache(Tiers(gpu_tokens=12, block_tokens=1)), BlockIndex(), {}
    for keys in prompts:
        blocks, runs = [tuple(keys[: i + 1]) for i in range(len(keys))], index.runs(keys)
        expected = next((i for i, block in enumerate(blocks) if block not in plain), len(blocks))
        assert cache.acquire(runs, len(keys), 0) == (min(expected, len(keys) - 1), 0)
        cache.release(runs, len(keys), len(keys))
        for block in reversed(blocks):
            plain[block] = plain.pop(block, None)
        plain = dict.fromkeys(list(plain)[-12:])


@pytest.fixture(scope="module")
def url(simulator):
    return simulator("--profile", "demo", "--draft-tokens", 3)


@pytest.fixture(scope="module")
def client(url):
    return openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0)


def ask(client, text, **settings):
    settings = {"model": "simulated", "max_completion_tokens": 20, **settings}
    return client.chat.completions.create(messages=[{"role": "user", "content": text}], **settings)


def test_the_openai_client_reads_a_stream(client):
    assert [model.id for model in client.models.list()] == ["simulated"]
    *chunks, last = ask(client, "hello", stream=True, stream_options={"include_usage": True})
    assert len("".join(chunk.choices[0].delta.content for chunk in chunks).split()) == 20
    assert (chunks[-1].choices[0].finish_reason, last.usage.completion_tokens) == ("length", 20)


def test_the_cache_works_from_the_text_that_is_sent(client, url):
    def cached(text):
        return ask(client, text).usage.prompt_tokens_details.cached_tokens

    def by_source():
        families = text_string_to_metric_families(urllib.request.urlopen(f"{url}/metrics").read().decode())
        (family,) = [family for family in families if family.name == "vllm:prompt_tokens_by_source"]
        return {sample.labels["source"]: sample.value for sample in family.samples}

    text = " word" * 320
    assert [cached(text), cached(text + " more"), cached(" other" + text)] == [0, 320, 0]
    assert json.load(urllib.request.urlopen(f"{url}/reset_prefix_cache", b"")) == {"success": True}
    assert cached(text) == by_source()["external_kv_transfer"] == by_source()["local_cache_hit"] == 320


def test_refusals_have_vllm_s_shape(client):
    with pytest.raises(openai.BadRequestError, match="maximum context length"):
        ask(client, " word" * 70_000)
    with pytest.raises(openai.NotFoundError):
        ask(client, "hello", model="other")
