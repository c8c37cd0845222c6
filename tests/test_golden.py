"""Choosing a golden curve and a value from it."""

import json

import pytest
import yaml
from support import check, cli, refusal, run

from agentbench.accuracy.points import verifying
from agentbench.core.errors import InputError
from agentbench.core.records import ServerInfo
from agentbench.sweep.choices import Choices
from agentbench.sweep.config import expand_config
from agentbench.sweep.golden import Drafting, load_curves
from agentbench.sweep.speculation import for_attached, for_launch

KIMI, MINIMAX = "moonshotai/Kimi-K3", "MiniMaxAI/MiniMax-M3"
GQA, SAMPLED = "Inferact/MiniMax-M3-EAGLE3-GQA", {"draft_sample_method": "probabilistic"}


@pytest.mark.parametrize(
    ("model", "asked", "length"),
    [
        ("deepseek-ai/DeepSeek-V4-Pro", {}, 2.49),
        ("deepseek-ai/DeepSeek-V4-Pro-0813", {}, 3.01),
        ("/models/mine", {"model_prefix": "DSV4", "method": "deepseek_mtp"}, 2.49),
        ("moonshotai/Kimi-K3", {}, 2.87),
        ("moonshotai/Kimi-K3", {"method": "dspark", "draft_sample_method": "probabilistic"}, 3.00),
        ("MiniMaxAI/MiniMax-M3-MXFP8", {"draft_model": "Inferact/MiniMax-M3-EAGLE3"}, 2.83),
        ("MiniMaxAI/MiniMax-M3", {"draft_model": "/hub/MiniMax-M3-EAGLE3-GQA/snapshots/abc"}, 2.78),
        ("zai-org/GLM-5.2-FP8", {}, 2.99),
        ("Qwen/Qwen3.5-397B-A17B-FP8", {}, 3.39),
        ("nvidia/Kimi-K2.5-NVFP4", {"draft_model": "any"}, 2.88),
        ("moonshotai/Kimi-K3", {"verifier": "standard"}, 2.87),
        ("moonshotai/Kimi-K3", {**SAMPLED, "verifier": "standard"}, 2.96),
        ("moonshotai/Kimi-K3", {**SAMPLED, "verifier": "standard", "thinking": False}, 3.10),
        ("moonshotai/Kimi-K3", {**SAMPLED, "verifier": "block"}, 3.00),
        ("moonshotai/Kimi-K3", {**SAMPLED, "acceptance_length": 2.96}, 2.96),
        ("MiniMaxAI/MiniMax-M3", {"draft_model": GQA, "verifier": "standard"}, 2.78),
        ("MiniMaxAI/MiniMax-M3", {"draft_model": GQA, "verifier": "block"}, 2.76),
        ("MiniMaxAI/MiniMax-M3", {"draft_model": "Inferact/MiniMax-M3-EAGLE3", "verifier": "block"}, 2.83),
        ("/models/mine", {"model_prefix": "dsv4dsparkprob"}, 3.01),
        ("deepseek-ai/DeepSeek-V4.1-Flash", {}, 2.90),
        ("zai-org/GLM-5.3-FP8", {}, 2.94),
        ("zai-org/GLM-5.3-Flash", {}, 3.00),
        ("moonshotai/Kimi-K3.1-Pro", {"method": "dflash"}, 2.90),
        ("moonshotai/Kimi-K3.1-Pro", {"method": "dspark", **SAMPLED}, 2.70),
        ("XiaomiMiMo/MiMo-V2.6-Flash-RL", {}, 2.97),
        ("MiniMaxAI/MiniMax-M3.1-Flash", {}, 2.88),
        ("/models/mine", {"model_prefix": "musespark"}, 3.06),
        ("Qwen/Qwen3.8-Flash-Next", {}, 2.32),
    ],
)
def test_the_curve_follows_from_the_model_and_its_drafts(model, asked, length):
    speculation = for_launch(Drafting(draft_tokens=3, **asked), model)
    assert speculation.acceptance_length == speculation.golden_length == length


