"""A workload's description, as text."""

from typing import Any

from agentbench.core.text import columns, number, percent, printable

_COUNTS = {
    "traces": "traces",
    "traces_left_out": "  left out as too long",
    "traces_stopped": "  stopped at the limit",
    "traces_with_subagents": "  with subagents",
    "subagents": "subagents",
    "side_chains": "side chains",
    "requests": "requests",
    "orphaned_requests": "  not replayed (no parent turn)",
    "input_tokens": "input tokens",
    "output_tokens": "output tokens",
    "blocks": "blocks",
    "reused_blocks": "  seen before in their trace",
}
_SPREADS = {
    "request_input_tokens": "input tokens a request",
    "request_output_tokens": "output tokens a request",
    "pause_s": "pause, seconds",
    "trace_requests": "requests a trace",
}


def render(facts: dict[str, Any]) -> str:
    counts = [[name, f"{facts[key]:,}"] for key, name in _COUNTS.items() if facts[key] or name[0] != " "]
    counts.append(["ideal hit rate", percent(facts["ideal_hit_rate"], digits=2)])
    spreads = [["", *facts["pause_s"]]]
    spreads += ([name, *map(number, facts[key].values())] for key, name in _SPREADS.items())
    title = f"{facts['source']} (fingerprint {facts['fingerprint'][:12]})"
    order = "in the order of arrival" if facts["open_loop"] else f"{facts['conc']} at a time (--conc)"
    curve = [["tokens of LRU cache", *(f"{tokens:,}" for tokens in facts["capacity_tokens"])]]
    curve.append([f"hit rate, {order}", *(percent(rate, digits=2) for rate in facts["hit_rates"])])
    tables = (line for rows in (counts, spreads, curve) for line in ("", *columns(rows, left=1)))
    return printable("\n".join((title, *tables)))
