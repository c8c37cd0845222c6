"""InferenceX's power fields. As its throughput, they span the completed requests, from first to last."""

import numpy as np

from agentbench.results.energy import MAX_GAP_S, NoEnergy, draw_between
from agentbench.results.folder import Run

_SCHEMA = {"power_metric_schema_version": 2}  # in which joules are those of the whole deployment
_INVALID: dict[str, float] = {**_SCHEMA, "power_valid": 0}
_INSTANTS = 100_001  # evenly spread, so that a percentile is by time and not by reading


def power_fields(run: Run) -> dict[str, float]:
    done = run.completed_columns
    inputs, outputs = float(done.input_tokens.sum()), float(done.output_tokens.sum())
    if not (inputs > 0 and outputs > 0):  # also where a count is missing
        return dict(_INVALID)
    start_s, end_s = float(done.start_s.min()), float(done.end_s.max())
    try:
        draw = draw_between(run, start_s, end_s, MAX_GAP_S)
    except NoEnergy:
        return dict(_INVALID)
    levels = np.interp(np.linspace(start_s, end_s, _INSTANTS), draw.times_s, draw.watts)
    watts = {"avg": draw.joules / (end_s - start_s)} | {f"p{n}": np.percentile(levels, n) for n in (75, 90)}
    counts = {"successful_query": len(run.completed), "input_token": inputs, "output_token": outputs}
    counts["total_token"] = inputs + outputs
    return {
        **_SCHEMA,
        "power_valid": 1,
        **{f"{name}_power_w": round(float(total) / len(draw.gpus), 3) for name, total in watts.items()},
        **{f"{name}_total_gpu_power_w": round(float(total), 3) for name, total in watts.items()},
        "total_gpu_energy_j": round(draw.joules, 3),
        **{f"joules_per_{name}": round(draw.joules / count, 6) for name, count in counts.items()},
    }
