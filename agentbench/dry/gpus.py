"""The kinds of GPU that a prediction or a dry run can be of."""

import re
from functools import cache

from agentbench.core.errors import Refusal, choice
from agentbench.core.files import shipped
from agentbench.core.yaml_file import read_yaml
from agentbench.dry.plugin.protocol import Gpu

USUAL_SEQUENCES, USUAL_UTILIZATION = 1024, 0.92  # vLLM's defaults on all of them


@cache
def gpus() -> dict[str, Gpu]:
    return read_yaml(shipped("configs/hardware") / "gpus.yaml", dict[str, Gpu])


def known_gpu(typed: str | None, runner: str | None) -> str | None:
    """The one that is named, or else the runner's."""
    if typed:
        return choice(typed, gpus(), "--gpu")
    named = gpus().keys() & set(re.split(r"[^a-z0-9]+", (runner or "").lower()))
    return named.pop() if len(named) == 1 else None


def gpu_kind(typed: str | None, runner: str | None) -> str:
    if kind := known_gpu(typed, runner):
        return kind
    seen = f"The runner {runner} does not name its GPU." if runner else "A dry run needs a kind of GPU."
    raise Refusal(f"{seen} Give --gpu, one of: {', '.join(gpus())}.", "runner")


def usual_batch_tokens(kind: str) -> int:
    """vLLM's default for max-num-batched-tokens."""
    return 16_384 if gpus()[kind].memory_gib >= 160 else 8192
