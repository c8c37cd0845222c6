"""What the command line picks from a config, or changes in it."""

from dataclasses import dataclass, field
from pathlib import Path

from agentbench.core.point import RequestOptions
from agentbench.core.scenario import Scenario
from agentbench.sweep.golden import Drafting
from agentbench.sweep.grid import Grid
from agentbench.sweep.scenarios import load_scenario


@dataclass(frozen=True, slots=True, kw_only=True)
class Choices:
    keys: tuple[str, ...] = ()
    grid: Grid = field(default_factory=Grid)
    drafting: Drafting = field(default_factory=Drafting)
    request: RequestOptions = field(default_factory=RequestOptions)
    runners: Path | None = None
    scenario: str | None = None
    traces: str | None = None
    duration_s: float | None = None
    budgets_gb: tuple[float, ...] = ()  # these two only where several are given, and so make an axis
    draft_lengths: tuple[int, ...] = ()
    verified: bool = False  # for an accuracy run
    reviewing: bool = False  # keep a refused point, which gets a finding beside the verdicts on the rest

    def load_scenario(self, default: str) -> Scenario:
        """For points that come from no config."""
        return load_scenario(self.scenario, default, traces=self.traces, duration_s=self.duration_s)
