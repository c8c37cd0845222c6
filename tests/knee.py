"""A loopback server whose p90 TTFT passes a limit at a known concurrency."""

import math
import random

from scripted import Scripted, delta
from support import conversation, run

LIMIT_S = 0.2
SLO = "ttft.p90<=200ms"
_P90 = 1.2816  # in standard deviations


def knee_server(knee, seed=0, noise=0.1, power=6):
    """TTFT grows with that power of the live lanes. Each request has that noise, and each point half."""
    rng, live, of_point = random.Random(seed), set(), [0.0]

    def script(chat):
        live.add(chat.headers["X-Correlation-ID"])
        p90_s = LIMIT_S * min(max((len(live) / (knee + 0.5)) ** power, 0.4), 1.5)
        ttft_s = p90_s * math.exp(noise * (rng.gauss() - _P90 + of_point[0] / 2))
        return [ttft_s, delta(content="a"), 0.02, delta(content="b") * (chat.asked - 1), *chat.ending()]

    def models():
        of_point[0] = rng.gauss()
        live.clear()  # each point begins by asking for them
        return {"data": [{"id": "scripted"}]}

    return Scripted(script, pages={"/v1/models": models})


def search(folder, server, *flags, slo=SLO, duration_s=1.5):
    """The warm-up lets the server count the lanes before the window."""
    traces = [conversation("t", 200, first_blocks=1, out=2)]
    flags = ("--url", server.url, "--conc", "auto", "--slo", slo, *flags)
    return run(folder, *flags, traces=traces, duration_s=duration_s, warmup_requests=1)


def verdicts(result):
    return {summary["point"]["conc"]: summary["slo"]["met"] for summary in result.summaries}
