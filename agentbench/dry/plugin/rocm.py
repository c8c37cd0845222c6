"""A pretend AMD GPU, with vLLM's own ROCm platform. The libraries of a ROCm image are hollow here."""

import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any
from unittest.mock import MagicMock

import torch

from .platform import Answers

# The last is there only in a build for CPUs, whose operators clash with the others.
_LIBRARIES = ("aiter", "flash_attn", "vllm._C")


def _kernel(*, causal: Any, q_scale: Any, kv_scale: Any, gate_mode: Any, quant_dtype_a: Any) -> None:
    """vLLM tells AITER's age by such parameters. This one is as new as that of vLLM's own image."""


def _buffers(*args: Any, **kwargs: Any) -> list[Any]:
    return [((1,), torch.int32)] * 6


_ANSWERS = {
    **dict.fromkeys(("mla_decode_fwd", "fused_moe"), _kernel),
    **dict.fromkeys(("get_mla_metadata_info_v1", "get_ps_metadata_info_v1"), _buffers),
}


class _Hollow(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return _ANSWERS.get(name) or MagicMock(name=f"{self.__name__}.{name}")


class _Finder:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        is_hollow = name in _LIBRARIES or name.partition(".")[0] in _LIBRARIES
        return ModuleSpec(name, self, is_package=True) if is_hollow else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _Hollow(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        pass


sys.meta_path.insert(0, _Finder())

from vllm.platforms.rocm import RocmPlatform  # noqa: E402


class DryRocm(Answers, RocmPlatform):
    pass
