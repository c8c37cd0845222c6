"""Keeps a launch cheap. vLLM's processes start afresh to keep clear of CUDA, and here there is none."""

import gc
import multiprocessing
import os
import sys
from contextlib import nullcontext
from pathlib import Path

_NICENESS = 10


def economise() -> None:
    # The client shares these cores, and a point is invalid if it runs late.
    os.nice(max(0, _NICENESS - os.nice(0)))
    fork = multiprocessing.get_context("fork")
    multiprocessing.get_context = lambda method=None: fork  # type: ignore[assignment]
    # A collection would write to every page that parent and child share.
    os.register_at_fork(before=gc.freeze, after_in_child=_share_metrics)


def _share_metrics() -> None:
    """Several API servers pool their metrics in files, which a fresh process would settle on import."""
    if values := sys.modules.get("prometheus_client.values"):
        values.ValueClass = values.get_value_class()  # type: ignore[attr-defined]


def prepare() -> None:
    """vLLM's general entry point, which runs before it looks at the model."""
    from vllm.config import ModelConfig
    from vllm.engine import arg_utils
    from vllm.model_executor.models import registry
    from vllm.transformers_utils.utils import maybe_model_redirect
    from vllm.utils import numa_utils

    registry._run_in_subprocess = lambda inspect: inspect()
    numa_utils.configure_subprocess = lambda *_, **__: nullcontext()  # a pretend GPU lies at no NUMA node
    # vLLM reads the model's config once before it heeds VLLM_MODEL_REDIRECT_PATH.
    arg_utils.get_model_path = lambda model, revision=None: maybe_model_redirect(model)

    takes_images = ModelConfig._supports_multimodal_inputs

    def text_only_without_processor(config: ModelConfig) -> bool:
        """vLLM loads the image processor even under --language-model-only."""
        return any(Path(config.model).glob("*processor_config.json")) and bool(takes_images(config))

    ModelConfig._supports_multimodal_inputs = text_only_without_processor
