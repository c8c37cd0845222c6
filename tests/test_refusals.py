"""What `run CONFIG` refuses before any weights load. Each message has the file, the line and the remedy."""

import json

import pytest
from support import refusal, run, write_machine

CONFIG = """\
e:
  model: {model}
  server:
    args:
      dtype: auto
      {argument}
    {server}
  speculative:
    draft-tokens: 3
    acceptance-length: 2
    {speculative}
  scenarios:
    agentic-coding:
    - {budget}
      search-space:
      - {{tp: 1, conc-list: [1]}}
      - tp: {tp}
        conc-list: [1]
        {row}
        kv-offloading: dram
        kv-offload-backend:
          name: {backend}
          {backend_key}
"""
DEFAULTS = {"model": "m", "tp": 8, "budget": "dram-gb: 100", "backend": "lmcache"}
DEFAULTS |= dict.fromkeys(("argument", "server", "speculative", "row", "backend_key"), "")
GQA = {"num_attention_heads": 32, "num_key_value_heads": 4}


@pytest.fixture
def refused(tmp_path, engines):
    def check(marker, words, text=None, **changes):
        """`marker` is on the line that the message must name."""
        text = text or CONFIG.format(**DEFAULTS | changes)
        (tmp_path / "c.yaml").write_text(text)
        line = text[: text.rindex(marker)].count("\n") + 1
        message = refusal("run", "c.yaml", "--out", "out", env=engines, cwd=tmp_path)
        assert f"error: c.yaml:{line}: " in message
        assert [word for word in words if word not in message] == [], message
        assert not (tmp_path / "out").exists()

    return check


