"""`run --dry` through the whole job, with far more DRAM than this machine has."""

import json

import pytest
from support import check, cli, conversation, levels, run

pytestmark = pytest.mark.engine

LAUNCH = "--model", "deepseek-ai/DeepSeek-R1", "--gpu", "b200", "--tp", 8, "--dcp", 8, "--dram-gb", 1200
DRAFTS = "--draft-tokens", 3, "--acceptance-length", 2.5


@pytest.fixture(scope="module")
def swept(tmp_path_factory, dry):
    """The GPU holds some 51,000 tokens, and eight conversations twice that."""
    traces = [conversation(f"t{n}", 40, first_blocks=200, out=60, pause_s=0.3) for n in range(8)]
    result = run(
        tmp_path_factory.mktemp("dry"),
        *(*dry.flags, *LAUNCH, *DRAFTS, "--offload", "vllm-simple,lmcache", "--conc", 8),
        engine_args=("--num-gpu-blocks-override", "200", "--max-model-len", "32768"),
        traces=traces,
        env=dry.env,
        timeout_s=900,
        duration_s=12,
        grace_s=120,
    )
    assert result.status == 0, [summary["findings"] for summary in result.summaries]
    return result


def test_the_server_confirms_every_label_and_both_tiers_serve(swept):
    for summary in swept.summaries:
        assert set(levels(summary).values()) == {"warning"}, summary["findings"]
        assert (summary["host_tier_proven"], summary["cache"]["host_share"] > 0) == (True, True)
        assert summary["acceptance"]["measured"] == pytest.approx(2.5, rel=0.04)
        assert summary["tokens"]["input"] == summary["tokens"]["server_input"]


def test_both_tiers_tell_their_size(swept):
    """61 layers and one for drafts, at 576 elements of two bytes."""
    for place in (0, 1):
        account = swept.lines("events", place)[0]["account"]
        assert account["host_kv_tokens"] == pytest.approx(1200e9 / (62 * 576 * 2), rel=0.001)


def test_the_commands_are_those_of_a_node(swept):
    manifest = json.loads((swept.folder(1) / "point.json").read_text())
    assert [command[:3] for command in manifest["commands"]] == [
        ["lmcache", "server", "--host"],
        ["vllm", "serve", "deepseek-ai/DeepSeek-R1"],
    ]
    assert "dry" not in json.dumps([manifest["commands"], manifest["env"]]).replace(str(swept.out), "")


def test_the_points_are_marked_wherever_they_appear(swept, tmp_path):
    assert {(summary["simulated"], summary["dry"]) for summary in swept.summaries} == {(True, True)}
    assert "DRY RUN" in (swept.out / "report.html").read_text()
    assert "DRY RUN" in cli("compare", swept.out).stdout
    assert {row["dry"] for row in json.loads(cli("compare", swept.out, "--json").stdout)} == {True}
    assert "(simulated, dry" in cli("check", swept.out).stdout
    assert check(swept.out)[0] == 0
    for name, mark in (("a.csv", ",dry,"), ("a.md", "DRY RUN"), ("a.json", '"dry": true')):
        assert cli("export", swept.out, "--out", tmp_path / name).returncode == 0
        assert mark in (tmp_path / name).read_text()
    assert "DRY RUN" in cli("compare", tmp_path / "a.json").stdout
