"""Prints the power of this machine's GPUs, a line of JSON a second, until its input closes.

It is a process of its own, since a driver's call can hang or crash.
"""

import contextlib
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from functools import cache
from typing import Any

import msgspec

from agentbench.core.records import GpuPower, PowerReading, PowerSource
from agentbench.serving.probe import amd_smi

INTERVAL_S = 1.0
# Over its releases. All are in watts, and the first that has a number counts.
_AMD_POWER_KEYS = ("socket_power", "current_power", "average_socket_power")


@cache
def _nvml() -> Any:
    import pynvml

    pynvml.nvmlInit()
    return pynvml


def _read_nvml() -> list[GpuPower]:
    nvml = _nvml()

    def read(device: Any) -> GpuPower:
        watts, used_mib, partitioned = None, None, False
        # Each is an error on a GPU that lacks it. Under MIG, so is asking for the whole GPU's memory.
        with contextlib.suppress(nvml.NVMLError):
            watts = nvml.nvmlDeviceGetPowerUsage(device) / 1000
        with contextlib.suppress(nvml.NVMLError):
            used_mib = nvml.nvmlDeviceGetMemoryInfo(device).used >> 20
        with contextlib.suppress(nvml.NVMLError):
            partitioned = nvml.nvmlDeviceGetMigMode(device)[0] == nvml.NVML_DEVICE_MIG_ENABLE
        return GpuPower(nvml.nvmlDeviceGetUUID(device), watts, used_mib, partitioned)

    return [read(nvml.nvmlDeviceGetHandleByIndex(index)) for index in range(nvml.nvmlDeviceGetCount())]


@cache
def _amd_is_partitioned() -> bool:
    """A partition is listed as a GPU, and no power is its own."""
    return any(card.get("partition_id") not in (None, 0, "N/A") for card in amd_smi("list"))


def _amd_number(group: Any, key: str, unit: str) -> float | None:
    """What it lacks is "N/A", which may also stand for the whole group."""
    value = group.get(key) if isinstance(group, dict) else None
    if isinstance(value, dict):
        value = value.get("value") if value.get("unit") == unit else None
    return value if isinstance(value, int | float) else None


def _read_amd_smi() -> list[GpuPower]:
    def read(card: dict[str, Any]) -> GpuPower:
        watts = next(filter(None, (_amd_number(card.get("power"), k, "W") for k in _AMD_POWER_KEYS)), None)
        used_mib = _amd_number(card.get("mem_usage"), "used_vram", "MB")
        return GpuPower(str(card["gpu"]), watts, used_mib, _amd_is_partitioned())

    return list(map(read, amd_smi("metric", "--power", "--mem-usage")))


_READERS: dict[PowerSource, Callable[[], list[GpuPower]]] = {"nvml": _read_nvml, "amd-smi": _read_amd_smi}


def _end_with_input() -> None:
    sys.stdin.read()
    os.killpg(os.getpid(), signal.SIGKILL)


def main(source: PowerSource) -> None:
    threading.Thread(target=_end_with_input, daemon=True).start()
    while True:
        try:
            reading = PowerReading(t_s=0, source=source, gpus=_READERS[source]())
        except Exception as error:  # whatever the tool does is only a reading that is missing
            reading = PowerReading(t_s=0, source=source, error=f"{type(error).__name__}: {error}"[:200])
        print(msgspec.json.encode(reading).decode(), flush=True)
        time.sleep(INTERVAL_S - time.monotonic() % INTERVAL_S)


if __name__ == "__main__":
    main(next(source for source in _READERS if source == sys.argv[1]))
