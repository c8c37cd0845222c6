"""Energy from the readings of GPU power: which GPUs are the point's, and what they drew over a time."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from agentbench.core.groups import grouped
from agentbench.core.records import GpuPower, PowerReading
from agentbench.results.columns import Floats
from agentbench.results.folder import Run
from agentbench.results.summary import Energy, Throughput

MAX_GAP_S = 3.0  # InferenceX's
_GAP_SHARE = 0.01  # of a long window, so that an hour can do with an exporter's usual 30 s
_HELD_MIB = 4096  # above what a driver and a few idle contexts take
_MAX_WATTS = 10_000  # beyond it lie the tools' marks for no value, such as 0xFFFF


class NoEnergy(Exception):
    """Why the readings give no figure, and what to do."""


@dataclass(frozen=True, slots=True)
class Draw:
    """Of the point's GPUs together, in straight lines between these times."""

    gpus: list[str]
    times_s: Floats
    watts: Floats

    @property
    def joules(self) -> float:
        return float((np.diff(self.times_s) * (self.watts[1:] + self.watts[:-1]) / 2).sum())


def energy(run: Run, window: tuple[float, float] | None, throughput: Throughput) -> Energy | None:
    if not (window and run.power):
        return None
    try:
        draw = window_draw(run, *window)
    except NoEnergy:
        return None
    watts = draw.joules / (window[1] - window[0])
    return Energy(
        source=run.power[0].source,
        gpus=len(draw.gpus),
        gpu_ids=draw.gpus,
        watts=watts,
        watts_per_gpu=watts / len(draw.gpus),
        joules=draw.joules,
        joules_per_output_token=watts / throughput.output_tps if throughput.output_tps else None,
        joules_per_total_token=watts / throughput.total_tps if throughput.total_tps else None,
    )


def window_draw(run: Run, start_s: float, end_s: float) -> Draw:
    return draw_between(run, start_s, end_s, max(MAX_GAP_S, _GAP_SHARE * (end_s - start_s)))


def draw_between(run: Run, start_s: float, end_s: float, max_gap_s: float) -> Draw:
    """Raises NoEnergy."""
    if run.manifest.simulated or (run.server and (run.server.simulated or run.server.dry)):
        raise NoEnergy("The server is simulated, so no GPU's power is its own.", "")
    during = [reading for reading in run.power if not reading.before_launch]
    inside = [reading for reading in during if start_s <= reading.t_s <= end_s]
    if not any(reading.gpus for reading in inside):
        raise NoEnergy(f"No GPU power was read in the window{_last_error(run.power)}.")
    own, curves = _own_gpus(run, inside), []
    by_gpu = grouped(((one, gpu) for one in during for gpu in one.gpus), lambda pair: pair[1].id)
    for name in own:
        times_s, watts = np.array(list(_fresh(by_gpu[name])), np.float64).reshape(-1, 2).T
        _check_gaps(name, times_s, start_s, end_s, max_gap_s, inside)
        curves.append((times_s, watts))
    every_s = np.unique(np.concatenate([[start_s, end_s], *(t.clip(start_s, end_s) for t, _ in curves)]))
    return Draw(own, every_s, np.sum([np.interp(every_s, *curve) for curve in curves], axis=0))


def _own_gpus(run: Run, inside: list[PowerReading]) -> list[str]:
    """An engine fills its GPUs' memory. That tells them apart where their numbers, which vary, do not."""
    if not (wanted := run.manifest.point.gpus):
        raise NoEnergy("The point's GPUs cannot be counted, so neither can their power.", "Give --tp.")
    listed = [gpu for reading in inside for gpu in reading.gpus]
    partitioned = {gpu.id for gpu in listed if gpu.partitioned}
    own = {gpu.id for gpu in listed if gpu.used_mib is None or _is_held(gpu)} | partitioned
    before = next((reading for reading in run.power if reading.before_launch), None)
    if before:
        own -= {gpu.id for gpu in before.gpus if _is_held(gpu)} - partitioned
    if before and before.devices and len(own) > wanted:  # a neighbour has come since
        uuids = tuple(name for name in before.devices if not name.isdigit())
        own &= {g.id for n, g in enumerate(before.gpus) if str(n) in before.devices or g.id.startswith(uuids)}
    if own & partitioned:
        raise NoEnergy("A GPU is partitioned, as by MIG, and power is reported only for the whole of it.", "")
    if len(own) != wanted:
        how = "have come into use since its launch" if before else "are in use"
        seen = f"The point has {wanted} GPUs, but {len(own)} of the {len({g.id for g in listed})} read {how}"
        narrow = "Have the node alone, or give a DCGM exporter of only its GPUs (-d g:0-3) as --metrics-url."
        raise NoEnergy(f"{seen}{_last_error(inside)}.", narrow if len(own) > wanted else None)
    return sorted(own)


def _is_held(gpu: GpuPower) -> bool:
    return (gpu.used_mib or 0) >= _HELD_MIB


def _fresh(readings: list[tuple[PowerReading, GpuPower]]) -> Iterator[tuple[float, float]]:
    """An exporter repeats a value until DCGM has another, also if DCGM has hung. Its first is of any age."""
    last = readings[0][1].watts
    for reading, gpu in readings:
        if gpu.watts and 0 < gpu.watts < _MAX_WATTS and (reading.source != "dcgm" or gpu.watts != last):
            yield reading.t_s, gpu.watts
        last = gpu.watts


def _check_gaps(
    name: str, times_s: Floats, start_s: float, end_s: float, max_gap_s: float, inside: list[PowerReading]
) -> None:
    within_s = times_s[(start_s <= times_s) & (times_s <= end_s)]
    gap_s = float(np.diff([start_s, *within_s, end_s]).max())
    if gap_s > max_gap_s:
        seen = f"had no new reading of power for {gap_s:.1f} s, and {max_gap_s:.3g} s are allowed"
    elif len(within_s) < 2:
        seen = "had under two readings of power in the window"
    else:
        return
    remedy = "Start the exporter with -c 1000" if inside[0].source == "dcgm" else "See what holds up the tool"
    raise NoEnergy(f"GPU {name} {seen}{_last_error(inside)}.", f"{remedy}, or raise --duration.")


def _last_error(readings: list[PowerReading]) -> str:
    failed = next((reading for reading in reversed(readings) if reading.error), None)
    return f" ({failed.url or failed.source}: {failed.error})" if failed else ""
