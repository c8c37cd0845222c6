"""Says why a point whose GPUs were to be read has no energy."""

from collections.abc import Iterator

from agentbench.core.findings import Finding, finding
from agentbench.results.energy import NoEnergy, window_draw
from agentbench.results.figures import window_s
from agentbench.results.folder import Run
from agentbench.results.summary import Figures


def check_energy(run: Run, figures: Figures) -> Iterator[Finding]:
    if (run.power or run.manifest.exporter_urls) and not figures.energy and (window := window_s(run)):
        try:
            window_draw(run, *window)
        except NoEnergy as why:
            yield finding("energy-unknown", "warning", *why.args)
