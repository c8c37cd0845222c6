"""What agentbench needs to know of a format of traces or logs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agentbench.core.scenario import Scenario
from agentbench.workload.recording import Recording
from agentbench.workload.tally import Tally


@dataclass(frozen=True, slots=True, kw_only=True)
class Format:
    name: str  # for --format
    title: str
    # Whether a file is of it, by one of its first documents or, if that is a list, by its first item.
    recognises: Callable[[dict[str, Any]], bool]
    # All its files, in the order of their paths. A log's reader ends in sessions.recordings.
    read: Callable[[list[Path], Scenario, Tally], Iterator[Recording]]
    is_log: bool  # then it lies in subfolders too, among files of other kinds
