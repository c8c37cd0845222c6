"""Golden against configured against measured acceptance."""

import pytest
from runs import ACCEPTED, DRAFTS, OUTPUT, many

MTP = {"method": "mtp", "draft_tokens": 3, "acceptance_length": 2.5}
MTP |= {"golden_length": 2.5, "golden_curve": "m.yaml"}
SAYS_MTP = {"spec_method": "mtp", "draft_tokens": 3, "synthetic": True, "acceptance_length": 2.5}
SILENT, REAL = ({"synthetic": synthetic, "acceptance_length": None} for synthetic in (None, False))
UNSET = {"acceptance_length": None}
MISMATCH, UNKNOWN = "error acceptance-mismatch: The", "unknown acceptance-unknown"
UNTOLD = "unknown label-unconfirmed...acceptance length"


def drafting(drafts=None, server=None, **point):
    point |= {"spec_decoding": "mtp", "speculation": MTP | (drafts or {})}
    return {"point": point, "server": SAYS_MTP | (server or {})}


def by_position(drafts, *counts):
    name = "vllm:spec_decode_num_accepted_tokens_per_pos_total"
    each = {f'{name}{{position="{place}"}}': count for place, count in enumerate(counts)}
    return {DRAFTS: drafts, ACCEPTED: sum(counts), **each}


@pytest.mark.parametrize(
    ("drafts", "accepted", "findings"),
    [
        (10_000, 15_490, None),
        (
            10_000,
            15_510,
            f"{MISMATCH} counters...length of 2.55 over 10,000 drafts, where 2.5 is configured.",
        ),
        (10_000, 14_510, None),
        (10_000, 14_490, MISMATCH),
        (64, 112, None),
        (64, 113, MISMATCH),
        (64, 79, MISMATCH),
        (16, 24, None),
        (15, 22, f"{UNKNOWN}: 15 drafts are too few to measure acceptance. Raise --duration."),
        (15, 0, MISMATCH),
        (None, None, f"{UNKNOWN}: Acceptance was not measured."),
        (100, None, f"{UNKNOWN}: Acceptance was not measured."),
    ],
)
def test_the_measured_length_may_be_off_by_two_percent_or_by_chance(expect, drafts, accepted, findings):
    expect(findings, **drafting(), counters={DRAFTS: drafts, ACCEPTED: accepted})


@pytest.mark.parametrize(
    ("decoded", "findings"),
    [
        (99, f"{UNKNOWN}: The server counted no draft"),
        (100, f"{MISMATCH} server decoded 100 tokens without one draft"),
    ],
)
def test_a_server_that_decodes_must_draft(expect, decoded, findings):
    requests = many(decoded, output_tokens=2) + many(100 - decoded, output_tokens=1)
    expect(findings, **drafting(), requests=requests, counters={DRAFTS: 0, ACCEPTED: 0})


@pytest.mark.parametrize(
    ("changes", "findings"),
    [
        (drafting({"golden_length": 2.504}), None),
        (
            drafting({"golden_length": 2.51}),
            "error acceptance-not-golden...is 2.5; ...for 3 draft tokens is 2.51 (m.yaml, thinking on).",
        ),
        (drafting(UNSET | {"golden_length": 2.4, "thinking": False}), "error...2.40 (m.yaml, thinking off)"),
        (drafting({"golden_length": 2.4}, SILENT), ["error acceptance-not-golden", UNTOLD]),
        (drafting({"golden_length": None}), "warning acceptance-no-curve...with 3 draft tokens."),
        (drafting(UNSET, REAL), "warning acceptance-not-golden: The server verifies its drafts; ...2.50"),
        (drafting(UNSET, SILENT), UNTOLD),
        (
            drafting(UNSET | {"golden_length": 2.4}, SILENT),
            ["warning acceptance-not-golden...length of 2.50; the golden value is 2.40.", UNTOLD],
        ),
        (drafting(isl=1000, osl=101), "warning acceptance-not-real: A fixed-length run"),
        (drafting(UNSET, REAL, isl=1000, osl=101), None),
    ],
)
def test_an_agentic_run_has_the_golden_length(expect, changes, findings):
    expect(findings, **changes, counters={DRAFTS: 4000, ACCEPTED: 6000})


@pytest.mark.parametrize(
    ("counts", "rates", "findings"),
    [
        ((1000, 500, 0), None, None),
        ((700, 500, 300), None, f"{MISMATCH}...decay by position like real ones: 0.70, 0.50, 0.30."),
        ((700, 500, 300), [1.0, 0.5, 0.0], MISMATCH),
        ((700, 500, 300), [1.0, 0.4, 0.1], None),
        ((900, 600, 0), None, None),
        ((899, 600, 0), None, MISMATCH),
        ((1000, 490, 9), None, None),
        ((1000, 490, 10), None, MISMATCH),
    ],
)
def test_synthetic_acceptance_does_not_decay_by_position(expect, counts, rates, findings):
    expect(findings, **drafting(server={"acceptance_rates": rates}), counters=by_position(1000, *counts))


CONTRADICTED = "error label-contradicted...acceptance length 2.5, but the server runs with"


@pytest.mark.parametrize(
    ("drafts", "counters", "findings"),
    [
        ({}, by_position(1000, 1000, 520, 0), None),
        (UNSET, by_position(1000, 1000, 520, 0), None),
        ({}, by_position(1000, 995, 500, 0), None),
        ({}, by_position(1000, 994, 500, 0), UNTOLD),
        ({}, by_position(1000, 1000, 500, 1), UNTOLD),
        ({}, by_position(100, 100, 50), None),
        ({}, by_position(99, 99, 50), UNTOLD),
        ({"acceptance_length": 1.5, "golden_length": 1.5}, by_position(1000, 500), UNTOLD),
        ({"acceptance_length": 3, "golden_length": 3}, by_position(1000, 1000, 1000), UNTOLD),
        ({"acceptance_length": 2.9, "golden_length": 2.9}, by_position(1000, 1000, 899), None),
        ({"acceptance_length": 2.9, "golden_length": 2.9}, by_position(1000, 1000, 900), UNTOLD),
        (
            {},
            by_position(1000, 1000, 812, 0),
            [f"{CONTRADICTED} 2.81.", "error acceptance-not-golden", MISMATCH],
        ),
        ({}, by_position(1000, 700, 500, 300), [f"{CONTRADICTED} real", "warning acceptance-not-golden"]),
    ],
)
def test_the_counters_stand_in_for_a_server_that_does_not_tell(expect, drafts, counters, findings):
    expect(findings, **drafting(drafts, SILENT), counters=counters)


def test_counters_that_hold_other_traffic_measure_nothing(expect):
    findings = ["error other-traffic", UNKNOWN, "unknown cache-unknown"]
    expect(findings, **drafting(), counters={DRAFTS: 4000, ACCEPTED: 1000, OUTPUT: 20_000})
