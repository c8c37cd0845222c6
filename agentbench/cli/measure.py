"""agentbench golden measure"""

import json
from itertools import product
from typing import TYPE_CHECKING

import typer

from agentbench.cli import options, values
from agentbench.cli.options import ATTACHING, CURVES, DRAFTS, GEOMETRY, HOST, MODEL, ROWS, Given, flag, takes
from agentbench.core.addresses import LOOPBACK
from agentbench.core.errors import InputError
from agentbench.core.files import user_path
from agentbench.core.point import MAX_CONC, MAX_DRAFT_TOKENS
from agentbench.core.text import json_text, tell

if TYPE_CHECKING:
    from agentbench.collect.method import Wishes
    from agentbench.sweep.choices import Choices

_USUAL_TOKENS = range(1, 9)
_OWN = (
    flag(
        "--draft-tokens",
        "K,...",
        "The draft lengths to measure. Default: 1 to 8, or the server's with --url.",
    ),
    flag("--thinking", "on|off", "The thinking mode to measure. Default: both, or on with --url."),
    flag("--verifier", "standard|block", "How vLLM verifies drafts. Default: standard."),
    flag(
        "--prompts",
        "FILE",
        "The prompts, as JSON lines, .txt or Parquet. Default: SPEED-Bench's coding prompts.",
    ),
    flag(
        "--collection",
        "FILE",
        "Take the sampling settings from this file's `collection` block. Default: those of the model's "
        "golden curve.",
    ),
    flag(
        "--max-tokens",
        "N",
        "The token limit for a reply. Default: 4,096, or that of --collection.",
        int,
        min=1,
    ),
    flag(
        "--batch",
        "N",
        "How many prompts to send at once. Default: a tenth of them, up to 64.",
        int,
        min=1,
        max=MAX_CONC,
    ),
    flag(
        "--tolerance",
        "SHARE",
        "With --url, the allowed relative difference from the golden length. Default: 0.05.",
        float,
    ),
    flag("--scenario", "KIND", "Use only the config's agentic-coding rows, or only its fixed-seq-len rows."),
    flag("--out", "DIR", "The folder for the curve and the logs. Default: results/<date and time>."),
    flag("--resume", None, "Measure only the cells that are missing from --out."),
)
_ONLY_WITH = values.ONLY_WITH | {
    **dict.fromkeys(("out", "resume"), ("CONFIG", "--model")),
    "scenario": ("CONFIG",),
    "tolerance": ("--url",),
}
_ATTACHING = tuple(one for one in ATTACHING if one.name != "reset_cache")


@takes(MODEL, _ATTACHING, DRAFTS, CURVES, _OWN, ROWS, GEOMETRY, HOST)
def measure(given: Given, config: options.OptionalConfig = None, as_json: options.Json = False) -> None:
    """Measure a golden curve, or check a server against one.

    With a CONFIG or --model, it launches vLLM for each cell (one draft length in one thinking mode), and
    arguments after `--` go to the engine. With --url, it compares the confidence interval of the server's
    acceptance length with the golden length.

    Exit status: 0 if every cell was measured, or the whole interval is within --tolerance; 1 if a cell is
    missing, or the whole interval is outside --tolerance; 2 for bad input, or a server whose acceptance is
    synthetic, lossy or of varying length; 3 if the check of a server is undecided; 130 if interrupted.
    """
    from agentbench.collect.method import Wishes
    from agentbench.collect.prompts import load_prompts

    if bool(config) == bool(given["url"] or given["model"]):
        raise InputError("Give one of a CONFIG or a --model to launch, or the --url of a running server.")
    values.refuse_strays(given, _ONLY_WITH, values.way_of(given))
    if given["tolerance"] is not None and not 0 < given["tolerance"] < 1:
        raise InputError("--tolerance is a share between 0 and 1, such as 0.05.")
    if given["resume"] and not given["out"]:
        raise InputError("--resume needs the --out of the measurement.")
    tokens = values.counts("--draft-tokens", given["draft_tokens"], MAX_DRAFT_TOKENS)
    if given["url"] and len(tokens) > 1:
        raise InputError("A running server has one draft length. Give that, or leave --draft-tokens out.")
    choices = values.read_choices(given | {"draft_tokens": tokens[0] if tokens else None})
    wishes = Wishes(
        prompts=load_prompts(given["prompts"]),
        collection=user_path(given["collection"]) if given["collection"] else None,
        max_tokens=given["max_tokens"],
        batch=given["batch"],
    )
    tell(*wishes.prompts.notes)
    raise typer.Exit(
        _check(given, choices, wishes) if given["url"] else _collect(given, choices, wishes, tokens)
    )


