"""The public workload's description, to set a user's own beside.

Of the 393 coding-agent conversations in callanjfox/kv-cache-tester (Apache-2.0), collected at WEKA.
"""

from typing import Any

PUBLIC: dict[str, Any] = {
    "traces": 393,
    "traces_with_subagents": 12,
    "ideal_hit_rate": 0.9632,
    "request_input_tokens": {"p50": 104_190, "p90": 237_474},
    "request_output_tokens": {"p50": 221, "p90": 893},
    "pause_s": {"p50": 9.725, "p90": 106.4},
    "trace_requests": {"p50": 44, "p90": 150.8},
}
