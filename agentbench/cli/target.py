"""From the flags of `run` to its points and their server."""

import uvloop

from agentbench.cli import values
from agentbench.cli.options import Given
from agentbench.cli.plan import read_stated
from agentbench.core.addresses import LOOPBACK
from agentbench.core.text import tell
from agentbench.runner import target
from agentbench.runner.attach import attach, with_usage_settled
from agentbench.sweep.config import Choices
from agentbench.sweep.planned import Planned


def read_sweep(given: Given, choices: Choices) -> target.Sweep:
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
            config, model, choices, given["engine_args"], stated, launching=not url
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
