"""GPU power: from stored readings to energy, and from stand-ins for the three sources to readings."""

import csv
import io
import itertools
import json
import shutil
import subprocess
import sys

import pytest
from msgspec.structs import replace
from scripted import Scripted
from support import cli, levels, refusal, run
from synthetic import make_requests, write_point

import agentbench
from agentbench.core.endpoint import Endpoint, open_session
from agentbench.core.point import Point, Worker
from agentbench.core.service import Service
from agentbench.runner import power
from agentbench.runner.target import Target
from agentbench.serving.dcgm import read_exporter, split_exporters

HELD, FREE = 70_000, 600


def gpus(*used_mib, watts=500.0, first=0, **more):
    return [
        {"id": f"GPU-{n}x", "watts": watts + n, "used_mib": used, **more}
        for n, used in enumerate(used_mib, first)
    ]


def steady(listed, source="nvml", times=range(8, 23), **more):
    """DCGM's values must change to count, so each second adds a microwatt."""
    return [
        {"t_s": t, "source": source, "gpus": [g | {"watts": g["watts"] + t / 1e6} for g in listed], **more}
        for t in times
    ]


def before(listed, *devices):
    return [{"t_s": 0, "source": "nvml", "gpus": listed, "before_launch": True, "devices": devices}]


def stored(tmp_path, readings, window_s=10.0, **labels):
    """Two requests, from 10 s to 18 s, with 3,000 tokens in and 200 out. The window opens at 10 s."""
    requests = make_requests(lanes=2, turns=1)
    for request, start_s, tokens in zip(requests, (10, 14), (1000, 2000), strict=True):
        request |= {"start_s": start_s, "end_s": start_s + 4, "ttft_s": 1, "e2e_s": 4}
        request |= {"input_tokens": tokens, "output_tokens": 100}
    folder = write_point(tmp_path, requests=requests, window_s=window_s, **{"tp": 2} | labels)
    (folder / "power.jsonl").write_text("".join(json.dumps(reading) + "\n" for reading in readings))
    return folder


def outcome(summary):
    """The GPUs that were counted, or why none was."""
    said = [found["message"] for found in summary["findings"] if found["code"] == "energy-unknown"]
    assert bool(said) != bool(summary["energy"]), said
    return said[0] if said else " ".join(summary["energy"]["gpu_ids"])


def exported(folder, kind="inferencex"):
    return cli("export", folder, "--format", kind, "--force").stdout


def test_energy_matches_a_calculation_by_hand(tmp_path):
    """One GPU climbs by 10 W a second, from 300 W at 10 s. One stays at 200 W. A third is not the point's."""
    rows = [(t, (200 + 10 * t, 200, 90)) for t in (9, 11.5, 12, 14, 17, 19, 21)]
    listed = gpus(HELD, HELD, FREE)
    readings = [
        {"t_s": t, "source": "nvml", "gpus": [g | {"watts": w} for g, w in zip(listed, watts, strict=True)]}
        for t, watts in rows
    ]
    folder = stored(tmp_path, before(gpus(FREE, FREE, FREE)) + readings)
    found = agentbench.read_summary(folder)["energy"]
    assert (found.pop("source"), found.pop("gpu_ids")) == ("nvml", ["GPU-0x", "GPU-1x"])
    # Over the window: 10 s at a mean of 350 + 200 W.
    per_token = {"joules_per_output_token": 5500 / 200, "joules_per_total_token": 5500 / 3200}
    assert found == pytest.approx({"gpus": 2, "watts": 550, "watts_per_gpu": 275, "joules": 5500} | per_token)
    # Over the requests: 8 s, in which the two climb from 500 W to 580 W.
    (aggregate,) = json.loads(exported(folder))
    assert {key: value for key, value in aggregate.items() if "power" in key or key.endswith("_j")} == {
        **{"power_metric_schema_version": 2, "power_valid": 1, "total_gpu_energy_j": 4320},
        **{"avg_total_gpu_power_w": 540, "p75_total_gpu_power_w": 560, "p90_total_gpu_power_w": 572},
        **{"avg_power_w": 270, "p75_power_w": 280, "p90_power_w": 286},
    }
    names = ("successful_query", "input_token", "output_token", "total_token")
    assert [aggregate[f"joules_per_{name}"] for name in names] == [2160, 1.44, 21.6, 1.35]
    (row,) = csv.DictReader(io.StringIO(exported(folder, "csv")))
    assert float(row["energy.joules"]) == pytest.approx(5500)


