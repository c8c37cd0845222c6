"""Answers what torch and vLLM's compiled modules would ask a GPU's driver."""

import contextlib
import ctypes
import mmap
import re
import subprocess
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch

from .protocol import StandInError, settings

META = torch.device("meta")
_NO_DEVICE = 100  # CUDA_ERROR_NO_DEVICE
_MAP_NORESERVE = 0x4000


class Idle:
    """A stream or an event on which nothing is ever pending."""

    cuda_stream = 0

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def query(self, *args: Any) -> bool:
        return True

    record = synchronize = wait = wait_event = wait_stream = query


def pretend() -> None:
    gpu = settings().gpu
    _load_libcuda()
    properties = SimpleNamespace(
        name=gpu.name,
        major=gpu.capability[0],
        minor=gpu.capability[1],
        multi_processor_count=gpu.compute_units,
        total_memory=memory_bytes(),
        gcnArchName=gpu.rocm_arch or "",
    )
    torch.cuda.get_device_properties = lambda device=None: properties
    torch.cuda.get_device_capability = lambda device=None: gpu.capability
    torch.cuda.current_device = torch.accelerator.current_device_index = lambda: 0


def pretend_streams() -> None:
    """Only in the worker, once the modules that name these classes in annotations are imported."""
    torch.cuda.Stream = torch.cuda.Event = torch.Event = torch.cuda.current_stream = Idle
    torch.cuda.synchronize = torch.accelerator.synchronize = Idle


def memory_bytes() -> int:
    return int(settings().gpu.memory_gib * 2**30)


def _load_libcuda() -> None:
    """vLLM's kernels register their operators as they load, and they load only beside a libcuda."""
    with contextlib.suppress(OSError):
        ctypes.CDLL("libcuda.so.1", ctypes.RTLD_GLOBAL)
        return
    library = Path(settings().folder, "libcuda.so.1")
    if not library.exists():
        _build_libcuda(library)
    ctypes.CDLL(str(library), ctypes.RTLD_GLOBAL)


def _build_libcuda(library: Path) -> None:
    spec = find_spec("vllm")
    assert spec and spec.origin
    modules = Path(spec.origin).parent.rglob("*.so")
    try:
        wanted = subprocess.run(["nm", "-Du", *modules], capture_output=True, text=True).stdout
        names = sorted(set(re.findall(r" U (cu[A-Z]\w+)", wanted)))
        source = "".join(f"int {name}(void) {{ return {_NO_DEVICE}; }}\n" for name in names)
        compiler = ["cc", "-x", "c", "-shared", "-fPIC", f"-Wl,-soname,{library.name}", "-o", library, "-"]
        subprocess.run(compiler, input=source, text=True, check=True)  # type: ignore[arg-type]
    except (OSError, subprocess.CalledProcessError) as error:
        raise StandInError(f"It needs a C compiler and nm to stand in for libcuda: {error}.") from None


def address_space(size_bytes: int) -> int:
    """Terabytes that cost nothing. They are read-only, so a copy into them crashes and cannot swap."""
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE
    libc = ctypes.CDLL(None, use_errno=True)
    libc.mmap.restype = ctypes.c_ssize_t
    address = libc.mmap(None, ctypes.c_size_t(size_bytes), mmap.PROT_READ, flags, -1, ctypes.c_long(0))
    if address == -1:
        raise OSError(ctypes.get_errno(), f"No address space for {size_bytes:,} bytes. Check `ulimit -v`.")
    return int(address)


def off_meta(views: dict[str, Any]) -> dict[str, Any]:
    """The same views of one buffer, with addresses, which connectors want."""
    size_bytes = max(view.untyped_storage().nbytes() for view in views.values())
    buffer = (ctypes.c_uint8 * size_bytes).from_address(address_space(size_bytes))
    storage = torch.frombuffer(buffer, dtype=torch.uint8).untyped_storage()
    return {
        name: torch.empty(0, dtype=view.dtype).set_(storage, view.storage_offset(), view.shape, view.stride())
        for name, view in views.items()
    }
