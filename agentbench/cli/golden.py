"""agentbench golden"""

from typing import Annotated, Any

from typer import Option

from agentbench.cli import options, values
from agentbench.cli.options import Given, takes
from agentbench.core.errors import InputError
from agentbench.core.text import ABSENT, columns, json_text, printable, tell


@takes(options.CURVES)
def golden(
    given: Given,
    thinking: Annotated[
        str | None, Option(metavar="on|off", help="Show only this thinking mode. Default: both.")
    ] = None,
    draft_tokens: Annotated[
        int | None, Option(min=1, metavar="K", help="Show only this number of draft tokens.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Show the golden curves for speculative decoding.

    A curve gives a model's reference acceptance length for each number of draft tokens.
    """
    from agentbench.sweep.curve_files import read_folder
    from agentbench.sweep.golden import serves, with_prefix

    asked = values.read_choices(given).drafting
    curves = with_prefix(asked)
    tell(*read_folder(asked.golden).notes)
    rows: list[dict[str, Any]] = [
        {
            "model_prefix": curve.prefix,
            "model": curve.model,
            "drafting": curve.drafting,
            "thinking": "on" if thinks else "off",
            "lengths": lengths,
            "file": curve.path.name,
            "source_run": curve.source_run,
        }
        for curve in curves
        if not asked.verifier or serves(curve, asked.verifier, curves)
        for thinks in (True, False)
        if asked.thinking in (None, thinks)
        if (lengths := {n: x for n, x in curve.cells(thinking=thinks).items() if draft_tokens in (None, n)})
    ]
    if not rows:
        raise InputError("No curve has a value for that thinking mode and draft length. Leave one out.")
    counts = sorted({tokens for row in rows for tokens in row["lengths"]})
    names = ("model_prefix", "model", "drafting", "thinking")
    table = [["prefix", *names[1:], *(f"K={tokens}" for tokens in counts)]]
    for row in rows:
        cells = (f"{row['lengths'][n]:.2f}" if n in row["lengths"] else ABSENT for n in counts)
        table.append([*(printable(row[name]) for name in names), *cells])
    print(json_text(rows) if as_json else "\n".join(columns(table, len(names))))