IDLE, FULL, PAIR = gpus(*[FREE] * 4), gpus(*[HELD] * 4), gpus(HELD, HELD)
CASES = {
    "some of a node": (before(IDLE) + steady(gpus(FREE, HELD, FREE, HELD)), "GPU-1x GPU-3x"),
    "misnumbered": (before(IDLE, "0", "1") + steady(gpus(FREE, HELD, FREE, HELD)), "GPU-1x GPU-3x"),
    "earlier neighbour": (before(gpus(HELD, FREE, FREE, HELD)) + steady(FULL), "GPU-1x GPU-2x"),
    "later neighbour": (before(IDLE, "3", "GPU-1") + steady(FULL), "GPU-1x GPU-3x"),
    "later neighbour, no numbers": (before(IDLE) + steady(FULL), "has 2 GPUs, but 4 of the 4"),
    "launched elsewhere": (before(PAIR) + steady(PAIR), "has 2 GPUs, but 0 of the 2"),
    "just held": (steady(gpus(4096, 4095, 4096), "dcgm"), "GPU-0x GPU-2x"),
    "exporter of more": (steady(FULL, "dcgm"), "but 4 of the 4"),
    "exporter of fewer": (steady(gpus(HELD), "dcgm"), "but 1 of the 1"),
    "exporter of an idle node": (steady(gpus(FREE, FREE), "dcgm"), "but 0 of the 2"),
    "exporter without memory": (steady(gpus(None, None), "dcgm"), "GPU-0x GPU-1x"),
    "two nodes": (steady(gpus(HELD), "dcgm") + steady(gpus(HELD, first=5), "dcgm"), "GPU-0x GPU-5x"),
    "partitioned": (steady(gpus(HELD, HELD, partitioned=True), "dcgm"), "partitioned"),
    "gap of 3 s": (steady(PAIR, times=(10, 13, 16, 19)), "GPU-0x GPU-1x"),
    "longer gap": (steady(PAIR, times=(10, 13, 16.1, 19)), "for 3.1 s"),
    "hung near the end": (steady(PAIR, times=range(8, 17)), "for 4.0 s"),
    "mark for no value": (steady(gpus(HELD, HELD, watts=65535)), "for 10.0 s"),
    "stale exporter": ([one | {"gpus": PAIR} for one in steady([], "dcgm")], "-c 1000"),
    "steady tool": ([one | {"gpus": PAIR} for one in steady([], "amd-smi")], "GPU-0x GPU-1x"),
    "failing tool": (steady([], error="GPU is lost"), "(nvml: GPU is lost)"),
}


@pytest.mark.parametrize(("readings", "expected"), CASES.values(), ids=CASES)
def test_only_the_point_s_own_gpus_count_or_a_finding_says_why_none_does(tmp_path, readings, expected):
    found = outcome(agentbench.read_summary(stored(tmp_path, readings)))
    assert found == expected if expected.startswith("GPU-") else expected in found


@pytest.mark.parametrize(("window_s", "expected"), [(3000.0, "GPU-0x GPU-1x"), (2900.0, "for 30.0 s")])
def test_an_exporter_s_usual_interval_does_for_a_long_window_but_not_the_export(tmp_path, window_s, expected):
    folder = stored(tmp_path, steady(PAIR, "dcgm", range(0, 3100, 30)), window_s)
    assert expected in outcome(agentbench.read_summary(folder))
    (aggregate,) = json.loads(exported(folder))
    assert (aggregate["power_valid"], "avg_power_w" in aggregate) == (0, False)


def test_a_simulated_point_has_no_energy_and_one_without_readings_no_finding(tmp_path):
    assert "simulated" in outcome(agentbench.read_summary(stored(tmp_path / "a", steady(PAIR), real=False)))
    summary = agentbench.read_summary(stored(tmp_path / "b", []))
    assert (summary["energy"], "energy-unknown" in levels(summary)) == (None, False)


