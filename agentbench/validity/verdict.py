"""A run's summary: its figures, and the findings that say whether to trust them."""

from pathlib import Path
from typing import Any

import msgspec

from agentbench.core.records import FORMAT, WorkerEvent
from agentbench.results.expected import expected_reuse
from agentbench.results.folder import SUMMARY, Run, read_run, write_json
from agentbench.results.metrics import figures
from agentbench.validity.acceptance import check_acceptance, observed_info
from agentbench.validity.completion import check_completion, check_progress, check_survival
from agentbench.validity.measurement import (
    check_client,
    check_counters,
    check_requests,
    check_text,
    check_workload,
)
from agentbench.validity.offload import check_offload, host_proven
from agentbench.validity.workers import check_transfer, check_workers

_RULES = (
    check_completion,
    check_survival,
    check_progress,
    check_acceptance,
    check_offload,
    check_transfer,
    check_requests,
    check_text,
    check_workload,
    check_client,
    check_counters,
)
_LEVELS = ("error", "warning", "unknown")


def summarize(run: Run) -> dict[str, Any]:
    measured, point = figures(run), run.manifest.point
    workers = {event.name: event.info for event in run.events_of(WorkerEvent)}
    findings = list(check_workers(point, workers, info)) if (info := observed_info(run)) else []
    findings += (found for rule in _RULES for found in rule(run, measured))
    findings.sort(key=lambda found: _LEVELS.index(found.level))
    dry = bool(point.dry or (run.server and run.server.dry))
    return {
        "format": FORMAT,
        "simulated": run.manifest.simulated or dry or bool(run.server and run.server.simulated),
        "dry": dry,
        "valid": all(found.level != "error" for found in findings),
        "point": point.labels(),
        "findings": msgspec.to_builtins(findings),
        **measured,
        "expected_cache": expected_reuse(run, measured["cache"]),
        "host_tier_proven": host_proven(run, measured),
        "traces": msgspec.to_builtins(run.manifest.traces),
    }


def write_summary(folder: Path) -> dict[str, Any]:
    write_json(folder / SUMMARY, summary := summarize(read_run(folder)))
    return summary
