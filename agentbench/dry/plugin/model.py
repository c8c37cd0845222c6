"""Builds the model's real layers with no memory behind them, as one rank of a node would."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any

import torch
from vllm.config import set_current_vllm_config
from vllm.distributed import parallel_state
from vllm.model_executor.model_loader import get_model_loader, register_model_loader
from vllm.model_executor.model_loader.dummy_loader import DummyModelLoader
from vllm.model_executor.model_loader.utils import initialize_model
from vllm.platforms import current_platform
from vllm.utils.torch_utils import set_default_torch_dtype
from vllm.v1.worker.cp_utils import check_attention_cp_compatibility
from vllm.v1.worker.gpu import attn_utils
from vllm.v1.worker.gpu.spec_decode import init_speculator
from vllm.v1.worker.utils import allocate_kv_cache
from vllm.v1.worker.workspace import init_workspace_manager

from .driver import META, pretend_streams
from .protocol import PACKAGE, StandInError

_EIGHT_BITS = re.compile(r"(mx)?fp8\w*|int8\w*|\w*_int8")


@dataclass(eq=False)
class _Group:
    """A process group in which nothing is ever sent."""

    world_size: int
    rank_in_group: int = 0
    rank = local_rank = first_rank = 0
    device = META
    device_communicator = None
    is_first_rank = is_last_rank = True
    unique_name = PACKAGE

    @property
    def ranks(self) -> list[int]:
        return list(range(self.world_size))

    @property
    def device_group(self) -> Any:
        return SimpleNamespace(size=lambda: self.world_size, rank=lambda: self.rank_in_group)

    cpu_group = device_group

    def barrier(self) -> None:
        pass

    destroy = barrier


def take_rank(parallel: Any, rank: int) -> None:
    """Makes vLLM's process groups those of that rank."""
    tp, pcp = parallel.tensor_parallel_size, parallel.prefill_context_parallel_size
    dp, dcp = parallel.data_parallel_size, parallel.decode_context_parallel_size
    sizes = {"WORLD": parallel.world_size, "TP": tp, "DCP": dcp, "EP": tp * pcp * dp}
    for name, size in sizes.items():
        setattr(parallel_state, f"_{name}", _Group(size, rank % size))
    parallel_state._PCP = _Group(pcp, rank // tp)
    parallel_state._PP, parallel_state._DP = _Group(1), _Group(dp)
    parallel_state._NODE_COUNT, parallel.rank = 1, rank


class _OnMeta(torch.overrides.TorchFunctionMode):
    """Some layers name the device themselves."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        if isinstance(kwargs.get("device"), int) or "cuda" in str(kwargs.get("device")):
            kwargs["device"] = META
        kwargs.pop("pin_memory", None)
        return function(*args, **kwargs)


@contextmanager
def _building(config: Any) -> Iterator[None]:
    with set_current_vllm_config(config), _OnMeta():
        yield


@register_model_loader(PACKAGE)
class _Loader(DummyModelLoader):
    def __init__(self, load_config: Any) -> None:
        self.load_config = load_config  # the dummy loader would refuse another loader's settings

    def load_model(self, vllm_config: Any, model_config: Any, prefix: str = "") -> Any:
        with set_default_torch_dtype(model_config.dtype), META:
            return initialize_model(vllm_config=vllm_config, model_config=model_config, prefix=prefix)


def _skip_kimi_collectives() -> None:
    """One kernel of Kimi-K3's maps the other ranks' memory as its layer is built."""
    from vllm.models.kimi_k3.nvidia.ops.latent_moe_tail import KimiK3LatentMoETailOp

    built = SimpleNamespace(contract=SimpleNamespace(max_num_tokens=1))
    KimiK3LatentMoETailOp.initialize = lambda **_: built


def _is_quantized_on_load(layer: Any) -> bool:
    """Its parameters have the checkpoint's type until then. They are counted as eight bits."""
    return bool(getattr(getattr(layer, "quant_method", None), "uses_meta_device", False))


class Model:
    """The target, and its draft model if it has one."""

    def __init__(self, config: Any) -> None:
        if config.parallel_config.pipeline_parallel_size > 1:
            raise StandInError("It builds no pipeline stages.")
        self._config, drafting = config, config.speculative_config
        take_rank(config.parallel_config, 0)
        pretend_streams()
        init_workspace_manager(META)
        for load_config in filter(None, (config.load_config, drafting and drafting.draft_load_config)):
            get_model_loader(load_config)  # for its checks
            load_config.load_format = PACKAGE
        if "kimi" in config.model_config.hf_config.model_type and not current_platform.is_rocm():
            _skip_kimi_collectives()
        self._speculator = None
        with _building(config):
            self.target = _Loader(config.load_config).load_model(config, config.model_config)
            if drafting and drafting.draft_model_config is not config.model_config:
                self._speculator = init_speculator(config, META, None)
                self._speculator.load_model(self.target)
        self._draft_layers = self._speculator.draft_attn_layer_names if self._speculator else set()

    @property
    def weights_bytes(self) -> int:
        models = (self.target, *([self._speculator.model] if self._speculator else ()))
        shared_once = {
            id(tensor): tensor.numel() * (1 if _is_quantized_on_load(layer) else tensor.element_size())
            for model in models
            for layer in model.modules()
            for tensor in layer.parameters(recurse=False)
        }
        return sum(shared_once.values())

    @property
    def unweighed(self) -> str | None:
        """What makes the GPU hold more or less than `weights_bytes`."""
        offload, method = self._config.offload_config, self._config.model_config.quantization
        if offload.uva.cpu_offload_gb or offload.prefetch.offload_group_size:
            return "weights that are offloaded"
        if not _EIGHT_BITS.fullmatch(method or "") and any(map(_is_quantized_on_load, self.target.modules())):
            return f"weights that are quantized to {method} as they load"
        return "LoRA adapters" if self._config.lora_config else None

    def kv_cache_specs(self) -> dict[str, Any]:
        with _building(self._config):
            specs = attn_utils.get_kv_cache_spec(self._config)
        dcp = self._config.parallel_config.decode_context_parallel_size
        unsharded = self._draft_layers if self._speculator and self._speculator.dcp_size < dcp else ()
        return {name: replace(s, dcp_sharded=False) if name in unsharded else s for name, s in specs.items()}

    def kv_caches(self, cache: Any) -> dict[str, Any]:
        """Each layer's, after the checks that attention backends make once the cache is laid out."""
        config = self._config
        targets = {name for group in cache.kv_cache_groups for name in group.layer_names} - self._draft_layers
        with _building(config):
            _, graphs, kernel_blocks = attn_utils.init_attn_backend(
                cache, config, META, draft_layer_names=self._draft_layers or None
            )
            config.compilation_config.resolve_cudagraph_mode_and_sizes(
                graphs.min_cg_support,
                graphs.min_cg_attn_backend,
                config.num_speculative_tokens + 1,
                use_v2_model_runner=config.use_v2_model_runner,
                kv_cache_config=cache,
                max_num_reqs=config.scheduler_config.max_num_seqs,
            )
            check_attention_cp_compatibility(config, targets)
            layout = config.cache_config.get_resolved_kv_cache_layout()
            return dict(allocate_kv_cache(cache, META, layout, kernel_blocks))
