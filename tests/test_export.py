"""agentbench export, and reading InferenceX's aggregate JSON back."""

import csv
import io
import json

import pytest
from support import ROOT, cli, compare, refusal
from synthetic import make_requests, write_point

import agentbench


def export(*arguments, status=0):
    done = cli("export", *arguments)
    assert done.returncode == status, done.stderr
    return done.stdout


def published(**changes):
    """A point as InferenceX writes one."""
    stats = {"mean": 1, "p50": 0.25, "p75": 1, "p90": 2, "p95": 3, "std": 0}
    throughput = {kind: {"tokens_per_second": 1000} for kind in ("input", "output", "total")}
    return {
        **{"hw": "b200", "conc": 32, "model": "acme/coder", "framework": "vllm", "spec_decoding": "mtp"},
        **{"scenario_type": "agentic-coding", "tp": 8, "ep": 1, "pp": 1, "dcp_size": 1, "pcp_size": 1},
        **{"dp_attention": "false", "kv_offloading": "dram", "kv_offload_backend": {"name": "lmcache"}},
        **{"allocated_cpu_dram_gb": 300, "num_requests_successful": 900},
        "request_metrics": {
            "latency": dict.fromkeys(("ttft", "e2el", "tpot", "e2e_norm_intvty"), stats),
            "throughput": throughput | {"per_gpu": {"total_tput_tps": 125}},
        },
        "server_metrics": {
            "cache": {"gpu_cache_hit_rate": 0.5, "cpu_cache_hit_rate": 0.3, "overall_cache_hit_rate": 0.8}
        },
    } | changes


def save(path, value):
    path.write_text(json.dumps(value, indent=2))
    return path


def test_the_aggregate_follows_inferencex_s_formulas(tmp_path):
    requests = make_requests(lanes=6, turns=1)
    rows = [
        ("measure", "ok", 10, 1.0, 3.0, 1000, 21),
        ("measure", "short", 11, 2.0, 6.0, 3000, 11),
        ("measure", "ok", 1009, 3.0, 3.0, 2000, 1),  # it ends in the drain, and has no TPOT
        ("warmup", "ok", 2, 9.0, 9.0, 9000, 1),
        ("warmup", "failed", 3, None, None, None, None),
        ("measure", "cut", 1008, 9.0, 9.0, 9000, 5),
    ]
    names = ("phase", "status", "start_s", "ttft_s", "e2e_s", "input_tokens", "output_tokens")
    for request, row in zip(requests, rows, strict=True):
        request |= dict(zip(names, row, strict=True)) | {"end_s": row[2] + (row[4] or 0)}
        request |= {f"planned_{kind}_tokens": request[f"{kind}_tokens"] or 1 for kind in ("input", "output")}
    requests[4]["error"] = "HTTP 500: no"
    write_point(tmp_path, "lmcache", requests=requests, dcp=8)
    (found,) = json.loads(export(tmp_path, "--format", "InferenceX"))
    latency, throughput = (found["request_metrics"][name] for name in ("latency", "throughput"))
    assert latency["ttft"] == {"mean": 2, "p50": 2, "p75": 2.5, "p90": 2.8, "p95": 2.9, "std": 0.8165}
    assert (latency["tpot"]["p90"], latency["itl"]) == (0.37, latency["tpot"])
    assert (latency["intvty"]["p90"], latency["intvty"]["std"]) == (round(1 / 0.37, 5), 3.75)
    assert latency["e2e_norm_intvty"]["p50"] == round(11 / 6, 5)
    assert throughput["duration_seconds"] == 1002
    assert throughput["per_gpu"]["total_tput_tps"] == round(6033 / 1002 / 8, 5)
    assert found["request_metrics"]["qps"]["samples"] == 999
    assert found["request_accounting"] == {
        **{"records_total": 5, "records_profiled": 3, "records_dropped_total": 2},
        **{"records_warmup_dropped": 2, "records_error_dropped": 1, "error_categories": {"HTTP 500": 1}},
    }
    labels = ("kv_offloading", "kv_offload_backend", "allocated_cpu_dram_gb", "dcp_size", "dp_attention")
    assert [found[name] for name in labels] == ["dram", {"name": "lmcache"}, 300, 8, "false"]


def test_csv_has_the_summary_s_figures_and_leaves_the_unobserved_empty(tmp_path):
    folder = ROOT / "tests" / "format1"
    export(folder, "--out", tmp_path / "new" / "points.CSV")
    (row,) = csv.DictReader(io.StringIO((tmp_path / "new" / "points.CSV").read_text()))
    assert float(row["ttft_s.p90"]) == agentbench.read_summary(folder)["ttft_s"]["p90"]
    assert (row["simulated"], row["valid"], row["key"]) == ("true", "true", "")


def test_csv_takes_points_with_and_without_workers(tmp_path):
    sizes = {"tp": 8, "pp": 1, "ep": 1, "dp_attn": False, "dcp": 1, "pcp": 1}
    write_point(tmp_path, conc=1)
    write_point(tmp_path, conc=2, workers=[{"count": count, **sizes} for count in (1, 0)])
    plain, several = csv.DictReader(io.StringIO(export(tmp_path, "--format", "csv")))
    assert (plain["workers"], json.loads(several["workers"])["prefill"]["count"]) == ("", 1)


