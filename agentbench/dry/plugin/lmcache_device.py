"""LMCache's device plugin. Its objects keep their true sizes, in memory that is never touched."""

from functools import cache
from types import SimpleNamespace
from typing import Any

import torch
from lmcache.v1.platform.devices.cpu import CpuDeviceSpec
from lmcache.v1.platform.devices.cpu.device_ops import CpuDeviceOps
from lmcache.v1.platform.devices.cpu.stub_cpu_device import StubCPUDevice

from . import failures, processes
from .driver import META, address_space
from .protocol import PACKAGE

failures.watch()
processes.economise()
setattr(torch, PACKAGE, StubCPUDevice("cpu"))


class _Ops(CpuDeviceOps):
    def alloc_pinned_ptr(self, size: int, *args: Any) -> int:
        return address_space(size)

    def free_pinned_ptr(self, *args: Any) -> None:
        pass

    alloc_shm_pinned_ptr = alloc_hugepage_pinned_ptr = alloc_pinned_ptr
    free_shm_pinned_ptr = free_hugepage_pinned_ptr = free_pinned_ptr


def _describe(tensor: Any) -> Any:
    """LMCache sends only its own kinds of handle, so this is one for shared memory that names none."""
    from lmcache.v1.platform.devices.cpu.shm import CpuShmTensorWrapper

    handle = CpuShmTensorWrapper(torch.empty(0, dtype=tensor.dtype), "")
    handle.shape, handle.stride = tuple(tensor.shape), tensor.stride()
    handle.nbytes = tensor.untyped_storage().nbytes()
    return handle


def _rebuild(handle: Any) -> Any:
    tensor = torch.empty_strided(handle.shape, handle.stride, dtype=handle.dtype, device=META)
    return SimpleNamespace(to_tensor=lambda: tensor)


@cache
def _context_class() -> Any:
    # Not at the top: this module is loaded while LMCache's own are still being imported.
    from lmcache.v1.platform.devices.cpu.cache_context import CPUCacheContext

    class Context(CPUCacheContext):
        """With a GPU's sizes: of a window or a recurrent state, a chunk keeps only the end."""

        def get_kernel_group_shape_dtype(self, num_tokens: int, kernel_group_idx: int) -> tuple[Any, Any]:
            (halves, layers, _, width), dtype = super().get_kernel_group_shape_dtype(
                num_tokens, kernel_group_idx
            )
            slots = self.kv_layer_groups_manager.get_slots_per_chunk_in_sw(kernel_group_idx)
            return torch.Size(
                (halves, layers, slots * num_tokens // self.lmcache_tokens_per_chunk, width)
            ), dtype

        def cache_size_per_token(self) -> int:
            tokens, groups = self.lmcache_tokens_per_chunk, self.kv_layer_groups_manager.num_kernel_groups
            layouts = (self.get_kernel_group_shape_dtype(tokens, group) for group in range(groups))
            return int(sum(shape.numel() * dtype.itemsize for shape, dtype in layouts) // tokens)

        def transfer_object_group(self, *args: Any, **kwargs: Any) -> None:
            pass

    return Context


class Device(CpuDeviceSpec):
    backend_name = torch_module_name = PACKAGE
    ops_cls = _Ops
    ipc_wrapper_cls = SimpleNamespace(wrap=_describe)

    def is_available(self) -> bool:
        return True

    def default_mp_transfer_mode(self) -> Any:
        """As with GPUs, the sidecar lays the objects out, and heeds --separate-object-groups."""
        return type(super().default_mp_transfer_mode()).LMCACHE_DRIVEN

    def create_cache_context(self, handles: Any, *args: Any, **kwargs: Any) -> Any:
        return _context_class()(list(map(_rebuild, handles)), *args, **kwargs)
