"""One worker that answers for all of an engine's GPUs. It makes up tokens, in a profile's time."""

import random
from collections.abc import Callable
from copy import deepcopy
from typing import Any

from vllm.tokenizers import cached_tokenizer_from_config
from vllm.v1.executor.uniproc_executor import UniProcExecutor
from vllm.v1.outputs import AsyncModelRunnerOutput, DraftTokenIds, ModelRunnerOutput
from vllm.v1.worker.worker_base import CompilationTimes, WorkerBase

from . import failures
from .clock import Clock
from .driver import memory_bytes
from .model import Model
from .protocol import OutOfMemory, StandInError, WorkerSizes, estimated_reserve_bytes, report, settings
from .transfers import Link, transfers_for

_FILLER = " the"


class Executor(UniProcExecutor):
    supports_pp = True  # or vLLM would refuse what only the stand-in lacks

    def get_kv_cache_specs(self) -> Any:
        return super().get_kv_cache_specs() * self.parallel_config.world_size

    def determine_available_memory(self) -> Any:
        return super().determine_available_memory() * self.parallel_config.world_size


class _Pending(AsyncModelRunnerOutput):
    """As with a GPU, the scheduler prepares the next step while this one takes its time."""

    def __init__(self, output: Any, wait: Callable[[], None]) -> None:
        self._output, self._wait = output, wait

    def get_output(self) -> Any:
        self._wait()
        return self._output

    def get_kv_connector_output(self) -> Any:
        return self._output.kv_connector_output


