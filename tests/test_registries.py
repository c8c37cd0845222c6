"""What holds for every engine, backend and metric, also for one that is added later."""

import dataclasses
import json
import re

import pytest
from scripted import Scripted
from support import check, compare
from synthetic import QUIET, make_requests, write_point

from agentbench import offload
from agentbench.compare.ratios import Ratio
from agentbench.core.errors import Refusal
from agentbench.core.point import Point, Speculation
from agentbench.core.service import Site
from agentbench.engines import LAUNCHERS, READERS, engine_words
from agentbench.engines.engine import Engine, Launcher, Monitor, Reader
from agentbench.offload.backend import Backend, Evidence, Offload, Sidecar, Storage
from agentbench.results.metrics import PERCENTILES, Metric
from agentbench.serving.deployment import check_deployment, services_for
from agentbench.shell.command import parse_launch

PAIRS = [(engine, name) for engine in LAUNCHERS if engine in READERS for name in offload.offered(engine)]
DRAFTS = {
    "none": None,
    "golden": Speculation(method="mtp", draft_tokens=3, acceptance_length=2.49),
    "verified": Speculation(method="mtp", draft_tokens=2, acceptance_length=None),
}


def point_of(engine, backend, **settings):
    sizes = {"tp": 8, "pp": 1, "ep": 1, "dp_attn": False, "dcp": 2, "pcp": 1} | settings
    dram_gb = 0 if backend == "none" else 1200
    return Point(
        model="a/m", scenario="s", conc=1, framework=engine, offload=backend, dram_gb=dram_gb, **sizes
    )


@pytest.mark.parametrize("drafts", DRAFTS)
@pytest.mark.parametrize("sizes", [{}, {"dp_attn": True, "ep": 8, "dcp": 1}], ids=["dcp", "dp"])
@pytest.mark.parametrize(("engine", "backend"), PAIRS)
def test_a_command_reads_back_as_the_point_that_it_was_written_for(engine, backend, sizes, drafts):
    point = check_deployment(point_of(engine, backend, speculation=DRAFTS[drafts], **sizes))
    *sidecars, server = services_for(point, Site())
    found, before, arguments = engine_words(server.command)
    stated = dict(word.split("=", 1) for word in server.command[:before] if "=" in word)
    command = dataclasses.replace(
        parse_launch(found, arguments, server.env | stated),
        sidecars=tuple(offload.sidecar_words(sidecar.command) for sidecar in sidecars),
        store="".join(server.files.values()),
    )
    reader, asked = READERS[found], point.speculation
    info = reader.speculation(command, None).info
    assert (found, info.model) == (engine, "m")
    assert (info.draft_tokens, info.spec_method, info.acceptance_length) == (
        (asked.draft_tokens, asked.method, asked.acceptance_length) if asked else (0, None, None)
    )
    assert next(filter(None, map(command.value, reader.dcp_flags)), "1") == str(point.dcp)
    assert reader.tiers(command) == ([backend] if point.offloads else [])
    if point.offloads:
        budget = offload.BACKENDS[backend].read_budget(command, 8)
        assert 8 * budget.gb_per_gpu == pytest.approx(1200)
        assert re.search(offload.BACKENDS[backend].reads, budget.pattern, re.IGNORECASE)


@pytest.mark.parametrize(("method", "block"), [("dspark", "6"), ("dflash", "7")])
def test_sglang_s_block_reads_back_from_its_command_and_from_its_server(method, block):
    drafts = Speculation(method=method, draft_tokens=6, acceptance_length=3.77, draft_model="a/d")
    (server,) = services_for(check_deployment(point_of("sglang", "none", speculation=drafts)), Site())
    command = parse_launch("sglang", engine_words(server.command)[2], {})
    assert command.value(f"--speculative-{method}-block-size") == block
    assert READERS["sglang"].speculation(command, None).info.draft_tokens == 6
    info = {"tp_size": 1, "speculative_algorithm": method.upper(), "speculative_num_steps": 1}
    pages = {"/server_info": json.dumps(info | {"speculative_num_draft_tokens": 7}).encode()}
    with Scripted(pages=pages | {"/metrics": b"sglang:num_running_reqs 0\n"}) as live:
        for tokens in (1, 6):
            found = check("--url", live.url, "--draft-tokens", tokens)[1]
            assert ("label-contradicted" in found) == (tokens == 1)


@pytest.mark.parametrize("part", [Backend, Storage, Evidence, Sidecar, Engine, Launcher, Reader, Monitor])
def test_no_part_of_a_backend_or_an_engine_can_be_left_out(part):
    parts = {field.name: None for field in dataclasses.fields(part)}
    for name in parts:
        with pytest.raises(TypeError, match=name):
            part(**{other: None for other in parts if other != name})


@pytest.mark.parametrize("configure", [{}, {"vllm": lambda *_: Offload()}], ids=["absent", "empty"])
def test_a_half_added_backend_never_launches_without_its_connector(monkeypatch, configure):
    half = dataclasses.replace(offload.BACKENDS["vllm-simple"], name="half", configure=configure)
    monkeypatch.setitem(offload.BACKENDS, "half", half)
    with pytest.raises((Refusal, AssertionError), match="half"):
        services_for(point_of("vllm", "half"), Site())


@pytest.mark.parametrize(
    ("connector", "name"),
    [
        ("LMCacheMPConnector", "lmcache"),
        ("LMCacheConnectorV1", "lmcache"),
        ("OffloadingConnector", "vllm-native"),
        ("OtherConnector", "OtherConnector"),
    ],
)
def test_a_connector_has_one_name_in_a_command_and_on_a_live_server(connector, name):
    transfer = {"kv_connector": connector, "kv_role": "kv_both"}
    command = parse_launch("vllm", ["m", "--kv-transfer-config", json.dumps(transfer)], {})
    assert READERS["vllm"].tiers(command) == [name]
    page = json.dumps({"vllm_config": {"kv_transfer_config": transfer}}).encode()
    with Scripted(pages={"/server_info": page}) as server:
        _, found, said = check("--url", server.url, "--offload", "lmcache")
    assert ("label-contradicted" in found) == (f"runs with {name}." in said) == (name != "lmcache")


def test_a_slower_arm_is_worse_in_every_latency_of_the_table(tmp_path):
    write_point(tmp_path, requests=make_requests(0, noise=QUIET))
    write_point(tmp_path, "lmcache", requests=make_requests(1, noise=QUIET, ttft=1.3, tpot=1.3))
    found = compare(tmp_path)
    assert [found.row(metric.name)["verdict"] for metric in PERCENTILES] == ["worse"] * len(PERCENTILES)


def test_a_new_metric_is_ranked_by_its_row_and_cannot_lack_a_direction():
    with pytest.raises(TypeError, match="better"):
        Metric("queue_s", "queueing", "ms")
    doubled = [Ratio(Metric("queue_s", "queueing", "ms", way), 1, 2, 1.1, 2) for way in ("lower", "higher")]
    assert [ratio.verdict for ratio in doubled] == ["worse", "better"]
