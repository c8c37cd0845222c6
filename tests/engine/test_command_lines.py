"""GPU command lines, checked by vLLM's and LMCache's own parsers against a DeepSeek-shaped model."""

import json

import pytest
from huggingface_hub import snapshot_download

from agentbench.core.errors import InputError
from agentbench.core.point import CONNECTORS
from agentbench.serving.arguments import check_arguments
from agentbench.serving.commands import Ports, vllm_services
from agentbench.sweep.grid import Grid, launched_points
from agentbench.sweep.speculation import Drafting, for_launch

pytestmark = pytest.mark.engine

CONFIG = {
    "architectures": ["DeepseekV3ForCausalLM"],
    "model_type": "deepseek_v3",
    "num_hidden_layers": 61,
    "num_attention_heads": 128,
    "num_key_value_heads": 128,
    "kv_lora_rank": 512,
    "qk_rope_head_dim": 64,
    "num_nextn_predict_layers": 1,
    "max_position_embeddings": 4096,
    "torch_dtype": "bfloat16",
}
CASES = [(dcp, offload, drafts) for dcp in (1, 8) for offload in CONNECTORS for drafts in (0, 3)]


@pytest.fixture(scope="module")
def verdicts(tmp_path_factory, inside):
    """For each case, what the parsers made of its commands. All go through one process."""
    model = tmp_path_factory.mktemp("model")
    snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns="tokenizer*", local_dir=model)
    (model / "config.json").write_text(json.dumps(CONFIG))
    commands = {}
    for dcp, offload, drafts in CASES:
        grid = Grid(tp=8, dcp=(dcp,), offload=(offload,), dram_gb=2399)
        speculation = for_launch(
            Drafting(draft_tokens=drafts, model_prefix="dsv4", method="mtp" if drafts else None), ""
        )
        (point,) = launched_points(grid, str(model), "any", speculation)
        commands[dcp, offload, drafts] = [
            s.command for s in vllm_services(point, "127.0.0.1", Ports(1, 2, 3))
        ]
    *_, last = commands.values()
    commands["broken"] = [[*last[0], "--no-such-flag"], [*last[1], "--decode-context-parallel-size", "3"]]
    found = iter(inside("validate", [command for case in commands.values() for command in case]))
    return {case: [next(found) for _ in listed] for case, listed in commands.items()}


@pytest.mark.parametrize(("dcp", "offload", "drafts"), CASES)
def test_our_commands_mean_what_the_point_says(verdicts, dcp, offload, drafts):
    *sidecars, engine = verdicts[dcp, offload, drafts]
    rates = pytest.approx([1, 0.49, 0]) if drafts else None
    assert engine | {"flags": None} == {
        "tp": 8,
        "dcp": dcp,
        "connector": CONNECTORS[offload],
        "rates": rates,
        "flags": None,
    }
    sidecar = {"chunk_tokens": 256 * dcp, "bytes": pytest.approx(2399e9, rel=1e-6)}
    assert sidecars == ([sidecar] if offload == "lmcache" else [])


def test_the_parsers_refuse_broken_commands(verdicts):
    assert [list(verdict) for verdict in verdicts["broken"]] == [["error"], ["error"]]


def test_no_flag_of_vllm_s_is_mistaken_for_the_beginning_of_one_that_we_own(verdicts):
    def refused(flag):
        try:
            check_arguments([flag, "{}"])
        except InputError:
            return True
        return False

    assert " ".join(filter(refused, verdicts[CASES[0]][0]["flags"])) == (
        "--config --data-parallel-size --decode-context-parallel-size --disable-log-stats "
        "--enable-expert-parallel --grpc "
        "--headless --host --kv-offloading-backend --kv-offloading-size --kv-transfer-config --model "
        "--no-enable-prefix-caching --pipeline-parallel-size --port --prefill-context-parallel-size "
        "--spec-method --spec-model --spec-tokens --ssl-certfile --tensor-parallel-size --uds "
        "-dcp -dp -ep -pcp -pp -tp"
    )
