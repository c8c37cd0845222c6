"""A run's summary: its figures, and the findings that say whether to trust them."""

from pathlib import Path
from typing import get_args

from msgspec.structs import replace

from agentbench.core.findings import Level
from agentbench.core.records import WorkerEvent
from agentbench.results.expected import expected_reuse
from agentbench.results.figures import figures
from agentbench.results.folder import SUMMARY, Run, read_run, write_json
from agentbench.results.summary import Summary, as_dict
from agentbench.validity import completion, measurement, replies
from agentbench.validity.acceptance import check_acceptance, observed_info
from agentbench.validity.energy import check_energy
from agentbench.validity.lanes import check_lanes
from agentbench.validity.offload import check_offload, host_proven
from agentbench.validity.workers import check_transfer, check_workers

_RULES = (
    completion.check_completion,
    completion.check_records,
    completion.check_survival,
    check_lanes,
    completion.check_progress,
    check_acceptance,
    check_offload,
    check_transfer,
    measurement.check_failures,
    measurement.check_cuts,
    replies.check_lengths,
    measurement.check_sample_size,
    replies.check_streaming,
    replies.check_text,
    measurement.check_workload,
    replies.check_prompts,
    measurement.check_client,
    measurement.check_counters,
    check_energy,
)
# A point that was left early has no figures to doubt, but these would mean that the miss is not the server's.
_OF_A_MISS = (
    completion.check_completion,
    completion.check_survival,
    replies.check_streaming,
    measurement.check_client,
)


def summarize(run: Run) -> Summary:
    measured, point = figures(run), run.manifest.point
    workers = {event.name: event.info for event in run.events_of(WorkerEvent)}
    findings = list(check_workers(point, workers, info)) if (info := observed_info(run)) else []
    findings += (
        found for rule in (_OF_A_MISS if run.left_early else _RULES) for found in rule(run, measured)
    )
    findings.sort(key=lambda found: get_args(Level).index(found.level))
    dry = bool(point.dry or (run.server and run.server.dry))
    valid = all(found.level != "error" for found in findings)
    if measured.slo and measured.slo.met and not valid:
        measured = replace(measured, slo=replace(measured.slo, met=None))
    return Summary(
        simulated=run.manifest.simulated or dry or bool(run.server and run.server.simulated),
        dry=dry,
        valid=valid,
        point=point,
        findings=findings,
        figures=measured,
        expected_cache=expected_reuse(run, measured.cache),
        host_tier_proven=host_proven(run, measured),
        traces=run.manifest.traces,
    )


def write_summary(folder: Path) -> Summary:
    write_json(folder / SUMMARY, as_dict(summary := summarize(read_run(folder))))
    return summary
