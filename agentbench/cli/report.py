"""agentbench report"""

from typing import Annotated

from typer import Option

from agentbench.cli import options, values
from agentbench.cli.compare import RunSpread, read_run_spread
from agentbench.cli.options import Given, takes
from agentbench.core.text import printable, tell


@takes(options.TERMS)
def report(
    given: Given,
    runs: options.Runs,
    out: Annotated[
        str | None,
        Option(
            metavar="FILE",
            help="The file to write. Default: report.html in the folder of a single RUN, or else in the "
            "working folder.",
        ),
    ] = None,
    baseline: options.Baseline = None,
    as_repeats: options.AsRepeats = False,
    force: options.Force = False,
    run_spread: RunSpread = None,
) -> None:
    """Write an HTML report that works offline.

    It has the recommendation, the charts, and the commands that reproduce the results.
    """
    from pathlib import Path

    from agentbench.core.files import user_path
    from agentbench.inputs.load import find_inputs, load
    from agentbench.report.output import output_path, write_output
    from agentbench.report.page.page import build_page
    from agentbench.results.folder import REPORT

    spread_share, inputs = read_run_spread(run_spread), find_inputs(runs)
    usual = user_path(runs[0]) if len(runs) == 1 and user_path(runs[0]).is_dir() else Path()
    path = output_path(str(usual) if out is None else out, REPORT, inputs)
    page = build_page(
        load(inputs, detail=True, terms=values.read_terms(given)),
        baseline=baseline,
        as_repeats=as_repeats,
        force=force,
        run_spread=spread_share,
    )
    write_output(path, page.html)
    tell(*page.left_out)
    print(printable(str(path)))
