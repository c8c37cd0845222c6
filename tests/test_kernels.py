"""Step times from aiconfigurator-core: make test-kernels."""

import json

import pytest
from support import conversation, run
from test_what_if import forecast, model_flags

pytestmark = pytest.mark.kernels

LLAMA = {
    "architectures": ["LlamaForCausalLM"],
    "num_hidden_layers": 32,
    "hidden_size": 4096,
    "intermediate_size": 14_336,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128_256,
    "max_position_embeddings": 131_072,
}
LONG = [conversation("t", 6, first_blocks=500, pause_s=0.1, out=50)]


def test_a_lone_request_takes_what_the_library_says_and_no_socket_is_opened(tmp_path, monkeypatch):
    from aiconfigurator_core.sdk import EngineHandle

    from agentbench.runner.kernels import Costs, Question, kernel_costs

    flags = model_flags(tmp_path, LLAMA)
    (one,), said = forecast(tmp_path, *flags, "--gpu", "h200", "--tp", 2, talks=LONG)
    engine = EngineHandle.compile(str(tmp_path), "h200_sxm", "vllm", backend_version="current", tp_size=2)
    assert one["tpot_s"]["p50"] * 1e3 == pytest.approx(engine.predict_decode_latency(1, 32_000), rel=0.1)
    assert "kernel times that aiconfigurator-core" in said and "generic" not in said

    monkeypatch.setattr("socket.socket", None)
    geometry = {"tp": 2, "engines": 1, "expert_parallel": False, "kv_dtype": "bfloat16"}
    files = (("config.json", json.dumps(LLAMA)),)
    costs = kernel_costs(
        Question(files=files, system="h200_sxm", prompt_tokens=8000, batch_tokens=8192, **geometry)
    )
    assert isinstance(costs, Costs)
    prefill_ms = 1e3 * (costs.step_s + 8000 * costs.prefill_token_s)
    assert prefill_ms == pytest.approx(engine.predict_prefill_latency(1, 8000))


def test_a_model_that_it_does_not_know_gets_generic_times_and_the_reason(tmp_path):
    flags = model_flags(tmp_path, LLAMA | {"architectures": ["NovelForCausalLM"]})
    said = forecast(tmp_path, *flags, "--gpu", "h200")[1]
    assert "Times are generic" in said and "cannot time it on h200" in said and "NovelForCausalLM" in said


def test_tables_that_contradict_themselves_are_not_used(tmp_path, test_data):
    flags = "--model", "deepseek-ai/DeepSeek-R1", "--model-config", test_data / "models", "--tp", 8
    assert "its tables contradict themselves" in forecast(tmp_path, *flags, "--gpu", "b200")[1]


def test_a_dry_run_takes_them_unless_a_profile_is_named(tmp_path, engines):
    steps_s = []
    for name, more in (("own", ()), ("named", ("--profile", "node"))):
        (folder := tmp_path / name).mkdir()
        flags = "--dry", *model_flags(folder, LLAMA), "--gpu", "h200", "--tp", 2, *more
        result = run(folder, *flags, env=engines | {"FAKE_ENGINE": "exits"})
        (file,) = result.out.glob("*/point.json")
        steps_s.append(json.loads(file.read_text())["point"]["dry"]["costs"]["step_s"])
    assert 0.002 < steps_s[0] < 0.006 and steps_s[1] == 0.008  # 8 GB of weights at 4.8 TB/s take 1.7 ms
