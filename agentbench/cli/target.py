"""From the flags of `run` to its points and their server."""

from dataclasses import replace

import uvloop

from agentbench.cli import values
from agentbench.cli.options import Given
from agentbench.cli.plan import read_stated
from agentbench.core.addresses import LOOPBACK
from agentbench.core.errors import InputError
from agentbench.core.text import tell
from agentbench.runner import target
from agentbench.runner.attach import attach, with_usage_settled
from agentbench.runner.terms import with_terms
from agentbench.serving.dcgm import split_exporters
from agentbench.sweep.choices import Choices
from agentbench.sweep.planned import Planned


def read_sweep(given: Given, choices: Choices) -> target.Sweep:
    terms = values.read_terms(given)
    sweep = _with_exporters(given, choices)
    planned = with_terms(sweep.planned, terms, searching=values.is_auto(given["conc"]))
    return replace(sweep, planned=planned, target=replace(sweep.target, client_procs=given["client_procs"]))


def _with_exporters(given: Given, choices: Choices) -> target.Sweep:
    """A --metrics-url that is a DCGM exporter's goes with a launch too."""
    if not (given["metrics_url"] and (given["config"] or given["url"] or given["model"])):
        return _read_sweep(given, choices)
    for name in filter(given.get, ("dry", "slurm")):
        raise InputError(f"--metrics-url does not go with --{name}. Leave one of them out.")
    exporters, workers = uvloop.run(split_exporters(given["metrics_url"], choices.request.ca_file))
    if workers and not given["url"]:
        raise InputError(
            "Without --url, each --metrics-url must be a DCGM exporter, and one does not answer as such. "
            "Check that its /metrics has DCGM_FI_DEV_POWER_USAGE, or leave it out."
        )
    sweep = _read_sweep(given | {"metrics_url": workers}, choices)
    return replace(sweep, target=replace(sweep.target, exporter_urls=tuple(exporters)))


def _read_sweep(given: Given, choices: Choices) -> target.Sweep:
    config, url, model, host = given["config"], given["url"], given["model"], given["host"] or LOOPBACK
    dry = values.read_dry(given, "model_config")
    values.refuse_strays(given | {"profile": None} if dry else given, values.ONLY_WITH, values.way_of(given))
    if dry:
        values.refuse_strays(given, {"slurm": (), "host": ()}, "--dry")
    if not (config or url or model):
        return target.simulate(given["profile"], host, choices)
    planned, notes = list[Planned](), list[str]()
    if config or not url:
        stated = read_stated(given)
        planned, notes = target.expand(
            config, model, choices, given["engine_args"], stated, launching=not url, sizing=bool(dry)
        )
    tell(*notes)
    if url:
        sweep = uvloop.run(
            attach(url, model, choices, planned, given["metrics_url"] or (), given["session_header"])
        )
        return uvloop.run(with_usage_settled(sweep))
    resuming, submitting = given["resume"], given["slurm"]
    return target.launch(
        planned, host, given["engine_args"], resuming=resuming, submitting=submitting, dry=dry
    )
