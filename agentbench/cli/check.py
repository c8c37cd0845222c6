"""agentbench check"""

import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from agentbench.cli import options
from agentbench.core.errors import InputError, choice
from agentbench.core.text import DRY, json_text, tell

_FORMATS = ("text", "json", "markdown", "github")
_FLAGS = "--dry and no config"
# The inputs that a flag bears on. Given with none of them, it would look as if it had been checked.
_ONLY_WITH = {
    "key": ("a config", "a checkout"),
    "runners": ("a config",),
    **dict.fromkeys(("base", "pr", "deprecations"), ("a checkout",)),
    **dict.fromkeys(("accuracy", "model_prefix"), ("a config", "a run folder", "a command", "--url", _FLAGS)),
    **dict.fromkeys(("tp", "dcp", "offload"), ("--url", "--dry")),
    **dict.fromkeys(("model", "dram_gb", "lazy_offload", "acceptance_length"), ("--url", _FLAGS)),
    **dict.fromkeys(
        ("draft_tokens", "spec_method", "draft_model", "draft_sample_method", "scenario"),
        ("a command", "--url", _FLAGS),
    ),
}


def check(
    context: typer.Context,
    paths: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[PATH]...",
            help="Configs, InferenceX checkouts, run folders or launch commands; - is standard input.",
        ),
    ] = None,
    url: Annotated[
        str | None, Option("--url", metavar="URL", help="A running server. It is only read.")
    ] = None,
    accuracy: Annotated[
        bool, Option("--eval", help="An accuracy run: acceptance must not be synthetic.")
    ] = False,
    scenario: Annotated[
        str | None, Option(metavar="NAME|FILE", help="What the launch is for. Default: agentic-coding.")
    ] = None,
    base: Annotated[str | None, Option(metavar="REF", help="In a checkout: only what changed since.")] = None,
    pr: Annotated[
        int | None, Option(min=1, metavar="N", help="The pull request that pr-link must name.")
    ] = None,
    waivers: Annotated[
        Path | None, Option(metavar="FILE", help="Findings that are accepted on purpose.")
    ] = None,
    deprecations: Annotated[
        Path | None, Option(metavar="FILE", help="Replaces the list of deprecated models.")
    ] = None,
    model_prefix: options.ModelPrefix = None,
    thinking: options.Thinking = None,
    golden: options.Golden = None,
    key: options.Key = None,
    runners: options.Runners = None,
    draft_tokens: Annotated[
        int | None,
        Option(min=0, max=options.MAX_DRAFT_TOKENS, metavar="K", help="The draft length it should have."),
    ] = None,
    spec_method: Annotated[
        str | None, Option(metavar="NAME", help="The method, such as mtp or dspark.")
    ] = None,
    draft_model: options.DraftModel = None,
    draft_sample_method: options.DraftSampleMethod = None,
    acceptance_length: Annotated[
        float | None, Option(metavar="LENGTH", help="The length it should have.")
    ] = None,
    model: Annotated[
        str | None, Option(metavar="NAME", help="Which of the server's models, or what --dry starts.")
    ] = None,
    tp: options.Tp = None,
    dcp: Annotated[str | None, Option(metavar="N", help="Decode-context-parallel size.")] = None,
    offload: Annotated[str | None, Option(metavar="NAME", help="The backend it should have.")] = None,
    dram_gb: options.DramGb = None,
    lazy_offload: options.LazyOffload = False,
    dry: options.Dry = False,
    gpu: options.Gpu = None,
    model_config: options.ModelConfig = None,
    conc: options.Conc = None,
    form: Annotated[str | None, Option("--format", metavar="|".join(_FORMATS), help="Default: text.")] = None,
    as_json: options.Json = False,
) -> None:
    """Check that acceptance is golden, and that results are what they claim to be.

    With --url, the geometry flags are claims for the server to confirm. With --dry, the installed vLLM
    starts each launch of a config, or of --model, with no GPU; the flags then work as in `run`.
    Exit status: 0 passed, 1 failed, 2 bad input, 3 undecided.
    """
    import uvloop

    from agentbench.check import inputs
    from agentbench.check.dry import check_launches_dry
    from agentbench.check.waivers import load_waivers, waive
    from agentbench.compliance.acceptance import ACCURACY_RUN, FIXED_RUN, Rules
    from agentbench.core.addresses import base_url
    from agentbench.core.files import user_path
    from agentbench.core.scenario import AGENTIC
    from agentbench.inferencex.policy import load_deprecations
    from agentbench.inferencex.review import Review, check_checkout
    from agentbench.report import check as report
    from agentbench.runner.target import from_flags
    from agentbench.sweep.golden import check_prefix, load_curves
    from agentbench.sweep.grid import Grid
    from agentbench.sweep.scenarios import load_scenario

    form = choice(form or ("json" if as_json else "text"), _FORMATS, "--format")
    if as_json and form != "json":
        raise InputError(f"--json does not go with --format {form}. Leave one of them out.")
    choices = options.read_choices(context.params)
    starting = options.read_dry(context.params, "model_config", "conc")
    if dry and (url or not (paths or model)):
        raise InputError(
            "--dry starts the launches of a config or of --model. Give one of them, and no --url."
        )
    if not (paths or url or dry) and sys.stdin.isatty():
        raise InputError("Give a config, a run folder, a file with a launch command, or --url.")
    if not all(path.strip() for path in paths or ()):
        raise InputError("A PATH is empty.")
    kinds = {path: inputs.kind_of(path) for path in paths or (() if url or dry else (inputs.STDIN,))}
    for path, kind in kinds.items():
        if dry and kind != "a config":
            raise InputError(f"--dry starts only configs, and {path} is {kind}. Check it without --dry.")
    ways = {*kinds.values(), url and "--url", dry and "--dry", dry and not paths and _FLAGS}
    for name, needed in _ONLY_WITH.items():
        given = context.params[name] is not False and context.params[name] not in (None, (), [])
        if given and not ways & {*needed}:
            flag = "--eval" if name == "accuracy" else f"--{name.replace('_', '-')}"
            raise InputError(f"{flag} goes only with {' or '.join(needed)}. Leave it out.")
    if pr and not base:
        raise InputError("--pr needs --base, which tells the new entries of the changelog from the old.")
    curves = load_curves(golden)
    if model_prefix:
        check_prefix(curves, model_prefix)
    fixed = FIXED_RUN if load_scenario(scenario, AGENTIC).isl else None
    recorded = Rules(asked=choices.drafting, verified=ACCURACY_RUN if accuracy else None)
    launched = Rules(asked=choices.drafting, verified=recorded.verified or fixed)

    review = Review(
        asked=choices.drafting,
        deprecations=load_deprecations(deprecations),
        keys=choices.keys,
        base=base,
        pr=pr,
    )
    accepted = load_waivers(waivers) if waivers else []

    checked, lead, planned = [], [], []
    notes: list[str] = []
    for path, kind in kinds.items():
        if kind == "a checkout":
            found, lines = check_checkout(user_path(path), review)
            lead += lines
        elif kind == "a config":
            # Without --dry, the geometry flags are claims about --url.
            points, lines = inputs.config_points(path, choices if dry else replace(choices, grid=Grid()))
            found, launchable, more = inputs.check_points(points, context.obj, recorded)
            notes += (*lines, *([] if dry else more))
            planned += launchable
        elif kind == "a run folder":
            found = inputs.check_run(path, recorded)
        else:
            found = inputs.check_command(path, launched)
        checked += found
    if model and dry:
        points = from_flags(model, choices.grid, choices.drafting, partial(load_scenario, scenario))
        checked, planned, _ = inputs.check_points(points, context.obj, recorded)
    if starting:
        checked += uvloop.run(check_launches_dry(planned, starting, tell))
        lead += [DRY] * any(one.dry for one in checked)
    if url:
        checked.append(uvloop.run(inputs.check_server(base_url(url), model, choices.grid, launched)))
    checked, idle = waive(checked, accepted)
    if not (base or key):
        notes += (f"The waiver of {one.code} for {one.key} met no finding." for one in idle)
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
