"""A workload's description, as text."""

from typing import Any

from agentbench.core.text import ABSENT, columns, number, percent, printable, tokens_text
from agentbench.simulator.reuse import ENOUGH_SHARE
from agentbench.workload.public import PUBLIC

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
    spreads = [["", *facts["pause_s"], "public p50", "public p90"]]
    for key, name in _SPREADS.items():
        spreads.append([name, *map(number, (*facts[key].values(), *PUBLIC[key].values()))])
    both = (facts, PUBLIC)
    shares = [
        ["", "this", "public"],
        ["ideal hit rate", *(percent(one["ideal_hit_rate"], 2) for one in both)],
    ]
    shares.append(
        ["traces with subagents", *(percent(one["traces_with_subagents"] / one["traces"], 0) for one in both)]
    )
    if (cached := facts["provider_cached_share"]) is not None:
        shares.append(["cached by the provider, whose cache expires", percent(cached, 2), ABSENT])
    title = f"{facts['source']} ({facts['format'] or 'generated'}, fingerprint {facts['fingerprint'][:12]})"
    order = "in the order of arrival" if facts["open_loop"] else f"{facts['conc']} at a time (--conc)"
    curve = [["tokens of LRU cache", *(f"{tokens:,}" for tokens in facts["capacity_tokens"])]]
    curve.append([f"hit rate, {order}", *(percent(rate, digits=2) for rate in facts["hit_rates"])])
    needs = [["agents at once (--conc)", *(f"{agents:,}" for agents in facts["agents"])]]
    sizes = (tokens_text(float(f"{tokens:.2g}")) for tokens in facts["needed_tokens"])
    needs.append([f"tokens of cache for {ENOUGH_SHARE:.0%} of their reuse", *sizes])
    shown = (counts, spreads, shares, curve, *[needs] * bool(facts["agents"]))
    return printable("\n".join((title, *(line for rows in shown for line in ("", *columns(rows, left=1))))))
