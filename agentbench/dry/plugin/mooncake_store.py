"""Mooncake's client, whose real one needs the memory and RDMA: keys and sizes in an LRU, with no leases."""

import sys
import threading
from collections import OrderedDict
from types import SimpleNamespace
from typing import Any

_NOT_FOUND = -704


class StandInStore:
    """Every rank's client is this one, and adds its segment to it."""

    def __init__(self) -> None:
        self.size_bytes = self._used_bytes = 0
        self._sizes: OrderedDict[str, int] = OrderedDict()
        self._lock = threading.Lock()

    def setup(self, host: str, metadata_server: str, segment_bytes: int, *args: Any, **kwargs: Any) -> int:
        self.size_bytes += segment_bytes
        return 0

    def register_buffer(self, address: int, size_bytes: int) -> int:
        return 0

    def batch_is_exist(self, keys: list[str]) -> list[int]:
        return [int(size >= 0) for size in self.batch_get_into_multi_buffers(keys)]

    def batch_get_into_multi_buffers(self, keys: list[str], *buffers: Any) -> list[int]:
        with self._lock:
            for key in filter(self._sizes.__contains__, keys):
                self._sizes.move_to_end(key)
            return [self._sizes.get(key, _NOT_FOUND) for key in keys]

    def batch_put_from_multi_buffers(
        self, keys: list[str], addresses: Any, sizes: list[list[int]], replicas: Any
    ) -> list[int]:
        with self._lock:
            for key, parts in zip(keys, sizes, strict=True):
                self._used_bytes += sum(parts) - self._sizes.pop(key, 0)
                self._sizes[key] = sum(parts)
            while self._used_bytes > self.size_bytes:
                self._used_bytes -= self._sizes.popitem(last=False)[1]
        return [0] * len(keys)

    def remove_all(self, force: bool = False) -> None:
        with self._lock:
            self._sizes.clear()
            self._used_bytes = 0

    def close(self) -> None:
        pass


def install() -> StandInStore:
    pool = StandInStore()
    module = SimpleNamespace(MooncakeDistributedStore=lambda: pool, ReplicateConfig=SimpleNamespace)
    sys.modules["mooncake.store"] = module  # type: ignore[assignment]
    return pool
