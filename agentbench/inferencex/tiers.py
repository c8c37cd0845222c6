"""The host tier that a launch would have: its backend, and its size."""

import re
from dataclasses import dataclass

from agentbench.core.point import BACKENDS, BYTES_PER_GB, BYTES_PER_GIB
from agentbench.engines.command import EngineCommand, Unreadable, known
from agentbench.engines.reading import trt_settings
from agentbench.inferencex.outcome import Started
from agentbench.shell.unknown import first_mark

_GIB = BYTES_PER_GIB / BYTES_PER_GB
# They move KV between workers, or only hold other connectors.
_NO_TIER = re.compile(r"Nixl|Multi|MoRIIO|P2p|^MooncakeConnector$|^mooncake$", re.IGNORECASE)
_UNITS_GB = {"": 1 / BYTES_PER_GB, "kb": _GIB / 2**20, "mb": _GIB / 2**10, "gb": _GIB, "tb": _GIB * 2**10}
_DEFAULT_SIMPLE_BYTES, _DEFAULT_LMCACHE_GIB = 8 * BYTES_PER_GIB, 5


@dataclass(frozen=True, slots=True)
class Size:
    gb_per_gpu: float
    pattern: str  # finds the setting


def backends(launch: EngineCommand, started: Started) -> list[str]:
    """The names that a row could give it. Empty without a tier."""
    if launch.engine == "sglang":
        storage = launch.value("--hicache-storage-backend")
        if launch.has("--enable-lmcache"):
            return ["lmcache"]
        return ["hicache", *filter(None, [storage])] if launch.has("--enable-hierarchical-cache") else []
    if launch.engine == "trt":
        return ["native"] if _trt_bytes(started) else []
    if launch.value("--kv-offloading-size"):  # it replaces any connector
        if launch.value("--kv-offloading-backend") == "lmcache":
            return ["lmcache"]
        return (
            ["vllm-simple"]
            if launch.variable("VLLM_USE_SIMPLE_KV_OFFLOAD") == "1"
            else ["vllm-native", "native"]
        )
    names = [name for name in _transfer_values(launch, "kv_connector") if not _NO_TIER.search(name)]
    found = ["lmcache" if "lmcache" in name.lower() else BACKENDS.get(name, name) for name in names]
    return [*found, "native"] if "vllm-native" in found else found


def size(launch: EngineCommand, started: Started, backend: str, gpus: int) -> Size:
    """`gpus` are those of the worker on one node. Raises Unreadable where the launch does not settle it."""
    if backend == "hicache":
        if not (gb := _number(launch.value("--hicache-size") or "0")):
            raise Unreadable("--hicache-ratio makes it a multiple of the GPU's cache, which only a run tells")
        return Size(gb, "hicache.size")
    if launch.engine == "trt":
        return Size(_trt_bytes(started) / BYTES_PER_GB, "host_cache_size")
    if backend == "mooncake":
        found = re.search(
            r'"global_segment_size"\s*:\s*"?([^",}\s]*?)([kmgt]b)?[",}\s]', started.store, re.IGNORECASE
        )
        if not found:
            raise Unreadable("Mooncake's global_segment_size was not found", first_mark(started.store))
        return Size(_number(found[1]) * _UNITS_GB[(found[2] or "").lower()], "global_segment_size")
    if backend == "lmcache":
        return _lmcache(launch, started, gpus)
    ranks = 1.0
    for name in ("tensor", "pipeline", "prefill-context"):
        ranks *= _number(launch.value(f"--{name}-parallel-size") or "1") or 1
    if gib := launch.value("--kv-offloading-size"):
        return Size(_number(gib) * _GIB / ranks, "kv.offloading.size")
    if backend not in ("vllm-simple", "vllm-native"):
        raise Unreadable(f"the settings of {backend} are not known")
    per_rank, per_engine = (
        _transfer_values(launch, key) for key in ("cpu_bytes_to_use_per_rank", "cpu_bytes_to_use")
    )
    rank_bytes = (
        _number(per_rank[-1])
        if per_rank
        else _number(per_engine[-1]) / ranks
        if per_engine
        else _DEFAULT_SIMPLE_BYTES / ranks
    )
    return Size(rank_bytes / BYTES_PER_GB, "cpu_bytes_to_use")


def _lmcache(launch: EngineCommand, started: Started, gpus: int) -> Size:
    if any("MP" in name for name in _transfer_values(launch, "kv_connector")) or launch.value(
        "--kv-offloading-size"
    ):
        sizes = [re.search(r"--l1-size-gb[= ](\S+)", " ".join(words)) for words in started.sidecars]
        if not sizes or not all(sizes):
            raise Unreadable("no `lmcache server` with --l1-size-gb was found")
        return Size(sum(_number(found[1]) for found in sizes if found) * _GIB / gpus, "l1-size-gb")
    if launch.variable("LMCACHE_CONFIG_FILE"):
        raise Unreadable("LMCACHE_CONFIG_FILE is not read")
    gib = launch.variable("LMCACHE_MAX_LOCAL_CPU_SIZE")
    return Size((_number(gib) if gib else _DEFAULT_LMCACHE_GIB) * _GIB, "LMCACHE_MAX_LOCAL_CPU_SIZE")


def _trt_bytes(started: Started) -> float:
    return _number(trt_settings(started.settings.text).get("host_cache_size", "0"))


def _transfer_values(launch: EngineCommand, key: str) -> list[str]:
    """By pattern, since other values in that JSON, such as ports, may be unknown."""
    dotted = [
        v for flag, path, v in launch.options if flag == "--kv-transfer-config" and path.split(".")[-1] == key
    ]
    whole = launch.given("--kv-transfer-config") or ""
    if '"kv_connector"' not in whole:
        known(whole, "--kv-transfer-config")
    return [known(value, key) for value in dotted or re.findall(rf'"{key}"\s*:\s*"?([^",}}\s]+)', whole)]


def _number(text: str) -> float:
    if not re.fullmatch(r"[0-9_]{1,24}(\.[0-9]*)?(e\+?[0-9]{1,2})?", known(text, "its size")) or "__" in text:
        raise Unreadable("its size is not a number")
    return float(text.strip("_") or 0)
