"""agentbench plan"""

from agentbench.cli import options, values
from agentbench.cli.options import Given, takes
from agentbench.core.addresses import LOOPBACK
from agentbench.core.errors import InputError
from agentbench.core.point import MOST_ROUNDS
from agentbench.core.text import json_text, tell


@takes(options.LAUNCHES, options.HOST)
def plan(
    given: Given,
    config: options.OptionalConfig = None,
    repeats: options.Repeats = "1",
    fresh_server: options.FreshServer = False,
    as_json: options.Json = False,
) -> None:
    """List the points of a CONFIG or of --model, their launch commands and their GPU-hours. Runs nothing."""
    from agentbench.report.plan import render
    from agentbench.runner.plan import check_launches, describe_plan, in_order, shadow_warnings
    from agentbench.runner.target import expand
    from agentbench.serving.deployment import services_for

    choices, rounds = values.read_choices(given), values.read_repeats(repeats)
    if not (config or given["model"]):
        raise InputError("Give a CONFIG, or the --model to launch.")
    values.refuse_strays(given, values.ONLY_WITH, values.way_of(given))
    planned, notes = expand(config, given["model"], choices)
    planned, unchecked = check_launches(planned, given["engine_args"], download=False)
    ordered = in_order(planned, rounds or 1, services_for)
    items = describe_plan(ordered, given["host"] or LOOPBACK, fresh_server=fresh_server)
    print(json_text(items) if as_json else render(items), flush=True)
    tell(*notes, *unchecked, *shadow_warnings(planned))
    if not rounds:
        tell(f"This is the first round of --repeats auto. Open pairs may get {MOST_ROUNDS - 1} more.")
