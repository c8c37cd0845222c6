"""What a search has spent, and what its next point would."""

from dataclasses import dataclass, field
from pathlib import Path

from agentbench.core.records import WindowEvent
from agentbench.results.folder import read_run
from agentbench.runner.plan import estimate_s
from agentbench.runner.target import Target
from agentbench.sweep.planned import Planned

# What each later arm is left, so that a first arm cannot spend it all: one point either side of a good guess.
POINTS_KEPT = 2


@dataclass(slots=True)
class Budget:
    most_gpu_hours: float | None
    spent_gpu_hours: float = 0.0
    lead_s: dict[bool, float] = field(
        default_factory=dict
    )  # the longest before a window, by whether it loaded

    def pay(self, folder: Path) -> None:
        run = read_run(folder)
        self.spent_gpu_hours += run.gpu_hours
        loaded = not run.manifest.reused_server
        for window in run.events_of(WindowEvent):
            self.lead_s[loaded] = max(self.lead_s.get(loaded, 0), window.t_s)

    def gpu_hours(self, one: Planned, target: Target, *, loads: bool) -> float:
        """For a whole window. Until a point has shown better, the rest is as `plan` estimates it."""
        usual = estimate_s(one, loads=loads and not target.url)
        usual_s = (
            0.0 if target.simulates(one.point) else usual["load"] + min(usual["warmup"], usual["measure"])
        )
        lead_s = self.lead_s.get(loads, min(self.lead_s.values(), default=usual_s))
        return (lead_s + usual["measure"]) * (one.point.gpus or 1) / 3600

    def allows(self, gpu_hours: float) -> bool:
        return self.most_gpu_hours is None or self.spent_gpu_hours + gpu_hours <= self.most_gpu_hours
