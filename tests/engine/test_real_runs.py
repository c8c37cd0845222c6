"""agentbench run against real vLLM and LMCache on the CPU. Counts are asserted, never times."""

import json

import pytest
from support import Result, check, cli, marked_processes, run_flags

from agentbench.engines.vllm.log import read_start

pytestmark = pytest.mark.engine


@pytest.fixture(scope="module")
def sweep(tmp_path_factory, engine, weka):
    folder = tmp_path_factory.mktemp("sweep")
    done = cli("run", "cpu", "--traces", weka, "--out", folder, "--json", env=engine, timeout_s=1500)
    assert done.returncode == 0, done.stdout + done.stderr
    assert not marked_processes(engine["AGENTBENCH_TEST_MARK"])
    return [Result(0, [summary], folder, done.stderr) for summary in json.loads(done.stdout)]


@pytest.fixture
def fixed(sweep):
    return sweep[0]


@pytest.fixture
def plain(sweep):
    return sweep[1]


@pytest.fixture
def offloaded(sweep):
    return sweep[2]


def test_one_launch_serves_the_points_with_equal_commands(sweep):
    manifests = [json.loads((result.folder() / "point.json").read_text()) for result in sweep]
    assert [manifest["reused_server"] for manifest in manifests] == [False, True, False]


def test_fixed_length_prompts_share_nothing(fixed):
    records = fixed.lines("requests")
    assert {(r["planned_input_tokens"], r["cached_tokens"]) for r in records} == {(256, 0)}
    assert all(256 < record["input_tokens"] < 300 for record in records)  # the chat template


def test_only_the_lmcache_point_has_a_host_share(plain, offloaded):
    assert plain.summary["cache"]["host_share"] == 0
    assert offloaded.summary["cache"]["host_share"] > 0


def test_the_offload_proof_passes(plain, offloaded):
    (proof,) = (event["proof"] for event in offloaded.lines("events") if event["event"] == "proof")
    assert (proof["served"], proof["unit_tokens"], proof["probes"][-1]["after"]) == (True, 64, "reset")
    assert proof["probes"][-1]["prompt_tokens"] >= 3 * 64
    assert (plain.summary["host_tier_proven"], offloaded.summary["host_tier_proven"]) == (None, True)


def test_check_accepts_the_run_and_reads_the_engine_s_own_log(offloaded):
    assert check(offloaded.out)[0] == 0
    assert check(offloaded.folder() / "engine.log", "--eval")[:2] == (1, {"acceptance-not-real": "error"})


def test_the_log_says_what_the_routes_say(plain, offloaded):
    for result in (plain, offloaded):
        logged = read_start(result.folder() / "engine.log")
        assert logged.keys() >= {"tp", "dcp", "offload", "prefix_caching", "draft_tokens"}
        logged.pop("draft_model", None)  # n-gram drafts have none, and each source fills in another
        account = result.lines("events")[0]["account"]
        assert logged == {name: account[name] for name in logged}
    assert logged["acceptance_length"] == 3


def test_measured_acceptance_is_the_configured_one(plain, offloaded):
    assert offloaded.summary["acceptance"] == {"golden": None, "configured": 3, "measured": 3}
    assert set(plain.summary["acceptance"].values()) == {None}


@pytest.mark.parametrize("point", ["fixed", "plain", "offloaded"])
def test_our_totals_equal_the_server_s_counters(request, point):
    result = request.getfixturevalue(point)
    tokens, cache, records = result.summary["tokens"], result.summary["cache"], result.lines("requests")
    records = [record for record in records if record["phase"] == "measure"]
    assert {record["status"] for record in records} == {"ok"}
    assert (tokens["input"], tokens["output"]) == (tokens["server_input"], tokens["server_output"])
    cached = sum(record["cached_tokens"] for record in records)
    assert cached / tokens["input"] == pytest.approx(cache["gpu_share"] + cache["host_share"])


@pytest.mark.parametrize("point", ["fixed", "plain", "offloaded"])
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
    offline = engine | {"HF_HUB_OFFLINE": "1", "VLLM_TARGET_DEVICE": "cpu"}
    done = cli("run", "--model", "nobody/no-such-model", *run_flags(tmp_path), env=offline, timeout_s=600)
    message = done.stderr.partition("error: ")[2]
    assert (done.returncode, done.stdout) == (1, "")
    assert message.startswith("`vllm serve nobody/no-such-model` exited")
    assert "LocalEntryNotFoundError" in message
    assert not marked_processes(engine["AGENTBENCH_TEST_MARK"])
