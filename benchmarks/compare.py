"""How often `compare` is wrong, and how long a large sweep takes.

python benchmarks/compare.py verdicts [PAIRS]
python benchmarks/compare.py rounds [SWEEPS]
python benchmarks/compare.py size
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from synthetic import NOISE, make_requests, write_point
from test_repeats import sweep_until_closed

from agentbench.compare.arms import find_arms
from agentbench.compare.comparison import Comparison, carry_out, plan_comparison
from agentbench.inputs.load import find_inputs, load
from agentbench.inputs.result import Result

AGENTBENCH = [sys.executable, "-m", "agentbench"]
NOISES = {
    "conversation 10%, time 5%, call 15%": NOISE,
    "conversation 20%, time 2%": NOISE | {"conversation": 0.2, "time": 0.02},
    "time 10%, over a twentieth of the window": NOISE | {"conversation": 0.03, "time": 0.1},
    "time 10%, over a fifth of the window": NOISE | {"conversation": 0.03, "time": 0.1, "memory": 0.2},
    "as the first, and 5% between runs": NOISE | {"run": 0.05},
}
SLOWDOWNS = (1.1, 1.2, 1.3)


def identical_arms(folder: Path, seed: int, noise: dict[str, float]) -> list[Result]:
    """Three runs of each of two."""
    with tempfile.TemporaryDirectory(dir=folder) as top:
        for number in range(6):
            requests = make_requests(6 * seed + number, workload=seed, turns=30, noise=noise)
            point = write_point(top, ("none", "lmcache")[number % 2], 32, requests, repeat=number // 2 + 1)
            (point / "server.jsonl").write_text(
                ""
            )  # with counters, the expected shares take most of the time
        return load(find_inputs([top]))


def outcomes(comparison: Comparison) -> dict[str, bool]:
    """A slower arm has the same margin about a higher ratio, so it needs no runs of its own."""
    ratios = comparison.pairs[0].telling
    (ttft,) = (ratio for ratio in ratios if ratio.metric.name == "ttft_s.p50")
    found = {"false winner": any(ratio.verdict != "undecided" for ratio in ratios)}
    found["all intervals hold"] = all(ratio.interval[0] <= 1 <= ratio.interval[1] for ratio in ratios)
    for factor in SLOWDOWNS:
        slower = replace(ttft, arm_value=ttft.arm_value * factor)
        found[f"{factor - 1:.0%} more TTFT found"] = slower.verdict == "worse"
    return found


def verdicts(folder: Path, pairs: int) -> None:
    """Each seeded pair is a comparison of its own."""
    for title, noise in NOISES.items():
        counts = {1: Counter(), 3: Counter()}
        for seed in range(1, pairs + 1):
            results = identical_arms(folder, seed, noise)
            for runs, count in counts.items():
                arms = find_arms([result for result in results if result.point.repeat <= runs])
                count.update({k: int(v) for k, v in outcomes(carry_out(plan_comparison(arms, None))).items()})
        for runs, count in counts.items():
            shares = ", ".join(f"{name} {times / pairs:.1%}" for name, times in count.items())
            print(f"{title}; {runs} of each: {shares}", flush=True)


def rounds(folder: Path, sweeps: int) -> None:
    """Of repeating two arms while that is worth it, with 5% between runs."""
    for factor in (0.6, 0.8, 0.9, 1):
        taken, winners = [], 0
        for seed in range(1, sweeps + 1):
            with tempfile.TemporaryDirectory(dir=folder) as top:
                results = sweep_until_closed(top, {("none", 32): 1, ("lmcache", 32): factor}, seed, 0.05)
            taken.append(len(results) // 2)
            winners += bool(carry_out(plan_comparison(find_arms(results), None)).answer.tables[0].chosen)
        print(
            f"{factor} times the TTFT: a median of {statistics.median(taken):g} rounds, "
            f"at most {max(taken)}; a winner in {winners} of {sweeps}",
            flush=True,
        )


def size(folder: Path) -> None:
    arms = [(offload, dcp) for offload in ("none", "vllm-simple", "lmcache") for dcp in (1, 8)]
    for number, (offload, dcp) in enumerate(arms):
        for conc in (100, 125, 200, 250, 500):
            shape = {"lanes": conc, "turns": 50_000 // conc, "window_s": 3600.0}
            requests = make_requests(number * 1000 + conc, ttft=1 - number / 10, **shape)
            write_point(folder, offload, conc, requests, dcp=dcp, window_s=3600.0, samples=3600)
    began_s = time.perf_counter()
    for file in folder.glob("*/requests.jsonl"):
        for line in file.read_text().splitlines():
            json.loads(line)
    parse_s = time.perf_counter() - began_s
    print(f"30 points of 50,000 requests. Parsing their lines with json.loads: {parse_s:.1f} s")
    for name in ("compare", "report"):
        began_s = time.perf_counter()
        subprocess.run([*AGENTBENCH, name, folder], capture_output=True, check=True)
        took_s = time.perf_counter() - began_s
        print(f"{name}: {took_s:.1f} s, {took_s / parse_s:.2f} times that")
    print(f"report.html: {(folder / 'report.html').stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        match sys.argv[1:]:
            case ["verdicts", *count]:
                verdicts(Path(scratch), int(count[0]) if count else 400)
            case ["rounds", *count]:
                rounds(Path(scratch), int(count[0]) if count else 20)
            case ["size"]:
                size(Path(scratch))
            case _:
                sys.exit(__doc__)
