"""No offload against LMCache on real vLLM. Which is quicker on a busy CPU is never asserted."""

import json

import pytest
import yaml
from support import ROOT, cli, compare, offloading

pytestmark = pytest.mark.engine


def test_no_offload_is_compared_with_lmcache(tmp_path, engine, weka):
    (entry,) = yaml.safe_load((ROOT / "configs" / "cpu.yaml").read_text()).values()
    del entry["speculative"], entry["scenarios"]["fixed-seq-len"]
    row = {"tp": 1, "conc-list": [10]}  # ten calls at least: enough for an interval
    # Warm-up sends every first turn, so that the window has prefixes to reuse however slow the machine.
    changes = {"warmup-requests": 1, "output-tokens": 2, "duration-s": 20}
    settings = yaml.safe_load((ROOT / "scenarios" / "cpu.yaml").read_text()) | changes
    (scenario := tmp_path / "warmed.yaml").write_text(yaml.safe_dump(settings))
    entry["scenarios"]["agentic-coding"][0] |= {
        "scenario": str(scenario),
        "search-space": [row, row | offloading("lmcache", **{"chunk-size": 64})],
    }
    (config := tmp_path / "config.yaml").write_text(yaml.safe_dump({"cpu": entry}))
    out = tmp_path / "out"
    done = cli("run", config, "--traces", weka, "--out", out, env=engine, timeout_s=1500)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "The best arm at each concurrency" in done.stdout
    assert "SIMULATED:" not in (out / "report.html").read_text()

    found = compare(out)
    ttft = found.row("ttft_s.p50")
    assert (ttft["baseline"], ttft["arm"], ttft["simulated"], ttft["forced"]) == (
        "none",
        "lmcache",
        False,
        False,
    )
    assert ttft["baseline_cache"]["host_share"] == 0 < ttft["arm_cache"]["host_share"]
    assert ttft["arm_cache"]["computed_share"] < ttft["baseline_cache"]["computed_share"]
    assert ttft["paired_share"] > 0
    assert ttft["low"] < ttft["ratio"] < ttft["high"]
    assert "beyond the arms' labels: none recorded" in found.said
    assert "kv_connector: [none: not set; lmcache: LMCacheMPConnector]" in found.said
    assert "version lmcache: [none: not recorded; lmcache: 0.5.7.post1]" in found.said

    for side in ("baseline", "arm"):
        expected, observed = ttft[f"{side}_expected_cache"], ttft[f"{side}_cache"]
        assert {name: expected[name] for name in observed} == pytest.approx(observed, abs=0.05)

    plain, offloaded = json.loads(cli("export", out, "--format", "inferencex").stdout)[::-1]
    assert plain["server_metrics"]["cache"]["cpu_cache_hit_rate"] == 0
    assert offloaded["kv_cache_pool_tokens"] == 1120