@pytest.mark.parametrize(
    ("model", "asked", "words"),
    [
        ("deepseek-ai/DeepSeek-V4-Pro", {"draft_tokens": 9}, "none is interpolated"),
        ("moonshotai/Kimi-K3", {"thinking": False}, "no golden values for thinking_off"),
        ("moonshotai/Kimi-K3", {"method": "mtp"}, "No golden curve fits"),
        ("deepseek-ai/DeepSeek-V4-Flash", {}, "No golden curve fits"),
        (
            "deepseek-ai/DeepSeek-V4-Pro",
            {"acceptance_length": 3.0},
            "golden value for 3 draft tokens is 2.49",
        ),
        ("MiniMaxAI/MiniMax-M3", {}, "needs a draft model"),
        (KIMI, {**SAMPLED, "verifier": "block", "acceptance_length": 2.96}, "3 draft tokens is 3.00"),
        ("moonshotai/Kimi-K3.1-Pro", {"method": "dspark"}, "Its curves need draft_sample probabilistic"),
        ("mine", {"draft_tokens": None, "verifier": "block"}, "--verifier needs --draft-tokens"),
        ("mine", {"acceptance_length": 4.5}, "from 1 to 4"),
        ("mine", {"draft_tokens": None, "method": "mtp"}, "needs --draft-tokens"),
    ],
)
def test_what_has_no_golden_value_is_refused(model, asked, words):
    with pytest.raises(InputError, match=words):
        for_launch(Drafting(**{"draft_tokens": 3, **asked}), model)


def test_a_gap_in_one_s_own_curve_is_not_filled(tmp_path):
    (tmp_path / "mine_eagle3.yaml").write_text("my-model:\n  thinking_on: {1: 1.5, 3: 2.5}\n")
    speculation = for_launch(Drafting(draft_tokens=3, golden=tmp_path, draft_model="d"), "me/My-Model")
    assert (speculation.method, speculation.golden_length) == ("eagle3", 2.5)
    with pytest.raises(InputError, match="from 1, 3"):
        for_launch(Drafting(draft_tokens=2, golden=tmp_path), "me/My-Model")


@pytest.mark.slow
def test_inferencex_s_short_named_curves_are_shipped_as_they_are(test_data):
    def rows(*flags):
        return [row | {"source_run": None} for row in json.loads(cli("golden", "--json", *flags).stdout)]

    theirs = rows("--golden", test_data / "inferencex" / "golden")
    assert [row for row in rows() if "__" not in row["file"]] == theirs


def test_every_shipped_curve_has_its_figures_and_their_source():
    assert [c.path.name for c in load_curves(None) if not (c.cells(thinking=True) and c.source_run)] == []


@pytest.mark.parametrize(("verifier", "lengths"), [("standard", [2.87, 2.96]), ("Block", [2.87, 3.0])])
def test_golden_shows_the_curves_of_one_verifier(verifier, lengths):
    done = cli("golden", "--model-prefix", "kimik3", "--verifier", verifier, "--thinking", "on", "--json")
    assert [row["lengths"]["3"] for row in json.loads(done.stdout)] == lengths
    assert "--verifier has no value" in refusal("golden", "--verifier", "synthetic")


def launch(model, length):
    drafts = {"method": "dspark", **SAMPLED} if model == KIMI else {"method": "eagle3", "model": GQA}
    drafts |= {"rejection_sample_method": "synthetic", "synthetic_acceptance_length": length}
    return f"vllm serve {model} --speculative-config '{json.dumps(drafts | {'num_speculative_tokens': 3})}'"


OPEN, WRONG = {"acceptance-curve-open": "warning"}, {"acceptance-not-golden": "error"}
ATOM = f"python -m atom.entrypoints.openai_server --model {KIMI} --method dspark --num-speculative-tokens 3"


@pytest.mark.parametrize(
    ("command", "verifier", "findings"),
    [
        (launch(KIMI, 3.0), None, {}),
        (launch(KIMI, 2.96), None, OPEN),
        (launch(KIMI, 2.98), None, WRONG),
        (launch(KIMI, 2.96), "standard", {}),
        (launch(KIMI, 3.0), "standard", WRONG),
        (launch(KIMI, 2.96), "block", WRONG),
        (launch(MINIMAX, 2.78), None, {}),
        (launch(MINIMAX, 2.76), None, OPEN),
        (launch(MINIMAX, 2.76), "block", {}),
        (launch(MINIMAX, 2.78), "block", WRONG),
        (f"{ATOM} --spec-decode-acceptance-length 2.96", None, WRONG),
    ],
)
def test_a_synthetic_launch_leaves_its_verifier_open(command, verifier, findings):
    assert check(*(("--verifier", verifier) if verifier else ()), stdin=command)[1] == findings


@pytest.mark.parametrize(
    ("length", "claimed", "golden"),
    [(3.0, None, 3.0), (2.96, None, 2.96), (2.5, None, 3.0), (2.96, "block", 3.0)],
)
def test_an_attached_server_s_length_tells_its_verifier(length, claimed, golden):
    info = ServerInfo(model=KIMI, draft_tokens=3, synthetic=True, acceptance_length=length, **SAMPLED)
    assert for_attached(Drafting(verifier=claimed), info, verified=False).golden_length == golden


