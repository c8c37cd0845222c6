"""runners.yaml: each runner's nodes, InferenceX's rule for their host memory, and their Slurm settings."""

from fractions import Fraction
from functools import cached_property
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta

from agentbench.core.errors import InputError, Refusal, choices_hint
from agentbench.core.point import BYTES_PER_GB
from agentbench.core.terms import NO_TERMS, Price, Terms
from agentbench.core.yaml_file import read_yaml
from agentbench.sweep.schema import SlurmKeys

_MOST_MIB = 2_861_022  # InferenceX's 3 TB a server
_Mebibytes = Annotated[int, Meta(ge=1, le=10**10)]
_Gpus = Annotated[int, Meta(ge=1, le=1024)]


class Hardware(msgspec.Struct, frozen=True, rename="kebab"):
    available_cpu_dram_mib: _Mebibytes
    gpus_per_node: _Gpus
    gpu_hour_price: Price | None = None
    dram_gb_hour_price: Price | None = None


class _Cluster(msgspec.Struct, rename="kebab"):
    available_cpu_dram_mib: _Mebibytes | None = None
    gpus_per_node: _Gpus | None = None


class _Runners(msgspec.Struct):
    labels: dict[str, list[str]] = {}
    hardware: dict[str, Hardware] = {}
    clusters: dict[str, _Cluster] = {}  # InferenceX's later form, whose names lack `cluster:`
    slurm: dict[str, SlurmKeys | None] = {}


class Runners:
    """Read only when a row needs it."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @cached_property
    def _file(self) -> _Runners:
        return read_yaml(self.path, _Runners) if self.path.is_file() else _Runners()

    @cached_property
    def hardware(self) -> dict[str, Hardware]:
        return self._file.hardware | {
            f"cluster:{name}": Hardware(one.available_cpu_dram_mib, one.gpus_per_node)
            for name, one in self._file.clusters.items()
            if one.available_cpu_dram_mib and one.gpus_per_node
        }

    @property
    def labels(self) -> dict[str, list[str]]:
        """The names of each runner's nodes."""
        return self._file.labels

    def node(self, runner: str | None) -> Hardware:
        if runner is None or not self.path.is_file():
            raise Refusal(
                "dram-utilization needs the entry's runner, and a runners.yaml beside the config or "
                "--runners FILE. Or state dram-gb instead.",
                "dram-utilization",
            )
        nodes = self.hardware
        if runner not in nodes:
            raise Refusal(
                f"{self.path} has no hardware for {runner}. {choices_hint(runner, nodes)}", "runner"
            )
        return nodes[runner]

    def gpus_per_node(self, runner: str | None) -> int | None:
        node = self.hardware.get(runner or "")
        return node.gpus_per_node if node else None

    def prices(self, runner: str | None) -> Terms:
        node = self.hardware.get(runner) if runner else None
        return (
            Terms(gpu_hour_price=node.gpu_hour_price, dram_gb_hour_price=node.dram_gb_hour_price)
            if node
            else NO_TERMS
        )

    def slurm(self, runner: str | None) -> SlurmKeys:
        """Slurm's own defaults serve where the file names no runner for it."""
        known = self._file.slurm
        if runner is None and len(known) == 1:
            (runner,) = known
        if known and runner not in known:
            seen = f"{self.path} has no slurm settings for {runner or 'an entry without a runner'}."
            raise Refusal(f"{seen} {choices_hint(runner or '', known)}", "runner")
        return known.get(runner or "") or SlurmKeys()


def limit_gb(node: Hardware, gpus: int) -> float:
    """The most that so many GPUs of one node may use."""
    return min(node.available_cpu_dram_mib, _MOST_MIB) * 2**20 * gpus / node.gpus_per_node / BYTES_PER_GB


def budget_gb(node: Hardware, utilization: float, gpus: int, *, multinode: bool) -> int:
    """Whole decimal GB, in proportion to the GPUs used. For multinode: one prefill worker's, on each node."""
    per_node = node.gpus_per_node
    if multinode and per_node % gpus and gpus % per_node:
        raise InputError(
            f"A prefill worker's {gpus} GPUs neither divide nor fill nodes of {per_node}. Change tp."
        )
    if not multinode and gpus > per_node:
        raise InputError(
            f"The row needs {gpus} GPUs, and the runner's node has {per_node}. Change tp or runner."
        )
    # Fractions, since 0.8 as a float would put some budgets one GB low.
    share = Fraction(str(utilization)) * Fraction(min(gpus, per_node), per_node)
    gigabytes = int(min(node.available_cpu_dram_mib, _MOST_MIB) * 2**20 * share / BYTES_PER_GB)
    if not gigabytes:
        raise Refusal("The budget is below 1 GB. Raise dram-utilization.", "dram-utilization")
    return gigabytes
