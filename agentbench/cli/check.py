"""agentbench check"""

import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from agentbench.cli import options, values
from agentbench.cli.options import Given, flag, takes
from agentbench.core.errors import InputError, choice
from agentbench.core.text import DRY, json_text, tell

if TYPE_CHECKING:
    from agentbench.compliance.acceptance import Checked
    from agentbench.sweep.choices import Choices

_FORMATS = ("text", "json", "markdown", "github")
_PATHS = "Configs, InferenceX checkouts or recipes, run folders, or launch commands. - is standard input."
_FLAGS = "--dry and no config"
# The inputs that a flag bears on. Given with none of them, it would look as if it had been checked.
_ONLY_WITH = {
    "key": ("a config", "a checkout"),
    "runners": ("a config",),
    **dict.fromkeys(("base", "pr", "deprecations"), ("a checkout",)),
    **dict.fromkeys(
        ("eval", "model_prefix", "verifier"), ("a config", "a run folder", "a command", "--url", _FLAGS)
    ),
    **dict.fromkeys(("tp", "dcp", "offload", "header", "extra_body"), ("--url", "--dry")),
    **dict.fromkeys(("model", "dram_gb", "lazy_offload", "acceptance_length"), ("--url", _FLAGS)),
    **dict.fromkeys(
        ("draft_tokens", "spec_method", "draft_model", "draft_sample_method", "scenario"),
        ("a command", "--url", _FLAGS),
    ),
}
_OWN = (
    flag("--url", "URL", "Check this running server, without changing it."),
    flag("--eval", None, "Check it as an accuracy run, in which acceptance must not be synthetic."),
    flag("--scenario", "NAME|FILE", "The scenario that the launch is meant for. Default: agentic-coding."),
    flag("--base", "REF", "In a checkout, report only what has changed since this git ref."),
    flag("--pr", "N", "The pull request number that a new changelog entry's pr-link must name.", int, min=1),
    flag("--waivers", "FILE", "A YAML file of findings that you accept, which then become warnings.", Path),
    flag("--deprecations", "FILE", "Use this list of deprecated models instead of the built-in one.", Path),
)


