"""agentbench check on configs, run folders and servers, and agentbench golden."""

import json
import shutil

import pytest
import yaml
from scripted import Scripted
from support import CAPTURES, ROOT, check, cli, conversation, refusal, run, write_config

KIMI = {"model": "moonshotai/Kimi-K3", "server": {"kv-block-size": 1536}}
MTP = {"spec-decoding": "mtp"}


def test_the_shipped_configs_pass():
    assert check("kimik3-mi355x", "dsv4-b200", "one-gpu")[:2] == (0, {})
    assert check("cpu")[:2] == (0, {"acceptance-no-curve": "warning"})


def test_all_that_is_wrong_in_a_config_is_told_with_its_line_and_concurrencies(tmp_path):
    drafts = {"method": "dspark", "draft-tokens": 8, "draft-sample-method": "probabilistic"}
    wrong = MTP | {"conc-list": [1, 2, 4], "speculative": drafts | {"acceptance-length": 3.84}}
    silent = MTP | {
        "conc-list": [8, 9],
        "speculative": drafts | {"draft-tokens": "{{ 0 if conc > 8 else 2 }}"},
    }
    path = write_config(tmp_path, wrong, silent, MTP | {"conc-list": [16]}, **KIMI)
    done = cli("check", path, "--json")
    first, second, third = json.loads(done.stdout)
    assert done.returncode == 1
    assert (
        first.items()
        >= {"code": "acceptance-not-golden", "key": "e", "path": str(path), "conc": [1, 2, 4]}.items()
    )
    assert "acceptance-length: 3.84" in path.read_text().splitlines()[first["line"] - 1]
    assert "3.84 belongs to 7 draft tokens" in first["message"]
    assert [(f["code"], f["conc"]) for f in (second, third)] == [
        ("config-refused", [9]),
        ("config-refused", [16]),
    ]


def test_a_row_whose_launch_is_in_a_script_is_unknown(test_data):
    assert check(test_data / "inferencex" / "amd-master.yaml")[:2] == (3, {"recipe-elsewhere": "unknown"})


@pytest.fixture(scope="module")
def url(simulator):
    return simulator("--model", "deepseek-ai/DeepSeek-V4-Pro", "--dram-gb", 100, "--draft-tokens", 3)


@pytest.fixture(scope="module")
def stored(url, tmp_path_factory):
    traces = [conversation("t", 50, out=100)]
    return run(
        tmp_path_factory.mktemp("run"), "--url", url, "--reset-cache", "--conc", 4, traces=traces
    ).folder()


@pytest.fixture
def folder(stored, tmp_path):
    return shutil.copytree(stored, tmp_path / "point")


def edit(path, change):
    value = json.loads(path.read_text())
    change(value)
    path.write_text(json.dumps(value))


def test_an_untouched_run_passes_and_is_marked_simulated(folder):
    done = cli("check", folder.parent)
    assert (done.returncode, "summary-differs" in done.stdout) == (0, False)
    assert f"ok  {folder}  (simulated, conc 4)" in done.stdout


def test_a_format_1_folder_has_no_error():
    assert "error" not in check(ROOT / "tests" / "format1")[1].values()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda s: s["ttft_s"].update(p50=s["ttft_s"]["p50"] * 0.999), "ttft_s.p50"),
        (lambda s: s.update(throughput=10**30), "has throughput 1000"),
        (lambda s: s.update(simulated=False), "simulated false, not true"),
        (lambda s: s["point"].update(offload="lmcache"), "point.offload"),
    ],
)
def test_an_edited_summary_is_caught(folder, change, words):
    edit(folder / "summary.json", change)
    status, found, said = check(folder / "summary.json")
    assert (status, found["summary-differs"], words in said) == (1, "error", True)


@pytest.mark.parametrize(
    ("change", "level"),
    [({"message": "As an earlier release worded it."}, None), ({"level": "error"}, "warning")],
)
def test_a_stored_finding_is_compared_by_its_level_and_not_its_wording(folder, change, level):
    edit(folder / "summary.json", lambda summary: summary["findings"][-1].update(change))
    assert check(folder)[1].get("summary-differs") == level


def test_a_summary_without_its_records_fails(folder):
    (folder / "requests.jsonl").unlink()
    assert check(folder)[:2] == (1, {"summary-differs": "error"})


def test_the_reviewer_s_curves_decide_and_not_the_submitter_s(folder, tmp_path):
    (curves := tmp_path / "curves").mkdir()
    (curves / "dsv4_mtp.yaml").write_text(yaml.safe_dump({"deepseek-v4-pro": {"thinking_on": {3: 2.2}}}))
    status, found, _ = check(folder, "--golden", curves)
    assert (status, found["acceptance-not-golden"]) == (1, "error")


def test_a_server_is_held_against_the_curve_and_the_claims(url):
    assert check("--url", url, "--tp", 8, "--offload", "vllm-simple", "--dram-gb", 100)[:2] == (0, {})
    assert check("--url", url, "--eval")[:2] == (1, {"acceptance-not-real": "error"})
    assert check("--url", url, "--thinking", "off")[:2] == (1, {"acceptance-not-golden": "error"})
    status, _, said = check("--url", url, "--dcp", 2, "--acceptance-length", 2.5)
    assert (status, "DCP 2" in said, "acceptance length 2.5" in said) == (1, True, True)


def recorded(**names):
    return {f"/{route}": (CAPTURES / name).read_bytes() for route, name in names.items()}


def test_vllm_s_recorded_account_confirms_what_it_holds_and_no_more():
    pages = recorded(
        server_info="vllm033-lmcache-spec.server_info.json", metrics="vllm033-lmcache-spec.metrics.txt"
    )
    with Scripted(pages=pages) as server:
        status, found, said = check(
            "--url", server.url, "--offload", "lmcache", "--dram-gb", 1, "--draft-tokens", 3
        )
    assert (status, found) == (3, {"label-unconfirmed": "unknown", "acceptance-no-curve": "unknown"})
    assert "does not report: host GB." in said
    assert server.chats == []


def test_golden_shows_the_curves():
    table = cli("golden", "--model-prefix", "kimik3").stdout.splitlines()
    assert [line.split()[-1] for line in table] == ["K=8", "3.88", "4.00", "3.98", "4.62"]
    (row,) = json.loads(cli("golden", "--model-prefix", "dsv4", "--thinking", "off", "--json").stdout)
    assert (row["file"], row["lengths"]["3"]) == ("dsv4_mtp.yaml", 2.97)
    assert "No curve has" in refusal("golden", "--draft-tokens", 9)