def exporter(extra=""):
    """GPUs 1 and 2 are in use, and draw 301 and 302 W. Two pods share each, so its series come twice."""
    scrapes = itertools.count()

    def page():
        milliwatts, lines = next(scrapes) % 2, []
        for n, pod in itertools.product(range(4), "ab"):
            labels = f'{{gpu="{n}",UUID="GPU-{n}x",modelName="NVIDIA H100",pod="{pod}"{extra}}}'
            lines.append(f"DCGM_FI_DEV_POWER_USAGE{labels} {300 + n}.00{milliwatts}000")
            lines.append(f"DCGM_FI_DEV_FB_USED{labels} {HELD if n in (1, 2) else FREE}")
        return "\n".join(lines).encode()

    return Scripted(pages={"/metrics": page})


@pytest.mark.slow
def test_an_exporter_beside_an_attached_server_is_no_worker_and_gets_no_key(tmp_path):
    with Scripted() as server, exporter() as dcgm:
        flags = "--url", server.url, "--metrics-url", f"{dcgm.url}/metrics", "--tp", 2, "--conc", 1
        summary = run(tmp_path, *flags, env={"OPENAI_API_KEY": "sk-private"}, duration_s=2.5).summary
    assert (outcome(summary), "workers" in summary["point"]) == ("GPU-1x GPU-2x", False)
    assert summary["energy"]["joules"] == pytest.approx(603 * 2.5, abs=0.01)
    assert not any("Authorization" in headers for _, headers in dcgm.requests)


async def test_exporters_are_told_from_workers_by_their_series():
    both = b'vllm:num_requests_running 0\nDCGM_FI_DEV_POWER_USAGE{UUID="a"} 40\n'
    with Scripted(pages={"/metrics": both}) as worker, exporter() as dcgm:
        typed = [f"{worker.url},{dcgm.url}", f"decode={worker.url}", f"{dcgm.url}/metrics"]
        assert await split_exporters(typed, None) == ([dcgm.url], [worker.url, f"decode={worker.url}"])


def test_an_address_that_can_give_no_power_is_refused():
    launch = "run", "--model", "m", "--tp", 1, "--conc", 1, "--metrics-url"
    with Scripted(pages={"/metrics": b'DCGM_FI_DEV_GPU_TEMP{UUID="a"} 40\n'}) as dcgm, Scripted() as other:
        assert "counters file" in refusal(*launch, dcgm.url)
        assert "must be a DCGM exporter" in refusal(*launch, other.url)
        assert "--slurm" in refusal(*launch, dcgm.url, "--slurm")


def tool(folder, name, script):
    (folder / name).write_text(f"#!/bin/sh\n{script}\n")
    (folder / name).chmod(0o755)


def test_this_machine_s_gpus_are_not_taken_for_an_attached_server_s(tmp_path):
    tool(tmp_path, "amd-smi", f": > {tmp_path}/asked")
    with Scripted() as server:
        summary = run(tmp_path, "--url", server.url, "--conc", 1, env={"PATH": str(tmp_path)}).summary
    assert ("is attached" in outcome(summary), (tmp_path / "asked").exists()) == (True, False)


def amd_card(drawn, number=0, used_mib=HELD):
    return {"gpu": number, "power": drawn, "mem_usage": {"used_vram": {"value": used_mib, "unit": "MB"}}}


def test_amd_smi_s_power_is_read_in_the_shapes_of_its_releases(tmp_path):
    shapes = [
        ({"socket_power": {"value": 542, "unit": "W"}}, 542),
        ({"current_power": 310, "power_limit": 750}, 310),
        ({"average_socket_power": 95}, 95),
        ({"socket_power": {"value": 9000, "unit": "uW"}}, None),
        ({"socket_power": "N/A"}, None),
        ("N/A", None),
    ]
    cards = json.dumps({"gpu_data": [amd_card(drawn, n) for n, (drawn, _) in enumerate(shapes)]})
    listing = json.dumps([{"gpu": n, "partition_id": n} for n in range(2)])
    tool(tmp_path, "amd-smi", f"[ $1 = list ] && echo '{listing}' || echo '{cards}'")
    command, pipe = [sys.executable, "-m", "agentbench.serving.meter", "amd-smi"], subprocess.PIPE
    with subprocess.Popen(
        command, stdin=pipe, stdout=pipe, env={"PATH": str(tmp_path)}, start_new_session=True
    ) as meter:
        read = json.loads(meter.stdout.readline())["gpus"]
    assert [(gpu["watts"], gpu["partitioned"]) for gpu in read] == [(watts, True) for _, watts in shapes]


