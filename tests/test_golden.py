"""Choosing a golden curve and a value from it."""

import pytest
import yaml
from support import ROOT

from agentbench.core.errors import InputError
from agentbench.sweep.golden import Drafting
from agentbench.sweep.speculation import for_launch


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


def test_the_shipped_figures_are_inferencex_s(test_data):
    def figures(folder):
        return {path.name: yaml.safe_load(path.read_text()) for path in folder.glob("*.yaml")}

    assert figures(ROOT / "golden_al_distribution") == figures(test_data / "inferencex" / "golden")
