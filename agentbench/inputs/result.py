"""One point's result, whether we measured it or somebody published it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from agentbench.core.point import Point
from agentbench.core.records import Manifest
from agentbench.inputs.detail import Detail
from agentbench.results.calls import Arrivals, Calls

Kind = Literal["argument", "variable", "version", "server", "label", "workload"]
# A kind is absent where nothing of it is known, as with the arguments of an attached server.
Settings = dict[Kind, dict[str, str]]


@dataclass(frozen=True, slots=True, kw_only=True)
class Records:
    manifest: Manifest
    calls: Calls
    arrivals: Arrivals
    detail: Detail | None  # only for a report


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Result:
    source: str  # a short name for the RUN that it was found under
    sweep: Path  # the folder that holds its folder, or its published file
    place: str  # what it is called there
    point: Point
    summary: dict[str, Any]
    span_throughput: dict[str, float | None]  # by InferenceX's formula
    dram_gb: float | None
    settings: Settings
    records: Records | None  # None for a published result

    @property
    def valid(self) -> bool:
        return bool(self.summary["valid"])

    @property
    def simulated(self) -> bool:
        return bool(self.summary["simulated"])

    @property
    def dry(self) -> bool:
        return bool(self.summary["dry"])

    @property
    def origin(self) -> str:
        """Figures of different origins say nothing of each other."""
        return "dry" if self.dry else "simulated" if self.simulated else "real"

    @property
    def offloads(self) -> bool:
        return self.point.offloads

    @property
    def marks(self) -> list[str]:
        """What must be said wherever its figures stand."""
        marks = {"INVALID": not self.valid, "simulated": self.simulated, "dry": self.dry}
        marks["published"] = not self.records
        return [mark for mark, applies in marks.items() if applies]

    def figure(self, metric: str, *, beside_published: bool = False) -> float | None:
        """`metric` is a path in the summary, such as ttft_s.p50."""
        group, name = metric.split(".")
        figures = self.span_throughput if beside_published and group == "throughput" else self.summary[group]
        value: float | None = figures[name]
        return value