NVML = """
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
int nvmlInitWithFlags(unsigned flags) { return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 4; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, long *device) { *device = index + 1; return 0; }
int nvmlDeviceGetUUID(long device, char *id, unsigned size) { sprintf(id, "GPU-%ldx", device - 1); return 0; }
int nvmlDeviceGetPowerUsage(long device, unsigned *mw) { *mw = 299000 + 1000 * device; return 0; }
int nvmlDeviceGetMigMode(long device, unsigned *now, unsigned *pending) { return 3; /* not supported */ }
int nvmlDeviceGetMemoryInfo(long device, unsigned long long *total_free_used) {
    total_free_used[2] = access(getenv("LAUNCHED"), F_OK) ? 600ULL << 20 : 70ULL << 30;
    return 0;
}
"""


def launched(tmp_path, engines, *flags, **env):
    """A TP2 launch, whose engine leaves the file `launched`."""
    start = (tmp_path / "bin" / "vllm").read_text().partition("\n")[2]
    tool(tmp_path / "bin", "vllm", f": > $LAUNCHED\n{start}")
    env |= engines | {"FAKE_ENGINE": "no-evidence", "LAUNCHED": str(tmp_path / "launched")}
    return run(tmp_path, "--model", "m", "--tp", 2, "--conc", 1, *flags, env=env, duration_s=3)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("cc"), reason="the stand-in for NVML's library needs a C compiler")
def test_nvml_gives_the_visible_gpus_of_a_launch_on_a_node_that_fills_up(tmp_path, engines):
    library = tmp_path / "libnvidia-ml.so.1"
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=NVML, text=True, check=True)
    tool(tmp_path / "bin", "nvidia-smi", "exit 1")
    found = launched(tmp_path, engines, LD_LIBRARY_PATH=str(tmp_path), CUDA_VISIBLE_DEVICES="2,1,0").summary
    assert outcome(found) == "GPU-1x GPU-2x"
    assert (found["energy"]["source"], found["energy"]["joules"]) == ("nvml", pytest.approx(603 * 3))


@pytest.mark.slow
@pytest.mark.parametrize("hangs", ["never", "once launched"])
def test_amd_smi_gives_the_gpus_that_a_launch_took_and_holds_up_nothing(tmp_path, engines, hangs):
    def cards(*used_mib):
        watts = ({"socket_power": {"value": 300 + n, "unit": "W"}} for n in range(4))
        return f"echo '{json.dumps(list(map(amd_card, watts, range(4), used_mib)))}'"

    first = cards(HELD, FREE, FREE, FREE)
    later = cards(HELD, HELD, FREE, HELD) if hangs == "never" else "sleep 600"
    tool(tmp_path / "bin", "amd-smi", f"if [ -f $LAUNCHED ]; then {later}; else {first}; fi")
    result = launched(tmp_path, engines, HIP_VISIBLE_DEVICES="0,1")
    expected = {"never": "1 3", "once launched": "No GPU power was read"}
    assert (result.status, expected[hangs] in outcome(result.summary)) == (0, True)


@pytest.mark.slow
def test_a_launch_takes_an_exporter_too(tmp_path, engines):
    with exporter() as dcgm:
        assert outcome(launched(tmp_path, engines, "--metrics-url", dcgm.url).summary) == "GPU-1x GPU-2x"


async def test_an_exporter_s_mig_instances_are_one_partitioned_gpu():
    with exporter(',GPU_I_ID="3"') as dcgm:
        async with open_session() as session:
            reading = await read_exporter(Endpoint(session, dcgm.url), lambda: 0.0)
    assert [(gpu.watts, gpu.partitioned) for gpu in reading.gpus] == [(300 + n, True) for n in range(4)]


async def test_a_launch_gives_up_on_a_hung_tool_and_does_not_ask_on_several_nodes(tmp_path, monkeypatch):
    tool(tmp_path, "amd-smi", f"exec {shutil.which('sleep')} 600")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(power, "_BEFORE_LAUNCH_S", 0.5)
    point, services = Point(model="m", scenario="s", conc=1, tp=2), [Service("e", "e", [], "", 0, "")]
    assert "no answer" in (await power.read_before_launch(Target(), point, services)).error
    spread = replace(point, workers=(Worker(1, 2, 1, 1, False, 1, 1),) * 2, node_gpus=2)
    assert "several nodes" in (await power.read_before_launch(Target(), spread, services)).error