def test_simulated_and_invalid_points_stay_marked_in_every_format(tmp_path):
    write_point(out := tmp_path / "out", real=False)
    write_point(out, "lmcache", finished=False)
    table = [line for line in export(out, "--format", "markdown").splitlines() if "conc 32" in line]
    assert [line.split("|")[-2].strip() for line in table] == ["valid, simulated", "INVALID"]
    (kept,) = json.loads(export(out, "--format", "inferencex", status=1))
    assert (kept["hw"], kept["warnings"][0][:9]) == ("simulated", "SIMULATED")
    export(out, "--format", "inferencex", "--force", "--out", f"{tmp_path}/each/")
    assert len(list((tmp_path / "each").glob("agg_*.json"))) == 2
    said = refusal("compare", tmp_path / "each")
    assert "is invalid" in said
    assert "simulated figures would be compared with real" in compare(tmp_path / "each", "--force").said


def test_our_own_export_read_back_equals_its_run(tmp_path):
    write_point(tmp_path / "out", "lmcache")
    export(tmp_path / "out", "--out", tmp_path / "agg.json")
    rows = compare(tmp_path / "out", tmp_path / "agg.json").rows
    assert [row["ratio"] for row in rows] == pytest.approx([1] * 9, abs=1e-3)
    assert rows[0]["arm_cache"] == pytest.approx(rows[0]["baseline_cache"])


def test_published_results_stand_beside_ours_without_intervals(tmp_path):
    folder = write_point(tmp_path / "out")
    file = save(tmp_path / "agg.json", published())
    found = compare(tmp_path / "out", file)
    assert {(row["low"], row["high"], row["verdict"]) for row in found.rows} == {(None, None, "undecided")}
    assert found.row("ttft_s.p50")["ratio"] == 0.25 / agentbench.read_summary(folder)["ttft_s"]["p50"]
    assert found.rows[0]["arm_cache"] == pytest.approx(
        {"gpu_share": 0.5, "host_share": 0.3, "computed_share": 0.2}
    )
    (ours,) = json.loads(export(folder, "--format", "inferencex"))
    by_their_formula = ours["request_metrics"]["throughput"]["total"]["tokens_per_second"]
    assert found.row("throughput.total_tps")["baseline_value"] == pytest.approx(by_their_formula)
    file.write_bytes(b"\xef\xbb\xbf\r\n" + file.read_bytes().replace(b"\n", b"\r\n"))
    assert compare(tmp_path / "out", file, "--fail-on-regression", 5, status=3).rows == found.rows


def test_a_published_list_may_hold_multinode_points_and_rates_that_are_no_shares(tmp_path):
    workers = {"prefill_num_workers": 1, "prefill_tp": 4, "decode_num_workers": 2, "decode_tp": 8}
    lookups = {"gpu_cache_hit_rate": 0.5, "cpu_cache_hit_rate": 0.9, "overall_cache_hit_rate": 0.5}
    points = [published(), published(is_multinode=True, tp=12, **workers, server_metrics={"cache": lookups})]
    row = compare(save(tmp_path / "agg.json", points)).rows[0]
    assert (row["baseline"], row["arm"], row["arm_cache"]["host_share"]) == ("TP8", "1xTP4+2xTP8", None)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "truncated"),
        (b"[]", "0 points"),
        (b"[" * 100_000, "not InferenceX's aggregate JSON"),
        (json.dumps(published()).encode("utf-16"), "not UTF-8"),
        (json.dumps([published(), {"conc": 1, "model": "m"}]).encode(), "(point 2)"),
        (json.dumps(published(conc=-1)).encode(), "$.conc"),
    ],
    ids=range(6),
)
def test_a_file_that_is_no_aggregate_is_refused_with_its_cause(tmp_path, content, cause):
    (tmp_path / "agg.json").write_bytes(content)
    assert cause in refusal("report", tmp_path / "agg.json", cwd=tmp_path)


def test_results_are_never_overwritten(tmp_path):
    folder, file = write_point(tmp_path / "out"), save(tmp_path / "agg.json", published())
    assert "never overwritten" in refusal("export", folder, "--out", folder / "point.json")
    assert "never overwritten" in refusal("report", file, "--out", file)
    assert agentbench.read_summary(folder)["valid"]


def test_the_aggregate_names_its_data_set_router_and_transfer_where_it_has_them(tmp_path):
    sizes = {"count": 1, "tp": 8, "pp": 1, "ep": 1, "dp_attn": False, "dcp": 1, "pcp": 1}
    traces = {"source": "hf://datasets/acme/traces@v2/all.jsonl", "fingerprint": "f", "found": 9, "used": 8}
    traces |= {"left_out": 1, "stopped": 0, "max_context_tokens": 1000}
    routed = {"workers": [sizes] * 2, "router": "vllm-router", "transfer": "nixl"}
    write_point(tmp_path / "routed", manifest={"traces": traces}, **routed)
    write_point(tmp_path / "plain", manifest={"traces": traces | {"source": "/home/me/traces"}})
    (found,) = json.loads(export(tmp_path / "routed", "--format", "inferencex"))
    (plain,) = json.loads(export(tmp_path / "plain", "--format", "inferencex"))
    named = {
        "dataset": {
            "source_type": "public_dataset",
            "hf_dataset_name": "acme/traces",
            "num_dataset_entries": 9,
        },
        "router": {"name": "vllm-router", "version": "unknown"},
        "kv_p2p_transfer": "nixl",
    }
    assert ({name: found.get(name) for name in named}, plain.keys() & named) == (named, set())
    other = save(tmp_path / "agg.json", found | {"kv_p2p_transfer": "Mooncake"})
    said = compare(tmp_path / "routed", other).said
    assert ("differ in transfer" in said, "mooncake" in said, "router" in said) == (True, True, False), said
