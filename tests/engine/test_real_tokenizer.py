"""Prompts from the public traces at full size, counted by real tokenizers."""

import json
from itertools import pairwise

import pytest

from agentbench.core.blocks import shared_blocks
from agentbench.core.scenario import Scenario
from agentbench.workload.corpus import load_traces
from agentbench.workload.prompts import Prompts
from agentbench.workload.text import TextPool, pieces

pytestmark = pytest.mark.engine


@pytest.fixture(scope="module")
def traces(weka):
    """Some with subagents or side chains, and some without, each cut to its first calls."""
    small = load_traces(Scenario(traces=str(weka), max_turns=10), seed=0)
    small = [trace for trace in small if all(call.input_tokens < 60_000 for call in trace.calls())]
    return small[:3] + [trace for trace in small if any(stream.calls for stream in trace.streams[1:])][:4]


@pytest.mark.parametrize("model", ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"])
def test_text_has_the_recorded_size_and_shares_exactly_the_recorded_prefix(inside, traces, model):
    (anchor, *totals) = inside("tokenize", [[model, ["x", *("x" + piece for piece in pieces())]]])[0]
    pool = TextPool({piece: len(total) - len(anchor) for piece, total in zip(pieces(), totals, strict=True)})
    chats = {
        (trace.id, *turn): json.loads(
            b"".join(Prompts(pool, trace, seed=1, nonce="n", play="0").messages(*turn))
        )
        for trace in traces
        for turn in trace.order
    }
    ids = iter(inside("tokenize", [[model, [m["content"] for chat in chats.values() for m in chat]]])[0])
    tokens = {key: [(m["role"], token) for m in chat for token in next(ids)] for key, chat in chats.items()}

    errors = [
        abs(len(tokens[t.id, *turn]) / t.call(turn).input_tokens - 1) for t in traces for turn in t.order
    ]
    print(f"{len(errors)} calls, largest error in size {max(errors):.4%}")
    assert len(errors) > 50
    assert max(errors) <= 0.005
    for trace in traces:
        for number, stream in enumerate(trace.streams):
            for (turn, before), (_, after) in pairwise(enumerate(stream.calls)):
                pairs = zip(tokens[trace.id, number, turn], tokens[trace.id, number, turn + 1], strict=False)
                same = [a == b for a, b in pairs] + [False]
                assert same.index(False) == shared_blocks(before.blocks, after.blocks) * trace.block_tokens
