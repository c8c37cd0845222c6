"""Prints, as JSON, what an engine would find where it runs: its packages, and free memory.

The text of this file is run by the engine's own Python, perhaps in a container, so it uses only the
standard library. It looks, and changes nothing.
"""

import json
import os
import shutil
import subprocess
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import Any

# The hierarchy's folder, then its files of limit and use, then the counts of page cache, which can go.
_CGROUPS = {
    "": ("", "memory.max", "memory.current", ("active_file", "inactive_file")),
    "memory": (
        "memory",
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        ("total_active_file", "total_inactive_file"),
    ),
}


def versions(wanted: dict[str, tuple[str, ...]]) -> dict[str, str]:
    found: dict[str, str] = {}
    for name, packages in wanted.items():
        for package in packages:
            for distribution in metadata.distributions(name=package):
                found.setdefault(name, distribution.version)
    return found


def _numbers(path: Path) -> dict[str, int]:
    return {line.split()[0]: int(line.split()[1]) for line in path.read_text().splitlines()}


def cgroup_room_bytes(root: Path) -> Iterator[int]:
    """Under each limit on the way from this process's group to the top."""
    for line in (root / "proc/self/cgroup").read_text().splitlines():
        _, controller, group = line.split(":", 2)
        if controller in _CGROUPS:
            hierarchy, limit, use, cached = _CGROUPS[controller]
            for level in (Path(group), *Path(group).parents):
                folder = root / "sys/fs/cgroup" / hierarchy / level.relative_to("/")
                try:
                    room = int((folder / limit).read_text()) - int((folder / use).read_text())
                    counts = _numbers(folder / "memory.stat")
                except (OSError, ValueError):  # not mounted here, or "max"
                    continue
                yield room + sum(counts.get(name, 0) for name in cached)


def memory(root: Path) -> dict[str, Any]:
    return {
        "available_bytes": _numbers(root / "proc/meminfo")["MemAvailable:"] * 1024,
        "cgroup_bytes": min(cgroup_room_bytes(root), default=None),
        "shm_bytes": shutil.disk_usage(root / "dev/shm").free,
    }


def _output(*command: str) -> str:
    return subprocess.run(command, capture_output=True, text=True, timeout=60, check=True).stdout


def _rocm_smi_cards() -> Iterator[tuple[str, int, int]]:
    for name, card in json.loads(_output("rocm-smi", "--showmeminfo", "vram", "--json")).items():
        yield name, int(card["VRAM Total Used Memory (B)"]), int(card["VRAM Total Memory (B)"])


def amd_smi(*arguments: str) -> list[dict[str, Any]]:
    """ROCm 6.0 gives bare numbers, and one GPU without a list. Later ones add units, and then gpu_data."""
    # Some builds print it twice.
    reply, _ = json.JSONDecoder().raw_decode(_output("amd-smi", *arguments, "--json").lstrip())
    return list(reply if isinstance(reply, list) else reply.get("gpu_data", [reply]))


def _amd_smi_cards() -> Iterator[tuple[str, int, int]]:
    for card in amd_smi("metric", "--mem-usage"):
        sizes = (card["mem_usage"][name] for name in ("used_vram", "total_vram"))
        used_mib, total_mib = (int(size["value"] if isinstance(size, dict) else size) for size in sizes)
        yield f"card{card['gpu']}", used_mib << 20, total_mib << 20  # its "MB" are MiB


def gpus() -> "list[tuple[int, int]] | None":
    """Used and total bytes of each visible GPU, in an engine's order. None if the tool failed."""
    cards: list[tuple[str, int, int]] = []
    filters = ["CUDA_VISIBLE_DEVICES"]
    try:
        if shutil.which("nvidia-smi"):
            query = "--query-gpu=uuid,memory.used,memory.total"
            for line in _output("nvidia-smi", query, "--format=csv,noheader,nounits").splitlines():
                uuid, used_mib, total_mib = line.split(", ")
                cards.append((uuid, int(used_mib) << 20, int(total_mib) << 20))
        elif shutil.which("rocm-smi") or shutil.which("amd-smi"):
            hip = "HIP_VISIBLE_DEVICES" if os.getenv("HIP_VISIBLE_DEVICES") else filters[0]
            filters = ["ROCR_VISIBLE_DEVICES", hip]
            cards += _rocm_smi_cards() if shutil.which("rocm-smi") else _amd_smi_cards()
    except (OSError, ValueError, KeyError, TypeError, subprocess.SubprocessError):
        return None
    for variable in filter(os.environ.__contains__, filters):
        names = [name.strip() for name in os.environ[variable].split(",") if name.strip()]
        cards = [card for n in names for i, card in enumerate(cards) if n == str(i) or card[0].startswith(n)]
    return [(used, total) for _, used, total in cards]


def main(packages: dict[str, tuple[str, ...]]) -> None:
    print(json.dumps({"versions": versions(packages), "gpus": gpus(), **memory(Path("/"))}))
