"""From the flags of `run` to its points and their server."""

import uvloop

from agentbench.cli import values
from agentbench.cli.options import Given
from agentbench.core.addresses import LOOPBACK
from agentbench.core.text import tell
from agentbench.runner import target
from agentbench.runner.attach import attach
from agentbench.sweep.config import Choices


def read_sweep(given: Given, choices: Choices) -> target.Sweep:
    config, url, model, host = given["config"], given["url"], given["model"], given["host"] or LOOPBACK
    way = "CONFIG" if config else "--url" if url else "--model" if model else "the simulator"
    dry = values.read_dry(given, "model_config")
    values.refuse_strays(given | {"profile": None} if dry else given, values.ONLY_WITH, way)
    if dry:
        values.refuse_strays(given, {"slurm": (), "host": ()}, "--dry")
    if url:
        return uvloop.run(attach(url, model, choices, given["metrics_url"] or (), given["session_header"]))
    if not (config or model):
        return target.simulate(given["profile"], host, choices)
    planned, notes = target.expand(config, model, choices)
    tell(*notes)
    resuming, submitting = given["resume"], given["slurm"]
    return target.launch(
        planned, host, given["engine_args"], resuming=resuming, submitting=submitting, dry=dry
    )
