"""The run folder: what a run writes, and that stored ones still open."""

import json
import shutil

import pytest
from scripted import Scripted
from support import ROOT, levels, refusal, run, run_flags

import agentbench

FORMAT_1 = ROOT / "tests" / "format1"


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(FORMAT_1, tmp_path / "point")


def within(stored, fresh):
    """Later releases may add keys, but change none."""
    if isinstance(stored, dict):
        return all(within(value, fresh[key]) for key, value in stored.items())
    return fresh == (pytest.approx(stored) if isinstance(stored, float) else stored)


def test_a_format_1_folder_gives_its_stored_figures(folder):
    stored = json.loads((folder / "summary.json").read_text())
    (folder / "summary.json").unlink()
    fresh = agentbench.read_summary(folder)
    assert levels(stored).items() <= levels(fresh).items()
    assert within(stored | {"findings": {}}, fresh)
    first = json.loads((folder / "requests.jsonl").read_text().splitlines()[0])
    assert within(first, json.loads(json.dumps(agentbench.read_requests(folder)[0])))


def test_figures_follow_the_formulas(folder):
    """Four requests in a window from 10 s to 20 s, worked by hand."""
    template = json.loads((folder / "requests.jsonl").read_text().splitlines()[0])
    keys = ("phase", "status", "start_s", "ttft_s", "e2e_s", "input_tokens", "output_tokens")
    rows = [
        ("warmup", "ok", 1, 5, 6, 9999, 1),
        ("measure", "ok", 10, 1, 3, 1000, 21),  # wholly inside
        ("measure", "ok", 16, 2, 10, 2000, 41),  # a quarter of its output is inside
        ("measure", "short", 19, 3, 6, 4000, 11),  # its first token comes after the window
        ("measure", "failed", 11, 1, 2, 8000, 5),
    ]
    lines = [template | dict(zip(keys, row, strict=True)) | {"end_s": row[2] + row[4]} for row in rows]
    (folder / "requests.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    (folder / "events.jsonl").write_text('{"event": "window", "t_s": 10, "end_s": 20}\n')
    summary = agentbench.read_summary(folder)
    assert summary["requests"] == {"ok": 2, "short": 1, "overflow": 0, "failed": 1, "cut": 0}
    assert within(
        {"mean": 2.0, "p50": 2.0, "p90": 2.8, "p99": 2.98, "std": (2 / 3) ** 0.5}, summary["ttft_s"]
    )
    assert within({"p50": 0.2, "p75": 0.25}, summary["tpot_s"])
    assert within({"p50": 4.1, "p90": 1 / (0.2 * 10 / 41 + 0.8 * 6 / 11)}, summary["interactivity_tps"])
    assert within({"input_tps": 300.0, "output_tps": 3.125, "total_tps": 303.125}, summary["throughput"])
    assert summary["throughput"]["total_tps_per_gpu"] == pytest.approx(303.125 / summary["point"]["gpus"])


def test_a_torn_last_line_loses_only_itself_and_the_end_marker_is_needed(folder):
    whole = agentbench.read_requests(folder)
    for name in ("requests.jsonl", "events.jsonl"):
        (folder / name).write_bytes((folder / name).read_bytes()[:-9])
    assert agentbench.read_requests(folder) == whole[:-1]
    assert levels(agentbench.read_summary(folder))["unfinished"] == "error"


def test_a_damaged_line_or_a_newer_format_is_an_error(folder):
    (folder / "server.jsonl").write_text("{}\n")
    with pytest.raises(ValueError, match=r"server\.jsonl:1"):
        agentbench.read_summary(folder)
    (folder / "point.json").write_text('{"format": 2}')
    with pytest.raises(ValueError, match="Upgrade agentbench"):
        agentbench.read_summary(folder)


def test_the_summary_is_a_function_of_the_records_and_is_never_overwritten(tmp_path):
    with Scripted() as server:
        result = run(tmp_path, "--url", server.url)
        assert "never overwritten" in refusal("run", "--url", server.url, *run_flags(tmp_path))
    stored = json.loads((result.folder() / "summary.json").read_text())
    assert stored == result.summary == agentbench.read_summary(result.folder())
