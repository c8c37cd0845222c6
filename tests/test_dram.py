"""One DRAM budget under data parallelism, where each engine has a host tier of its own."""

import json

import pytest
from scripted import Scripted
from support import check, flag, offloading, plan, write_config

from agentbench.engines.vllm.log import read_start

SIMPLE, NATIVE = "SimpleCPUOffloadConnector", "OffloadingConnector"


def test_a_launch_shares_the_budget_among_all_ranks(tmp_path):
    geometries = {"tp": 4, "pcp-size": 2}, {"tp": 4, "ep": 4, "dp-attn": True, "pp": 2}
    rows = (sizes | offloading(name) for name in ("vllm-simple", "vllm-native") for sizes in geometries)
    configs = (
        flag(item["commands"][-1], "--kv-transfer-config") for item in plan(write_config(tmp_path, *rows))
    )
    extras = [json.loads(config)["kv_connector_extra_config"] for config in configs]
    assert [extra["cpu_bytes_to_use_per_rank"] for extra in extras[:2]] == [10**9 / 8] * 2
    assert [extra["cpu_bytes_to_use"] for extra in extras[2:]] == [10**9, 10**9 / 4]


@pytest.mark.parametrize(
    ("connector", "key", "gigabytes"),
    [(SIMPLE, "cpu_bytes_to_use_per_rank", 2 * 3 * 5 * 7), (NATIVE, "cpu_bytes_to_use", 7)],
)
def test_a_server_s_host_memory_is_that_of_all_its_engines(connector, key, gigabytes):
    sizes = {"tensor": 2, "pipeline": 3, "prefill_context": 5, "data": 7}
    config = {
        "parallel_config": {f"{kind}_parallel_size": size for kind, size in sizes.items()},
        "kv_transfer_config": {"kv_connector": connector, "kv_connector_extra_config": {key: 10**9}},
    }
    with Scripted(pages={"/server_info": {"vllm_config": config}}) as server:
        _, found, said = check("--url", server.url, "--dram-gb", 1)
    assert found["label-contradicted"] == "error"
    assert f"host GB 1, but the server runs with {gigabytes}." in said


@pytest.mark.parametrize(("arguments", "engines"), [("'port': 1", 1), ("'data_parallel_size': 4", 4)])
def test_a_log_tells_the_host_memory_of_one_engine(tmp_path, arguments, engines):
    (log := tmp_path / "engine.log").write_text(
        f"non-default args: {{{arguments}}}\nCreating v1 connector with name: {SIMPLE}\n"
        "per_rank=10.00 GB, world_size=2, mode=eager\n"
    )
    assert read_start(log)["dram_gb"] == pytest.approx(engines * 20 * 2**30 / 10**9)