@takes(_OWN, options.ROWS, options.CONC, options.SERVER, options.REQUESTS, options.DRY)
def check(
    given: Given,
    paths: Annotated[list[str] | None, typer.Argument(metavar="[PATH]...", help=_PATHS)] = None,
    form: Annotated[
        str | None, Option("--format", metavar="|".join(_FORMATS), help="The output format. Default: text.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Check a submission or server against InferenceX's rules.

    It checks that speculative acceptance is set to the golden length, and that stored results match their raw
    records. With --url, it checks that the server's settings match the flags. With --dry, the installed vLLM
    starts each launch of a config, a checkout or --model without a GPU, and the flags work as in `run`.

    Exit status: 0 if it passed, even with warnings; 1 if a finding is an error; 2 for bad input; 3 if there
    is no error but something is unknown.
    """
    from agentbench.check.waivers import load_waivers, waive
    from agentbench.report import check as report

    form = choice(form or ("json" if as_json else "text"), _FORMATS, "--format")
    if as_json and form != "json":
        raise InputError(f"--json does not go with --format {form}. Leave one of them out.")
    choices, kinds = values.read_choices(given), _kinds(paths or [], given)
    _refuse_strays(given, kinds)
    accepted = load_waivers(given["waivers"]) if given["waivers"] else []
    checked, lead, notes = _check_all(given, choices, kinds)
    checked, idle = waive(checked, accepted)
    if not (given["base"] or choices.keys):
        notes += (f"The waiver of {one.code} for {one.key} matched no finding." for one in idle)
    items = report.collect(checked)
    if form == "json":
        print(json_text(report.as_findings(items)), flush=True)
        passes = (f"ok  {item.place}  {item.message}" for item in items if item.level == "ok")
        notes += (*lead, *passes, report.outcome(items))
    else:
        forms = {"text": report.as_text, "markdown": report.as_markdown, "github": report.as_annotations}
        print(forms[form](items, lead), flush=True)
    tell(*notes)
    raise typer.Exit(report.exit_status(items))


def _kinds(paths: list[str], given: Given) -> dict[str, str]:
    """What each PATH is."""
    from agentbench.check.inputs import STDIN, kind_of

    url, dry = given["url"], given["dry"]
    if dry and (url or not (paths or given["model"])):
        raise InputError("--dry starts the launches of a config or of --model. Give one, and no --url.")
    if not (paths or url or dry):
        if sys.stdin.isatty():
            raise InputError("Give a config, a run folder, a file with a launch command, or --url.")
        paths = [STDIN]
    kinds: dict[str, str] = {path: kind_of(path) for path in paths}
    for path, kind in kinds.items():
        if dry and kind not in ("a config", "a checkout"):
            raise InputError(
                f"--dry starts only configs and recipes, and {path} is {kind}. Check it without --dry."
            )
    return kinds


def _refuse_strays(given: Given, kinds: dict[str, str]) -> None:
    values.read_dry(given, "model_config", "conc")
    dry = given["dry"]
    ways = {*kinds.values(), given["url"] and "--url", dry and "--dry", dry and not kinds and _FLAGS}
    for name, needed in _ONLY_WITH.items():
        if given[name] is not False and given[name] not in (None, []) and not ways & {*needed}:
            raise InputError(
                f"--{name.replace('_', '-')} goes only with {' or '.join(needed)}. Leave it out."
            )
    if given["pr"] and not given["base"]:
        raise InputError("--pr needs --base, to know which entries of the changelog are new.")


def _check_all(
    given: Given, choices: "Choices", kinds: dict[str, str]
) -> tuple[list["Checked"], list[str], list[str]]:
    """Also the lines that go before the findings, and notes."""
    import uvloop

    from agentbench.check import inputs
    from agentbench.check.dry import check_launches_dry
    from agentbench.compliance.acceptance import ACCURACY_RUN, FIXED_RUN, Rules
    from agentbench.core.addresses import base_url
    from agentbench.core.scenario import AGENTIC
    from agentbench.inferencex.policy import load_deprecations
    from agentbench.inferencex.review import Review, check_checkout
    from agentbench.runner.target import expand
    from agentbench.sweep.golden import with_prefix
    from agentbench.sweep.grid import Grid

    asked, dry, model, url = choices.drafting, values.read_dry(given), given["model"], given["url"]
    with_prefix(asked)
    fixed = FIXED_RUN if choices.load_scenario(AGENTIC).isl else None
    recorded = Rules(asked=asked, verified=ACCURACY_RUN if given["eval"] else None)
    launched = Rules(asked=asked, verified=recorded.verified or fixed)
    retired = load_deprecations(given["deprecations"])
    review = Review(asked=asked, deprecations=retired, keys=choices.keys, base=given["base"], pr=given["pr"])
    checked, lead, planned, notes = [], [], [], list[str]()
    request = choices.request
    for path, kind in kinds.items():
        if kind == "a checkout":
            root, file = inputs.checkout_of(path) or (Path(), None)
            found, lines, reviewed = check_checkout(root, review, file)
            lead += lines
            if dry:
                launchable, others, more = inputs.recipe_points(str(root), choices, reviewed)
                planned += launchable
                found, notes = found + others, notes + more
        elif kind == "a config":
            # Without --dry, the geometry flags are claims about --url.
            points, lines = inputs.config_points(path, choices if dry else replace(choices, grid=Grid()))
            found, launchable, more = inputs.check_points(points, given["engine_args"], recorded)
            notes += (*lines, *([] if dry else more))
            planned += launchable
            request = points[0].point.request
        elif kind == "a run folder":
            found = inputs.check_run(path, recorded)
        else:
            found = inputs.check_command(path, launched)
        checked += found
    if model and dry:
        points, _ = expand(None, model, choices)
        checked, planned, _ = inputs.check_points(points, given["engine_args"], recorded)
    if dry:
        checked += uvloop.run(check_launches_dry(planned, dry))
        lead += [DRY] * any(one.dry for one in checked)
    if url:
        checked.append(uvloop.run(inputs.check_server(base_url(url), request, model, choices.grid, launched)))
    return checked, lead, notes
