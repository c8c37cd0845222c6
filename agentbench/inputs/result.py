"""One point's result, whether we measured it or somebody published it."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from agentbench.core.records import Manifest
from agentbench.core.terms import NO_TERMS, Terms
from agentbench.inputs.detail import Detail
from agentbench.results.calls import Arrivals, Calls
from agentbench.results.summary import Figures, Summary, Throughput

Kind = Literal["argument", "variable", "version", "server", "label", "workload"]
# A kind is absent where nothing of it is known, as with the arguments of an attached server.
Settings = dict[Kind, dict[str, str]]


@dataclass(frozen=True, slots=True)
class Records:
    manifest: Manifest
    calls: Calls
    arrivals: Arrivals
    detail: Detail | None  # only for a report


class Result(Summary, frozen=True, kw_only=True, eq=False):
    source: str  # a short name for the RUN that it was found under
    sweep: Path  # the folder that holds its folder, or its published file
    place: str  # what it is called there
    span_throughput: Throughput  # by InferenceX's formula
    dram_gb: float | None
    settings: Settings
    records: Records | None  # None for a published or a predicted result
    caveats: tuple[str, ...] = ()  # of a forecast or another tool's result: what bends it
    terms: Terms = NO_TERMS  # of a forecast
    invocation: tuple[str, ...] = ()  # the arguments of the `run` that measured it, or that would
    tool: str | None = None  # that measured it, if we read another's requests

    @property
    def published(self) -> bool:
        """Or otherwise measured by somebody else."""
        return not (self.records or self.predicted)

    @property
    def origin(self) -> str:
        """Figures of different origins say nothing of each other."""
        return "dry" if self.dry else "simulated" if self.simulated else "real"

    @property
    def marks(self) -> list[str]:
        """What must be said wherever its figures stand."""
        marks = {"INVALID": not (self.valid or self.left_early), "LEFT EARLY": self.left_early}
        marks |= {name: getattr(self, name) for name in ("simulated", "dry", "predicted")}
        foreign = (self.tool, "unproven", "unpaired") if self.tool else ("published",)
        marks |= dict.fromkeys(foreign, self.published)
        return [mark for mark, applies in marks.items() if applies]

    def figures_beside(self, published: bool) -> Figures:
        return replace(self.figures, throughput=self.span_throughput) if published else self.figures


def any_published(results: Iterable[Result]) -> bool:
    return any(result.published for result in results)
