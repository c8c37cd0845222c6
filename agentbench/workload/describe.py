"""Figures that describe a workload."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from agentbench.core.records import TraceSet
from agentbench.workload.tally import Tally
from agentbench.workload.trace import Trace


def describe(traces: list[Trace], selection: TraceSet, ideal_hit_rate: float | None) -> dict[str, Any]:
    calls = [call for trace in traces for call in trace.calls()]
    streams = [stream for trace in traces for stream in trace.streams if stream.calls]
    inputs, outputs = [call.input_tokens for call in calls], [call.output_tokens for call in calls]
    subagents = [s for s in streams if s.name.startswith("sa:") and ":fa:" not in s.name]
    blocks = sum(trace.blocks() for trace in traces)
    return {
        "source": selection.source,
        "fingerprint": selection.fingerprint,
        "traces": len(traces),
        "open_loop": traces[0].open_loop,
        "traces_left_out": selection.left_out,
        "traces_stopped": selection.stopped,
        "traces_with_subagents": sum(map(_has_subagents, traces)),
        "subagents": len(subagents),
        "side_chains": 0 if traces[0].open_loop else len(streams) - len(traces) - len(subagents),
        "requests": len(calls),
        "orphaned_requests": sum(trace.orphaned_calls for trace in traces),
        "input_tokens": sum(inputs),
        "output_tokens": sum(outputs),
        "blocks": blocks,
        "unhashed_share": selection.unhashed_share or 0.0,
        "reused_blocks": round((ideal_hit_rate or 0) * blocks),
        "ideal_hit_rate": ideal_hit_rate,
        "request_input_tokens": _spread(inputs),
        "request_output_tokens": _spread(outputs),
        "pause_s": _spread([s.pause_s(turn) for s in streams for turn in range(1, len(s.calls))]),
        "trace_requests": _spread([len(trace.order) for trace in traces]),
    }


def describe_reading(format_name: str | None, tally: Tally) -> dict[str, Any]:
    told_tokens = tally.provider_input_tokens
    return {
        "format": format_name,
        "inferred": +tally.inferred,
        "skipped": +tally.skipped,
        "unknown_keys": sorted(tally.unknown_keys),
        "provider_cached_share": tally.provider_cached_tokens / told_tokens if told_tokens else None,
    }


def _has_subagents(trace: Trace) -> bool:
    return any(stream.calls and stream.name.startswith("sa:") for stream in trace.streams)


def _spread(values: Sequence[float]) -> dict[str, float | None]:
    names = ("mean", "p10", "p50", "p90", "p99", "max")
    if not values:
        return dict.fromkeys(names)
    figures = (float(np.mean(values)), *np.percentile(values, (10, 50, 90, 99)).tolist(), max(values))
    return dict(zip(names, figures, strict=True))
