"""What agentbench and the plugin tell each other: settings, reports in the log, and virtual calls."""

import json
import os
import sys
from functools import cache
from typing import Any

import msgspec

PACKAGE = "agentbench_dry"
SETTINGS = "AGENTBENCH_DRY"
_MARK = "agentbench-dry: "


class Gpu(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, rename="kebab"):
    name: str
    memory_gib: float
    compute_units: int
    gpus_per_node: int
    capability: tuple[int, int]
    rocm_arch: str | None = None
    kernel_system: str | None = None  # its name in aiconfigurator-core


class DrySettings(msgspec.Struct, frozen=True, kw_only=True):
    gpu: Gpu
    costs: dict[str, float]  # the fields of Profile.costs
    folder: str  # for what the plugin has to build


class WorkerSizes(msgspec.Struct, frozen=True, kw_only=True, tag="sizes"):
    """Of one engine. Bytes are those of each GPU."""

    weights_bytes: int
    kv_bytes: int
    reserve_bytes: int | None  # our estimate of what is neither. None: an argument sets the cache's size
    gpu_blocks: int
    gpu_tokens: int
    host_tokens: int | None
    host_bytes: int | None  # where no server tells them
    block_tokens: list[int]  # of each kind of layer
    span_tokens: int  # of a block of full attention, over all DCP ranks
    hit_unit_tokens: int  # of a GPU hit
    max_model_len: int
    max_num_seqs: int
    max_batched_tokens: int


class Failure(msgspec.Struct, frozen=True, tag="failure"):
    refused: bool  # by vLLM or LMCache, as on a node. Otherwise the stand-in may be at fault
    message: str


class VirtualRequest(msgspec.Struct, frozen=True, array_like=True):
    """A request on the virtual clock."""

    number: int
    engine: int
    arrival_s: float
    strands: tuple[tuple[int, int], ...]  # its prompt begins with so many tokens of each
    prompt_tokens: int
    output_tokens: int


class RequestState(msgspec.Struct, array_like=True):
    number: int
    first_token_s: float | None = None
    end_s: float | None = None
    gpu_tokens: int = 0
    host_tokens: int = 0
    output_tokens: int = 0
    preemptions: int = 0


class Advance(msgspec.Struct, frozen=True):
    calls: list[VirtualRequest]
    until_s: float | None


class Advanced(msgspec.Struct, frozen=True):
    now_s: float | None  # None: nothing is left to happen
    ended: list[RequestState]


class StandInError(Exception):
    """A launch that the stand-in cannot judge."""


class OutOfMemory(Exception):
    """What a GPU would certainly run into."""


def estimated_reserve_bytes(batch_tokens: int, hidden_size: int) -> int:
    """Activations, CUDA graphs and communication buffers, which only a GPU can profile. Round figures."""
    return 3 * 2**30 + 48 * batch_tokens * hidden_size


@cache
def settings() -> DrySettings:
    return msgspec.json.decode(os.environ[SETTINGS], type=DrySettings)


def report(what: WorkerSizes | Failure) -> None:
    sys.stderr.write(f"\n{_MARK}{json.dumps(msgspec.to_builtins(what))}\n")
    sys.stderr.flush()


def reports(log: str) -> list[Any]:
    """A line that another process wrote into is passed over."""
    found = []
    for line in log.splitlines():
        try:
            found.append(msgspec.json.decode(line.partition(_MARK)[2], type=WorkerSizes | Failure))
        except msgspec.DecodeError:
            continue
    return found
