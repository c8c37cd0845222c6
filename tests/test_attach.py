"""--url: finding the model, and holding claims against what the server says."""

import json
import socket
import subprocess

import pytest
from aiohttp import web
from scripted import Scripted, plain
from support import CAPTURES, HARMLESS, cli, command, conversation, levels, refusal, run, run_flags, wait_for

INFO = (CAPTURES / "vllm033-lmcache-spec.server_info.json").read_bytes()
METRICS = (CAPTURES / "vllm033-lmcache-spec.metrics.txt").read_bytes()


@pytest.fixture(scope="module")
def url(simulator):
    return simulator(
        "--model", "deepseek-ai/DeepSeek-V4-Pro", "--dcp", 2, "--dram-gb", 100, "--draft-tokens", 3
    )


@pytest.mark.slow
def test_labels_come_from_the_server_and_each_point_starts_cold(tmp_path, url):
    traces = [conversation("t", 50, out=100)]
    typed = url.removeprefix("http://") + "/v1"
    result = run(tmp_path, "--url", typed, "--conc", "4,1", "--reset-cache", traces=traces)
    summary = result.summaries[0]
    labels = {"tp": 8, "gpus": 8, "dcp": 2, "offload": "vllm-simple", "dram_gb": 100, "draft_tokens": 3}
    assert summary["simulated"]
    assert summary["point"].items() >= labels.items()
    assert summary["acceptance"] == {
        "golden": 2.49,
        "configured": 2.49,
        "measured": pytest.approx(2.49, abs=0.02),
    }
    tokens = summary["tokens"]
    assert (tokens["input"], tokens["output"]) == (tokens["server_input"], tokens["server_output"])
    assert result.findings().keys() <= HARMLESS
    assert [record["cached_tokens"] for record in result.lines("requests", 1)[:2]] == [0, 512]


def test_each_wrong_claim_is_caught(tmp_path, url):
    result = run(
        tmp_path, "--url", url, "--tp", 4, "--offload", "lmcache", "--dram-gb", 107.4, "--draft-tokens", 2
    )
    for label in ("TP 4", "offload lmcache", "host GB 107.4", "draft tokens 2", "acceptance length"):
        assert label in result.message("label-contradicted")
    assert result.status == 1


def test_a_length_off_the_golden_curve_is_an_error(tmp_path, simulator):
    url = simulator("--model", "deepseek-ai/DeepSeek-V4-Pro", "--draft-tokens", 3, "--acceptance-length", 3.5)
    result = run(tmp_path, "--url", url)
    assert result.findings()["acceptance-not-golden"] == "error"
    assert result.lines("requests") == []
    assert "3.5; the golden value for 3 draft tokens is 2.49" in result.message("acceptance-not-golden")


@pytest.mark.slow
def test_vllm_s_recorded_account_is_read(tmp_path):
    with Scripted(pages={"/server_info": INFO, "/metrics": METRICS}) as server:
        result = run(tmp_path, "--url", server.url)
    expected = {"tp": 1, "dcp": 1, "offload": "lmcache", "dram_gb": None, "gpu_kv_tokens": 2176}
    expected |= {"spec_method": "ngram_gpu", "draft_tokens": 3, "synthetic": True, "acceptance_length": 3}
    assert result.lines("events")[0]["account"].items() >= expected.items()
    assert "host GB" in result.message("label-unconfirmed")
    # These counters stand still, so they are not those of the server that answered.
    assert result.findings().items() >= {"counters-differ": "warning", "cache-unknown": "unknown"}.items()
    assert result.summary["acceptance"]["measured"] is None


def test_without_dev_mode_the_counters_still_tell_the_draft_length(tmp_path):
    with Scripted(pages={"/metrics": METRICS}) as server:
        result = run(tmp_path, "--url", server.url, "--draft-tokens", 0)
    assert "draft tokens 0, but the server runs with 3" in result.message("label-contradicted")


def counters(**totals):
    lines = (f'vllm:{name}_total{{engine="{e}"}} {n / 2}\n' for name, n in totals.items() for e in (0, 1))
    return "".join(lines).encode()


def test_data_parallel_engines_of_several_gpus_are_counted_as_the_server_has_them(tmp_path):
    info = {"vllm_config": {"parallel_config": {"tensor_parallel_size": 4, "data_parallel_size": 2}}}
    page = counters(prompt_tokens=0) + b'vllm:cache_config_info{kv_cache_size_tokens="1000"} 1\n'
    with Scripted(pages={"/server_info": info, "/metrics": page}) as server:
        result = run(tmp_path, "--url", server.url)
    (exported,) = json.loads(cli("export", result.out, "--format", "inferencex").stdout)
    assert (exported["tp"], exported["kv_cache_pool_tokens"]) == (8, 2000)


