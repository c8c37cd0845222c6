"""How well `--conc auto` finds a known knee, and what it costs beside a doubling ladder and bisection.

python benchmarks/search.py knee [SEEDS]
python benchmarks/search.py hours RUN
"""

import math
import random
import sys
import tempfile
from pathlib import Path
from statistics import fmean

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from knee import knee_server, search, verdicts

from agentbench.core.groups import grouped
from agentbench.results.bracket import Bracket, bracket, meets_target
from agentbench.results.folder import point_folders, read_run
from agentbench.validity.verdict import summarize


def knees(seeds: int) -> None:
    landed = 0
    for seed in range(seeds):
        knee = round(math.exp(random.Random(seed).uniform(math.log(6), math.log(150))))
        with tempfile.TemporaryDirectory() as folder, knee_server(knee, seed) as server:
            found = verdicts(search(Path(folder), server, duration_s=2))
        capacity = max((conc for conc, met in found.items() if met), default=0)
        landed += abs(capacity / knee - 1) <= 0.1 and len(found) <= 8
        print(f"seed {seed}: knee {knee}, found {capacity} in {len(found)} points", flush=True)
    print(f"{landed} of {seeds} are within 10%, in at most 8 points")


def ladder_points(capacity: int, first: int) -> int:
    tried = {}
    while not (found := bracket(tried)).is_tight:
        conc = next_rung(found, first)
        tried[conc] = conc <= capacity
    return len(tried)


def next_rung(found: Bracket, first: int) -> int:
    if found.missed:
        return ((found.met or 0) + found.missed) // 2
    return 2 * found.met if found.met else first


def hours(out: Path) -> None:
    """The ladder is costed, not run: one launch an arm, and each point as long as the search's whole ones."""
    spent, ladders = 0.0, dict.fromkeys((1, 8), 0.0)
    for arm, runs in grouped(map(read_run, point_folders(out)), lambda run: run.manifest.point.arm).items():
        capacity = bracket({run.manifest.point.conc: bool(meets_target(summarize(run))) for run in runs}).met
        gpus = runs[0].manifest.point.gpus / 3600
        launch = max(run.events[0].t_s for run in runs) * gpus
        whole = fmean(run.gpu_hours - run.events[0].t_s * gpus for run in runs if not run.left_early)
        counts = {first: ladder_points(capacity or 0, first) for first in ladders}
        spent += sum(run.gpu_hours for run in runs)
        ladders = {first: ladders[first] + launch + count * whole for first, count in counts.items()}
        left = sum(bool(run.left_early) for run in runs)
        print(f"{arm[1]}: {capacity} in {len(runs)} points, {left} left early; ladders take {counts}")
    for first, total in ladders.items():
        print(f"{spent:.3f} GPU-hours, against {total:.3f} for a ladder from {first}: {spent / total:.2f}")


if __name__ == "__main__":
    if sys.argv[1] == "knee":
        knees(int(sys.argv[2]) if sys.argv[2:] else 20)
    else:
        hours(Path(sys.argv[2]))
