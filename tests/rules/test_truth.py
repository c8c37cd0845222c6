"""Whatever a faulty server does, a valid point's figures lie within 10% of that server's own record.

Its streams go through the client's own reader, on a virtual clock.
"""

import os
import random
from dataclasses import dataclass

import numpy as np
import pytest
from runs import OPEN_S, OUTPUT, PROMPT, request, window
from scripted import DONE, event

from agentbench.replay.stream import Reply

WINDOW_S, GRACE_S, LANES = 12, 5, 4
END_S = OPEN_S + WINDOW_S
SEEDS = int(os.environ.get("AGENTBENCH_SEEDS", 40))
FAULTS = "hang trickle short long recount invent prompt hold hold-all textless"


@dataclass
class Server:
    faults: dict  # each one's share of the requests, and its strength from 0 to 1
    continuous: bool
    step_tokens: int
    closes_late_s: float
    has_metrics: bool


def draw_server(rng, count):
    faults = {
        name: (rng.choice((1, rng.random() ** 2)), rng.random()) for name in rng.sample(FAULTS.split(), count)
    }
    # Only its counters can show that a server claims the asked tokens and makes fewer.
    has_metrics = "invent" in faults or rng.random() < 0.5
    return Server(faults, rng.random() < 0.5, rng.choice((1, 1, 3)), rng.choice((0, 0.02)), has_metrics)


def serve(rng, server, start_s, planned, asked):
    """When each token was made, and the stream: pairs of a time and its bytes."""
    hit = {name: strength for name, (share, strength) in server.faults.items() if rng.random() < share}
    made = round(asked * (1 - hit.get("short", 0)) * (1 + 9 * hit.get("long", 0) ** 2)) + ("short" in hit)
    claimed = round(made * (1 + 9 * hit.get("recount", 0) ** 2))
    made = max(2, round(made * (1 - hit.get("invent", 0))))
    first_s, pace_s = start_s + 0.2 * rng.uniform(0.8, 1.2), 0.01 * rng.uniform(0.9, 1.1)
    pace_s *= 1 + 1000 * hit.get("trickle", 0)
    made_s = [first_s + pace_s * -(-n // server.step_tokens) * server.step_tokens for n in range(made)]
    made_s = made_s[: int(made * hit["hang"] ** 4)] if "hang" in hit else made_s
    held = len(made_s) - 1 if "hold-all" in hit else int((len(made_s) - 1) * hit.get("hold", 0))
    prompt, stream = round(planned * (0.02 + 1.5 * hit["prompt"])) if "prompt" in hit else planned, []
    for n, at_s in enumerate(made_s):
        text = "" if n > made * (1 - hit.get("textless", 0)) else "x" * rng.randint(2, 6)
        chunk = {"choices": [{"delta": {"content": text}}]}
        if server.continuous:
            chunk["usage"] = {"prompt_tokens": prompt, "completion_tokens": (n + 1) * claimed // made or 1}
        stream.append((max(at_s, made_s[held] + 2e-5 * min(n, held) * bool(held)), event(chunk)))
    if "hang" not in hit:
        usage = {"prompt_tokens": prompt, "completion_tokens": claimed}
        stream.append((stream[-1][0], event({"choices": [{"finish_reason": "length"}]})))
        stream.append((stream[-1][0] + server.closes_late_s, event({"choices": [], "usage": usage}) + DONE))
    return made_s, stream


def play(rng, server):
    """The client's records, and the server's own of each: prompt tokens, and when it made each token."""
    for lane in range(LANES):
        now_s = OPEN_S + rng.random() / 2
        while now_s < END_S:
            planned, asked, reply = rng.randint(10_000, 15_000), rng.randint(35, 60), Reply()
            made_s, stream = serve(rng, server, now_s, planned, asked)
            for at_s, data in stream:
                if at_s < END_S + GRACE_S:
                    reply.feed(data, at_s)
            end_s = stream[-1][0] if reply.done else END_S + GRACE_S
            first_s, last_s = (at_s and at_s - now_s for at_s in (reply.first_text_s, reply.last_text_s))
            seen = {"input_tokens": reply.input_tokens, "output_tokens": reply.output_tokens}
            seen |= {"first_tokens": reply.first_tokens(), "untimed_s": reply.untimed_s()}
            seen |= {"opens_silently": reply.opens_silently()}
            seen |= {"planned_input_tokens": planned, "planned_output_tokens": asked}
            seen |= {"lane": lane, "end_s": end_s, "ttft_s": first_s, "e2e_s": last_s}
            made_s = [at_s for at_s in made_s if at_s < END_S + GRACE_S]
            yield request(reply.status(asked) if reply.done else "cut", now_s, **seen), planned, made_s
            now_s = end_s + rng.random() / 10


def judge(summary, seed, fault_count):
    """The summary, and how far each of its figures is from the server's record."""
    rng = random.Random(f"{seed}:{fault_count}")
    server = draw_server(rng, fault_count)
    played = list(play(rng, server))
    counters = {PROMPT: sum(n for _, n, made_s in played if made_s), OUTPUT: sum(len(p[2]) for p in played)}
    found = summary(
        point={"conc": LANES},
        requests=[record for record, _, _ in played],
        samples=window(counters) if server.has_metrics else [],
        end_s=END_S,
        events=[{"event": "client", "t_s": END_S, "elapsed_s": 1, "cpu_s": 0, "tick_s": 1, "lags_us": []}],
    )
    if not found["valid"]:
        return found, server, {}
    whole = [(record["start_s"], made_s) for record, _, made_s in played if record["status"] != "cut"]
    true = {
        "ttft_s": [made_s[0] - start_s for start_s, made_s in whole],
        "tpot_s": [(made_s[-1] - made_s[0]) / (len(made_s) - 1) for _, made_s in whole],
    }
    pairs = {
        (name, p): (found[name][f"p{p}"], np.percentile(true[name], p)) for name in true for p in (50, 90)
    }
    output = sum(at_s <= END_S for _, _, made_s in played for at_s in made_s)
    prompts = sum(planned for _, planned, made_s in played if made_s and made_s[0] <= END_S)
    for name, tokens in (("output_tps", output), ("total_tps", prompts + output)):
        pairs[name] = found["throughput"][name], tokens / WINDOW_S
    return (
        found,
        server,
        {name: ours / theirs - 1 for name, (ours, theirs) in pairs.items() if ours is not None},
    )


@pytest.mark.parametrize("fault_count", [1, 2])
def test_a_valid_point_is_within_ten_percent_of_the_server_s_own_record(summary, fault_count):
    valid = 0
    for seed in range(SEEDS):
        found, server, errors = judge(summary, seed, fault_count)
        valid += found["valid"]
        assert max(map(abs, errors.values()), default=0) <= 0.1, (seed, server, errors, found["findings"])
    assert 0 < valid < SEEDS


def test_a_server_without_a_fault_is_valid_and_measured_truly(summary):
    for seed in range(12):
        found, server, errors = judge(summary, seed, 0)
        assert found["valid"], (server, found["findings"])
        assert len(errors) == 6 and max(map(abs, errors.values())) <= 0.03, (server, errors)
