"""Run folders with known figures, made from the stored one of format 1."""

import json
from pathlib import Path

import msgspec
import numpy as np

_FORMAT1 = Path(__file__).parent / "format1"
_MANIFEST = (_FORMAT1 / "point.json").read_text()
_ACCOUNT = json.loads((_FORMAT1 / "events.jsonl").read_text().splitlines()[0])["account"]
_STEPS = 200
OPEN_S = 10.0
# Standard deviations of a latency's logarithm, drawn anew for each run, and the share of the window over
# which the noise in time forgets itself. A "run" moves TTFT, TPOT and the pace of a whole run, each apart.
NOISE = {"conversation": 0.10, "time": 0.05, "call": 0.15, "memory": 0.05}
QUIET = {"conversation": 0, "time": 0, "call": 0.002, "memory": 0.05}


def _noise(rng, noise, conversation, moment):
    kept, drift = np.exp(-1 / _STEPS / noise["memory"]), rng.normal(size=_STEPS)
    for step in range(1, _STEPS):
        drift[step] = kept * drift[step - 1] + np.sqrt(1 - kept**2) * drift[step]
    by_conversation = rng.normal(0, noise["conversation"], conversation.max() + 1)[conversation]
    by_time = noise["time"] * drift[(moment * _STEPS).astype(int) % _STEPS]
    by_call = rng.normal(0, noise["call"], len(moment))
    by_run = rng.normal(0, noise["run"]) if "run" in noise else 0
    return np.exp(by_conversation + by_time + by_call + by_run)


def make_requests(
    seed=0, *, workload=0, lanes=32, turns=16, ttft=1.0, tpot=1.0, pace=1.0, noise=NOISE, window_s=1000.0
):
    """`workload` fixes the calls, `seed` the noise. At a higher `pace` the lanes reach more of the calls."""
    calls, rng = np.random.default_rng([0, workload]), np.random.default_rng([1, seed])
    pace *= np.exp(rng.normal(0, noise["run"])) if "run" in noise else 1
    lane, turn = (grid.ravel() for grid in np.mgrid[:lanes, : 2 * turns])
    size = np.exp(calls.normal(0, 0.4, lanes)[lane] + calls.normal(0, 0.4, len(lane)))
    output = calls.integers(20, 200, len(lane))
    moment = (turn + calls.random(len(lane))) / turns / pace
    ttft_s = 0.5 * ttft * size * _noise(rng, noise, lane, moment)
    e2e_s = ttft_s + (output - 1) * 0.02 * tpot * _noise(rng, noise, lane, moment)
    columns = (lane, turn, OPEN_S + moment * window_s, ttft_s, e2e_s, (20_000 * size).astype(int), output)
    return [
        {
            **{"lane": lane, "play": turn // 50, "trace": f"trace-{lane}-{turn // 50}", "stream": "root"},
            **{"turn": turn % 50, "phase": "measure", "status": "ok", "start_s": round(start_s, 6)},
            **{"end_s": round(start_s + e2e_s, 6), "ttft_s": round(ttft_s, 6), "e2e_s": round(e2e_s, 6)},
            **{"send_lag_s": 0.0, "input_tokens": tokens, "output_tokens": output},
            **{
                "cached_tokens": tokens * 9 // 10 if turn % 8 else 0,
                "finish_reason": "length",
                "error": None,
            },
            **{"planned_input_tokens": tokens, "planned_output_tokens": output},
            **{"ideal_tokens": tokens * 9 // 10, "blocks": [[0, 200], [300 + turn, tokens // 64]]},
        }
        for lane, turn, start_s, ttft_s, e2e_s, tokens, output in zip(
            *(column[moment < 1].tolist() for column in columns), strict=True
        )
    ]


def write_point(
    out,
    offload="none",
    conc=32,
    requests=None,
    *,
    host_share=0.4,
    length=2.49,
    real=True,
    args=(),
    finished=True,
    window_s=1000.0,
    samples=4,
    manifest=None,
    **labels,
):
    """`labels` go into the point, and `manifest` beside it. Returns the point's folder."""
    requests = make_requests() if requests is None else requests
    stored = json.loads(_MANIFEST)
    point, offloads = stored["point"], offload != "none"
    point |= {"model": "acme/coder", "offload": offload, "conc": conc, "dram_gb": 300.0 * offloads} | labels
    point["speculation"] |= {"acceptance_length": length}
    point["speculation"] |= {} if length == 2.49 else {"golden_length": None, "golden_curve": None}
    stored["scenario"] |= {"duration-s": window_s, "shrink-tokens": 1, "shrink-pauses": 1.0}
    command = ["vllm", "serve", point["model"], "--port", str(8000 + conc + len(offload)), *args]
    stored |= {"simulated": not real, "commands": [command], "profile": None} | (manifest or {})
    account = _ACCOUNT | {name: point[name] for name in ("model", "tp", "dcp", "offload", "dram_gb")}
    account |= {"simulated": not real, "acceptance_length": length}
    events = [
        {"event": "server", "t_s": 1.0, "account": account},
        {"event": "window", "t_s": OPEN_S, "end_s": OPEN_S + window_s},
        {"event": "client", "t_s": OPEN_S + window_s, "elapsed_s": 1, "cpu_s": 0.1, "tick_s": 0.01}
        | {"lags_us": [100]},
        *([{"event": "end", "t_s": OPEN_S + window_s + 9, "requests": len(requests)}] if finished else []),
    ]
    name = "_".join(map(str, (offload, point["tp"], point["dcp"], point["variant"], conc, point["repeat"])))
    (folder := Path(out, name)).mkdir(parents=True)
    (folder / "point.json").write_text(json.dumps(stored))
    counters = _samples(requests, host_share * offloads, length, window_s, samples)
    for file, lines in (("requests", requests), ("events", events), ("server", counters)):
        (folder / f"{file}.jsonl").write_bytes(msgspec.json.Encoder().encode_lines(lines))
    return folder


def _samples(requests, host_share, length, window_s, count):
    sent = [request for request in requests if request["phase"] == "measure"]
    prompt, output = (sum(r[f"{kind}_tokens"] or 0 for r in sent) for kind in ("input", "output"))
    shares = {"local_cache_hit": 0.4, "external_kv_transfer": host_share, "local_compute": 0.6 - host_share}
    totals = {f'prompt_tokens_by_source_total{{source="{name}"}}': prompt * s for name, s in shares.items()}
    totals |= {"prompt_tokens_total": prompt, "generation_tokens_total": output}
    totals |= {"spec_decode_num_drafts_total": output / length}
    totals |= {"spec_decode_num_accepted_tokens_total": output - output / length}
    gauges = {"kv_cache_usage_perc": 0.75, "num_requests_running": 5.0, "num_requests_waiting": 2.0}
    return [
        {
            "t_s": OPEN_S + window_s * step / count,
            "source": "engine",
            "values": {f"vllm:{name}": total * step / count for name, total in totals.items()}
            | {f"vllm:{name}": level for name, level in gauges.items()},
            "mark": {0: "open", count: "drained"}.get(step),
        }
        for step in range(count + 1)
    ]
