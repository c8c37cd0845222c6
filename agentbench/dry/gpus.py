"""The kinds of GPU that a dry run can pretend to have."""

import re
from functools import cache

from agentbench.core.errors import Refusal, choice
from agentbench.core.files import shipped
from agentbench.core.yaml_file import read_yaml
from agentbench.dry.plugin.protocol import Gpu


@cache
def gpus() -> dict[str, Gpu]:
    return read_yaml(shipped("configs/hardware") / "gpus.yaml", dict[str, Gpu])


def gpu_kind(typed: str | None, runner: str | None) -> str:
    """The one that --gpu names, or else the runner's."""
    if typed:
        return choice(typed, gpus(), "--gpu")
    named = gpus().keys() & set(re.split(r"[^a-z0-9]+", (runner or "").lower()))
    if len(named) != 1:
        seen = f"The runner {runner} does not tell its GPU." if runner else "A dry run needs a kind of GPU."
        raise Refusal(f"{seen} Give --gpu, one of: {', '.join(gpus())}.", "runner")
    return named.pop()
