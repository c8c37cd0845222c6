"""What vLLM's platforms would ask NVML or amdsmi. Their choices of backend and kernel stay their own."""

from typing import Any

from vllm.platforms.interface import DeviceCapability

from .driver import memory_bytes
from .protocol import PACKAGE, settings


class Answers:
    @classmethod
    def get_device_capability(cls, device_id: int = 0) -> Any:
        return DeviceCapability(*settings().gpu.capability)

    @classmethod
    def get_device_name(cls, device_id: int = 0) -> str:
        return settings().gpu.name

    @classmethod
    def get_device_total_memory(cls, device_id: int = 0) -> int:
        return memory_bytes()

    @classmethod
    def num_compute_units(cls, device_id: int = 0) -> int:
        return settings().gpu.compute_units

    @classmethod
    def device_count(cls) -> int:
        return settings().gpu.gpus_per_node

    @classmethod
    def is_fully_connected(cls, physical_device_ids: list[int]) -> bool:
        return True

    @classmethod
    def is_integrated_gpu(cls, device_id: int = 0) -> bool:
        return False

    @classmethod
    def is_pin_memory_available(cls) -> bool:
        return False

    @classmethod
    def check_and_update_config(cls, vllm_config: Any) -> None:
        super().check_and_update_config(vllm_config)  # type: ignore[misc]
        vllm_config.parallel_config.distributed_executor_backend = f"{PACKAGE}.worker.Executor"
        vllm_config.parallel_config.worker_cls = f"{PACKAGE}.worker.DryWorker"
