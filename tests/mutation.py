"""For `make mutate`: a pytest plugin that chooses a mutant's tests, and a script that prints the score.

Every summary passes through every rule, so mutmut's own choice is all of tests/rules, which takes an hour.
"""

import json
import os
import sys
from pathlib import Path

LEAST_KILLED_SHARE = 0.85
# A module's tests, where they are not just tests/rules/test_MODULE.py
TESTS = {
    "scheduler": ["test_scheduler"],
    "verdict": ["rules/test_figures", "rules/test_completion", "rules/test_workers"],
    "columns": ["rules/test_figures"],
    "figures": ["rules/test_figures", "rules/test_measurement"],
    "metrics": ["rules/test_figures"],
    "counters": ["rules/test_figures", "rules/test_completion", "rules/test_acceptance"],
}


def pytest_configure(config):
    *path, function = os.environ.get("MUTANT_UNDER_TEST", "").split(".")
    if "__mutmut_" in function:
        files = [f"tests/{name}.py" for name in TESTS.get(path[-1], [f"rules/test_{path[-1]}"])]
        if all(map(os.path.exists, files)):
            config.args = files


if __name__ == "__main__":
    counts = json.loads(Path("mutants/mutmut-cicd-stats.json").read_text())
    killed, total = counts["killed"] + counts["timeout"], counts["total"]
    print(f"{killed:,} of {total:,} mutants killed ({killed / total:.1%}), {counts['timeout']} by a timeout.")
    sys.exit(killed < LEAST_KILLED_SHARE * total)
