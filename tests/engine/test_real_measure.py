"""agentbench golden measure, against real vLLM on the CPU with n-gram drafts."""

import json
import math
import re

import pytest
from support import cli

pytestmark = pytest.mark.engine

PROMPTS = (
    "Repeat this line: for index in range(10): print(index)",
    "Write a Python function add(a, b) that returns a + b.",
    "Fix this code: def square(x): return x * y",
    "Copy this: import os, sys, json, time",
    "Continue: a = 1; b = 2; c = 3; d = 4;",
)
LOGGED = r"Mean acceptance length: ([\d.]+),.* Accepted: (\d+) tokens, Drafted: (\d+) tokens"


def test_the_length_is_the_one_that_vllm_logs(tmp_path, engine):
    (prompts := tmp_path / "prompts.txt").write_text("\n".join(PROMPTS))
    flags = (
        "--prompts",
        prompts,
        "--max-tokens",
        16,
        "--extra-body",
        '{"temperature": 0}',
        "--thinking",
        "off",
    )
    # It logs each interval's drafts. With a short one, the last are logged before it is stopped.
    env, out = engine | {"VLLM_LOG_STATS_INTERVAL": "0.01"}, tmp_path / "out"
    done = cli(
        "golden",
        "measure",
        "cpu",
        "--draft-tokens",
        3,
        *flags,
        "--out",
        out,
        "--json",
        env=env,
        timeout_s=900,
    )
    assert done.returncode == 0, done.stderr
    (cell,) = json.loads(done.stdout)
    logged = re.findall(LOGGED, next(out.glob("*/engine.log")).read_text())
    # An interval's drafts follow from its length or, if it accepted nothing, from its drafted tokens.
    drafts = sum(
        round(int(accepted) / (float(length) - 1)) if int(accepted) else math.ceil(int(drafted) / 3)
        for length, accepted, drafted in logged
    )
    accepted = sum(int(accepted) for _, accepted, _ in logged)
    assert (cell["accepted"], cell["drafts"], cell["length"]) == (accepted, drafts, 1 + accepted / drafts)
    assert cell["interval"][0] < cell["length"] < cell["interval"][1] and not cell["simulated"]
    assert any("on and off alike" in found["message"] for found in cell["findings"])
    (row,) = json.loads(cli("golden", "--golden", out, "--json").stdout)
    assert row["lengths"] == {"3": round(cell["length"], 2)}
