"""Holds `predict` against measured runs, and times it.

python benchmarks/predict.py table TRACES CSV   the shares, beside InferenceX's DeepSeek-R1 runs
python benchmarks/predict.py dry TRACES CSV MODELS   the same with --dry, given its --model-config
python benchmarks/predict.py fit TRACES CSV     the costs that best give those runs' times; it sees no share
python benchmarks/predict.py speed TRACES       one simulated hour at concurrency 72
"""

import asyncio
import csv
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from msgspec import structs
from scipy.optimize import minimize

from agentbench.predict.calibrate import COSTS
from agentbench.predict.dry import dry_trials
from agentbench.predict.forecast import forecast
from agentbench.predict.prepare import Asked, prepare_cases
from agentbench.results.counters import SHARES
from agentbench.results.summary import as_dict
from agentbench.runner.dry import DryOptions
from agentbench.sweep.config import Choices, expand_config
from agentbench.sweep.grid import Grid
from agentbench.sweep.planned import Stated

SEEDS, DRY_SEEDS = 5, 1
ASKED = Asked(stated=Stated(), block_tokens=None, server=None, calibrate=None, seed=42)
HOUR = Path(__file__).parent.parent / "scenarios" / "agentic-coding.yaml"


def cases_of(stated: Stated | None = None, **choices) -> list:
    planned, _ = expand_config("dsr1-b200-tp4", Choices(**choices))
    return prepare_cases(planned, replace(ASKED, stated=stated or Stated()))[0]


def beside(cases: list, file: str, trials: list | None = None) -> list[tuple[dict, dict]]:
    summaries = map(as_dict, forecast(cases, SEEDS, None, search=False, trials=trials))
    found = {(s["point"]["conc"], s["point"]["offload"] != "none"): s for s in summaries}
    rows = csv.DictReader(Path(file).read_text().splitlines())
    return [(row, found[int(row["conc"]), row["offload"] == "on"]) for row in rows]


def times(row: dict, summary: dict) -> list[tuple[float, float]]:
    return [
        (float(row["median_ttft_s"]), summary["ttft_s"]["p50"]),
        (float(row["median_tpot_ms"]), summary["tpot_s"]["p50"] * 1e3),
        (float(row["output_tps_per_gpu"]), summary["throughput"]["output_tps"] / 4),
    ]


def table(traces: str, file: str) -> None:
    show(beside(cases_of(traces=traces), file))


def dry(traces: str, file: str, models: str) -> None:
    planned, _ = expand_config("dsr1-b200-tp4", Choices(traces=traces))
    found = asyncio.run(dry_trials(planned, ASKED, DryOptions(model_config=models), DRY_SEEDS, print))
    show(beside([case for case, _ in found], file, [trials for _, trials in found]))


def show(pairs: list[tuple[dict, dict]]) -> None:
    errors, named = [], 0
    for row, summary in pairs:
        seen, said = [float(row[name]) for name in SHARES], [summary["cache"][name] for name in SHARES]
        errors += (abs(a - b) for a, b in zip(seen, said, strict=True))
        named += (right := np.argmax(seen) == np.argmax(said))
        cells = [row["conc"], row["offload"], *(" / ".join(f"{s:.2f}" for s in one) for one in (seen, said))]
        cells += ["yes" if right else "**no**", *(f"{a:.3g} / {b:.3g}" for a, b in times(row, summary))]
        print(f"| {' | '.join(cells)} |")
    print(f"Largest source named in {named} rows. Mean absolute error {np.mean(errors):.3f}")


def fit(traces: str, file: str) -> None:
    cases = cases_of(traces=traces)
    profile = cases[0].trial.setup.profile
    start = np.array([getattr(profile, name) for name in COSTS])

    def miss(logs: np.ndarray) -> float:
        costs = structs.replace(profile, **dict(zip(COSTS, (start * np.exp(logs)).tolist(), strict=True)))
        tried = [
            replace(c, trial=replace(c.trial, setup=replace(c.trial.setup, profile=costs))) for c in cases
        ]
        return np.mean([abs(np.log(b / a)) for pair in beside(tried, file) for a, b in times(*pair)])

    simplex = np.vstack([np.zeros(len(COSTS)), 0.3 * np.eye(len(COSTS))])
    best = minimize(
        miss, simplex[0], method="Nelder-Mead", options={"initial_simplex": simplex, "maxfev": 120}
    )
    print(
        *(f"{name}: {cost:.2g}" for name, cost in zip(COSTS, start * np.exp(best.x), strict=True)), sep="\n"
    )
    print(f"Mean absolute error of the logarithms: {best.fun:.3f}, from {miss(simplex[0]):.3f}")


def speed(traces: str) -> None:
    """With a GPU cache that is overrun, and with one so large that the hour holds many more requests."""
    choices = {"traces": traces, "scenario": str(HOUR), "grid": Grid(conc=(72,), offload=("vllm-simple",))}
    for gpu_tokens in (None, 30_000_000):
        (case,) = cases_of(Stated(profile="node", gpu_tokens=gpu_tokens), **choices)
        began_s = time.perf_counter()
        (summary,) = forecast([case], 1, None, search=False)
        took_s = time.perf_counter() - began_s
        print(
            f"{summary.figures.requests['ok']:,} requests in {took_s:.2f} s, "
            f"{3600 / took_s:,.0f} times real time"
        )


if __name__ == "__main__":
    jobs = {"table": table, "dry": dry, "fit": fit, "speed": speed}
    jobs[sys.argv[1]](*sys.argv[2:]) if sys.argv[1:] and sys.argv[1] in jobs else sys.exit(__doc__)
