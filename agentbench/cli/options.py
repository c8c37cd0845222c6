"""Flags that several commands share, and reading their values as people type them."""

import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

from typer import Option

from agentbench.core.errors import InputError, choices_hint

if TYPE_CHECKING:
    from agentbench.sweep.grid import Grid
    from agentbench.sweep.speculation import Drafting

MAX_CONC, MAX_RANKS, MAX_DRAFT_TOKENS = 16_384, 1024, 64
DEFAULT_SEED = 42
_DRAM_RANGE_GB = (0.001, 1e6)

T = TypeVar("T")

Scenario = Annotated[
    str | None, Option(metavar="NAME|FILE", help="agentic-coding, smoke, demo, cpu, or a file of your own.")
]
Seed = Annotated[int, Option(metavar="N", help="Fixes the generated traces and where each lane starts.")]
Json = Annotated[bool, Option("--json", help="Print JSON instead of text.")]
Profile = Annotated[
    str | None, Option(metavar="NAME|FILE", help="The simulator's costs: node, demo or a file.")
]
Tp = Annotated[int | None, Option(min=1, max=MAX_RANKS, metavar="N", help="Tensor-parallel size.")]
DramGb = Annotated[
    float | None, Option(metavar="GB", help="Host memory for KV: decimal GB, all ranks together.")
]
LazyOffload = Annotated[bool, Option("--lazy-offload", help="vllm-simple stores only what the GPU evicts.")]
DraftTokens = Annotated[
    int | None, Option(min=0, max=MAX_DRAFT_TOKENS, metavar="K", help="Speculate, at the golden acceptance.")
]
SpecMethod = Annotated[str | None, Option(metavar="NAME", help="vLLM's method. Default: the golden curve's.")]
DraftModel = Annotated[
    str | None, Option(metavar="NAME", help="The draft model, where the method needs one.")
]
DraftSampleMethod = Annotated[
    str | None, Option(metavar="greedy|probabilistic", help="How drafts are drawn.")
]
AcceptanceLength = Annotated[
    float | None, Option(metavar="LENGTH", help="For a model with no curve. Marks the point as not golden.")
]
ModelPrefix = Annotated[str | None, Option(metavar="NAME", help="Whose golden curve to use, such as dsv4.")]
Thinking = Annotated[str, Option(metavar="on|off", help="Which of a model's golden curves to use.")]
Golden = Annotated[Path | None, Option(metavar="DIR", help="A folder of golden curves of your own.")]


def read_grid(
    conc: str, tp: int | None, dcp: str | None, offload: str | None, dram_gb: float | None, lazy: bool
) -> "Grid":
    from agentbench.core.point import CONNECTORS
    from agentbench.sweep.grid import Grid

    low_gb, high_gb = _DRAM_RANGE_GB
    if dram_gb is not None and not (math.isfinite(dram_gb) and low_gb <= dram_gb <= high_gb):
        raise InputError(f"--dram-gb must be from {low_gb} to {high_gb:,.0f}. For no offload, leave it out.")
    return Grid(
        conc=_list("--conc", conc, lambda text: _count("--conc", text, MAX_CONC)),
        tp=tp,
        dcp=_list("--dcp", dcp, lambda text: _count("--dcp", text, MAX_RANKS)),
        offload=_list("--offload", offload, lambda text: _choice("--offload", text, *CONNECTORS)),
        dram_gb=dram_gb,
        lazy_offload=lazy,
    )


def read_drafting(
    draft_tokens: int | None,
    method: str | None,
    draft_model: str | None,
    sample_method: str | None,
    acceptance_length: float | None,
    model_prefix: str | None,
    thinking: str,
    golden: Path | None,
) -> "Drafting":
    from agentbench.sweep.speculation import Drafting

    return Drafting(
        draft_tokens=draft_tokens,
        method=method and method.strip().lower(),
        draft_model=draft_model,
        draft_sample_method=sample_method
        and _choice("--draft-sample-method", sample_method, "greedy", "probabilistic"),
        acceptance_length=acceptance_length,
        model_prefix=model_prefix and model_prefix.strip(),
        thinking=_choice("--thinking", thinking, "on", "off") == "on",
        golden=golden,
    )


def _list(flag: str, typed: str | None, read: Callable[[str], T]) -> tuple[T, ...]:
    if typed is None:
        return ()
    values = tuple(map(read, typed.replace(",", " ").split()))
    if not values:
        raise InputError(f"{flag} is empty. Give values with commas between them.")
    if len(set(values)) < len(values):
        raise InputError(f"{flag} has a value twice. Give each once.")
    return values


def _count(flag: str, text: str, limit: int) -> int:
    # No leading zero, which would read the thousands in 1,024 as the values 1 and 24.
    if not re.fullmatch(r"[1-9][0-9]{0,8}", text) or int(text) > limit:
        raise InputError(f"{flag} takes whole numbers from 1 to {limit}, such as 1,8; {text} is not one.")
    return int(text)


def _choice(flag: str, typed: str, *choices: str) -> str:
    value = typed.strip().lower().replace("_", "-")
    if value not in choices:
        raise InputError(f"{flag} has no value {typed}. {choices_hint(value, choices)}")
    return value
