"""A config's errors come together, and those that a model's heads or a missing path cause come early."""

import json
import re

import pytest
from support import cli, refusal, write_config

from agentbench.core import mistakes
from agentbench.core.errors import InputError
from agentbench.core.model import read_shape
from agentbench.runner.plan import check_launches
from agentbench.runner.target import expand
from agentbench.sweep.choices import Choices
from agentbench.sweep.planned import Stated

GQA = {"num_attention_heads": 64, "num_key_value_heads": 4}
# Each comment has words of the one error on its line.
CONFIG = """\
e:
  model: m
  precison: fp8  # Did you mean precision?
  server:
    model-config: shape.json
    gpu: b2000  # Did you mean b200?
    profile: nod  # Did you mean node?
    ready-timeout: soon  # expected a number
    args:
      gpu-memory-utilization: 90  # write 0.9
      a: "{{ concurrency }}"  # is undefined
      b: "{{ 1 / 0 }}"  # division by zero
      z: "{{ 8 // draft_tokens if tp == 4 else 1 }}"
      port: 3  # the point owns
  speculative: {draft-tokens: 0}  # no draft tokens at conc 1.
  scenarios:
    agentic-coding:
    - traces: nope  # no such file or folder
      search-space:
      - {tp: 6, conc-start: 1, conc-end: 512}  # 64 attention heads
      - {tp: 8, dcp-size: 4, conc-list: [1]}  # Choose a DCP from 1, 2.
      - {tp: 8, dcp-size: 3, conc-list: [1]}  # does not divide TP 8
      - {tp: eight, conc-list: [1]}  # expected a whole number
      - {tp: 2, conc_list: [1]}  # Did you mean conc-list?
      - {tp: 2, conc-list: [1, 1]}  # a value twice
      - {tp: 4, spec-decoding: mtp, conc-start: 1, conc-end: 512}
    - dram_gb: 9  # Did you mean dram-gb?
      search-space:
      - {tp: 1, conc-list: [1], kv-offloading: dram, kv-offload-backend: {name: lmcache}}
f: {modle: m, scenarios: {}}  # Did you mean model?
"""


@pytest.mark.parametrize("command", ["plan", "predict", "run"])
def test_every_error_is_told_once_in_the_order_of_the_file(tmp_path, command):
    (tmp_path / "c.yaml").write_text(CONFIG)
    (tmp_path / "shape.json").write_text(json.dumps(GQA))
    heading, *told = refusal(command, "c.yaml", cwd=tmp_path).splitlines()
    marked = [(n, line.partition("  # ")[2]) for n, line in enumerate(CONFIG.splitlines(), 1) if "#" in line]
    if command == "run":  # which a node's run does not read
        marked = [
            (n, words) for n, words in marked if words not in ("Did you mean b200?", "Did you mean node?")
        ]
    assert heading == f"error: {len(marked)} things are wrong.", told
    for line, (number, words) in zip(told, marked, strict=True):
        assert line.startswith(f"  c.yaml:{number}: ")
        assert words in line
    assert not (tmp_path / "results").exists()


@pytest.mark.parametrize("command", ["plan", "predict", "run"])
def test_the_launches_errors_come_together_where_nothing_else_is_wrong(tmp_path, command):
    (tmp_path / "shape.json").write_text(json.dumps(GQA))
    server = {"model-config": "shape.json", "args": {"gpu-memory-utilization": 90}}
    config = write_config(tmp_path, {"tp": 6}, {"tp": 8, "dcp-size": 4}, server=server)
    message = refusal(command, config, cwd=tmp_path)
    assert re.findall(r"yaml:\d+: (\S+)", message) == ["TP", "DCP", "gpu-memory-utilization"]


def test_one_message_in_many_places_is_one_line(tmp_path):
    config = write_config(tmp_path, *({"conc-list": [n], "tp": "x"} for n in range(1, 8)))
    (line,) = refusal("plan", config).splitlines()
    assert line.count("config.yaml:") == 5
    assert line.endswith(" and 2 more.")


