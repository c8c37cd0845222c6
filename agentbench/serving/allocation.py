"""The nodes of the Slurm job that we run in."""

import os
import re
import socket
import subprocess

from agentbench.core.addresses import is_loopback
from agentbench.core.errors import InputError
from agentbench.core.service import SlurmNode

_TIMEOUT_S = 60


class SlurmError(InputError):
    """One of Slurm's commands failed."""


def ask_slurm(*command: str) -> str:
    # A user's defaults, such as SQUEUE_PARTITION, would hide our jobs, which would then pass for ended.
    env = {name: value for name, value in os.environ.items() if not name.startswith(("SQUEUE_", "SCANCEL_"))}
    try:
        # In a session of its own, so that Ctrl-C reaches us alone.
        done = subprocess.run(
            command, env=env, capture_output=True, text=True, timeout=_TIMEOUT_S, start_new_session=True
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise SlurmError(f"`{command[0]}` cannot be run: {error}. Is this a Slurm cluster?") from None
    if done.returncode:
        raise SlurmError(f"`{command[0]}` failed: {done.stderr.strip()}")
    return done.stdout


def allocated_nodes() -> tuple[SlurmNode, ...]:
    """Empty outside a job."""
    if not (listed := os.getenv("SLURM_JOB_NODELIST")):
        return ()
    lines = ask_slurm("scontrol", "--oneliner", "show", "node", listed)
    nodes = []
    for name, address in re.findall(r"(?m)^NodeName=(\S+).*? NodeAddr=(\S+)", lines):
        try:
            nodes.append(SlurmNode(name, socket.gethostbyname(address)))
        except OSError as error:
            raise InputError(f"The address of the node {name}, {address}, is unknown: {error}.") from None
    if len({is_loopback(node.address) for node in nodes}) > 1:
        named = ", ".join(f"{node.name} is {node.address}" for node in nodes)
        raise InputError(f"Other nodes cannot reach a loopback address: {named}. Fix /etc/hosts or NodeAddr.")
    return tuple(sorted(nodes, key=lambda node: node.name != os.getenv("SLURMD_NODENAME")))
