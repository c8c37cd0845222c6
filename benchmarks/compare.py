"""How often `compare` is wrong, and how long a large sweep takes.

python benchmarks/compare.py verdicts [PAIRS]
python benchmarks/compare.py size
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from synthetic import NOISE, make_requests, write_point

AGENTBENCH = [sys.executable, "-m", "agentbench"]
NOISES = {
    "conversation 10%, time 5%, call 15%": NOISE,
    "conversation 20%, time 2%": NOISE | {"conversation": 0.2, "time": 0.02},
    "time 10%, over a twentieth of the window": NOISE | {"conversation": 0.03, "time": 0.1},
    "time 10%, over a fifth of the window": NOISE | {"conversation": 0.03, "time": 0.1, "memory": 0.2},
}


def verdicts(folder: Path, pairs: int) -> None:
    """Each concurrency stands for one seeded pair."""
    for title, noise in NOISES.items():
        with tempfile.TemporaryDirectory(dir=folder) as top:
            for number, (arm, ttft) in enumerate({"baseline": 1, "same": 1, "slower": 1.2}.items()):
                for seed in range(1, pairs + 1):
                    requests = make_requests(
                        3 * seed + number, workload=seed, turns=30, ttft=ttft, noise=noise
                    )
                    write_point(Path(top, arm), conc=seed, requests=requests)
            command = [*AGENTBENCH, "compare", "baseline", "same", "slower", "--json"]
            rows = json.loads(subprocess.run(command, cwd=top, capture_output=True, check=True).stdout)
        same = {row["metric"]: [] for row in rows}
        for row in rows:
            same[row["metric"]] += [row] * (row["arm"] == "same")
        wrong = max(sum(row["verdict"] != "undecided" for row in found) for found in same.values())
        held = min(sum(row["low"] <= 1 <= row["high"] for row in found) for found in same.values())
        found = sum((r["arm"], r["metric"], r["verdict"]) == ("slower", "ttft_s.p50", "worse") for r in rows)
        print(
            f"{title}: for the worst metric, {wrong / pairs:.1%} false verdicts and {held / pairs:.1%} of "
            f"intervals hold the truth; 20% more TTFT is found in {found / pairs:.1%}"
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
            case ["size"]:
                size(Path(scratch))
            case _:
                sys.exit(__doc__)
