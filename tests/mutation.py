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
    "scheduler": "../scheduler",
    "verdict": "figures completion workers",
    "labels": "labels workers",
    "columns": "figures",
    "figures": "figures measurement acceptance workers",
    "metrics": "figures ../registries",
    "counters": "figures completion acceptance offload",
}


def pytest_configure(config):
    *path, function = os.environ.get("MUTANT_UNDER_TEST", "").split(".")
    if "__mutmut_" in function:
        names = (Path("tests/rules", name) for name in TESTS.get(path[-1], path[-1]).split())
        files = [os.path.normpath(name.with_name(f"test_{name.name}.py")) for name in names]
        if all(map(os.path.exists, files)):
            config.args = files


if __name__ == "__main__":
    counts = json.loads(Path("mutants/mutmut-cicd-stats.json").read_text())
    killed, total = counts["killed"] + counts["timeout"], counts["total"]
    print(f"{killed:,} of {total:,} mutants killed ({killed / total:.1%}), {counts['timeout']} by a timeout.")
    sys.exit(killed < LEAST_KILLED_SHARE * total)
