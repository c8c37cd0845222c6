"""agentbench plan --write: flags saved as a config that plans as they do."""

import json

import pytest
import yaml
from support import cli, conversation, refusal, write_scenario, write_traces

from agentbench.runner.target import expand
from agentbench.sweep.choices import Choices

SHAPE = {"num_attention_heads": 64, "num_key_value_heads": 4, "num_hidden_layers": 4, "head_dim": 128}
AWKWARD = [
    *("--seed", "007", "--on", "true", "--json", '{"a": 1}', "--served=x", "--under_score"),
    *("--text", "{{ conc }} {% x %}: #\n'\"é", "--text", "null", "-O3"),
]


def planned(*arguments, cwd):
    done = cli("plan", "--json", *arguments, cwd=cwd)
    assert done.returncode == 0, done.stderr
    items = json.loads(done.stdout)
    return [item | {"point": item["point"] | {"key": None}} for item in items]


@pytest.mark.parametrize(
    ("flags", "engine_args"),
    [
        (
            "--model deepseek-ai/DeepSeek-V4-Pro --tp 8 --dcp 1,8 --conc 32,1 --dram-gb 600.5 --lazy-offload "
            "--offload lmcache,none,vllm-simple --chunk-size 4096 --kv-block-size 256 --draft-tokens 3 "
            "--spec-method mtp --thinking off --model-prefix dsv4 --duration 90 --traces hf://a/b",
            ["--kv-cache-dtype", "fp8", "--max-num-seqs", "64", "--no-async-scheduling"],
        ),
        ("--model x-ai/x-on:*#1 --scenario smoke", AWKWARD),
        (
            "--model on --draft-tokens 2 --acceptance-length 2.5 --spec-method eagle3 --draft-model {{tp}}{%",
            [],
        ),
        ("--model m --scenario fixed-seq-len --draft-tokens 2 --verifier block", ["-sc", '{"a":1}']),
    ],
)
def test_the_file_gives_the_points_and_commands_of_the_flags(tmp_path, flags, engine_args):
    direct = planned(*flags.split(), "--write", "c.yaml", "--", *engine_args, cwd=tmp_path)
    assert planned("c.yaml", cwd=tmp_path) == direct


def test_paths_resolve_from_elsewhere_and_the_file_can_be_predicted(tmp_path):
    for name in ("model", "saved", "elsewhere"):
        (tmp_path / name).mkdir()
    (tmp_path / "model" / "config.json").write_text(json.dumps(SHAPE))
    write_traces(tmp_path / "t.jsonl", [conversation("a", 4)])
    flags = (
        "--model m --tp 8 --offload vllm-simple --dram-gb 9 --gpu B200 --model-config model --profile node"
    )
    more = ("--traces", "t.jsonl", "--scenario", write_scenario(tmp_path).name, "--write", "saved/c.yaml")
    direct = planned(*flags.split(), *more, "--", "--max-num-seqs", "8", cwd=tmp_path)
    assert direct[0]["capacity"]["host_tokens"]
    assert planned("../saved/c.yaml", cwd=tmp_path / "elsewhere") == direct
    text = (tmp_path / "saved" / "c.yaml").read_text()
    server = {"gpu": "b200", "model-config": "./../model", "profile": "node", "args": {"max-num-seqs": 8}}
    assert yaml.safe_load(text)["m"]["server"] == server
    assert "dram-gb: 9  # host memory" in text
    assert expand(str(tmp_path / "saved" / "c.yaml"), "", Choices())[0][0].stated.gpu == "b200"
    done = cli("predict", "../saved/c.yaml", "--no-search", "--seeds", 1, cwd=tmp_path / "elsewhere")
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--model m --host 127.0.0.2", "no key for --host"),
        ("--model m --repeats 2", "no key for --repeats"),
        ("--model m --golden .", "no key for --golden"),
        ("--model m --draft-tokens 2 --acceptance-length 2 --spec-method ngram", "cannot save these flags"),
        ("--model m -- --api-key hunter22", "saves no secret"),
        ("--model m -- --note=hunter22", "saves no secret"),
        ("--model m --gpu b2000", "Did you mean b200?"),
        ("one-gpu", "does not go with CONFIG"),
    ],
)
def test_what_cannot_be_saved_is_refused_and_nothing_is_written(tmp_path, flags, words):
    env = {"MY_TOKEN": "hunter22"} if "note" in flags else {}
    message = refusal("plan", "--write", "c.yaml", *flags.split(), cwd=tmp_path, env=env)
    assert words in message
    assert "hunter22" not in message
    assert list(tmp_path.iterdir()) == []


def test_no_file_is_written_over(tmp_path):
    (tmp_path / "c.yaml").write_text("mine")
    (tmp_path / "link.yaml").symlink_to("absent.yaml")
    for name in ("c.yaml", "link.yaml"):
        assert "is there already" in refusal("plan", "--model", "m", "--write", name, cwd=tmp_path)
    assert (tmp_path / "c.yaml").read_text() == "mine"
    assert not (tmp_path / "absent.yaml").exists()
