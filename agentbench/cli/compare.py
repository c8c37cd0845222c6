"""agentbench compare"""

import re
from typing import Annotated

import typer
from typer import Option

from agentbench.cli import options
from agentbench.core.errors import InputError
from agentbench.core.text import json_text, listed, printable, tell

RunSpread = Annotated[
    str | None,
    Option(metavar="PCT", help="How much a figure varies between runs, as a standard deviation. Default: 5."),
]


def compare(
    runs: options.Runs,
    baseline: options.Baseline = None,
    as_repeats: options.AsRepeats = False,
    force: options.Force = False,
    run_spread: RunSpread = None,
    fail_on_regression: Annotated[
        str | None, Option(metavar="PCT", help="Exit 1 if an arm is detectably worse, by more than this.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Say which arm is better at each concurrency, and how sure that is.

    Exit status: 0 compared, 2 bad input or refused, 3 an invalid point was left out. With
    --fail-on-regression also 1 failed, 3 undecided.
    """
    from agentbench.compare.arms import find_arms
    from agentbench.compare.comparison import carry_out, plan_comparison
    from agentbench.compare.gate import gate
    from agentbench.inputs.load import find_inputs, load
    from agentbench.report import comparison as shown

    limit_share = None if fail_on_regression is None else _share("--fail-on-regression", fail_on_regression)
    spread_share = read_run_spread(run_spread)
    arms = find_arms(load(find_inputs(runs)), as_repeats=as_repeats)
    plan = plan_comparison(arms, baseline, gating=limit_share is not None, force=force)
    if plan.objections and not force:
        reasons = "".join(f"\n  - {reason}" for reason in plan.objections + plan.left_out)
        raise InputError(
            f"These runs cannot be compared fairly.{reasons}\nGive fewer points, or add --force."
        )
    if plan.left_out and not plan.held:
        reasons = "".join(f"\n  - {reason}" for reason in plan.left_out)
        raise InputError(
            f"There is nothing to compare without the invalid points.{reasons}\n"
            "Run them again, or add --force."
        )
    if not plan.held:
        have = (f"{arm.name} at {listed(sorted({r.point.conc for r in arm.results}))}" for arm in arms)
        raise InputError(
            f"There is nothing to compare: no two arms of one model and scenario share a concurrency "
            f"({'; '.join(have)}). Give another RUN, or sweep --offload or --dcp."
        )
    comparison = carry_out(plan, spread_share)
    if as_json:
        print(json_text(shown.as_json(comparison)), flush=True)
        tell(*shown.remarks(comparison)[1:])
    else:
        print(printable("\n".join((*shown.tables(comparison), *shown.remarks(comparison)))), flush=True)
    if limit_share is not None:
        verdict = gate(comparison, limit_share)
        tell("", *shown.gate_lines(verdict, limit_share))
        raise typer.Exit(verdict.status)
    if plan.left_out:
        raise typer.Exit(3)


def read_run_spread(typed: str | None) -> float:
    from agentbench.compare.noise import RUN_SPREAD

    return RUN_SPREAD if typed is None else _share("--run-spread", typed)


def _share(flag: str, typed: str) -> float:
    if not (found := re.fullmatch(r"\s*([0-9]{1,6}(\.[0-9]*)?|\.[0-9]+)\s*%?\s*", typed)):
        raise InputError(f"{flag} takes a percentage, such as 5; {typed} is not one.")
    return float(found[1]) / 100