def test_the_golden_curve_is_that_of_the_weights_and_not_of_their_alias(tmp_path):
    info = json.loads(INFO)
    info["vllm_config"]["speculative_config"] |= {"method": "mtp", "model": None}
    models = {"data": [{"id": "alias", "root": "deepseek-ai/DeepSeek-V4-Pro"}]}
    with Scripted(pages={"/server_info": info, "/v1/models": models}) as server:
        result = run(tmp_path, "--url", server.url)
    assert result.findings()["acceptance-not-golden"] == "error"


def test_acceptance_that_the_counters_contradict_makes_the_point_invalid(tmp_path):
    def metrics():
        drafts = 1000 * len(server.chats)
        return counters(spec_decode_num_drafts=drafts, spec_decode_num_accepted_tokens=0.4 * drafts)

    with Scripted(pages={"/server_info": INFO, "/metrics": metrics}) as server:
        result = run(tmp_path, "--url", server.url)
    assert result.summary["acceptance"] == {"golden": None, "configured": 3, "measured": pytest.approx(1.4)}
    assert result.findings()["acceptance-mismatch"] == "error"


def test_counters_that_begin_again_give_no_figures(tmp_path):
    with Scripted(pages={"/metrics": lambda: counters(prompt_tokens=5 if server.chats else 900)}) as server:
        result = run(tmp_path, "--url", server.url)
    assert result.summary["tokens"]["server_input"] is None
    assert "began again" in result.message("process-died")


def test_other_traffic_leaves_the_cache_shares_unknown(tmp_path):
    def metrics():
        tokens = 2 * sum(chat.tokens for chat in server.chats)
        return (
            counters(prompt_tokens=tokens)
            + b'vllm:prompt_tokens_by_source_total{source="local_cache_hit"} %d' % tokens
        )

    with Scripted(pages={"/metrics": metrics}) as server:
        result = run(tmp_path, "--url", server.url)
    assert result.summary["cache"]["gpu_share"] is None
    assert result.findings()["other-traffic"] == "error"


@pytest.mark.slow
def test_a_server_that_goes_away_makes_the_point_invalid(tmp_path):
    traces = [conversation("t", 2, pause_s=99)]  # so that no request fails
    with Scripted(pages={"/metrics": METRICS}) as server:
        flags = run_flags(tmp_path, traces, duration_s=1.5)
        client = subprocess.Popen(
            command("run", "--url", server.url, "--json", *flags), stdout=subprocess.PIPE
        )
        wait_for(lambda: server.chats and not server.open_now)
    assert levels(json.loads(client.communicate()[0])[0])["process-died"] == "error"


def test_a_wrong_draft_model_is_caught(tmp_path):
    with Scripted(pages={"/server_info": INFO}) as server:
        result = run(tmp_path, "--url", server.url, "--draft-model", "me/other")
    assert "draft model me/other" in result.message("label-contradicted")


def test_real_verification_is_not_passed_off_as_golden(tmp_path):
    info = json.loads(INFO)
    info["vllm_config"]["speculative_config"] |= {"method": "mtp", "rejection_sample_method": "standard"}
    with Scripted(plain, pages={"/server_info": info}) as server:
        result = run(tmp_path, "--url", server.url, "--model-prefix", "dsv4")
    assert "2.49, but the server runs with real verification" in result.message("label-contradicted")


def test_a_dead_url_gives_one_message(tmp_path):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}"
        assert f"Cannot reach {url}" in refusal("run", "--url", url, *run_flags(tmp_path))
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("models", "flags", "words"),
    [
        ({"data": [{"id": "kimi-k3"}]}, ["--model", "kimi-k2"], "Did you mean kimi-k3?"),
        ({"data": [{"id": "a"}, {"id": "b"}]}, [], "Choose with --model: a, b"),
        (lambda: web.Response(status=401), [], "OPENAI_API_KEY"),
        (b"<html>", [], "no list of models"),
        ({"data": [{"id": "a"}]}, ["--dcp", "1,8"], "each takes one value"),
    ],
)
def test_an_unusable_server_gives_one_message(tmp_path, models, flags, words):
    with Scripted(pages={"/v1/models": models}) as server:
        assert words in refusal("run", "--url", server.url, *flags, *run_flags(tmp_path))


def test_an_empty_url_does_not_fall_back_on_the_simulator():
    assert "--url is empty" in refusal("run", "--url", "")


def test_a_password_in_the_url_is_refused_and_not_repeated():
    assert "hunter2" not in refusal("run", "--url", "http://me:hunter2@127.0.0.1:1")