def _check(given: Given, choices: "Choices", wishes: "Wishes") -> int:
    import uvloop

    from agentbench.collect.attached import check_cell
    from agentbench.collect.cell import TOLERANCE
    from agentbench.report.cells import as_rows, render
    from agentbench.validity.evaluation import passes

    workers, tolerance = given["metrics_url"] or (), given["tolerance"] or TOLERANCE
    work = check_cell(given["url"], given["model"], workers, choices, wishes, tolerance)
    cell, golden, stopped = uvloop.run(work)
    passed = passes(cell.findings)
    verdict = {True: "Passed", False: "FAILED", None: "Undecided"}[passed] + ", simulated" * cell.simulated
    ending = (
        f"{verdict}: the golden length is {golden:.2f} ± {tolerance * 100:g}%." if golden else f"{verdict}."
    )
    rows = [row | {"golden": golden, "tolerance": tolerance, "passed": passed} for row in as_rows([cell])]
    print(json_text(rows) if given["as_json"] else render([cell], ending), flush=True)
    return 130 if stopped else {True: 0, False: 1, None: 3}[passed]


def _collect(given: Given, choices: "Choices", wishes: "Wishes", tokens: tuple[int, ...]) -> int:
    import uvloop

    from agentbench.collect import folder
    from agentbench.collect.launched import measure_curve, plan_cell, settle_for
    from agentbench.collect.method import OFF, ON
    from agentbench.report.cells import as_rows, render
    from agentbench.results.lock import claim
    from agentbench.runner import target

    out, asked = values.out_folder(given["out"]), choices.drafting
    modes = {None: (ON, OFF), True: (ON,), False: (OFF,)}[asked.thinking]
    wanted = list(product(sorted(tokens or _USUAL_TOKENS), modes))
    folder.check_free(out, resume=given["resume"])
    lengths = {k for k, _ in wanted} | {cell.draft_tokens for cell in folder.read(out).cells}
    planned = [plan_cell(given["config"], given["model"], choices, k) for k in sorted(lengths)]
    sweep = target.launch(planned, given["host"] or LOOPBACK, given["engine_args"], resuming=given["resume"])
    method, prefix = settle_for(sweep.planned[0].point, asked, wishes)
    tell(*sweep.notes, *(f"{mode}: {json.dumps(method.recorded(mode))}" for mode in modes))
    with claim(out):
        folder.check_free(out, resume=given["resume"])
        cells, stopped = uvloop.run(measure_curve(sweep, method, wanted, prefix, out))
    missing = set(wanted) - {(cell.draft_tokens, cell.mode) for cell in cells if cell.batches}
    verifier = given["verifier"]
    ending = f"The curve is in {out}. Use it with --golden{f' and --verifier {verifier}' * bool(verifier)}."
    if missing:
        ending = f"{len(missing)} of {len(wanted)} cells are missing. Continue with --resume --out {out}."
    cells.sort(key=lambda cell: (cell.mode != ON, cell.draft_tokens))
    print(json_text(as_rows(cells)) if given["as_json"] else render(cells, ending), flush=True)
    tell(*[ending] * given["as_json"])
    return 130 if stopped else 1 if missing else 0