class DryWorker(WorkerBase):
    def init_device(self) -> None:
        self.current_platform.check_if_supports_dtype(self.model_config.dtype)
        self.clock, self._free_s = Clock(), 0.0
        self.reserve_bytes: int | None = None
        self._prompt_tokens: dict[str, int] = {}
        self._decoding: list[str] = []
        self._random = random.Random(self.parallel_config.data_parallel_index)
        tokenizer = cached_tokenizer_from_config(self.model_config)
        self._token = tokenizer.encode(_FILLER, add_special_tokens=False)[-1]

    def load_model(self, *, load_dummy_weights: bool = False) -> None:
        self._model = Model(self.vllm_config)

    def get_model(self) -> Any:
        return self._model.target

    def get_kv_cache_spec(self) -> dict[str, Any]:
        return self._model.kv_cache_specs()

    def determine_available_memory(self) -> int:
        stated_bytes, weights_bytes = self.cache_config.kv_cache_memory_bytes, self._model.weights_bytes
        share = 1.0 if stated_bytes else self.cache_config.gpu_memory_utilization
        room_bytes = int(memory_bytes() * share) - weights_bytes
        unweighed = self._model.unweighed
        if unweighed and not (stated_bytes or self.cache_config.num_gpu_blocks_override):
            raise StandInError(f"It cannot weigh {unweighed}. Give kv-cache-memory-bytes.")
        if room_bytes <= (stated_bytes or 0):
            raise (StandInError if unweighed else OutOfMemory)(
                f"The weights take {weights_bytes / 2**30:.1f} GiB of each GPU"
                + (f" and kv-cache-memory-bytes {stated_bytes / 2**30:.1f} GiB" if stated_bytes else "")
                + f", and vLLM may use {memory_bytes() * share / 2**30:.1f} GiB."
            )
        if stated_bytes:
            return int(stated_bytes)
        batch_tokens = self.scheduler_config.max_num_batched_tokens
        self.reserve_bytes = estimated_reserve_bytes(batch_tokens, self.model_config.get_hidden_size())
        failures.estimates.append(self.reserve_bytes)
        return int(room_bytes - self.reserve_bytes)

    def update_max_model_len(self, max_model_len: int) -> None:
        self.model_config.max_model_len = max_model_len

    def initialize_from_config(self, cache: Any) -> None:
        self._cache = cache
        kv_caches = self._model.kv_caches(deepcopy(cache))
        link = Link(lambda: self.clock.now_s())
        self.transfers = transfers_for(self.vllm_config, cache, kv_caches, link)

    def get_simple_cpu_offload_num_cpu_blocks(self) -> int | None:
        return self.transfers.host_blocks

    def compile_or_warm_up_model(self) -> Any:
        cache, settled = self._cache, self.cache_config
        specs = [group.kv_cache_spec for group in cache.kv_cache_groups]
        dcp = self.parallel_config.decode_context_parallel_size
        sizes = WorkerSizes(
            weights_bytes=self._model.weights_bytes,
            kv_bytes=cache.kv_cache_tensors[0].size,
            reserve_bytes=None if settled.num_gpu_blocks_override else self.reserve_bytes,
            gpu_blocks=cache.num_blocks,
            gpu_tokens=settled.kv_cache_size_tokens,
            host_tokens=self.transfers.host_tokens,
            host_bytes=self.transfers.host_bytes,
            block_tokens=sorted({spec.block_size for spec in specs}),
            span_tokens=max(spec.block_size * (dcp if spec.dcp_sharded else 1) for spec in specs),
            hit_unit_tokens=cache.cache_hit_alignment_tokens,
            max_model_len=self.model_config.max_model_len,
            max_num_seqs=self.scheduler_config.max_num_seqs,
            max_batched_tokens=self.scheduler_config.max_num_batched_tokens,
        )
        report(sizes)
        return CompilationTimes(0.0, 0.0)

    def get_supported_tasks(self) -> tuple[str, ...]:
        return ("generate",)

    def get_kv_connector_handshake_metadata(self) -> None:
        pass

    def reset_encoder_cache(self) -> None:
        pass

    def execute_dummy_batch(self) -> None:
        """An idle data-parallel engine keeps step with the others."""
        self._take(settings().costs["step_s"])()

    def execute_model(self, step: Any) -> Any:
        for name in step.finished_req_ids:
            self._prompt_tokens.pop(name, None)
        tokens, step_s = self._compute(step)
        names = list(tokens)
        output = ModelRunnerOutput(
            names,
            {name: index for index, name in enumerate(names)},
            list(tokens.values()),
            kv_connector_output=self.transfers.step(step),
        )
        if not names:
            return output
        self._decoding, self._pending = (
            [name for name in names if tokens[name]],
            _Pending(output, self._take(step_s)),
        )
        return None

    def sample_tokens(self, grammar_output: Any) -> Any:
        return self._pending

    def take_draft_token_ids(self) -> Any:
        drafts = [self._token] * self.speculative_config.num_speculative_tokens
        return DraftTokenIds(self._decoding, [list(drafts) for _ in self._decoding])

    def shutdown(self) -> None:
        if transfers := getattr(self, "transfers", None):
            transfers.shutdown()

    def _compute(self, step: Any) -> tuple[dict[str, list[int]], float]:
        """Each request's new tokens, and the step's time by the simulator's formula."""
        cached, costs = step.scheduled_cached_reqs, settings().costs
        computed = dict(zip(cached.req_ids, cached.num_computed_tokens, strict=True))
        # A preempted request computes its output so far again, like a prompt.
        self._prompt_tokens |= {name: len(cached.all_token_ids[name]) for name in cached.resumed_req_ids}
        for new in step.scheduled_new_reqs:
            self._prompt_tokens[new.req_id] = len(new.prefill_token_ids or new.prompt_token_ids)
            computed[new.req_id] = new.num_computed_tokens
        tokens, step_s = {}, costs["step_s"]
        for name, count in step.num_scheduled_tokens.items():
            left = self._prompt_tokens[name] - computed[name]
            if left > 0:
                step_s += count * costs["prefill_token_s"]
            else:
                step_s += count * costs["decode_token_s"] + computed[name] * costs["context_token_s"]
            drafts = len(step.scheduled_spec_decode_tokens.get(name, ()))
            tokens[name] = [] if count < left else [self._token] * (1 + self._accepted(drafts))
        return tokens, step_s

    def _accepted(self, drafts: int) -> int:
        """vLLM's synthetic rates are unconditional and never rise, so one draw decides."""
        rates, draw = drafts and self.speculative_config.synthetic_acceptance_rates, self._random.random()
        return sum(draw < rate for rate in (rates or ())[:drafts])

    def _take(self, step_s: float) -> Callable[[], None]:
        """Books the GPUs, and gives what waits for the step's end."""
        end_s = self._free_s = max(self._free_s, self.clock.now_s()) + step_s
        return lambda: self.clock.wait_until(end_s)
