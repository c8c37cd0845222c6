"""agentbench run against real vLLM and LMCache on the CPU. Counts are asserted, never times."""

import json

import pytest
from support import Result, cli, marked_processes, run_flags

pytestmark = pytest.mark.engine

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# The device cache holds 1,120 tokens, so a few conversations push each other out of it.
ENGINE_ARGS = (
    "--dtype float32 --enforce-eager --distributed-executor-backend uni --max-model-len 1024 "
    "--max-num-seqs 1 --block-size 32 --kv-cache-memory-bytes 51609600"
)


def launch(folder, engine, weka, flags, *more):
    workload = ["--scenario", "cpu", "--traces", weka, "--conc", 6, "--out", folder, "--json"]
    arguments = [*workload, *flags.split(), "--", *ENGINE_ARGS.split(), *more]
    done = cli("run", "--model", MODEL, *arguments, env=engine, timeout_s=900)
    assert done.returncode == 0, done.stdout + done.stderr
    assert not marked_processes(engine["AGENTBENCH_TEST_MARK"])
    print(done.stdout)
    return Result(done.returncode, json.loads(done.stdout), folder, done.stderr)


@pytest.fixture(scope="module")
def plain(tmp_path_factory, engine, weka):
    return launch(tmp_path_factory.mktemp("plain"), engine, weka, "--offload none")


@pytest.fixture(scope="module")
def offloaded(tmp_path_factory, engine, weka):
    flags = "--offload lmcache --dram-gb 1 --chunk-size 64"
    flags += " --spec-method ngram_gpu --draft-tokens 3 --acceptance-length 3"
    lookup = '{"prompt_lookup_min": 1, "prompt_lookup_max": 3}'
    return launch(tmp_path_factory.mktemp("offloaded"), engine, weka, flags, "--speculative-config", lookup)


def test_only_the_lmcache_point_has_a_host_share(plain, offloaded):
    assert plain.summary["cache"]["host_share"] == 0
    assert offloaded.summary["cache"]["host_share"] > 0


def test_measured_acceptance_is_the_configured_one(plain, offloaded):
    assert offloaded.summary["acceptance"] == {"golden": None, "configured": 3, "measured": 3}
    assert set(plain.summary["acceptance"].values()) == {None}


@pytest.mark.parametrize("point", ["plain", "offloaded"])
def test_our_totals_equal_the_server_s_counters(request, point):
    result = request.getfixturevalue(point)
    tokens, cache, records = result.summary["tokens"], result.summary["cache"], result.lines("requests")
    assert {record["status"] for record in records} == {"ok"}
    assert (tokens["input"], tokens["output"]) == (tokens["server_input"], tokens["server_output"])
    cached = sum(record["cached_tokens"] for record in records)
    assert cached / tokens["input"] == pytest.approx(cache["gpu_share"] + cache["host_share"])


@pytest.mark.parametrize("point", ["plain", "offloaded"])
def test_the_server_confirms_every_label(request, point):
    result = request.getfixturevalue(point)
    assert [found for found in result.summary["findings"] if found["level"] != "warning"] == []
    assert not result.summary["simulated"]
    assert json.loads((result.folder() / "point.json").read_text())["text_measured"]


def test_the_sidecar_is_sampled_and_its_version_kept(offloaded):
    *_, last = (sample for sample in offloaded.lines("server") if sample["source"] == "lmcache")
    versions = json.loads((offloaded.folder() / "point.json").read_text())["versions"]
    assert last["values"]["lmcache_mp_lookup_hit_tokens_total"] > 0
    assert (versions["engine"], versions["lmcache"]) == ("0.33.0", "0.5.7.post1")


def test_an_unknown_model_gives_one_message_with_the_engine_s_words(tmp_path, engine):
    offline = engine | {"HF_HUB_OFFLINE": "1"}
    done = cli("run", "--model", "nobody/no-such-model", *run_flags(tmp_path), env=offline, timeout_s=600)
    message = done.stderr.partition("error: ")[2]
    assert (done.returncode, done.stdout) == (1, "")
    assert message.startswith("`vllm serve nobody/no-such-model` exited")
    assert "LocalEntryNotFoundError" in message
    assert not marked_processes(engine["AGENTBENCH_TEST_MARK"])
