"""agentbench compare"""

import re
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from agentbench.cli import options, values
from agentbench.cli.options import Given, takes
from agentbench.core.errors import InputError
from agentbench.core.text import json_text, listed, printable, tell

if TYPE_CHECKING:
    from agentbench.compare.comparison import ComparisonPlan

RunSpread = Annotated[
    str | None,
    Option(
        metavar="PCT",
        help="The assumed variation between runs, as a standard deviation in percent. Default: 5.",
    ),
]


_GATE = "Fail if an arm is detectably worse by more than this, such as 5 or ttft.p90=10,throughput=3."


@takes(options.TERMS)
def compare(
    given: Given,
    runs: options.Runs,
    baseline: options.Baseline = None,
    as_repeats: options.AsRepeats = False,
    force: options.Force = False,
    run_spread: RunSpread = None,
    fail_on_regression: Annotated[str | None, Option(metavar="[METRIC=]PCT,...", help=_GATE)] = None,
    markdown: Annotated[
        str | None, Option(metavar="FILE", help="Append a Markdown summary to this file, as for a CI job.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Compare the configurations (arms) of one or more runs.

    With a latency target, it says which arm serves the most agents. Without one, it says which is better at
    each concurrency.

    Exit status: 0 if the runs were compared; 1 if --fail-on-regression found a regression; 2 for bad input,
    or runs that cannot be compared fairly; 3 if an invalid point was left out, or --fail-on-regression could
    not decide.
    """
    from agentbench.compare.arms import find_arms
    from agentbench.compare.comparison import carry_out, plan_comparison
    from agentbench.compare.gate import gate, read_limits
    from agentbench.inputs.load import find_inputs, load
    from agentbench.report import comparison as shown
    from agentbench.report.output import append_output, output_path

    limits = None if fail_on_regression is None else read_limits(fail_on_regression)
    spread_share, inputs = read_run_spread(run_spread), find_inputs(runs)
    summary_path = markdown and output_path(markdown, "summary.md", inputs)
    arms = find_arms(load(inputs, terms=values.read_terms(given)), as_repeats=as_repeats)
    plan = plan_comparison(arms, baseline, gating=bool(limits), force=force)
    _refuse(plan, force=force, needs_pairs=bool(limits) or not plan.slo)
    comparison = carry_out(plan, spread_share)
    opening, remarks = shown.opening(comparison), shown.remarks(comparison)
    if as_json:
        print(json_text(shown.as_json(comparison)), flush=True)
        tell(*opening, *remarks)
    else:
        print(printable("\n".join((*opening, *shown.tables(comparison), *remarks))), flush=True)
    verdict = gate(comparison, limits) if limits else None
    said = shown.gate_lines(verdict, limits) if verdict and limits else []
    tell(*[""] * bool(said), *said)
    if summary_path:
        append_output(summary_path, shown.as_markdown(comparison, said))
    raise typer.Exit(verdict.status if verdict else 3 if plan.left_out else 0)


def _refuse(plan: "ComparisonPlan", *, force: bool, needs_pairs: bool) -> None:
    if plan.objections and not force:
        reasons = "".join(f"\n  - {reason}" for reason in plan.objections + plan.left_out)
        raise InputError(
            f"These runs cannot be compared fairly.{reasons}\nGive fewer points, or add --force."
        )
    if plan.held or not needs_pairs:
        return
    if plan.left_out:
        reasons = "".join(f"\n  - {reason}" for reason in plan.left_out)
        raise InputError(
            f"There is nothing to compare without the invalid points.{reasons}\n"
            "Run them again, or add --force."
        )
    have = (f"{arm.name} at {listed(sorted({r.point.conc for r in arm.results}))}" for arm in plan.arms)
    raise InputError(
        f"There is nothing to compare: no two arms of one model and scenario share a concurrency "
        f"({'; '.join(have)}). Give another RUN, or sweep --offload or --dcp."
    )


def read_run_spread(typed: str | None) -> float:
    from agentbench.compare.noise import RUN_SPREAD

    return RUN_SPREAD if typed is None else _share("--run-spread", typed)


def _share(flag: str, typed: str) -> float:
    if not (found := re.fullmatch(r"\s*([0-9]{1,6}(\.[0-9]*)?|\.[0-9]+)\s*%?\s*", typed)):
        raise InputError(f"{flag} takes a percentage, such as 5; {typed} is not one.")
    return float(found[1]) / 100
