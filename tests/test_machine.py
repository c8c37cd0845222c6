"""What is read of the engine's machine, and the wait for its memory."""

import json
import shutil
import sys

import pytest
from support import run, write_machine

from agentbench.core.errors import LaunchError
from agentbench.core.point import Point, Server
from agentbench.runner import launch
from agentbench.serving import probe
from agentbench.serving.machine import read_machine

MIB = 2**20
CARD = {"VRAM Total Memory (B)": str(80 * MIB)}
REPLIES = {
    "nvidia-smi": "GPU-aa, 1, 80\nGPU-bb, 2, 80\nGPU-cc, 3, 80",
    "rocm-smi": json.dumps(
        {f"card{n}": CARD | {"VRAM Total Used Memory (B)": str((n + 1) * MIB)} for n in range(3)}
    ),
}


def amd_cards(*used_mb, size=lambda mb: {"value": mb, "unit": "MB"}):
    return [
        {"gpu": n, "mem_usage": {"total_vram": size(80), "used_vram": size(mb)}}
        for n, mb in enumerate(used_mb)
    ]


def point(server=None, **labels):
    return Point(model="m", scenario="s", conc=1, tp=1, server=server or Server(), **labels)


@pytest.mark.parametrize(
    ("tool", "visible", "used_mib"),
    [
        ("nvidia-smi", {}, [1, 2, 3]),
        ("nvidia-smi", {"CUDA_VISIBLE_DEVICES": "2, GPU-aa"}, [3, 1]),
        ("nvidia-smi", {"CUDA_VISIBLE_DEVICES": ""}, []),
        ("rocm-smi", {"ROCR_VISIBLE_DEVICES": "1,2", "HIP_VISIBLE_DEVICES": "1"}, [3]),
    ],
)
def test_the_probe_runs_behind_the_prefix_and_sees_the_engine_s_gpus(tmp_path, tool, visible, used_mib):
    (tmp_path / tool).write_text(f"#!/bin/sh\necho '{REPLIES[tool]}'\n")
    (tmp_path / tool).chmod(0o755)
    (tmp_path / "python3").symlink_to(sys.executable)
    (tmp_path / "lmcache-9.9.dist-info").mkdir()
    (tmp_path / "lmcache-9.9.dist-info" / "METADATA").write_text("Name: lmcache\nVersion: 9.9\n")
    env = {"PATH": str(tmp_path), "PYTHONPATH": str(tmp_path), **visible}
    machine = read_machine(point(Server(command_prefix=("/usr/bin/env", "-i"), env=env)))
    assert machine.gpus == [(used * MIB, 80 * MIB) for used in used_mib]
    assert machine.versions["lmcache"] == "9.9"
    assert machine.available_bytes > 0


@pytest.mark.parametrize(
    ("reply", "used_mib"),
    [
        (json.dumps(amd_cards(1, 2, size=int)), [1, 2]),
        (json.dumps(amd_cards(1, size=int)[0]), [1]),
        (json.dumps(amd_cards(1, 2)), [1, 2]),
        (json.dumps({"gpu_data": amd_cards(1, 2)}) * 2, [1, 2]),
        (json.dumps(amd_cards("N/A", size=str)), None),
        ('[{"gpu": 0, "mem_usage": "N/A"}]', None),
    ],
    ids=range(6),
)
def test_amd_smi_is_read_in_the_shapes_of_its_releases(tmp_path, reply, used_mib):
    (tmp_path / "amd-smi").write_text(f"#!/bin/sh\necho '{reply}'\n")
    (tmp_path / "amd-smi").chmod(0o755)
    (tmp_path / "python3").symlink_to(sys.executable)
    machine = read_machine(point(Server(command_prefix=("/usr/bin/env", "-i"), env={"PATH": str(tmp_path)})))
    assert machine.gpus == (used_mib and [(used * MIB, 80 * MIB) for used in used_mib])


@pytest.mark.slow
def test_a_launch_waits_for_the_gpu_that_amd_smi_shows_in_use(tmp_path, engines):
    programs = tmp_path / "bin"
    (programs / "python3").unlink()
    for name in ("sh", "sleep", "python3"):
        (programs / name).symlink_to(shutil.which(name) if name != "python3" else sys.executable)
    busy, free = (json.dumps({"gpu_data": amd_cards(0, used_mb)}) for used_mb in (70, 0))
    (programs / "amd-smi").write_text(  # the sweep asks once, and then the launch
        f"#!/bin/sh\ncd {tmp_path}\n[ -f twice ] && : > freed && echo '{free}' && exit\n"
        f"[ -f once ] && : > twice\n: > once\necho '{busy}'\n"
    )
    (programs / "amd-smi").chmod(0o755)
    env = engines | {"PATH": str(programs), "HIP_VISIBLE_DEVICES": "1"}
    result = run(tmp_path, "--model", "m", "--tp", 1, "--conc", 1, env=env)
    assert (result.status, (tmp_path / "freed").exists()) == (0, True), result.stderr


@pytest.mark.parametrize(
    ("membership", "top", "names"),
    [
        ("0::/job/step", "sys/fs/cgroup", ("memory.max", "memory.current", "inactive_file")),
        (
            "4:memory:/job/step",
            "sys/fs/cgroup/memory",
            ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
        ),
    ],
)
def test_a_parent_cgroup_s_limit_counts_and_its_page_cache_does_not(tmp_path, membership, top, names):
    limit, use, cached = names
    files = {"proc/self/cgroup": membership, f"{top}/job/step/{limit}": "max", f"{top}/job/{limit}": "1000"}
    files |= {f"{top}/job/{use}": "900", f"{top}/job/memory.stat": f"anon 300\n{cached} 600"}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(probe.cgroup_room_bytes(tmp_path)) == [700]


@pytest.mark.parametrize(
    ("machine", "words"),
    [
        ({"gpus": [[9, 80]]}, "GPU 0"),
        ({"available_bytes": 1}, "budget"),
        ({"gpus": None}, "no longer answer"),
    ],
)
async def test_memory_that_never_comes_back_fails_the_launch(tmp_path, engines, monkeypatch, machine, words):
    monkeypatch.setenv("PATH", engines["PATH"])
    write_machine(tmp_path, gpus=[[0, 80]])
    at_start = read_machine(point())
    write_machine(tmp_path, **machine)
    with pytest.raises(LaunchError, match=words):
        await launch.wait_for_memory(point(dram_gb=1), at_start, print, timeout_s=0)