def config(folder, scenario="agentic-coding", framework="vllm", **keys):
    row = {"tp": 8, "spec-decoding": "mtp", "conc-list": [4]}
    lengths = {"isl": 8192, "osl": 1024} if scenario == "fixed-seq-len" else {}
    entry = {"model": KIMI, "framework": framework, "server": {"args": {"trust-remote-code": True}}}
    entry["speculative"] = {"draft-tokens": 3, "draft-sample-method": "probabilistic", **keys}
    entry["scenarios"] = {scenario: [{**lengths, "search-space": [row]}]}
    (path := folder / "mine.yaml").write_text(yaml.safe_dump({"mine": entry}))
    return path


@pytest.mark.parametrize(
    ("keys", "flags", "words"),
    [
        ({}, (), '"synthetic_acceptance_length":3.0'),
        ({"verifier": "standard"}, (), '"synthetic","synthetic_acceptance_length":2.96'),
        ({"verifier": "standard"}, ("--verifier", "block"), '"synthetic_acceptance_length":3.0'),
        ({"verifier": "block", "scenario": "fixed-seq-len"}, (), '"rejection_sample_method":"block"'),
    ],
)
def test_a_config_s_verifier_picks_the_length_or_really_verifies(tmp_path, keys, flags, words):
    path = config(tmp_path, **keys)
    assert words in cli("plan", path, *flags).stdout.replace(" ", "")
    assert check(path, *flags)[:2] == (0, {})


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"verifier": "blocks"}, "Did you mean block?"),
        ({"verify": "block"}, "Did you mean verifier?"),
        ({"verifier": "standard", "framework": "atom"}, "ATOM has no choice of verifier"),
        ({"acceptance-length": 2.96, "framework": "atom"}, "ATOM has no choice of verifier"),
    ],
)
def test_a_verifier_that_cannot_hold_is_refused(tmp_path, keys, words):
    assert words in refusal("plan", config(tmp_path, **keys))


@pytest.mark.slow
def test_a_run_is_checked_with_its_own_verifier(tmp_path):
    drafts = "--model-prefix", "kimik3", "--draft-tokens", 3, "--draft-sample-method", "probabilistic"
    result = run(tmp_path, "--conc", 2, *drafts, "--verifier", "standard")
    assert result.summary["acceptance"]["golden"] == 2.96
    assert not (OPEN | WRONG).keys() & check(result.folder())[1].keys()
    assert check(result.folder(), "--verifier", "block")[1].items() >= WRONG.items()


@pytest.mark.slow
def test_a_curve_that_was_shipped_later_changes_no_stored_verdict(tmp_path, simulator):
    (curves := tmp_path / "curves").mkdir()
    (curves / "other_mtp.yaml").write_text("other: {thinking_on: {3: 2.0}}")
    drafts = "--draft-tokens", 3, "--acceptance-length", 2.99, "--golden", curves
    url = simulator("--model", "zai-org/GLM-5.3", "--offload", "none", *drafts)
    folder = run(tmp_path, "--url", url, "--conc", 2, *drafts).folder()
    assert check(folder)[1].items() >= WRONG.items()

    manifest = json.loads((folder / "point.json").read_text())
    del manifest["golden_edition"], manifest["point"]["speculation"]["verifier"]
    (folder / "point.json").write_text(json.dumps(manifest))
    status, found, _ = check(folder)
    assert (status, found["acceptance-no-curve"]) == (0, "warning")
    assert check(folder, "--model-prefix", "glm5.3")[1].items() >= WRONG.items()


@pytest.mark.parametrize(("flag", "used"), [(None, "block"), ("standard", "standard")])
def test_an_evaluation_takes_the_config_s_verifier_unless_told(tmp_path, flag, used):
    (planned,), _ = expand_config(str(config(tmp_path, verifier="block")), Choices(verified=True))
    assert verifying(planned, flag).point.speculation.extras == {"rejection_sample_method": used}


def test_a_stated_length_still_launches_a_model_whose_curve_came_later():
    flags = "--draft-tokens", 3, "--acceptance-length", 2.5, "--json"
    (item,) = json.loads(cli("plan", "--model", "zai-org/GLM-5.3", *flags).stdout)
    assert item["point"]["acceptance_length"] == 2.5
    assert "the golden value" in refusal("plan", "--model", "zai-org/GLM-5.2", *flags)


@pytest.mark.parametrize("simulated", [True, False])
def test_a_simulated_curve_is_marked_and_pins_no_run(tmp_path, simulated):
    (tmp_path / "m_mtp.yaml").write_text(
        f"m: {{thinking_on: {{1: 1.5}}}}\ncollection: {{simulated: {simulated}}}"
    )
    assert ("SIMULATED" in cli("golden", "--golden", tmp_path).stdout) == simulated
    assert cli("plan", "--model", "m", "--draft-tokens", 1, "--golden", tmp_path).returncode == 2 * simulated
