"""AIPerf's per-request export, beside our runs."""

import csv
import gzip
import io
import json

import pytest
from support import cli, compare, refusal, write_traces
from synthetic import write_point

BEGAN_NS = 1_800_000_000 * 10**9


def record(start_s, ttft_ms=100, *, phase="profiling", lost=None, **about):
    """It takes a second after its first token, for 10 more."""
    values = {"time_to_first_token": ttft_ms, "request_latency": ttft_ms + 1000}
    metrics = {name: {"value": value, "unit": "ms"} for name, value in values.items()}
    metrics["inter_chunk_latency"] = {"value": [300, 700], "unit": "ms"}
    counts = {"input_sequence_length": 480, "usage_prompt_tokens": 500, "output_sequence_length": 11}
    metrics |= {name: {"value": value, "unit": "tokens"} for name, value in counts.items()}
    start_ns = BEGAN_NS + round(start_s * 1e9)
    about |= {"request_start_ns": start_ns, "request_end_ns": start_ns + (ttft_ms + 1000) * 10**6}
    about |= {"benchmark_phase": phase, "was_cancelled": lost == "cut"}
    if lost:
        return {"metadata": about, "metrics": {}, "error": {"code": 500, "message": "bad key SECRET"}}
    return {"metadata": about, "metrics": metrics}


def write_export(folder, records, conc=32, config=None, **summary):
    folder.mkdir(parents=True)
    config = config or {
        "models": {"items": [{"name": "acme/coder"}]},
        "endpoint": {"urls": ["http://me:SECRET@127.0.0.1"], "api_key": "SECRET"},
        "phases": [{"type": "concurrency", "concurrency": conc}],
    }
    (folder / "profile_export_aiperf.json").write_text(json.dumps({"input_config": config, **summary}))
    return write_traces(folder / "profile_export.jsonl", records)


def exported(*runs):
    done = cli("export", *runs)
    assert (done.returncode, "SECRET" in done.stdout) == (0, False), done.stderr
    return list(csv.DictReader(io.StringIO(done.stdout)))


def test_figures_are_of_the_completed_requests_after_the_warm_up(tmp_path):
    records = [record(0, 9000, phase="warmup"), *(record(10 + n, 100 * (n + 1)) for n in range(10))]
    file = write_export(tmp_path / "a", [*records, record(11, lost="failed"), record(12, lost="cut")])
    (row,) = exported(file.parent)
    wanted = {"requests.ok": 10, "requests.failed": 1, "requests.cut": 1, "conc": 32, "window_s": 11}
    wanted |= {"ttft_s.p50": 0.55, "tpot_s.p90": 0.1, "e2e_s.mean": 1.55, "stall_s.p50": 0.7}
    wanted |= {"throughput.output_tps": 110 / 11, "throughput.input_tps": 5000 / 11}
    assert {name: float(row[name]) for name in wanted} == pytest.approx(wanted)
    assert [row[name] for name in ("tool", "model", "valid", "simulated", "cache.gpu_share")] == (
        ["AIPerf", "acme/coder", "true", "false", ""]
    )
    untidy = b"\xef\xbb\xbf\r\n" + file.read_bytes().replace(b"\n", b"\r\n\r\n")
    file.with_suffix(".jsonl.gz").write_bytes(gzip.compress(untidy))
    file.unlink()
    assert exported(file.parent) == [row]


def test_a_target_counts_lost_requests_as_misses_and_gives_goodput(tmp_path):
    from agentbench.core.terms import Terms
    from agentbench.inputs.load import find_inputs, load

    old = {"endpoint": {"model_names": ["m"]}, "loadgen": {"concurrency": 7, "benchmark_duration": 4}}
    records = [record(0), record(1), record(2, 900), record(3.5, lost="cut")]
    inputs = find_inputs([str(write_export(tmp_path / "a", records, config=old))])
    (met,), (missed,) = (load(inputs, terms=Terms(slo=f"ttft.p{p}<=0.6s")) for p in (50, 90))
    assert (met.point.model, met.point.conc, met.figures.slo.met) == ("m", 7, True)
    slo = missed.figures.slo
    assert (slo.met, slo.goodput_rps, slo.goodput_share) == (False, 2 / 4, 2 / 4)


def test_it_is_marked_wherever_it_stands_and_is_never_recommended(tmp_path):
    ours = write_point(tmp_path / "ours").parent
    for conc in (32, 64):
        write_export(tmp_path / "history" / f"c{conc}", [record(n, 1) for n in range(30)], conc)
    found = compare(ours, tmp_path / "history")
    assert found.row("ttft_s.p50")["ratio"] < 0.1
    assert {row["verdict"] for row in found.rows} == {"undecided"}
    assert "unproven and unpaired" in found.said
    answer = cli("compare", ours, tmp_path / "history", "--slo", "ttft.p90<=100s").stdout
    assert "64 or more" in answer
    assert "without offload serves at least 32 agents" in answer
    assert "no miss yet; unproven, unpaired" in answer
    assert cli("report", ours, tmp_path / "history", "--out", page := tmp_path / "r.html").returncode == 0
    assert "AIPerf, unproven, unpaired" in page.read_text()
    assert "acme/coder" in page.read_text()
    assert "me:SECRET" not in page.read_text()


def test_without_settings_the_concurrency_is_that_of_its_conversations(tmp_path):
    starts = {"a": (0, 10), "b": (3, 5), "c": (12,)}
    records = [record(at, x_correlation_id=name) for name, times in starts.items() for at in times]
    (row,) = exported(write_traces(tmp_path / "renamed.jsonl", records))
    assert (row["conc"], row["model"], row["simulated"]) == ("2", "unknown", "false")
    (tmp_path / "server_metrics_export.json").write_text('{"description": "Simulated."}')
    assert exported(tmp_path)[0]["simulated"] == "true"


def test_each_measured_phase_is_a_point(tmp_path):
    config = {"phases": [{"concurrency": conc} for conc in (1, 4, 8)]}
    records = [record(n, phase_index=index) for n, index in enumerate((1, 2, 2))]
    rows = exported(write_export(tmp_path / "a", records, config=config))
    assert [(row["conc"], row["requests.ok"]) for row in rows] == [("4", "1"), ("8", "2")]


def test_a_run_that_is_not_whole_is_invalid(tmp_path):
    good, failed = [record(n) for n in range(9)], record(1, lost="failed")
    write_export(tmp_path / "a", [*good, failed], request_count={"avg": 9})
    write_export(tmp_path / "b", [*good[1:], failed])
    write_export(tmp_path / "c", good, request_count={"avg": 10})
    write_export(tmp_path / "d", good, was_cancelled=True)
    assert [row["valid"] for row in exported(tmp_path)] == ["true", "false", "false", "false"]


def test_damage_is_refused_with_its_place(tmp_path):
    file = write_export(tmp_path / "a", [record(0), {"metadata": {}}])
    assert "profile_export.jsonl:2: not a record" in refusal("export", file)
    write_traces(file, [record(0, phase="warmup")])
    assert "warm-up" in refusal("export", file)
    file.unlink()
    assert "--export-level" in refusal("export", file.parent)
