"""A seeded stretch of fuzz.py for each reader, and what longer ones have found."""

import random

import fuzz
import pytest
from support import refusal, write_config

from agentbench.inferencex.checkout import Checkout
from agentbench.inferencex.follow import follow


@pytest.mark.parametrize("target", fuzz.SEEDS, ids=lambda target: target.__name__)
def test_a_reader_gives_a_result_or_a_refusal(tmp_path, target):
    for seed in fuzz.SEEDS[target]:
        target(seed, tmp_path)  # unharmed, none is refused
    rng = random.Random(0)
    for _ in range(100):
        fuzz.attempt(target, fuzz.mutated(rng, fuzz.SEEDS[target]), tmp_path)


def test_a_command_s_name_need_not_be_utf_8(tmp_path):
    (tmp_path / "benchmarks").mkdir()
    (tmp_path / "benchmarks" / "s.sh").write_bytes(b"caf\xe9 now\nvllm serve m\n")
    assert [one.words for one in follow(Checkout(tmp_path), "benchmarks/s.sh", {}).started] == [("m",)]


def test_a_name_too_long_for_a_file_is_bad_input(tmp_path):
    config = write_config(tmp_path, {}, server={"profile": "x" * 300})
    assert "No profile or file is called" in refusal("plan", config)
