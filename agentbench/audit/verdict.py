"""A run's summary: its figures, and the findings that say whether to trust them."""

from typing import Any

import msgspec

from agentbench.audit.acceptance import check_acceptance
from agentbench.audit.course import check_course, check_progress, check_survival
from agentbench.audit.labels import check_labels
from agentbench.audit.measurement import (
    check_client,
    check_counters,
    check_requests,
    check_text,
    check_workload,
)
from agentbench.core.point import Point
from agentbench.core.records import FORMAT
from agentbench.results.folder import Run
from agentbench.results.metrics import figures

_RULES = (
    check_course,
    check_survival,
    check_progress,
    check_acceptance,
    check_requests,
    check_text,
    check_workload,
    check_client,
    check_counters,
)
_LEVELS = ("error", "warning", "unknown")


def summarize(run: Run) -> dict[str, Any]:
    measured, point = figures(run), run.manifest.point
    findings = list(check_labels(point, run.account)) if run.account else []
    findings += (found for rule in _RULES for found in rule(run, measured))
    findings.sort(key=lambda found: _LEVELS.index(found.level))
    return {
        "format": FORMAT,
        "simulated": run.manifest.simulated or bool(run.account and run.account.simulated),
        "valid": all(found.level != "error" for found in findings),
        "point": _labels(point),
        "findings": msgspec.to_builtins(findings),
        **measured,
        "traces": msgspec.to_builtins(run.manifest.traces),
    }


def _labels(point: Point) -> dict[str, Any]:
    names = "name key model scenario conc gpus tp pp ep dp_attn dcp pcp offload dram_gb spec_decoding"
    speculation = point.speculation
    return {
        **{name: getattr(point, name) for name in names.split()},
        "draft_tokens": speculation.draft_tokens if speculation else None,
        "acceptance_length": speculation.acceptance_length if speculation else None,
        "variant": point.variant,
        "repeat": point.repeat,
    }
