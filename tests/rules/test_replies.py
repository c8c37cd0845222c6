"""Whether the replies were the work. The usual ones have 101 tokens, from 1 s to 3 s after their start."""

import pytest
from runs import NO_TEXT, NO_USAGE, many

SHORT, LONG, DRIFT, HELD = "requests-short", "requests-long", "token-drift", "stream-buffered"
DRAFTING = {
    "spec_decoding": None,
    "speculation": {"method": "mtp", "draft_tokens": 3, "acceptance_length": None},
}


@pytest.mark.parametrize(
    ("odd", "findings"),
    [
        (
            many(5, "short", output_tokens=1),
            f"warning {SHORT}: 5 of 100 replies...by 5.0% of all the output.",
        ),
        (many(6, "short", output_tokens=1), f"error {SHORT}"),
        (many(100, "short", output_tokens=96), f"warning {SHORT}"),
        (many(100, "short", output_tokens=95), f"error {SHORT}"),
        (many(100, output_tokens=106), f"warning {LONG}: 100 of 100 replies...by 5.0% of all the output."),
        (many(100, output_tokens=107), f"error {LONG}"),
        (many(1, output_tokens=605), f"warning {LONG}"),
        (many(1, output_tokens=607), f"error {LONG}"),
        # They add little to the output, but are most of the replies.
        (many(60, planned_output_tokens=5, output_tokens=8), f"error {LONG}"),
        (many(2, **NO_USAGE), "unknown usage-missing: 2 of 100 replies"),
        (many(100, first_tokens=4), None),
        (many(100, first_tokens=4, opens_silently=True), None),
        (many(100, first_tokens=2, opens_silently=False, ttft_s=0.1), None),
        (many(100, first_tokens=3, opens_silently=False), f"warning {HELD}...That may be 4% of TTFT."),
        (many(100, first_tokens=4, opens_silently=False), f"error {HELD}...6% of TTFT."),
        (many(5, first_tokens=5), None),
        (many(6, first_tokens=5), f"warning {HELD}: In 6 of 100 replies, 5% of the tokens came with the"),
        (many(100, first_tokens=5), f"error {HELD}...8% of TTFT."),
        (many(100, first_tokens=101), f"error {HELD}...100% of the tokens...100% of TTFT."),
        (many(100, ttft_s=3.0), f"error {HELD}"),
        (many(9, ttft_s=3.0), f"warning {HELD}"),
        (many(11, ttft_s=3.0), f"error {HELD}"),
        (many(100, ttft_s=3.0, output_tokens=4, planned_output_tokens=4), None),
        (many(100, ttft_s=0.015, e2e_s=0.015), None),
        (many(100, ttft_s=0.016, e2e_s=0.016), f"error {HELD}"),
        (many(5, **NO_TEXT), None),
        (many(6, **NO_TEXT), "warning text-missing: 6 of 100 replies"),
        (many(6, untimed_s=0.14), None),
        (many(6, untimed_s=0.16), "warning text-missing"),
        (many(11, untimed_s=0.16), "error text-missing"),
        (many(6, ttft_s=0.1, e2e_s=0.5, untimed_s=0.04), None),
        (many(6, ttft_s=0.1, e2e_s=0.5, untimed_s=0.06), "warning text-missing"),
        (many(100, untimed_s=0.0, end_s=204.0), None),
        # An older record does not tell whether tokens were left when the text ended.
        (many(100, end_s=204.0), "warning text-missing"),
    ],
)
def test_a_reply_that_is_not_as_asked_is_an_error_once_it_moves_a_figure(expect, odd, findings):
    expect(findings, requests=many(100 - len(odd)) + odd)


@pytest.mark.parametrize(("count", "held", "level"), [(9, 2, "warning"), (9, 3, "error"), (3, 2, "error")])
def test_two_spoilt_requests_among_few_are_taken_for_a_pause_of_the_machine(summary, count, held, level):
    findings = summary(requests=many(count - held) + many(held, ttft_s=3.0))["findings"]
    assert {found["code"]: found["level"] for found in findings}[HELD] == level


@pytest.mark.parametrize(
    ("changes", "code"),
    [
        ({"output_tokens": 104}, None),
        ({"output_tokens": 105}, LONG),
        ({"first_tokens": 7}, None),
        ({"first_tokens": 8}, HELD),
    ],
)
def test_a_step_with_drafts_may_bring_so_many_more(summary, changes, code):
    findings = summary(point=DRAFTING, server={"draft_tokens": 3}, requests=many(100, **changes))["findings"]
    assert {found["code"] for found in findings} & {LONG, HELD} == {code} - {None}


def test_tpot_leaves_out_the_tokens_that_came_with_the_first(summary):
    paces_s = [summary(requests=many(9, first_tokens=first))["tpot_s"]["p50"] for first in (None, 1, 51, 101)]
    assert paces_s == [0.02, 0.02, 0.04, None]


@pytest.mark.parametrize(
    ("changes", "measured", "findings"),
    [
        ({"input_tokens": 1019}, True, None),
        ({"input_tokens": 1021}, True, f"warning {DRIFT}: The server counted 2.1% more...The chat template"),
        ({"input_tokens": 1350}, True, f"warning {DRIFT}"),
        ({"input_tokens": 1351}, True, f"error {DRIFT}...No chat template explains that. See what adds"),
        ({"input_tokens": 1550, "turn": 10}, True, f"warning {DRIFT}"),
        ({"input_tokens": 1551, "turn": 10}, True, f"error {DRIFT}"),
        ({"input_tokens": 981}, True, None),
        (
            {"input_tokens": 950},
            True,
            f"warning {DRIFT}: The server counted 5.0% fewer...The server's tokenizer",
        ),
        ({"input_tokens": 949}, True, f"error {DRIFT}...See what cuts them"),
        ({"input_tokens": 450}, False, ["warning text-unmeasured", f"warning {DRIFT}"]),
        ({"input_tokens": 449}, False, [f"error {DRIFT}", "warning text-unmeasured"]),
        ({"input_tokens": 2350}, False, ["warning text-unmeasured", f"warning {DRIFT}...tokenizer"]),
        ({"input_tokens": 2351}, False, [f"error {DRIFT}", "warning text-unmeasured"]),
    ],
)
def test_the_server_must_count_the_prompts_that_were_sent(expect, changes, measured, findings):
    expect(findings, requests=many(100, **changes), manifest={"text_measured": measured})
