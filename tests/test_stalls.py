"""The longest gap inside a reply."""

import pytest
from scripted import DONE, Scripted, delta, event, usage
from support import ROOT, run

import agentbench
from agentbench.replay.stream import Reply

A, END = delta(content="a"), delta(finish="length")


def counted(tokens, text=""):
    counts = {"prompt_tokens": 9, "completion_tokens": tokens}
    return event({"choices": [{"delta": {"content": text}}], "usage": counts})


@pytest.mark.parametrize(
    ("reads", "stall_s"),
    [
        ({10: A, 11: A, 14: A, 16: A + END}, 3),
        ({0: delta(role="assistant"), 10: A, 11: A + END}, 1),
        ({10: A * 4 + END}, None),
        ({10: A, 11: A, 13: b": ping\n\n" + delta(), 15: A + END}, 4),
        ({10: A, 11: A + END, 50: usage(9, 4) + DONE}, 1),
        ({10: counted(1, "a"), 11: counted(4, "b"), 50: usage(9, 4)}, 1),
        ({10: counted(1, "a"), 12: counted(2), 15: counted(4, "b")}, 3),
        ({10: A, 11: A * 2}, 89),
        ({10: A, 11: A * 3}, 1),
        ({10: A, 11: A, 99: delta(finish="abort")}, 89),
        ({10: A, 98: A}, 88),
        ({10: delta(role="assistant")}, None),
    ],
    ids=range(12),
)
def test_a_stall_is_the_longest_wait_for_a_token_that_is_still_owed(reads, stall_s):
    reply = Reply()
    for now_s, received in reads.items():
        reply.feed(received, now_s)
    assert reply.stall_s(asked_tokens=4, end_s=100) == stall_s


def test_a_server_that_freezes_mid_reply_shows_in_the_summary_even_if_it_never_goes_on(tmp_path):
    def script(chat):
        return [A, 0.01, A, 60 if chat.number else 0.3, A * (chat.asked - 2), *chat.ending()]

    with Scripted(script) as server:
        result = run(tmp_path, "--url", server.url, "--conc", 1, duration_s=1, grace_s=0.2)
    frozen, cut = result.lines("requests")
    assert (frozen["status"], cut["status"]) == ("ok", "cut")
    assert 0.15 < frozen["stall_s"] <= frozen["e2e_s"] - frozen["ttft_s"] + 2e-6
    assert cut["stall_s"] == pytest.approx(cut["end_s"] - cut["start_s"] - cut["e2e_s"], abs=1e-5)
    assert result.summary["stall_s"]["p50"] == pytest.approx((frozen["stall_s"] + cut["stall_s"]) / 2)


def test_an_older_folder_has_no_stalls():
    assert set(agentbench.read_summary(ROOT / "tests" / "format1")["stall_s"].values()) == {None}
