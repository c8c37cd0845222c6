"""A small run with no finding, which each case changes in one respect.

Its window is from 100 s to 1,100 s. In it, 100 requests each send 1,000 tokens and get 101.
"""

import msgspec

OPEN_S, END_S = 100.0, 1100.0
PROMPT, OUTPUT = "vllm:prompt_tokens_total", "vllm:generation_tokens_total"
GPU, HOST, COMPUTED = (
    f'vllm:prompt_tokens_by_source_total{{source="{name}"}}'
    for name in ("local_cache_hit", "external_kv_transfer", "local_compute")
)
RUNNING, WAITING = "vllm:num_requests_running", "vllm:num_requests_waiting"
DRAFTS, ACCEPTED = "vllm:spec_decode_num_drafts_total", "vllm:spec_decode_num_accepted_tokens_total"
HOST_HITS = {HOST: 40_000, COMPUTED: 60_000}
END = {"event": "end", "t_s": END_S + 30}
TRACES = {"source": "generated", "fingerprint": "f", "found": 9, "used": 7, "left_out": 0, "stopped": 0}
TRACES |= {"max_context_tokens": 65_536}
NO_USAGE = {"input_tokens": None, "output_tokens": None}
NO_TEXT = {"ttft_s": None, "e2e_s": None}

_SHARED = {"model": "m", "tp": 8, "pp": 1, "dcp": 1, "pcp": 1, "offload": "none", "dram_gb": 0.0}
POINT = _SHARED | {"scenario": "s", "conc": 2, "ep": 1, "dp_attn": False, "spec_decoding": "none"}
SERVER = _SHARED | {"dp": 1, "expert_parallel": False, "prefix_caching": True, "draft_tokens": 0}
_MANIFEST = {"format": 1, "simulated": False, "started_at": "", "seed": 1, "nonce": "", "url": ""}
_MANIFEST |= {"versions": {}, "commands": [["vllm"]], "traces": TRACES, "text_measured": True}


def request(status="ok", start_s=200.0, **changes):
    answered = status in ("ok", "short")
    times = {"ttft_s": 1.0, "e2e_s": 3.0} if answered else NO_TEXT
    return {
        **{"lane": 0, "play": 0, "trace": "t", "stream": "root", "turn": 0, "phase": "measure"},
        **{
            "status": status,
            "start_s": start_s,
            "end_s": start_s + (changes.get("e2e_s") or 1 + 2 * answered),
            **times,
        },
        **({"input_tokens": 1000, "output_tokens": 101} if answered else NO_USAGE),
        **{"send_lag_s": 0.0, "cached_tokens": None, "finish_reason": None, "error": None},
        **{"planned_input_tokens": 1000, "planned_output_tokens": 101, "ideal_tokens": 0, "blocks": []},
        **changes,
    }


def many(count, status="ok", **changes):
    return [request(status, **changes)] * count


def sample(t_s, values, mark=None, source="engine", error=None):
    return {"t_s": t_s, "source": source, "values": values, "mark": mark, "error": error}


def window(growth, *between, source="engine"):
    """Readings at both edges, from which the counters grow by so much. None leaves a counter out."""
    growth = {name: value for name, value in growth.items() if value is not None}
    before, after = dict.fromkeys(growth, 50.0), {name: 50.0 + value for name, value in growth.items()}
    return [sample(OPEN_S, before, "open", source), *between, sample(END_S + 5, after, "drained", source)]


def counted(requests):
    prompt, output = (
        sum(r[name] or 0 for r in requests if r["phase"] == "measure")
        for name in ("input_tokens", "output_tokens")
    )
    return {PROMPT: prompt, OUTPUT: output, GPU: 0, HOST: 0, COMPUTED: prompt}


def client(*lags_us, **changes):
    usual = {"event": "client", "t_s": END_S, "elapsed_s": 1000.0, "cpu_s": 100.0, "tick_s": 0.01}
    return usual | {"lags_us": lags_us} | changes


def worker(count, **sizes):
    return {"count": count, "tp": 2, "pp": 1, "ep": 1, "dp_attn": False, "dcp": 1, "pcp": 1} | sizes


def write_run(
    folder,
    *,
    point=None,
    server=None,
    scenario=None,
    manifest=None,
    requests=None,
    counters=None,
    samples=None,
    events=(),
    clients=None,
    end_s=END_S,
    end=None,
    without=(),
):
    """The dicts are laid over the usual ones, and lists replace them. `without` names kinds of event."""
    requests = many(100) if requests is None else requests
    samples = window(counted(requests) | (counters or {})) if samples is None else samples
    usual = [
        {"event": "server", "t_s": 1.0, "account": SERVER | (server or {})},
        {"event": "window", "t_s": OPEN_S, "end_s": end_s},
        *([client(100)] if clients is None else clients),
    ]
    end = END | {"requests": len(requests)} | (end or {})
    events = [event for event in (*usual, *events, end) if event["event"] not in without]
    stored = {"point": POINT | (point or {}), "scenario": {"duration-s": 1000} | (scenario or {})}
    (folder / "point.json").write_bytes(msgspec.json.encode(_MANIFEST | stored | (manifest or {})))
    for name, lines in (("requests", requests), ("server", samples), ("events", events)):
        (folder / f"{name}.jsonl").write_bytes(msgspec.json.Encoder().encode_lines(lines))
    return folder
