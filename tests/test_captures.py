"""Recorded replies of real servers: what they do not hold is unknown, never a pass or a zero."""

import pytest
from scripted import Scripted
from support import check, cli, conversation, run

from agentbench.engines.vllm.log import read_start

CLAIMS = ("--tp", 1, "--dcp", 1, "--offload", "lmcache", "--dram-gb", 1)


@pytest.fixture
def captures(test_data):
    return test_data / "captures"


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("vllm033-base", "does not report: TP, DCP, offload, host GB."),
        ("vllm033-lmcache-mp", "does not report: TP, DCP, offload, host GB."),
        ("vllm033-lmcache-spec", "does not report how it accepts drafts"),
        ("vllm035-spec", "No golden curve fits"),
        ("llama", "does not report whether it speculates"),
    ],
)
@pytest.mark.slow
def test_metrics_alone_confirm_no_claim(tmp_path, captures, name, words):
    models = captures / f"{'llama' if name == 'llama' else 'vllm033-base'}.v1-models.http"
    pages = {
        "/metrics": (captures / f"{name}.metrics-after.txt").read_bytes(),
        "/v1/models": models.read_text().partition("\n\n")[2].encode(),
    }
    with Scripted(pages=pages) as server:
        checked, found, said = check("--url", server.url, *CLAIMS)
        result = run(tmp_path, "--url", server.url, *CLAIMS, traces=[conversation("t", 6)])
    assert (checked, set(found.values()), words in said) == (3, {"unknown"}, True), said
    unknown = {code for code, level in result.findings().items() if level == "unknown"}
    assert (result.status, unknown >= {"label-unconfirmed", "cache-unknown", "offload-unproven"}) == (0, True)
    figures = result.summary
    assert {
        figures["cache"]["host_share"],
        figures["acceptance"]["measured"],
        figures["host_tier_proven"],
    } == {None}


def test_recorded_positions_give_synthetic_acceptance_away(captures):
    with Scripted(pages={"/metrics": (captures / "vllm035-spec.metrics-after.txt").read_bytes()}) as server:
        assert check("--url", server.url, "--eval")[1]["acceptance-not-real"] == "error"


def test_a_log_tells_only_what_it_holds(captures):
    facts = read_start(captures / "vllm033-lmcache-mp.startup.log")
    assert facts["offload"] == "lmcache"
    assert not facts.keys() & {"dram_gb", "synthetic", "acceptance_length"}
    assert "offload" not in read_start(captures / "vllm033-base.startup.log")


def test_the_rust_front_end_confirms_no_geometry_and_dev_mode_is_not_the_remedy():
    info = b'{"vllm_config": {"transport_mode": {"Bootstrapped": {}}, "model": "m"}}'
    with Scripted(pages={"/server_info": info}) as server:
        status, found, said = check("--url", server.url, "--tp", 8)
    assert (status, found["label-unconfirmed"]) == (3, "unknown")
    assert ("Rust front end" in said, "DEV_MODE" in said) == (True, False)


@pytest.mark.parametrize(("gpu_tokens", "most"), [(2_346_274, 9_986_560), (9_986_560, None)])
@pytest.mark.slow
def test_a_prefix_cache_may_hold_more_than_vllm_s_figure(tmp_path, gpu_tokens, most):
    """The first row is DeepSeek-V4's, on eight B200."""
    labels = (
        f'kv_cache_size_tokens="{gpu_tokens}",num_gpu_blocks="39010",effective_attention_block_size="256"'
    )
    with Scripted(pages={"/metrics": f"vllm:cache_config_info{{{labels}}} 1.0\n".encode()}) as server:
        result = run(tmp_path, "--url", server.url, traces=[conversation("t", 6)])
        said = cli("predict", "dsr1-b200-tp4", "--url", server.url, "--conc", 1, "--no-search").stdout
    assert result.lines("events")[0]["account"]["most_prefix_tokens"] == most
    assert ("can hold far more" in said) == bool(most)
