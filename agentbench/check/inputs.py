"""Tells what each input of `check` is, and hands it to its rules. Starts nothing, and changes nothing."""

import codecs
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from msgspec import structs

from agentbench.check.command import check_text
from agentbench.check.stored import check_folder
from agentbench.compliance.acceptance import FIXED_RUN, Checked, Rules, Verdict, golden_values, judge, only
from agentbench.core.endpoint import endpoint_for, open_session
from agentbench.core.errors import InputError, NewerFormat, Placed
from agentbench.core.files import find_settings, user_path
from agentbench.core.findings import Finding
from agentbench.core.point import RequestOptions
from agentbench.core.records import ENGINE, ServerInfo
from agentbench.engines import LAUNCHERS, translated
from agentbench.engines.engine import Reading
from agentbench.results.counters import Growth
from agentbench.results.folder import MANIFEST, RECORDS, SUMMARY, point_folders
from agentbench.runner.plan import check_launches
from agentbench.serving.info import read_server_info
from agentbench.serving.scrape import scrape
from agentbench.shell.logs import MAX_BYTES
from agentbench.sweep.choices import Choices
from agentbench.sweep.config import expand_config
from agentbench.sweep.golden import Drafting
from agentbench.sweep.grid import Grid, attached_points
from agentbench.sweep.planned import Planned
from agentbench.sweep.speculation import OffCurve, unpinned
from agentbench.sweep.srt.tree import MASTERS, Tree, root_above, tree_root
from agentbench.validity.acceptance import check_measured, with_counters
from agentbench.validity.labels import HOST_GB, check_labels

Kind = Literal["a checkout", "a config", "a run folder", "a command"]
STDIN = "-"


def kind_of(typed: str) -> Kind:
    path = user_path(typed)
    if typed == STDIN:
        return "a command"
    if checkout_of(typed):
        return "a checkout"
    if path.is_dir() or (path.is_file() and path.name in RECORDS):
        return "a run folder"
    if path.exists() and path.suffix.lower() not in (".yaml", ".yml"):
        return "a command"
    find_settings(typed, "configs", "config")
    return "a config"


def checkout_of(typed: str) -> tuple[Path, Path | None] | None:
    """Its root and, if that was typed, a recipe in it or a master config that names recipes."""
    path = user_path(typed)
    if path.is_dir():
        return (root, None) if (root := tree_root(path)) else None
    if not (path.is_file() and path.suffix in (".yaml", ".yml") and (root := root_above(path))):
        return None
    is_recipe = bool({"srt-slurm-recipes", "srt-recipes"} & {*path.absolute().parts})
    tree = Tree(root)
    is_master = path.match(MASTERS) and (
        tree.injects or b"srt-recipe" in (tree.data(str(path.absolute())) or b"")
    )
    return (root, path) if is_recipe or is_master else None


def check_command(typed: str, rules: Rules) -> list[Checked]:
    path, name = user_path(typed), "standard input" if typed == STDIN else typed
    try:
        with sys.stdin.buffer if typed == STDIN else path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{name}: cannot be read: {error.strerror}.") from None
    if len(data) > MAX_BYTES:
        raise InputError(f"{name}: is larger than the limit of {MAX_BYTES:,} bytes. Give the launch's part.")
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise InputError(f"{name}: not UTF-8 text. Save it as UTF-8.")
    # A log holds whatever its programs wrote.
    return check_text(data.decode("utf-8-sig", errors="replace"), name, path.parent, rules)


def check_run(typed: str, rules: Rules) -> list[Checked]:
    top = user_path(typed)
    folders = point_folders(top if top.is_dir() else top.parent)
    if not folders:
        raise InputError(
            f"{typed}: has no {MANIFEST} and no {MASTERS}. Give a run's --out, or a checkout's root."
        )
    return [_check_point(folder, rules) for folder in folders]


def _check_point(folder: Path, rules: Rules) -> Checked:
    try:
        return check_folder(folder, rules)
    except InputError as error:
        if not (folder / SUMMARY).exists() or isinstance(error, NewerFormat):
            raise
        seen = f"No records support this summary: {error}"
        return Checked(only("summary-differs", "error", seen, "Ask for the whole folder."), str(folder))


def config_points(typed: str, choices: Choices) -> tuple[list[Planned], list[str]]:
    """A point that is refused is kept, with its refusal."""
    asked = choices.drafting
    drafting = Drafting(
        model_prefix=asked.model_prefix, verifier=asked.verifier, thinking=asked.thinking, golden=asked.golden
    )
    picked = Choices(keys=choices.keys, grid=choices.grid, runners=choices.runners, drafting=drafting)
    return expand_config(typed, replace(picked, request=choices.request, reviewing=True))


