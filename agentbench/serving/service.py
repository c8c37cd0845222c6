"""A program that serves, as it is to be started."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from agentbench.core.addresses import LOOPBACK


@dataclass(frozen=True, slots=True)
class Site:
    """What differs from one launch of a point to the next. The defaults stand in for a plan."""

    host: str = LOOPBACK
    folder: Path = Path("POINT_FOLDER")
    port: int = 8000
    sidecar_port: int = 5555
    sidecar_http_port: int = 8080


@dataclass(frozen=True, slots=True)
class Service:
    name: str
    title: str  # for messages
    command: list[str]
    host: str
    port: int
    health_path: str
    env: dict[str, str] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)  # to write into the folder first


def as_flags(values: dict[str, Any]) -> list[str]:
    arguments = []
    for name, value in values.items():
        if value is True:
            arguments.append(f"--{name}")
        elif value is not None and value is not False:
            text = json.dumps(value, separators=(",", ":")) if isinstance(value, dict) else str(value)
            arguments += (f"--{name}", text)
    return arguments
