"""Finds and loads a scenario's traces, and picks those that fit a server."""

import hashlib
from collections.abc import Callable

import msgspec

from agentbench.core.errors import InputError
from agentbench.core.records import TraceSet
from agentbench.core.scenario import Scenario
from agentbench.core.text import counting, tell
from agentbench.workload.assemble import assemble
from agentbench.workload.fixed import fixed_calls
from agentbench.workload.formats import mooncake
from agentbench.workload.formats.mooncake import open_loop_trace
from agentbench.workload.generator import generate
from agentbench.workload.recording import Recording
from agentbench.workload.source import Source, find_source
from agentbench.workload.tally import Tally
from agentbench.workload.trace import Trace

_LAST_REQUEST_S = 1.0
_PATH_IS_KEPT = (
    "A result records the path of its traces, which may name you or a project. To share one, first convert "
    "the logs with `agentbench traces --out`."
)


def load_traces(scenario: Scenario, seed: int) -> list[Trace]:
    if scenario.isl and scenario.osl:
        recordings = fixed_calls(scenario.isl, scenario.osl, scenario.shortest_share, seed)
    elif scenario.traces is None:
        recordings = generate(seed)
    else:
        source = find_source(scenario.traces, None, tally := Tally())
        traces = read_source(source, scenario, tally)
        tell(*tally.notes(), *[_PATH_IS_KEPT] * source.format.is_log)
        return traces
    return [assemble(recording, scenario) for recording in recordings]


def read_source(
    source: Source, scenario: Scenario, tally: Tally, keep: Callable[[Recording], None] | None = None
) -> list[Trace]:
    """`keep` is given each recording, before the scenario shapes it."""
    traces = []
    sizes_mb, read_bytes = round(sum(file.stat().st_size for file in source.files) / 1e6), 0
    with counting("MB of traces read", sizes_mb) as step:

        def count(more_bytes: int) -> None:
            nonlocal read_bytes
            step(round((read_bytes + more_bytes) / 1e6) - round(read_bytes / 1e6))
            read_bytes += more_bytes

        tally.on_bytes = count
        if source.format is mooncake.FORMAT and not keep:
            return mooncake.read_traces(source.files, scenario, tally)
        for recording in source.format.read(source.files, scenario, tally):
            if keep:
                keep(recording)
            traces.append(assemble(recording, scenario))
    if not traces:
        seen = f"{source.name}: holds no trace, read as {source.format.title}."
        raise InputError(" ".join((seen, *tally.notes(), "`agentbench traces --format` chooses another.")))
    return traces


def select_traces(
    traces: list[Trace], scenario: Scenario, server_limit_tokens: int | None = None
) -> tuple[list[Trace], TraceSet]:
    """Leave out or stop the traces that pass the context limit, then keep the first `max_traces`."""
    limit = min(filter(None, (scenario.max_context_tokens, server_limit_tokens)), default=None)
    used: list[Trace] = []
    left_out = stopped = 0
    whole = traces[0] if traces[0].open_loop else None
    if whole:  # each of its requests stands alone, and so counts as a trace
        traces = [open_loop_trace([stream], whole.block_tokens) for stream in whole.streams]
    for trace in traces:
        if len(used) == scenario.max_traces:
            break
        sizes = (call.input_tokens + call.asked_tokens for call in trace.calls())
        too_long = next((i for i, size in enumerate(sizes) if limit and size > limit), None)
        if too_long is None:
            used.append(trace)
        elif too_long and scenario.over_long == "stop":
            used.append(trace.first_calls(too_long))
            stopped += 1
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
        f"{conc:,} agents replay only {len(traces):,} session{'s' * (len(traces) > 1)}. Each play has its "
        "own text, so the caches bear so many agents, but all with these sizes and pauses: other sessions "
        "could give another result, and no interval shows that."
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