@pytest.mark.parametrize(("keys", "is_cut"), [(30, False), (31, True)])
def test_the_number_of_errors_is_bounded(tmp_path, keys, is_cut):
    message = refusal("plan", write_config(tmp_path, {}, **{f"key{n}": 1 for n in range(keys)}))
    assert (message.count("unknown key"), "there may be more" in message) == (30, is_cut)


def test_the_search_for_more_errors_ends_in_time(tmp_path, monkeypatch):
    monkeypatch.setattr(mistakes, "MOST_SEARCH_S", -1)
    with pytest.raises(InputError, match="unknown key a") as raised:
        expand(str(write_config(tmp_path, {}, a=1, b=1)), "", Choices())
    assert (raised.value.others, raised.value.is_cut) == ((), True)


@pytest.mark.parametrize(
    ("shape", "row", "words"),
    [
        (GQA, {"tp": 6}, "TP 6 does not suit a model with 64 attention heads"),
        (GQA, {"tp": 6, "dp-attn": True}, None),
        (GQA, {"tp": 6, "server": {"args": {"hf-overrides": {"num_attention_heads": 48}}}}, None),
        (GQA | {"kv_lora_rank": 512}, {"tp": 6}, "64 attention heads"),
        (GQA | {"num_attention_heads": 48}, {"tp": 6}, "4 KV heads. Choose a TP from 1, 2, 4, 8, 12, 16,"),
        (GQA | {"num_attention_heads": 48, "kv_lora_rank": 512}, {"tp": 6, "dcp-size": 6}, None),
        (GQA, {"tp": 8, "dcp-size": 2}, None),
        (GQA, {"tp": 4, "dcp-size": 2}, "Choose a DCP from 1."),
        (GQA, {"server": {"args": {"gpu-memory-utilization": 1}}}, None),
        (GQA, {"server": {"args": {"gpu_memory_utilization": 1.01}}}, "at most 1"),
        (GQA, {"server": {"extra-args": ["--device-memory-utilization=0"]}}, "above 0"),
        (GQA, {"server": {"args": {"gpu-memory-utilization": "90%"}}}, "such as 0.9"),
    ],
)
def test_what_vllm_would_refuse(tmp_path, shape, row, words):
    (tmp_path / "models" / "m").mkdir(parents=True)
    (tmp_path / "models" / "m" / "config.json").write_text(json.dumps(shape))
    done = cli("plan", write_config(tmp_path, row, server={"model-config": "models"}))
    assert done.returncode == (2 if words else 0), done.stderr
    assert (words or "") in done.stderr


@pytest.mark.parametrize("command", [["plan"], ["run", "--dry", "--gpu", "b200"]])
def test_flags_are_refused_alike(tmp_path, command):
    (tmp_path / "shape.json").write_text(json.dumps(GQA))
    flags = "--model m --model-config shape.json --tp 6 --traces nope -- --gpu-memory-utilization 90"
    told = refusal(*command, *flags.split(), cwd=tmp_path).splitlines()[1:]
    assert [line.split()[0] for line in told] == ["nope:", "gpu-memory-utilization", "TP"]


def test_a_review_needs_no_traces(tmp_path):
    groups = {"agentic-coding": [{"traces": "nope", "search-space": [{"tp": 1, "conc-list": [1]}]}]}
    assert cli("check", write_config(tmp_path, scenarios=groups)).returncode == 0


@pytest.mark.parametrize(
    ("config", "model"),
    [
        ("kimik3-mi355x", "moonshotai/Kimi-K3"),
        ("dsv4-b200", "deepseek-ai/DeepSeek-V4-Pro"),
        ("dsr1-b200-tp4", "deepseek-ai/DeepSeek-R1"),
        ("dsr1-b200-tp8", "deepseek-ai/DeepSeek-R1"),
    ],
)
def test_the_real_models_suit_the_shipped_configs(test_data, config, model):
    folder = str(test_data / "models" / model)
    assert read_shape(folder, download=False).heads
    planned, _ = expand(config, "", Choices(), (), Stated(model_config=folder))
    checked, notes = check_launches(planned, (), download=False)
    assert ([one.reason for one in checked if one.reason], notes) == ([], [])