def recipe_points(
    typed: str, choices: Choices, wanted: set[tuple[str, int]]
) -> tuple[list[Planned], list[Checked], list[str]]:
    """For --dry: those of a checkout's points that can be launched, a finding for each other, and notes."""
    planned, _ = config_points(typed, choices)
    planned = [one for one in planned if (one.point.key, one.point.conc) in wanted]
    planned, _ = check_launches(
        [replace(one, reason=str(one.refusal)) if one.refusal else one for one in planned], (), download=False
    )
    others = [
        checked_at(one, one.locate(()), only("dry-unknown", "unknown", one.reason))
        for one in planned
        if one.reason
    ]
    return (
        [one for one in planned if not one.reason],
        others,
        list(dict.fromkeys(note for one in planned for note in one.notes)),
    )


def check_points(
    planned: list[Planned], engine_args: Sequence[str], rules: Rules
) -> tuple[list[Checked], list[Planned], list[str]]:
    """Also those that could be launched, as their engines would run them, and notes."""
    checked, launchable, notes = [], [], []
    for one in planned:
        try:
            if not one.refusal:
                (settled,), said = check_launches([one], engine_args, download=False)
                notes += said
                launchable += [] if settled.reason else [settled]
        except Placed as refusal:
            one = replace(one, refusal=refusal)
        place = one.refusal.place if one.refusal else one.locate(())
        checked.append(checked_at(one, place, _judge_planned(one, rules)))
    return checked, launchable, list(dict.fromkeys(notes))


def checked_at(one: Planned, place: str, verdict: Verdict) -> Checked:
    """A point from flags has no place but its name."""
    if not place:
        return Checked(verdict, structs.replace(one.point, conc=1).name.removesuffix("_c1_r1"))
    path, _, line = place.removesuffix(": ").rpartition(":")
    return Checked(verdict, path, int(line), one.point.key, one.point.conc)


def _judge_planned(one: Planned, rules: Rules) -> Verdict:
    point, cause = one.point, one.refusal.cause if one.refusal else None
    speculation = cause.speculation if isinstance(cause, OffCurve) else point.speculation
    if cause and not isinstance(cause, OffCurve):
        return only("config-refused", "error", str(cause))
    if one.reason:
        seen = f"The row has spec-decoding {point.spec_decoding}"
        if one.has_recipe and point.engine in LAUNCHERS:
            remedy = "Add a speculative block with draft-tokens."
            return only("config-refused", "error", f"{seen}, but nothing says how.", remedy)
        return only("recipe-elsewhere", "unknown", f"{seen}, and its launch is not in this file.")
    info = ServerInfo(model=point.model, draft_tokens=0)
    asked = replace(rules.asked, model_prefix=rules.asked.model_prefix or point.model_prefix)
    if speculation:
        asked = replace(asked, thinking=speculation.thinking, verifier=speculation.verifier)
        info = ServerInfo(
            model=point.model,
            draft_tokens=speculation.draft_tokens,
            spec_method=speculation.method,
            draft_model=speculation.draft_model,
            draft_sample_method=speculation.draft_sample_method or "greedy",
            synthetic=speculation.acceptance_length is not None,
            acceptance_length=speculation.acceptance_length,
            verification=speculation.extras.get("rejection_sample_method"),
        )
    verified = rules.verified or (FIXED_RUN if point.isl else None)
    return judge(Reading(info), Rules(asked=asked, verified=verified, without_curve="warning"))


async def check_server(
    url: str, request: RequestOptions, model: str | None, claims: Grid, rules: Rules
) -> Checked:
    """Its counters are those since it started, whoever sent the requests."""
    async with open_session() as session:
        engine = endpoint_for(session, url, request)
        info = await read_server_info(engine, model)
        growth = Growth({}, translated((await scrape(engine, ENGINE, time.monotonic)).values))
    asked = rules.asked
    likely = [asked.acceptance_length, *(length for _, length in golden_values(info, asked))]
    info = with_counters(info, growth, list(filter(None, likely)))
    findings = list(_check_claims(info, claims, asked))
    if info.synthetic and info.acceptance_length:
        findings += check_measured(info, info.acceptance_length, growth)
    verdict = judge(Reading(info), rules, growth)
    verdict = Verdict((*findings, *verdict.findings), verdict.passed)
    return Checked(verdict, url, simulated=info.simulated or info.dry, dry=info.dry)


def _check_claims(info: ServerInfo, claims: Grid, asked: Drafting) -> Iterator[Finding]:
    tokens = info.draft_tokens if asked.draft_tokens is None else asked.draft_tokens
    if not tokens and asked.flags:
        raise InputError("This server reports no drafts. To claim that it speculates, add --draft-tokens.")
    claimed = unpinned(replace(asked, draft_tokens=tokens), asked.method or info.spec_method)
    speculation = structs.replace(claimed, acceptance_length=asked.acceptance_length) if tokens else None
    (point,) = attached_points(claims, info, speculation, tokens == 0)
    return check_labels(point, info, optional=(HOST_GB,))
