"""Holds `predict` against measured runs, and times it.

python benchmarks/predict.py table TRACES CSV   the shares, beside InferenceX's DeepSeek-R1 runs
python benchmarks/predict.py dry TRACES CSV MODELS   the same with --dry, given its --model-config
python benchmarks/predict.py fit TRACES CSV     the costs that best give those runs' times; it sees no share
python benchmarks/predict.py times TRACES CSV MODELS   the error of generic times, and of the extra `kernels`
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
from agentbench.runner.sizing import model_place
from agentbench.runner.timing import GENERIC_PROFILE, step_times
from agentbench.simulator.profile import load_profile
from agentbench.sweep.choices import Choices
from agentbench.sweep.config import expand_config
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


def time_pairs(row: dict, summary: dict) -> list[tuple[float, float]]:
    return [
        (float(row["median_ttft_s"]), summary["ttft_s"]["p50"]),
        (float(row["median_tpot_ms"]), summary["tpot_s"]["p50"] * 1e3),
        (float(row["output_tps_per_gpu"]), summary["throughput"]["output_tps"] / 4),
    ]


def log_errors(pairs: list[tuple[dict, dict]]) -> np.ndarray:
    """A row for each run, and a column for each of its three times."""
    return np.abs([[np.log(b / a) for a, b in time_pairs(*pair)] for pair in pairs])


def with_costs(case, profile, names=COSTS):
    costs = structs.replace(case.trial.setup.profile, **{name: getattr(profile, name) for name in names})
    return replace(case, trial=replace(case.trial, setup=replace(case.trial.setup, profile=costs)))


def times(traces: str, file: str, models: str) -> None:
    """Sizes and limits are the real runs' throughout, so that only the costs differ."""
    cases, generic = cases_of(traces=traces), load_profile(GENERIC_PROFILE)
    point, place = cases[0].point, model_place(cases[0].point, models)
    generic = structs.replace(generic, kv_heads=cases[0].trial.setup.profile.kv_heads)
    point = structs.replace(point, engine_args=(*point.engine_args, "--max-num-batched-tokens", "8192"))
    measured, caveats = step_times(
        generic, point, place, "b200", lambda: cases[0].trial.traces, download=False
    )
    if measured == generic:
        sys.exit(caveats[0])
    for name, profile in {
        "generic": generic,
        "kernels": measured,
        "fitted": cases[0].trial.setup.profile,
    }.items():
        print(name, profile.costs(4, 1))
        show(pairs := beside([with_costs(case, profile, (*COSTS, "tp")) for case in cases], file))
        errors = log_errors(pairs)
        print(
            f"Mean absolute error of the logarithms: {errors.mean():.2f}, by column {errors.mean(0).round(2)}"
        )


def table(traces: str, file: str) -> None:
    show(beside(cases_of(traces=traces), file))


def dry(traces: str, file: str, models: str) -> None:
    planned, _ = expand_config("dsr1-b200-tp4", Choices(traces=traces))
    found = asyncio.run(dry_trials(planned, ASKED, DryOptions(model_config=models), DRY_SEEDS))
    show(beside([case for case, _ in found], file, [trials for _, trials in found]))


def show(pairs: list[tuple[dict, dict]]) -> None:
    errors, named = [], 0
    for row, summary in pairs:
        seen, said = [float(row[name]) for name in SHARES], [summary["cache"][name] for name in SHARES]
        errors += (abs(a - b) for a, b in zip(seen, said, strict=True))
        named += (right := np.argmax(seen) == np.argmax(said))
        cells = [row["conc"], row["offload"], *(" / ".join(f"{s:.2f}" for s in one) for one in (seen, said))]
        cells += ["yes" if right else "**no**", *(f"{a:.3g} / {b:.3g}" for a, b in time_pairs(row, summary))]
        print(f"| {' | '.join(cells)} |")
    print(f"Largest source named in {named} rows. Mean absolute error {np.mean(errors):.3f}")


def fit(traces: str, file: str) -> None:
    cases = cases_of(traces=traces)
    profile = cases[0].trial.setup.profile
    start = np.array([getattr(profile, name) for name in COSTS])

    def miss(logs: np.ndarray) -> float:
        costs = structs.replace(profile, **dict(zip(COSTS, (start * np.exp(logs)).tolist(), strict=True)))
        tried = [with_costs(case, costs) for case in cases]
        return log_errors(beside(tried, file)).mean()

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
    jobs = {"table": table, "dry": dry, "fit": fit, "times": times, "speed": speed}
    jobs[sys.argv[1]](*sys.argv[2:]) if sys.argv[1:] and sys.argv[1] in jobs else sys.exit(__doc__)
