"""Finds and loads a scenario's traces, and picks those that fit a server."""

import hashlib
from collections.abc import Callable

import msgspec

from agentbench.core.errors import InputError
from agentbench.core.records import TraceSet
from agentbench.core.scenario import Scenario
from agentbench.core.text import tell
from agentbench.workload.assemble import assemble
from agentbench.workload.fixed import fixed_calls
from agentbench.workload.formats.mooncake import open_loop_trace
from agentbench.workload.generator import generate
from agentbench.workload.reading import Reading
from agentbench.workload.recording import Recording
from agentbench.workload.source import Source, find_source
from agentbench.workload.tally import Tally
from agentbench.workload.trace import Trace

_LAST_REQUEST_S = 1.0


def load_traces(scenario: Scenario, seed: int) -> list[Trace]:
    if scenario.isl and scenario.osl:
        recordings = fixed_calls(scenario.isl, scenario.osl, scenario.shortest_share, seed)
    elif scenario.traces is None:
        recordings = generate(seed)
    else:
        traces = (reading := begin_reading(scenario)).read()
        tell(*reading.notes())
        return traces
    return [assemble(recording, scenario) for recording in recordings]


def begin_reading(scenario: Scenario) -> Reading:
    assert scenario.traces
    return Reading(find_source(scenario.traces, None, tally := Tally()), scenario, tally)


def read_source(
    source: Source, scenario: Scenario, tally: Tally, keep: Callable[[Recording], None] | None = None
) -> list[Trace]:
    return Reading(source, scenario, tally, keep).read()


def read_first(reading: Reading, count: int, server_limit_tokens: int | None) -> list[Trace]:
    """At least until `select_traces` would keep so many, whatever follows them."""
    scenario, limit, kept = reading.scenario, _limit(reading.scenario, server_limit_tokens), 0

    def is_enough(trace: Trace) -> bool:
        nonlocal kept
        kept += _fitted(trace, scenario, limit) is not None
        return kept >= count

    return reading.read(is_enough)


def first_selected(traces: list[Trace], scenario: Scenario, server_limit_tokens: int | None) -> list[Trace]:
    """How the choice of `select_traces` begins, for a corpus of conversations that begins with these."""
    limit = _limit(scenario, server_limit_tokens)
    return [one for trace in traces if (one := _fitted(trace, scenario, limit))][: scenario.max_traces]


def _limit(scenario: Scenario, server_limit_tokens: int | None) -> int | None:
    return min(filter(None, (scenario.max_context_tokens, server_limit_tokens)), default=None)


def _fitted(trace: Trace, scenario: Scenario, limit: int | None) -> Trace | None:
    if not limit:
        return trace
    sizes = (call.input_tokens + call.asked_tokens for call in trace.calls())
    too_long = next((i for i, size in enumerate(sizes) if size > limit), None)
    if too_long is None:
        return trace
    return trace.first_calls(too_long) if too_long and scenario.over_long == "stop" else None


def select_traces(
    traces: list[Trace], scenario: Scenario, server_limit_tokens: int | None = None
) -> tuple[list[Trace], TraceSet]:
    """Leave out or stop the traces that pass the context limit, then keep the first `max_traces`."""
    limit = _limit(scenario, server_limit_tokens)
    used: list[Trace] = []
    left_out = stopped = 0
    whole = traces[0] if traces[0].open_loop else None
    if whole:  # each of its requests stands alone, and so counts as a trace
        traces = [open_loop_trace([stream], whole.block_tokens) for stream in whole.streams]
    for trace in traces:
        if len(used) == scenario.max_traces:
            break
        if fitted := _fitted(trace, scenario, limit):
            used.append(fitted)
            stopped += fitted is not trace
        else:
            left_out += 1
    if not used:
        raise InputError(
            f"All {len(traces)} traces are too long for the context limit of {limit:,} tokens. Raise the "
            "limit, or use a scenario with shrink-tokens, max-turns or `over-long: stop`."
        )
    replayed = [open_loop_trace([one.streams[0] for one in used], whole.block_tokens)] if whole else used
    return replayed, TraceSet(
        source=scenario.traces or ("fixed" if scenario.isl else "generated"),
        fingerprint=_fingerprint(replayed),
        found=len(traces),
        used=len(used),
        left_out=left_out,
        stopped=stopped,
        max_context_tokens=limit,
        unhashed_share=msgspec.UNSET if scenario.isl else _unhashed_share(replayed) or msgspec.UNSET,
    )


def _unhashed_share(traces: list[Trace]) -> float:
    """Shrinking rounds a prompt's size, which can leave one block without an id."""
    unhashed = tokens = 0
    for trace in traces:
        for call in (call for stream in trace.streams for call in stream.calls):
            blocks, tokens = call.unhashed_blocks(trace.block_tokens), tokens + call.input_tokens
            unhashed += blocks * trace.block_tokens if blocks > 1 else 0
    return unhashed / tokens


def few_traces(traces: list[Trace], scenario: Scenario, conc: int) -> list[str]:
    """What it does to a result that there are more lanes."""
    if not scenario.traces or traces[0].open_loop or len(traces) >= conc:
        return []
    return [
        f"{conc:,} agents replay only {len(traces):,} session{'s' * (len(traces) > 1)}. Each replay has "
        "its own text, so the caches hold that many conversations, but only with these sizes and pauses. "
        "Other sessions could give another result, which the confidence intervals do not allow for."
    ]


def as_replayed(scenario: Scenario, traces: list[Trace], conc: int) -> Scenario:
    """An open-loop trace sets every time itself, and ends the window soon after its last request."""
    if not traces[0].open_loop:
        return scenario
    if conc > 1:
        raise InputError(
            f"{scenario.traces} is a Mooncake trace, whose timestamps set the load, so conc {conc} "
            "would be a false label. Use --conc 1, and shrink-pauses in a scenario for a higher rate; or "
            "make conversations of it with `agentbench traces --out`."
        )
    return msgspec.structs.replace(
        scenario,
        duration_s=min(scenario.duration_s, traces[0].streams[-1].calls[0].start_s + _LAST_REQUEST_S),
        start_range=(0.0, 0.0),
        warmup_requests=0,
        system_idle_cap_s=None,
        tree_idle_cap_s=None,
        pause_cap_s=None,
    )


def _fingerprint(traces: list[Trace]) -> str:
    """Of the calls that are replayed, not of the files. Stored runs are matched on it: keep it stable."""
    digest = hashlib.sha256()
    for trace in traces:
        streams = [
            (s.name, [(c.start_s, c.duration_s, c.input_tokens, c.output_tokens, c.blocks) for c in s.calls])
            for s in trace.streams
        ]
        digest.update(msgspec.msgpack.encode((trace.id, trace.block_tokens, streams)))
    return digest.hexdigest()