@pytest.mark.parametrize(
    ("changes", "marker", "words"),
    [
        ({"row": "dcp-size: 3"}, "dcp-size", ["does not divide TP 8", "Choose from 1, 2, 4, 8"]),
        (
            {"row": "dcp-size: 8", "server": "kv-block-size: 1536", "backend_key": "chunk-size: 256"},
            "chunk-size",
            ["Set chunk-size to a multiple of 12,288"],
        ),
        ({"backend": "lmcash"}, "lmcash", ["Did you mean lmcache?"]),
        ({"row": "dcp_size: 8"}, "dcp_size", ["unknown key", "Did you mean dcp-size?"]),
        ({"server": "ready-timout: 5"}, "ready-timout", ["Did you mean ready-timeout?"]),
        ({"row": "spec-decoding: mtp", "speculative": "draft_token: 2"}, "draft_token", ["draft-tokens?"]),
        ({"row": "speculative: {draft-tokens: 2}"}, "tp: 8", ["Add `spec-decoding: mtp`"]),
        ({"argument": "tensor_parallel_size: 4"}, "tensor_parallel", ["the point owns", "a row's tp"]),
        ({"argument": "kv-transfer-config: {a: 1}"}, "kv-transfer", ["owns", "a row's kv-offload-backend"]),
        (
            {"row": "spec-decoding: mtp", "speculative": "synthetic_acceptance_rates: [1, 1, 1]"},
            "synthetic",
            ["the point owns", "golden curve"],
        ),
        ({"backend_key": "args: {l1-size-gb: 9}"}, "l1-size", ["the point owns", "Use the budget"]),
        (
            {"argument": "enable-prefix-caching: false"},
            "enable-prefix",
            ["needs prefix caching", "Turn it on"],
        ),
        ({"argument": "no-enable-prefix-caching: true"}, "enable-prefix", ["needs prefix caching"]),
        (
            {"backend_key": "version: 0.10"},
            "version",
            ["pins lmcache 0.10, but 0.5.7.post1", "change the pin"],
        ),
        ({"budget": "dram-utilization: 0.8"}, "dram-utilization", ["--runners"]),
        ({"backend_key": "chunk-size: 100"}, "chunk-size", ["may be no multiple", "state kv-block-size"]),
        ({"argument": "block-size: 64", "server": "kv-block-size: 16"}, "kv-block-size", ["at least 64"]),
        ({"argument": "enable-prefix-caching: 'false'"}, "enable-prefix", ["needs prefix caching"]),
        ({"server": "env: {PYTORCH_CUDA_ALLOC_CONF: 'expandable_segments:True'}"}, "PYTORCH", ["Unset it"]),
        ({"row": "spec-decoding: mtp", "speculative": "draft_model: d"}, "draft_model", ["mean model?"]),
        ({"row": "spec-decoding: draft_model"}, "spec-decoding", ["labelled mtp"]),
        ({"argument": "x: {{ conc }}"}, "x: ", ["in quotes"]),
        ({"argument": "x: '{{ conc }'"}, "x: ", ["Close it"]),
        ({"row": "ep: 4"}, "ep: 4", ["Set ep to 1 or 8"]),
        ({"row": "conc-end: 4"}, "tp: 8", ["either conc-list"]),
        ({"tp": "eight"}, "eight", ["tp: expected a whole number, got text"]),
        ({"argument": 'x: "{{ concurrency }}"'}, "x: ", ["'concurrency' is undefined", "It may use conc,"]),
        ({"argument": 'x: "{{ conc.__class__ }}"'}, "x: ", ["unsafe"]),
        ({"argument": 'x: "{{ 9 ** 9 ** 9 }}"'}, "x: ", ["** is not allowed"]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_config_that_would_not_run_as_labelled(refused, changes, marker, words):
    refused(marker, words, **changes)


def test_a_speculative_row_with_no_speculation(refused):
    text = CONFIG.format(**DEFAULTS | {"row": "spec-decoding: mtp"})
    without_block = text.replace("  speculative:\n    draft-tokens: 3\n    acceptance-length: 2\n", "")
    refused("spec-decoding", ["Add a speculative block with draft-tokens"], without_block)
    above_4 = text.replace("draft-tokens: 3", 'draft-tokens: "{{ 3 if conc <= 4 else 0 }}"').replace(
        "[1]", "[4, 8]"
    )
    refused("draft-tokens", ["no draft tokens at conc 8", "Set draft-tokens"], above_4)


@pytest.mark.parametrize(
    ("model", "changes", "marker", "words"),
    [
        (GQA, {"row": "dcp-size: 4"}, "dcp-size", ["4 KV heads", "Choose a DCP from 1, 2"]),
        # MLA takes any DCP, so this gets as far as the budget.
        (
            GQA | {"kv_lora_rank": 512},
            {"row": "dcp-size: 8", "budget": "dram-gb: 9000"},
            "dram-gb",
            ["budget"],
        ),
    ],
)
def test_what_the_model_s_own_config_rules_out(tmp_path, refused, model, changes, marker, words):
    (tmp_path / "m").mkdir()
    (tmp_path / "m" / "config.json").write_text(json.dumps(model))
    refused(marker, words, **changes)


@pytest.mark.parametrize(
    ("machine", "marker", "words"),
    [
        (
            {"available_bytes": 99e9},
            "dram-gb",
            ["100 GB is above the available memory, 99.0 GB", "Lower --dram-gb"],
        ),
        ({"cgroup_bytes": 64e9}, "dram-gb", ["cgroup, 64.0 GB", "Lower --dram-gb"]),
        (
            {"shm_bytes": 1e9, "versions": {"lmcache": "0.5.3"}},
            "dram-gb",
            ["/dev/shm, 1.0 GB", "enlarge /dev/shm"],
        ),
        (
            {"versions": {"vllm": "0.35.0", "lmcache": "0.5.7.post1"}},
            "kv-offload-backend",
            ["vLLM 0.35.0 does not work with LMCache 0.5.7.post1", "Install a vLLM before 0.34"],
        ),
    ],
)
def test_what_the_machine_rules_out(tmp_path, refused, machine, marker, words):
    write_machine(tmp_path, **{key: int(n) if isinstance(n, float) else n for key, n in machine.items()})
    refused(marker, words)


@pytest.mark.parametrize("model", ["moonshotai/Kimi-K3", "m"])
def test_a_hybrid_model_needs_its_block_size_until_lmcache_negotiates_the_chunk(tmp_path, refused, model):
    (tmp_path / "m").mkdir()
    hybrid = {"text_config": GQA | {"layer_types": ["linear_attention", "full_attention"]}}
    (tmp_path / "m" / "config.json").write_text(json.dumps(hybrid))
    write_machine(tmp_path, versions={"lmcache": "0.5.6"}, available_bytes=1)
    refused("kv-offload-backend", ["hybrid", "State it as kv-block-size"], model=model)
    write_machine(tmp_path, versions={"lmcache": "0.5.7"}, available_bytes=1)
    refused("dram-gb", ["available memory"], model=model)


@pytest.mark.slow
def test_a_newer_lmcache_needs_dev_shm_only_for_a_named_pool(tmp_path, refused, engines):
    write_machine(tmp_path, versions={"lmcache": "0.5.4"}, shm_bytes=1)
    refused("dram-gb", ["/dev/shm"], backend_key="args: {shm-name: pool}")
    assert run(tmp_path, "--model", "m", "--offload", "lmcache", "--dram-gb", 1, env=engines).status == 0
