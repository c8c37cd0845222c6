"""A run's summary: its figures, and the findings that say whether to trust them."""

from pathlib import Path
from typing import Any

import msgspec

from agentbench.audit.acceptance import check_acceptance, witnessed
from agentbench.audit.course import check_course, check_progress, check_survival
from agentbench.audit.measurement import (
    check_client,
    check_counters,
    check_requests,
    check_text,
    check_workload,
)
from agentbench.audit.offload import check_offload, host_proven
from agentbench.audit.workers import check_transfer, check_workers
from agentbench.core.records import FORMAT, WorkerEvent
from agentbench.results.expected import expected_reuse
from agentbench.results.folder import SUMMARY, Run, read_run, write_json
from agentbench.results.metrics import figures

_RULES = (
    check_course,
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
    workers = {event.name: event.account for event in run.events_of(WorkerEvent)}
    findings = list(check_workers(point, workers, account)) if (account := witnessed(run)) else []
    findings += (found for rule in _RULES for found in rule(run, measured))
    findings.sort(key=lambda found: _LEVELS.index(found.level))
    dry = bool(point.dry or (run.account and run.account.dry))
    return {
        "format": FORMAT,
        "simulated": run.manifest.simulated or dry or bool(run.account and run.account.simulated),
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
