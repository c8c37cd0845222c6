"""agentbench export"""

import sys
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from agentbench.cli import options
from agentbench.core.errors import InputError, choice
from agentbench.core.text import json_text, one_line, tell

if TYPE_CHECKING:
    from agentbench.inputs.load import Input

_SUFFIXES = {"csv": ".csv", "markdown": ".md", "inferencex": ".json"}


def export(
    runs: options.Runs,
    form: Annotated[
        str | None,
        Option(
            "--format",
            metavar="|".join(_SUFFIXES),
            help="The output format. Default: from the extension of --out, or else csv.",
        ),
    ] = None,
    out: Annotated[
        str | None,
        Option(
            metavar="FILE|DIR/",
            help="Where to write. In a folder, the inferencex format gets one file per point. Default: "
            "standard output.",
        ),
    ] = None,
    force: Annotated[
        bool, Option("--force", help="Keep invalid points in the inferencex format too.")
    ] = False,
) -> None:
    """Export results as CSV, Markdown or InferenceX's JSON.

    Exit status: 0 if every point was written; 1 if an invalid point was left out; 2 for bad input.
    """
    from agentbench.inputs.load import find_inputs, load
    from agentbench.report.export import as_csv, as_markdown
    from agentbench.report.output import output_path, write_output

    by_ending = next((name for name, end in _SUFFIXES.items() if (out or "").lower().endswith(end)), "csv")
    form = by_ending if form is None else choice(form, _SUFFIXES, "--format")
    inputs = find_inputs(runs)
    if form == "inferencex":
        texts, complete = _aggregates(inputs, out, force)
    else:
        text = (as_csv if form == "csv" else as_markdown)(load(inputs))
        texts, complete = {f"points{_SUFFIXES[form]}": text}, True
    for name, text in texts.items():
        if out is None:
            sys.stdout.buffer.write(text.encode())  # a file's bytes, whatever the locale
        else:
            write_output(path := output_path(out, name, inputs), text)
            tell(f"Wrote {path}")
    raise typer.Exit(0 if complete else 1)


def _aggregates(inputs: "list[Input]", out: str | None, force: bool) -> tuple[dict[str, str], bool]:
    """Each file's text by its name, and whether they hold every point."""
    from agentbench.inputs.load import each_run
    from agentbench.report.export import as_aggregate
    from agentbench.report.output import names_folder

    if published := next((one for one in inputs if one.published), None):
        raise InputError(f"{published.path}: is not a run folder, and only run folders can be aggregated.")
    rows: dict[str, Any] = {}
    for name, row in each_run(inputs, lambda _, run, found: (found.point.name, as_aggregate(run, found))):
        # InferenceX's readers know no invalid point, and would draw it like any other.
        if row["agentbench"]["valid"] or force:
            rows[f"agg_{name}{f'_{len(rows) + 1}' * (f'agg_{name}.json' in rows)}.json"] = row
        else:
            tell(one_line(f"{name} is left out, since it is invalid. --force keeps it, with a warning."))
    files = rows if out and names_folder(out) else {"": list(rows.values())} if rows or not out else {}
    return {name: json_text(value) + "\n" for name, value in files.items()}, len(rows) == len(inputs)
