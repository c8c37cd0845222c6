"""Loads a scenario file and applies the flags that override it."""

from msgspec.structs import replace

from agentbench.core.errors import InputError
from agentbench.core.files import find_settings, read_yaml, user_path
from agentbench.core.scenario import MAX_SECONDS, Scenario
from agentbench.workload.corpus import HUB


def load_scenario(
    name_or_path: str | None, default: str, *, traces: str | None = None, duration_s: float | None = None
) -> Scenario:
    path = find_settings(name_or_path or default, "scenarios", "scenario")
    scenario = read_yaml(path, Scenario)
    if traces is None and scenario.traces and not scenario.traces.startswith(HUB):
        traces = str(path.parent / user_path(scenario.traces))
    if traces == "":
        raise InputError("The path of the traces is empty. Give a folder, a JSONL file or hf://OWNER/NAME.")
    if duration_s is not None and not 0 < duration_s <= MAX_SECONDS:
        raise InputError(f"--duration must be above 0 and at most {MAX_SECONDS:,} seconds.")
    return replace(
        scenario,
        name=scenario.name or path.stem,
        traces=traces or scenario.traces or None,
        duration_s=duration_s or scenario.duration_s,
    )
