"""What check, compare and report make of a stored eval.json."""

import json
import shutil

import pytest
from support import ROOT, check, cli, levels, refusal

STORED = ROOT / "tests" / "format1"
LABELS = json.loads((STORED / "summary.json").read_text())["point"]


def trial(text, after=None, tokens=1000, before_tokens=None):
    def probe(total, host):
        return {
            "after": "",
            "prompt_tokens": total,
            "gpu_tokens": total - host,
            "host_tokens": host,
            "computed_tokens": 0,
        }

    hits = [probe(before_tokens or tokens, 0)] * 2
    return {
        "before": [text] * 2,
        "after": after or text,
        "probe": probe(tokens, tokens),
        "before_probes": hits,
    }


def restore(*trials):
    return {"engine": {"matched": True, "detail": "", "trials": trials, "workload_tokens": 1000}}


def write_evaluation(folder, point=None, **changes):
    """Of the stored run's arm, at another concurrency. It says that it passed, whatever it holds."""
    keys = {"format": 1, "simulated": True, "passed": True, "findings": [], "server": None, "commands": []}
    keys |= {"task": "gsm8k", "metric": "m", "score": 0.95, "scores": {"m": 0.95}, "threshold": 0.9}
    keys |= {"questions": 10, "of_questions": 10, "restore": restore(trial("a"), trial("b"))}
    labels = LABELS | {"name": "e", "conc": 64, "acceptance_length": None} | (point or {})
    (folder / "e").mkdir(parents=True)
    (folder / "e" / "eval.json").write_text(json.dumps(keys | {"point": labels} | changes))
    return folder


def measured(folder):
    shutil.copytree(STORED, folder / "p")
    return folder


def verdicts(*runs):
    rows = json.loads(cli("export", *runs, "--format", "inferencex", "--force").stdout)
    found = [(row["agentbench"]["valid"], levels(row["agentbench"])) for row in rows]
    return [(valid, {c for c in codes if c.startswith(("accuracy", "restore"))}) for valid, codes in found]


DAMAGED = restore(trial("a", "x"), trial("b", "y"))
OLD_TRIALS = [{key: trial(text)[key] for key in ("before", "after", "probe")} for text in "ab"]
INTERRUPTED = {"code": "unfinished", "level": "error", "message": "It was interrupted."}


@pytest.mark.parametrize(
    ("changes", "status", "code"),
    [
        ({}, 0, None),
        (
            {"restore": {"engine": {"matched": True, "detail": "", "trials": OLD_TRIALS}}},
            0,
            "restore-unknown",
        ),
        ({"score": 0.5}, 1, "accuracy-low"),
        ({"score": None}, 1, "unfinished"),
        ({"restore": DAMAGED}, 1, "restore-differs"),
        (
            {"restore": restore(trial("a"), trial("b", before_tokens=999)), "passed": None},
            3,
            "restore-unknown",
        ),
        (
            {"restore": restore(trial("a", tokens=99), trial("b", tokens=99)), "passed": None},
            3,
            "restore-unknown",
        ),
        (
            {"restore": restore(trial("a"), trial("a")), "simulated": False, "passed": None},
            3,
            "restore-unknown",
        ),
    ],
)
def test_check_judges_an_evaluation_by_its_contents(tmp_path, changes, status, code):
    got, found, _ = check(write_evaluation(tmp_path, **changes))
    assert (got, found.keys()) == (status, {code, "summary-differs" if status == 1 else None} - {None})


@pytest.mark.parametrize(
    ("changes", "valid", "codes"),
    [
        ({}, True, set()),
        ({"restore": DAMAGED}, False, {"restore-differs"}),
        ({"restore": {}}, True, {"restore-unknown"}),
        ({"score": None, "passed": False, "findings": [INTERRUPTED]}, True, {"accuracy-unknown"}),
        ({"score": 0.5, "point": {"dcp": 8}}, True, set()),
        ({"score": 0.5, "simulated": False}, True, set()),
    ],
)
def test_a_point_has_the_verdict_of_its_arm_s_evaluation(tmp_path, changes, valid, codes):
    assert verdicts(measured(tmp_path / "run"), write_evaluation(tmp_path / "eval", **changes)) == [
        (valid, codes)
    ]


def test_an_evaluation_within_a_run_is_of_that_run_alone(tmp_path):
    before, after = write_evaluation(measured(tmp_path / "before"), score=0.5), measured(tmp_path / "after")
    assert verdicts(before / "p", after) == [(False, {"accuracy-low"}), (True, set())]
    done = cli("compare", before, after)
    assert (bool(done.returncode), "accuracy-low" in done.stdout + done.stderr) == (True, True)
    assert cli("report", before).returncode == 0
    assert "below the threshold" in (before / "report.html").read_text()


@pytest.mark.parametrize("name", ["compare", "report"])
def test_evaluations_alone_are_not_figures(tmp_path, name):
    assert "evaluations (e failed) and no measured point" in refusal(
        name, write_evaluation(tmp_path, score=0.5)
    )
