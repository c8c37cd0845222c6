"""Prompt text, under the simulator's tokenizer. The engine suite repeats this with a real one."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import call, conversation, trace, write_traces

from agentbench.core.scenario import Scenario
from agentbench.workload.corpus import load_traces
from agentbench.workload.prompts import Prompts
from agentbench.workload.text import ROUGH_TOKEN, TextPool, pieces, rough_count

POOL = TextPool({piece: rough_count(piece) for piece in pieces()})


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    path = tmp_path_factory.mktemp("prompts") / "traces.jsonl"
    return lambda one, **settings: load_traces(
        Scenario(traces=str(write_traces(path, [one])), **settings), 0
    )[0]


def messages(loaded, stream, turn, nonce="n", play="0"):
    return json.loads(b"".join(Prompts(POOL, loaded, seed=1, nonce=nonce, play=play).messages(stream, turn)))


def tokens(chat):
    return [(m["role"], token) for m in chat for token in re.findall(ROUGH_TOKEN, m["content"])]


def common(a, b):
    return next((i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))


# Each step: blocks cut from the history, blocks added, tail tokens, output tokens.
STEPS = st.lists(
    st.tuples(
        st.sampled_from([0, 0, 0, 1, 3, 99]), st.integers(0, 5), st.integers(0, 63), st.integers(0, 200)
    ),
    min_size=2,
    max_size=8,
)


@given(steps=STEPS)
def test_prompts_have_the_recorded_size_and_share_exactly_the_recorded_prefix(load, steps):
    history, calls = [0, 1, 2], []
    for t, (cut, added, tail, out) in enumerate(steps):
        history = history[: max(0, len(history) - cut)] + [100 * (t + 1) + i for i in range(added)] or [
            -t - 1
        ]
        calls.append(call(t, history, out, tail))
    loaded = load(trace("t", calls, system_tokens=64))
    for number, stream in enumerate(loaded.streams):
        before, before_ids = [], []
        for turn, planned in enumerate(stream.calls):
            recorded, chat = calls[round(planned.start_s)], messages(loaded, number, turn)
            now = tokens(chat)
            assert len(now) == recorded["in"]
            assert common(before, now) == 64 * common(before_ids, recorded["hash_ids"])
            assert chat[-1]["role"] == "user"
            before, before_ids = now, recorded["hash_ids"]


def test_new_blocks_are_the_assistant_s_reply_then_the_user_s(load):
    loaded = load(
        trace("t", [call(0, range(4), out=100), call(1, range(9))], system_tokens=70, tool_tokens=30)
    )
    sizes = [(m["role"], rough_count(m["content"])) for m in messages(loaded, 0, 1)]
    assert sizes == [("system", 128), ("user", 128), ("assistant", 128), ("user", 202)]


def test_two_plays_share_only_the_system_message_and_two_points_not_one_block(load):
    loaded = load(conversation("t", 2) | {"system_tokens": 128})
    first = tokens(messages(loaded, 0, 1))
    assert 128 <= common(first, tokens(messages(loaded, 0, 1, play="1"))) < 128 + 8
    assert common(first, tokens(messages(loaded, 0, 1, nonce="other"))) < 8


def test_shrinking_keeps_what_is_shared(load):
    calls = [call(0, range(40), 80), call(8, range(64), 80), call(16, [*range(21), *range(100, 143)], 80)]
    loaded = load(trace("t", calls), shrink_tokens=8, shrink_pauses=4)
    first, second, third = (tokens(messages(loaded, 0, turn)) for turn in range(3))
    assert [len(first), len(second), common(first, second), common(second, third)] == [321, 513, 320, 128]
    assert (loaded.streams[0].pause_s(1), loaded.streams[0].calls[0].output_tokens) == (2, 10)
