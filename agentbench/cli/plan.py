"""agentbench plan"""

from typing import Annotated

import typer

from agentbench.cli import options
from agentbench.core.addresses import LOOPBACK
from agentbench.core.text import json_text, tell


def plan(
    context: typer.Context,
    config: Annotated[str, typer.Argument(metavar="CONFIG", help=options.CONFIG_HELP)],
    key: options.Key = None,
    runners: options.Runners = None,
    conc: options.Conc = None,
    tp: options.Tp = None,
    dcp: options.Dcp = None,
    offload: options.Offload = None,
    dram_gb: options.DramGb = None,
    draft_tokens: options.DraftTokens = None,
    spec_method: options.SpecMethod = None,
    draft_model: options.DraftModel = None,
    draft_sample_method: options.DraftSampleMethod = None,
    acceptance_length: options.AcceptanceLength = None,
    model_prefix: options.ModelPrefix = None,
    thinking: options.Thinking = None,
    golden: options.Golden = None,
    scenario: options.Scenario = None,
    traces: options.Traces = None,
    duration: options.Duration = None,
    repeats: options.Repeats = 1,
    fresh_server: options.FreshServer = False,
    host: options.Host = None,
    as_json: options.Json = False,
) -> None:
    """List a config's points, their launch commands and their GPU-hours. Runs nothing."""
    from agentbench.report.plan import render
    from agentbench.runner.plan import check_launches, describe_plan, in_order, shadow_warnings
    from agentbench.serving.deployment import services_for
    from agentbench.sweep.config import expand_config

    planned, notes = expand_config(config, options.read_choices(context.params))
    planned, unchecked = check_launches(planned, context.obj, download=False)
    items = describe_plan(
        in_order(planned, repeats, services_for), host or LOOPBACK, fresh_server=fresh_server
    )
    print(json_text(items) if as_json else render(items), flush=True)
    tell(*notes, *unchecked, *shadow_warnings(planned))
