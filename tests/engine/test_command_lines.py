"""GPU command lines, checked by vLLM's and LMCache's own parsers against a DeepSeek-shaped model."""

import json

import pytest
from huggingface_hub import snapshot_download
from support import ROOT, offloading, plan, workers, write_config

from agentbench.core.errors import InputError
from agentbench.core.mistakes import together
from agentbench.core.service import Site
from agentbench.engines.vllm.rules import _check_arguments
from agentbench.serving.deployment import services_for
from agentbench.sweep.golden import Drafting
from agentbench.sweep.grid import Grid, launched_points
from agentbench.sweep.speculation import for_launch

pytestmark = pytest.mark.engine

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CONFIG = {
    "architectures": ["DeepseekV3ForCausalLM"],
    "model_type": "deepseek_v3",
    "num_hidden_layers": 61,
    "num_attention_heads": 128,
    "num_key_value_heads": 128,
    "kv_lora_rank": 512,
    "qk_rope_head_dim": 64,
    "num_nextn_predict_layers": 1,
    "max_position_embeddings": 1_048_576,
    "torch_dtype": "bfloat16",
}
CONNECTORS = {
    "none": None,
    "vllm-simple": "SimpleCPUOffloadConnector",
    "vllm-native": "OffloadingConnector",
    "lmcache": "LMCacheMPConnector",
    "mooncake": "MooncakeStoreConnector",
}
CASES = [(dcp, offload, drafts) for dcp in (1, 8) for offload in CONNECTORS for drafts in (0, 3)]


_OTHERS = ("runners", "sim-disagg", "glm5.2-b200-sglang", "kimik3-mi355x-atom")
SHIPPED = sorted(path.stem for path in (ROOT / "configs").glob("*.yaml") if path.stem not in _OTHERS)


def against(stand_in, command):
    """A shipped command for a model whose config.json is not at hand."""
    command = [*command[:2], stand_in, *command[3:]] if command[0] == "vllm" else command
    return [
        word.replace("Inferact/Kimi-K3-DSpark", stand_in).replace('"dspark"', '"mtp"') for word in command
    ]


@pytest.fixture(scope="module")
def verdicts(tmp_path_factory, inside):
    """For each case, what the parsers made of its commands. All go through one process."""
    model = tmp_path_factory.mktemp("model")
    snapshot_download(SMALL_MODEL, allow_patterns="tokenizer*", local_dir=model)
    (model / "config.json").write_text(json.dumps(CONFIG))
    jobs = {}
    for dcp, offload, drafts in CASES:
        grid = Grid(tp=8, dcp=(dcp,), offload=(offload,), dram_gb=2399)
        speculation = for_launch(Drafting(draft_tokens=drafts), "DeepSeek-V4-Pro")
        (point,) = launched_points(grid, str(model), speculation)
        jobs[dcp, offload, drafts] = [[s.command] * 2 for s in services_for(point, Site())]
    (sidecar, _), (engine, _) = jobs[8, "lmcache", 3]
    jobs["broken"] = [[[*sidecar, "--no-such-flag"]] * 2, [[*engine, "-dcp", "3"]] * 2]
    for name in SHIPPED:
        for item in plan(name):
            commands = item["commands"]
            built = commands if name == "cpu" else [against(str(model), command) for command in commands]
            jobs[name, item["launch"]] = list(zip(commands, built, strict=True))
    (model / "runners.yaml").write_text("hardware: {r: {available-cpu-dram-mib: 1, gpus-per-node: 8}}")
    row = {**workers(1, 1, tp=8), **offloading("vllm-simple"), "decode": {"num-worker": 1, "tp": 16}}
    (item,) = plan(write_config(model, row, model=str(model), multinode=True, runner="r"))
    jobs["workers"] = [[command[command.index("vllm") :]] * 2 for command in item["commands"][:-1]]
    jobs = {case: [job for job in listed if job[0][0] != "mooncake_master"] for case, listed in jobs.items()}
    found = iter(inside("validate", [job for listed in jobs.values() for job in listed]))
    return {case: [next(found) for _ in listed] for case, listed in jobs.items()}


@pytest.mark.parametrize("name", SHIPPED)
def test_every_shipped_command_passes_and_means_what_its_point_says(verdicts, name):
    for item in plan(name):
        point, found = item["point"], verdicts[name, item["launch"]]
        assert [verdict["error"] for verdict in found if "error" in verdict] == [], point["name"]
        engine = found[-1]
        assert (engine["tp"] * engine["dp"], engine["dp"] > 1) == (point["tp"], point["dp_attn"])
        assert (engine["dcp"], engine["ep"]) == (point["dcp"], point["ep"] > 1)
        assert engine["connector"] == CONNECTORS[point["offload"]]
        assert (engine["rates"] and 1 + sum(engine["rates"])) == pytest.approx(point["acceptance_length"])


@pytest.mark.parametrize(("dcp", "offload", "drafts"), CASES)
def test_our_commands_mean_what_the_point_says(verdicts, dcp, offload, drafts):
    *sidecars, engine = verdicts[dcp, offload, drafts]
    rates = pytest.approx([1, 0.49, 0]) if drafts else None
    expected = {"tp": 8, "dcp": dcp, "connector": CONNECTORS[offload], "rates": rates}
    assert {key: engine.get(key) for key in expected} == expected, engine.get("error")
    sidecar = {"chunk_tokens": 256 * dcp, "bytes": pytest.approx(2399e9, rel=1e-6)}
    assert sidecars == ([sidecar] if offload == "lmcache" else [])


def test_prefill_and_a_decode_worker_of_two_nodes_pass(verdicts):
    found = [
        (verdict.get("error") or verdict["connector"], verdict.get("tp")) for verdict in verdicts["workers"]
    ]
    assert found[0] == ("MultiConnector", 8)
    assert [(name.startswith("Nixl"), tp) for name, tp in found[1:]] == [(True, 16)] * 2, found


def test_the_parsers_refuse_broken_commands(verdicts):
    assert [list(verdict) for verdict in verdicts["broken"]] == [["error"], ["error"]]


def test_no_flag_of_vllm_s_is_mistaken_for_the_beginning_of_one_that_we_own(verdicts):
    def refused(flag):
        try:
            with together() as mistakes:
                _check_arguments([flag, "{}"], mistakes)
        except InputError:
            return True
        return False

    assert " ".join(filter(refused, verdicts[CASES[0]][0]["flags"])) == (
        "--config --data-parallel-size --decode-context-parallel-size --disable-log-stats "
        "--enable-expert-parallel --grpc "
        "--headless --host --kv-offloading-backend --kv-offloading-size --kv-transfer-config --model "
        "--no-enable-expert-parallel --pipeline-parallel-size --port --prefill-context-parallel-size "
        "--spec-method --spec-model --spec-tokens --ssl-certfile --tensor-parallel-size --uds "
        "-dcp -dp -ep -pcp -pp -tp"
    )
