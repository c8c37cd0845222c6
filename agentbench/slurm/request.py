"""What Slurm is asked for: a launch's nodes, GPUs, time and container, from its runner's settings."""

import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agentbench.core.errors import InputError, Refusal
from agentbench.core.point import SIMULATOR
from agentbench.core.workers import node_count
from agentbench.runner.plan import estimate_s
from agentbench.sweep.args import as_text
from agentbench.sweep.planned import Planned, located
from agentbench.sweep.runners import Runners
from agentbench.sweep.templates import fill

CONTAINER = "agentbench-JOB_ID"
_TIME_MARGIN, _SPARE_MINUTES = 1.5, 30
_OWNED = "job-name nodes output error array export wrap chdir signal requeue time wait test-only clusters"


@dataclass(frozen=True, slots=True)
class JobRequest:
    planned: list[Planned]
    options: dict[str, Any]  # sbatch's
    container: tuple[str, ...]  # srun's


def request_for(
    planned: list[Planned], runners: Runners, out: Path, measure_s: float | None = None
) -> JobRequest:
    """`measure_s` stands in for the windows, where the points have none."""
    point = planned[0].point
    is_real = point.engine != SIMULATOR
    with located(planned[0].locate, "runner"):
        settings, nodes = runners.slurm(point.runner), node_count(point)
        node_gpus = runners.gpus_per_node(point.runner)
        # Workers are placed by their GPUs' numbers, which are alike on every node only if we have all.
        gpus = (point.node_gpus if nodes > 1 else point.gpus) or 1
        if node_gpus and gpus > node_gpus:
            raise Refusal(f"The row needs {gpus} GPUs, and the runner's node has {node_gpus}. Change tp.")
    place = f"{runners.path}: slurm: {point.runner}:"
    try:
        variables = {"gpus": gpus, "nodes": nodes} | ({"image": point.image} if point.image else {})
        image = fill(settings.container_image, variables, ("container-image",))
        usual = {
            "partition": settings.partition,
            "account": settings.account,
            "time": _minutes(settings.time_limit, planned, measure_s),
            "nodes": nodes,
            "ntasks-per-node": 1,
            "gpus-per-node": is_real and ":".join(filter(None, (settings.gpu_type, str(gpus)))),
            # A neighbour's load would be inside the latencies, and the host tier takes most of the memory.
            "exclusive": True,
            "mem": "0",
        }
        options = _options(usual, fill(settings.options, variables, ("options",)))
    except InputError as error:
        raise InputError(f"{place} {error}") from None
    # By name, so that a node's steps share one container, as a worker and its sidecar must.
    mounts = ",".join((f"{out}:{out}", *settings.container_mounts))
    container = f"--container-image={image}", f"--container-name={CONTAINER}", f"--container-mounts={mounts}"
    return JobRequest(planned, options, container if image and is_real else ())


def _options(usual: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    given = {name.lstrip("-").replace("_", "-"): value for name, value in given.items()}
    for name in given:
        if name in _OWNED.split() or not re.fullmatch(r"[a-z][a-z-]+", name):
            raise InputError(f"options cannot hold {name}. Use long flags of sbatch, but none of: {_OWNED}.")
    every = (usual | given).items()
    kept = {k: v is True or as_text(v) for k, v in every if v is not None and v is not False}
    if not all(value is True or value.isprintable() for value in kept.values()):
        raise InputError("a value holds a line break or another control character. Remove it.")
    return kept


def _minutes(typed: str | None, planned: list[Planned], measure_s: float | None) -> int:
    parts = [estimate_s(one, loads=not place) for place, one in enumerate(planned)]
    windows_s = sum(part["measure"] for part in parts)
    if not typed:
        total_s = parts[0]["load"] + measure_s if measure_s else sum(sum(part.values()) for part in parts)
        return math.ceil(_TIME_MARGIN * total_s / 60) + _SPARE_MINUTES
    # Slurm reads 4:00 as four minutes, which nobody means here.
    found = re.fullmatch(r"([0-9]{1,6})|(?:([0-9]{1,3})-)?([0-9]{1,4}):([0-9]{2}):([0-9]{2})", typed.strip())
    if not found:
        raise InputError(f"time-limit is {typed}. Write minutes, or [DAYS-]HOURS:MINUTES:SECONDS.")
    whole, days, hours, minutes, seconds = (int(part or 0) for part in found.groups())
    limit = whole + (24 * days + hours) * 60 + minutes + math.ceil(seconds / 60)
    if limit * 60 <= (0 if measure_s else windows_s):
        seen = (
            f"time-limit is {limit} minutes, and the windows of one launch alone take {windows_s / 60:,.0f}"
        )
        raise InputError(f"{seen}. Raise it, or give each point a job with --fresh-server.")
    return limit
