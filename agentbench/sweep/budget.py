"""InferenceX's rule for how much host memory a point may use for KV."""

from fractions import Fraction

from agentbench.core.errors import InputError, Refusal
from agentbench.core.point import BYTES_PER_GB
from agentbench.sweep.runners import Hardware

_MOST_MIB = 2_861_022  # 3 TB a server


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
