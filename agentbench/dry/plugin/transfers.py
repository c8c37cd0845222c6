"""The workers' half of each KV connector. No byte is copied; the scheduler's half is vLLM's own."""

from collections.abc import Callable
from typing import Any

from vllm.config import set_current_vllm_config
from vllm.distributed.kv_transfer.kv_connector.factory import KVConnectorFactory
from vllm.distributed.kv_transfer.kv_connector.utils import KVOutputAggregator
from vllm.distributed.kv_transfer.kv_connector.v1.base import KVConnectorRole
from vllm.distributed.kv_transfer.kv_connector.v1.offloading.common import OffloadingWorkerMetadata
from vllm.v1.outputs import KVConnectorOutput, ModelRunnerOutput
from vllm.v1.simple_kv_offload.metadata import SimpleCPUOffloadWorkerMetadata
from vllm.v1.worker.gpu import kv_connector

from .driver import off_meta
from .model import take_rank
from .protocol import StandInError, settings


class Link:
    """From the host to each GPU. Loads take turns on it, and stores take no time."""

    def __init__(self, now_s: Callable[[], float]) -> None:
        self._now_s, self._free_s = now_s, 0.0
        self._loads: list[tuple[float, Any]] = []
        self.has_delivered = False  # in the last step

    def load(self, name: Any, size_bytes: float) -> None:
        self._free_s = max(self._free_s, self._now_s()) + size_bytes / settings().costs["link_bytes_s"]
        self._loads.append((self._free_s, name))

    def arrived(self) -> list[Any]:
        now_s = self._now_s()
        names = [name for end_s, name in self._loads if end_s <= now_s]
        del self._loads[: len(names)]
        self.has_delivered = bool(names)
        return names

    def next_arrival_s(self) -> float | None:
        return self._loads[0][0] if self._loads else None


class Transfers:
    """Without a connector."""

    host_blocks: int | None = None
    host_bytes: int | None = None
    host_tokens: int | None = 0
    is_loading = False  # from a store outside vLLM, in real time

    def __init__(self, config: Any, cache: Any, kv_caches: dict[str, Any], link: Link) -> None:
        self.link, self._ranks = link, config.parallel_config.world_size
        self._block_bytes = cache.kv_cache_tensors[0].size // cache.num_blocks
        self._block_tokens = config.cache_config.kv_cache_size_tokens / cache.num_blocks
        self._start(config, cache, kv_caches)

    def step(self, step: Any) -> Any:
        return None

    def shutdown(self) -> None:
        pass

    def _start(self, config: Any, cache: Any, kv_caches: dict[str, Any]) -> None:
        pass


def _connector(config: Any, cache: Any) -> Any:
    with set_current_vllm_config(config):
        return KVConnectorFactory.create_connector(config, KVConnectorRole.WORKER, cache)


class _Simple(Transfers):
    def _start(self, config: Any, cache: Any, kv_caches: dict[str, Any]) -> None:
        handler = _connector(config, cache).worker_handler
        self.host_blocks = handler._resolve_num_cpu_blocks(handler.cpu_capacity_bytes, self._block_bytes)
        self.host_tokens = int(self.host_blocks * self._block_tokens)

    def step(self, step: Any) -> Any:
        asked = step.kv_connector_metadata
        if asked.load_event >= 0:
            names = asked.load_event_to_reqs[asked.load_event]
            self.link.load(list(names), len(asked.load_cpu_blocks) * self._block_bytes)
        stored = asked.store_event >= 0 and SimpleCPUOffloadWorkerMetadata({asked.store_event: self._ranks})
        return KVConnectorOutput(
            finished_recving={name for names in self.link.arrived() for name in names},
            kv_connector_worker_meta=stored or None,
        )


