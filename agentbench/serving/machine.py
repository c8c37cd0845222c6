"""Whether the place where an engine runs can take a point: its versions, and its free memory."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import msgspec

from agentbench.core.arguments import argument_value
from agentbench.core.errors import Refusal
from agentbench.core.point import BYTES_PER_GB, SIMULATOR, VLLM, Point
from agentbench.core.service import with_variables
from agentbench.engines import LAUNCHERS
from agentbench.offload import BACKENDS, backend_of
from agentbench.serving.processes import find_program

_PROBE_TIMEOUT_S = 120
_DEFAULT_GPU_SHARE = 0.92  # vLLM's --gpu-memory-utilization
_IDLE_GPU_SHARE = 0.01  # what a driver alone may hold


_TUNING_PREFIXES = (
    *("NCCL_", "RCCL_", "AITER_", "HSA_", "PYTORCH_", "OMP_"),
    *(prefix for launcher in LAUNCHERS.values() for prefix in launcher.variable_prefixes),
    *(prefix for backend in BACKENDS.values() for prefix in backend.variable_prefixes),
)
# Those whose versions are recorded, with their names on PyPI.
PACKAGES: dict[str, tuple[str, ...]] = {name: (name,) for name in LAUNCHERS if name != SIMULATOR}
PACKAGES |= {name: backend.distributions for name, backend in BACKENDS.items() if backend.distributions}


class Machine(msgspec.Struct, frozen=True):
    versions: dict[str, str]
    available_bytes: int
    cgroup_bytes: int | None
    shm_bytes: int
    gpus: list[tuple[int, int]] | None  # used and total bytes


def probe_command(point: Point) -> list[str]:
    source = Path(__file__).with_name("probe.py").read_text(encoding="utf-8")
    # One line, since `conda run` takes no more; and the working folder is kept off the import path.
    program = f"import sys; sys.path = [p for p in sys.path if p]; exec({source!r}); main({PACKAGES!r})"
    if prefix := point.server.command_prefix:
        return [*prefix, *with_variables(point.server.env, ["python3", "-c", program])]
    return [engine_python(point), "-c", program]


def engine_python(point: Point) -> str:
    """vLLM may be in another environment than ours."""
    if point.engine != VLLM:
        return "python3"
    beside = Path(find_program("vllm", point.server.env)[0]).resolve().parent
    return shutil.which("python3", path=beside) or "python3"


def read_machine(point: Point) -> Machine | None:
    """None if the engine's environment would not tell."""
    # The first step on a node imports the image, and one that is ended halfway starts again.
    imports = any(word.startswith("--container-image") for word in point.server.command_prefix)
    try:
        done = subprocess.run(
            probe_command(point),
            env=os.environ | point.server.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=point.server.ready_timeout_s if imports else _PROBE_TIMEOUT_S,
        )
        # A container may greet first.
        return msgspec.json.decode(done.stdout.strip().rpartition(b"\n")[2], type=Machine)
    except (OSError, subprocess.TimeoutExpired, msgspec.DecodeError):
        return None


def backend_package(point: Point) -> str:
    return backend.name if (backend := backend_of(point)).distributions else point.engine


def check_versions(point: Point, machine: Machine | None) -> None:
    versions, package = machine.versions if machine else {}, backend_package(point)
    installed, pinned = versions.get(package), point.backend_version
    if pinned and not machine:
        message = f"python3 did not answer where the engine runs, so {package} {pinned} cannot be confirmed."
        raise Refusal(f"{message} Check command-prefix, or remove the pin.", "kv-offload-backend", "version")
    if pinned and pinned.removeprefix("v") not in (installed, (installed or "").partition("+")[0]):
        seen = f"{installed} is installed" if installed else "the engine's environment shows none"
        message = f"The config pins {package} {pinned}, but {seen}. Install that version, or change the pin."
        raise Refusal(message, "kv-offload-backend", "version")
    if check := backend_of(point).check_versions:
        check(point, versions)


def host_shortage(point: Point, machine: Machine) -> str | None:
    limits = [
        ("available memory", machine.available_bytes, ""),
        ("room in the cgroup", machine.cgroup_bytes, ""),
    ]
    in_shm = backend_of(point).shm_remedy
    if remedy := in_shm and in_shm(point, machine.versions):
        limits.append(("free space in /dev/shm", machine.shm_bytes, f", or {remedy}"))
    for name, room_bytes, other_remedy in limits:
        if room_bytes is not None and (point.dram_gb or 0) * BYTES_PER_GB > max(room_bytes, 0):
            return (
                f"The budget of {point.dram_gb:g} GB is above the {name}, "
                f"{room_bytes / BYTES_PER_GB:,.1f} GB. Lower --dram-gb, or the config's dram-gb or "
                f"dram-utilization{other_remedy}."
            )
    return None


def gpu_shortage(point: Point, machine: Machine) -> str | None:
    """vLLM's own condition for starting, on the GPUs that it would take."""
    stated = argument_value(point.engine_args, "--gpu-memory-utilization") or ""
    share = float(stated) if re.fullmatch(r"[01]?\.?\d+", stated) else _DEFAULT_GPU_SHARE
    for number, (used_bytes, total_bytes) in enumerate((machine.gpus or [])[: point.gpus]):
        if used_bytes > max(1 - share, _IDLE_GPU_SHARE) * total_bytes:
            return (
                f"The engine's GPU {number} has {used_bytes / BYTES_PER_GB:,.1f} of "
                f"{total_bytes / BYTES_PER_GB:,.1f} GB in use, and it wants {share:.0%} free. "
                "See who holds it, or choose other GPUs with CUDA_VISIBLE_DEVICES."
            )
    return None


def inherited_variables(set_by_us: dict[str, str]) -> dict[str, str]:
    """Those of our own environment that tune an engine, and so belong in its record."""
    names = sorted(set(os.environ) - set(set_by_us))
    return {name: os.environ[name] for name in names if name.startswith(_TUNING_PREFIXES)}
