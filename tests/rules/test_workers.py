"""A point of several workers: what each says of itself, and whether KV reached decode."""

import pytest
from runs import ACCEPTED, COMPUTED, DRAFTS, GPU, HOST, SERVER, counted, many, window, worker

NAMES = ("prefill1", "decode1", "decode2")
MTP = {"method": "mtp", "draft_tokens": 3, "acceptance_length": 2.5, "golden_length": 2.5}
SAYS_MTP = {"spec_method": "mtp", "draft_tokens": 3}


def deployment(says=None, at_decode=None, **point):
    """One worker for prefill and two for decode. `says` is what they say beyond the usual, by name."""
    told = {name: {} for name in NAMES} | (says or {})
    usual = counted(many(100))
    growth = (usual, usual | (at_decode or {HOST: 100_000, COMPUTED: 0}), {GPU: 0})
    samples = (one for name, g in zip(NAMES, growth, strict=True) for one in window(g, source=name))
    return {
        "point": {"workers": [worker(1), worker(2)], **point},
        "samples": sorted(samples, key=lambda one: one["t_s"]),
        "events": [
            {"event": "worker", "t_s": 1, "name": name, "account": SERVER | {"tp": 2} | changes}
            for name, changes in told.items()
            if changes is not None
        ],
    }


@pytest.mark.parametrize(
    ("says", "findings"),
    [
        ({"prefill1": {"role": "prefill"}, "decode1": {"role": "either"}}, None),
        (
            {"decode2": {"role": "prefill"}},
            "error label-contradicted: decode2: It is set up as a prefill worker.",
        ),
        ({"decode1": {"tp": 4}, "decode2": {"tp": 4}}, "error label-contradicted: decode1, decode2: ...TP 2"),
        ({"decode2": None}, "unknown label-unconfirmed: decode2: The server does not report: TP"),
        ({"prefill1": {"draft_tokens": 1}, "decode1": {"offload": "lmcache", "prefix_caching": False}}, None),
        ({"decode1": {"draft_tokens": 1}}, "error label-contradicted: decode1: The point has draft tokens 0"),
        ({"prefill1": {"offload": "lmcache"}}, "error label-contradicted: prefill1: The point has offload"),
        ({"prefill1": {"prefix_caching": False}}, "warning prefix-caching-off: prefill1:"),
        (dict.fromkeys(NAMES), None),
    ],
)
def test_prefill_answers_for_the_offload_and_decode_for_the_drafting(expect, says, findings):
    expect(findings, **deployment(says))


@pytest.mark.parametrize(
    ("own", "findings"),
    [
        ({}, None),
        ({"synthetic": False}, "error label-contradicted: decode2: ...real verification"),
    ],
)
def test_a_worker_that_does_not_tell_its_acceptance_has_that_of_the_whole(expect, own, findings):
    says = {"decode1": SAYS_MTP, "decode2": SAYS_MTP | own}
    at_decode = {HOST: 100_000, COMPUTED: 0, DRAFTS: 4000, ACCEPTED: 6000}
    whole = SAYS_MTP | {"synthetic": True, "acceptance_length": 2.5}
    expect(findings, **deployment(says, at_decode=at_decode, speculation=MTP), server=whole)


@pytest.mark.parametrize(
    ("received", "computed", "block_tokens", "findings"),
    [
        # Decode may compute the last block of each of the 100 prompts.
        (97_400, 2600, None, None),
        (97_399, 2601, None, "warning transfer-broken: Decode computed 2,601...received 97,399"),
        (88_400, 11_600, None, "warning transfer-broken"),
        (88_399, 11_601, None, "error transfer-broken"),
        (92_600, 7400, 64, None),
        (92_599, 7401, 64, "warning transfer-broken"),
        (0, 1, None, "error transfer-broken"),
        (0, 0, None, None),
        (None, 5, None, "unknown transfer-unknown: Whether decode"),
        (5, None, None, "unknown transfer-unknown"),
    ],
)
def test_decode_must_receive_its_prompts(expect, received, computed, block_tokens, findings):
    says = {"prefill1": {"block_tokens": 512}, "decode2": {"block_tokens": block_tokens}}
    made = expect(findings, **deployment(says, at_decode={GPU: 7, HOST: received, COMPUTED: computed}))
    assert made["transfer"] == {"cached_tokens": 7, "received_tokens": received, "computed_tokens": computed}
