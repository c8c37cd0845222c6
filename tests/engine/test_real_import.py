"""Sessions from a Claude Code log, on real vLLM with a cache that holds them all."""

import pytest
import yaml
from support import ROOT, run, write_traces
from test_agent_logs import opening, reply, result

pytestmark = pytest.mark.engine


def test_the_server_caches_what_the_log_s_structure_says(tmp_path, engine):
    lines = opening()
    for turn in range(3, 12):  # the last rewinds to the fourth
        lines.append(result(f"t{turn}", f"r{4 if turn == 11 else turn - 1}", 9 + turn / 5))
        lines.append(reply(f"r{turn}", f"t{turn}", 9.1 + turn / 5, 18 + turn))
    (entry,) = yaml.safe_load((ROOT / "configs" / "cpu.yaml").read_text()).values()
    del entry["speculative"], entry["server"]["expect-log"]
    entry["server"]["args"] |= {"max-model-len": 4096, "kv-cache-memory-bytes": 10**9}
    entry["scenarios"] = {"agentic-coding": [{"search-space": [{"tp": 1, "conc-list": [1]}]}]}
    (config := tmp_path / "config.yaml").write_text(yaml.safe_dump({"cpu": entry}))
    source = write_traces(tmp_path / "session.jsonl", lines)
    settings = {"duration_s": 25, "grace_s": 300, "output_tokens": 2, "system_idle_cap_s": 0.1}
    done = run(tmp_path, config, "--traces", source, traces=False, env=engine, timeout_s=900, **settings)
    cache = done.summary["cache"]
    assert (done.status, cache["ideal_share"] > 0.3) == (0, True), done.summary["findings"]
    assert cache["gpu_share"] == pytest.approx(cache["ideal_share"], abs=0.02)