class _Native(Transfers):
    def _start(self, config: Any, cache: Any, kv_caches: dict[str, Any]) -> None:
        self.host_tokens = _connector(config, cache).connector_worker.spec.cpu_info.cpu_kv_cache_size_tokens

    def step(self, step: Any) -> Any:
        asked = step.kv_connector_metadata
        done = [*asked.store_jobs, *(number for number, job in asked.load_jobs.items() if job.sync)]
        for number, job in asked.load_jobs.items():
            if not job.sync:
                self.link.load((number, job.req_id), len(job.dst_spec.block_ids) * self._block_bytes)
        loaded = dict(self.link.arrived())
        jobs = dict.fromkeys((*done, *loaded), self._ranks)
        return KVConnectorOutput(
            finished_recving=set(loaded.values()),
            kv_connector_worker_meta=OffloadingWorkerMetadata(jobs) if jobs else None,
        )


class _EveryRank(Transfers):
    """For a store outside vLLM: the connector's own workers, over KV caches of their true shapes."""

    def _start(self, config: Any, cache: Any, kv_caches: dict[str, Any]) -> None:
        kv_caches, self._workers = off_meta(kv_caches), []
        for rank in reversed(range(self._ranks)):
            take_rank(config.parallel_config, rank)
            connector = _connector(config, cache)
            kv_connector.get_kv_transfer_group = lambda connector=connector: connector
            with set_current_vllm_config(config):
                self._workers.append(kv_connector.ActiveKVConnector(config, kv_caches))
        self._aggregator = KVOutputAggregator.from_connector(connector, self._ranks)
        self._loading: dict[str, float] = {}

    def step(self, step: Any) -> Any:
        self._loading |= self._loads(step.kv_connector_metadata)
        output = self._gather(worker.no_forward(step) for worker in self._workers)
        for name in output.finished_recving or ():
            self.link.load(name, self._loading.pop(name, 0) / self._block_tokens * self._block_bytes)
        output.finished_recving, self.is_loading = set(self.link.arrived()), bool(self._loading)
        return output

    def shutdown(self) -> None:
        for worker in self._workers:
            worker.kv_connector.shutdown()

    def _gather(self, outputs: Any) -> Any:
        # The empty output is one shared object, and the aggregator writes into the first that it gets.
        own = [ModelRunnerOutput([], {}, kv_connector_output=one.kv_connector_output) for one in outputs]
        return self._aggregator.aggregate(own).kv_connector_output

    def _loads(self, asked: Any) -> dict[str, float]:
        """Each request's tokens."""
        raise NotImplementedError


class _LMCache(_EveryRank):
    def _start(self, config: Any, cache: Any, kv_caches: dict[str, Any]) -> None:
        super()._start(config, cache, kv_caches)
        self.host_tokens = None  # the sidecar tells it

    def _loads(self, asked: Any) -> dict[str, float]:
        return {r.request_id: r.op.end - r.op.start for r in asked.requests if r.direction == "RETRIEVE"}


class _Mooncake(_EveryRank):
    def _start(self, config: Any, cache: Any, kv_caches: dict[str, Any]) -> None:
        from . import mooncake_store

        pool = mooncake_store.install()
        super()._start(config, cache, kv_caches)
        # How many ranks share a stored block. Where layers differ in that, the size turns on the traffic.
        sharing, *other = {*self._workers[0].kv_connector.connector_worker.group_tp_replication_factors}
        blocks = pool.size_bytes / (self._ranks // sharing) / self._block_bytes
        self.host_bytes, self.host_tokens = (
            pool.size_bytes,
            None if other else int(blocks * self._block_tokens),
        )

    def _loads(self, asked: Any) -> dict[str, float]:
        loads = ((r.req_id, r.load_spec) for r in asked.requests if r.load_spec and r.load_spec.can_load)
        return {name: spec.kvpool_cached_tokens - spec.vllm_cached_tokens for name, spec in loads}


_CONNECTORS = {
    None: Transfers,
    "SimpleCPUOffloadConnector": _Simple,
    "OffloadingConnector": _Native,
    "LMCacheMPConnector": _LMCache,
    "MooncakeStoreConnector": _Mooncake,
}


def transfers_for(config: Any, cache: Any, kv_caches: dict[str, Any], link: Link) -> Transfers:
    name = config.kv_transfer_config and config.kv_transfer_config.kv_connector
    if name not in _CONNECTORS:
        raise StandInError(f"It has no workers for {name}.")
    return _CONNECTORS[name](config, cache, kv_caches, link)
