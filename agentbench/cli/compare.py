"""agentbench compare"""

import re
from typing import Annotated

import typer
from typer import Option

from agentbench.cli import options
from agentbench.core.errors import InputError
from agentbench.core.text import json_text, listed, printable, tell


def compare(
    runs: options.Runs,
    baseline: options.Baseline = None,
    as_repeats: options.AsRepeats = False,
    force: options.Force = False,
    fail_on_regression: Annotated[
        str | None, Option(metavar="PCT", help="Exit 1 if an arm is detectably worse, by more than this.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Say which arm is better at each concurrency, and how sure that is.

    Exit status: 0 compared, 2 bad input or refused. With --fail-on-regression also 1 failed, 3 undecided.
    """
    from agentbench.compare.arms import find_arms
    from agentbench.compare.comparison import carry_out, plan_comparison
    from agentbench.compare.gate import gate
    from agentbench.inputs.load import find_inputs, load
    from agentbench.report import comparison as shown

    limit_share = None if fail_on_regression is None else _share(fail_on_regression)
    arms = find_arms(load(find_inputs(runs)), as_repeats=as_repeats)
    plan = plan_comparison(arms, baseline, gating=limit_share is not None)
    if plan.objections and not force:
        reasons = "".join(f"\n  - {reason}" for reason in plan.objections)
        raise InputError(
            f"These runs cannot be compared fairly.{reasons}\nGive fewer points, or add --force."
        )
    if not any(contest.pairs() for contest in plan.contests):
        have = (f"{arm.name} at {listed(sorted({r.point.conc for r in arm.results}))}" for arm in arms)
        raise InputError(
            f"There is nothing to compare: no two arms of one model and scenario share a concurrency "
            f"({'; '.join(have)}). Give another RUN, or sweep --offload or --dcp."
        )
    comparison = carry_out(plan)
    if as_json:
        print(json_text(shown.as_json(comparison)), flush=True)
        tell(*shown.remarks(comparison)[1:])
    else:
        print(printable("\n".join((*shown.tables(comparison), *shown.remarks(comparison)))), flush=True)
    if limit_share is not None:
        verdict = gate(comparison, limit_share)
        tell("", *shown.gate_lines(verdict, limit_share))
        raise typer.Exit(verdict.status)


def _share(typed: str) -> float:
    if not (found := re.fullmatch(r"\s*([0-9]{1,6}(\.[0-9]*)?|\.[0-9]+)\s*%?\s*", typed)):
        raise InputError(f"--fail-on-regression takes a percentage, such as 5; {typed} is not one.")
    return float(found[1]) / 100
