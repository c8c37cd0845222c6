"""The indexed search for chains and block ids, against plain statements of the same rules."""

import random

import pytest

from agentbench.core.blocks import BlockIndex, count_blocks, first_blocks, shared_blocks
from agentbench.workload.chains import NEW_SESSION_GAP_S, split_chains
from agentbench.workload.recording import EPSILON_S, RecordedCall


def shared(a, b):
    return shared_blocks(a.blocks, b.blocks)


def can_follow(last, call):
    return last.model == call.model and last.end_s <= call.start_s + EPSILON_S


def is_rewrite(last, call):
    is_new = call.start_s - last.end_s > NEW_SESSION_GAP_S and 2 * shared(last, call) < length(last)
    return last < call and can_follow(last, call) and not is_new


def length(call):
    return count_blocks(call.blocks)


def plain_chains(calls):
    """Each call is held against every chain."""
    grown = []  # pairs of a chain's calls and its branches
    for call in calls:
        near = [one for one in grown if shared(one[0][-1], call)]
        near.sort(key=lambda one: (-shared(one[0][-1], call), -length(one[0][-1])))
        for own, branches in near:
            if shared(own[-1], call) == length(own[-1]) and can_follow(own[-1], call):
                own.append(call)
                branches.clear()
                break
        else:
            grown.append(([call], []))
            for _, branches in near[:1]:
                branches.append(grown[-1])
    chains = []
    while grown:
        own, branches = grown.pop(0)
        while heirs := [one for one in branches if is_rewrite(own[-1], one[0][0])]:
            grown.remove(heir := min(heirs, key=lambda one: (-shared(own[-1], one[0][0]), one[0][0])))
            own, branches = own + heir[0], branches + heir[1]
        chains.append(own)
    return chains


def prompts(rng, count):
    """With few keys, so that prompts meet again. Each comes with an earlier one that it begins like."""
    made = [[0]]
    for _ in range(count):
        earlier = rng.choice(made[-rng.choice((1, 3, count)) :])
        kept = earlier[: rng.choice((len(earlier), rng.randint(0, len(earlier))))]
        made.append(kept + rng.choices(range(3), k=rng.randint(not kept, 4)))
        yield earlier, len(kept), made[-1]


@pytest.mark.parametrize("models", ["a", "aaab"])
def test_chains_are_those_of_the_plain_rules(models):
    for seed in range(100):
        rng, index, start_s = random.Random(seed), BlockIndex(), 0.0
        calls = [RecordedCall(0.0, position, 0.0, "a", 1, 1, index.runs([0])) for position in (-2, -1)]
        for position, (_, _, keys) in enumerate(prompts(rng, 40)):
            start_s += rng.choice((0, 0, EPSILON_S / 2, 1, 1, 1, 2, NEW_SESSION_GAP_S))
            duration_s, model = rng.choice((0, 1, 1, 5)), rng.choice(models)
            calls.append(RecordedCall(start_s, position, duration_s, model, 1, 1, index.runs(keys)))
        assert split_chains(calls) == plain_chains(calls), seed


def test_a_prompt_gets_the_same_ids_from_its_new_keys_alone():
    for seed in range(100):
        whole, in_parts = BlockIndex(), BlockIndex()
        known = {(0,): in_parts.runs([0])}
        whole.runs([0])
        for earlier, kept, keys in prompts(random.Random(seed), 40):
            known[tuple(keys)] = in_parts.runs(keys[kept:], first_blocks(known[tuple(earlier)], kept))
            assert known[tuple(keys)] == whole.runs(keys), seed
