"""Loads a scenario file and applies the flags that override it."""

from pathlib import Path

from msgspec.structs import replace

from agentbench.core.errors import InputError
from agentbench.core.files import find_settings, user_path
from agentbench.core.scenario import MAX_SECONDS, Scenario
from agentbench.core.yaml_file import read_yaml
from agentbench.workload.source import HUB


def load_scenario(
    name_or_path: str | None, default: str, *, traces: str | None = None, duration_s: float | None = None
) -> Scenario:
    path = find_settings(name_or_path or default, "scenarios", "scenario")
    scenario = read_yaml(path, Scenario)
    if traces is not None and scenario.isl:
        raise InputError(f"The scenario {path.stem} has fixed lengths, and takes no --traces.")
    if traces is None:
        traces = source_beside(scenario.traces, path.parent)
    if traces == "":
        raise InputError("The path of the traces is empty. Give a folder, a JSONL file or hf://OWNER/NAME.")
    if duration_s is not None and not 0 < duration_s <= MAX_SECONDS:
        raise InputError(f"--duration must be above 0 and at most {MAX_SECONDS:,} seconds.")
    return replace(
        scenario, name=scenario.name or path.stem, traces=traces, duration_s=duration_s or scenario.duration_s
    )


def source_beside(traces: str | None, folder: Path) -> str | None:
    """A path in a file counts from that file's folder."""
    return traces if not traces or traces.startswith(HUB) else str(folder / user_path(traces))
