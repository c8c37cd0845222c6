"""The rules of InferenceX's checklist that need no launch, and the waivers for patches."""

import datetime
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import msgspec

from agentbench.core.errors import InputError
from agentbench.core.files import shipped, user_path
from agentbench.core.findings import Level
from agentbench.core.yaml_file import YamlFile
from agentbench.engines import READERS
from agentbench.inferencex.found import Found, Subject, found_at
from agentbench.inferencex.outcome import Outcome
from agentbench.inferencex.rules import image_name

WAIVERS = "docs/waiver"


class Deprecation(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, rename="kebab"):
    """It holds for a row that has all that it names."""

    model_prefix: str | None = None
    precision: str | None = None
    scenario: str | None = None
    since: datetime.date | None = None


def load_deprecations(path: Path | None) -> list[Deprecation]:
    file = YamlFile(user_path(path) if path else shipped("configs") / "policy" / "deprecations.yaml")
    items = file.convert(list[Deprecation]) if file.data is not None else []
    for number, item in enumerate(items):
        if not (item.model_prefix or item.precision or item.scenario):
            place = file.find((number,))[0]
            raise InputError(f"{place}: names nothing. Give model-prefix, precision or scenario.")
    return items


def check_entry(subject: Subject, deprecations: list[Deprecation]) -> Iterator[Found]:
    row, entry, lengths = subject.row, subject.row.entry, subject.row.lengths
    has = {name.lower() for name in (entry.model_prefix, entry.precision, row.kind, lengths) if name}
    for item in deprecations:
        names = [name.strip().lower() for name in (item.model_prefix, item.precision, item.scenario) if name]
        if has.issuperset(names):
            seen = f"{' with '.join(names)} is deprecated{f' since {item.since}' if item.since else ''}."
            place = subject.checkout.place(row, "isl" if item.scenario and lengths else "model")
            yield found_at(place, "deprecated", "error", seen)
            break
    framework = entry.framework.lower()
    for engine, reader in READERS.items():
        owner = reader.image_owner
        if owner and engine in framework and not image_name(entry.image).startswith(f"{owner}/"):
            seen = f"The image {entry.image} is not one of {owner}'s on Docker Hub."
            # The checklist's hard rule names the two engines, and not what is built around them.
            level: Level = "error" if framework == engine else "warning"
            yield found_at(subject.checkout.place(row, "image"), "image-not-upstream", level, seen)


def check_patches(subject: Subject, outcome: Outcome) -> Iterator[Found]:
    # Where nothing was seen to start, the job as a whole is unknown.
    doubted = [patch for patch in outcome.patches if outcome.started and not patch.is_sure]
    patches = [patch for patch in outcome.patches if patch.is_sure] + doubted
    first = {patch.place[0]: patch for patch in reversed(patches)}
    for name, patch in first.items():
        seen = f"Before the engine starts, this script {patch.what}"
        tell = partial(found_at, patch.place, "engine-patched")
        if waiver := _waiver(subject, name):
            yield tell("warning", f"{seen}.", f"Check that {waiver} covers it.")
        elif not patch.is_sure:
            yield tell("unknown", f"{seen}.", "See whether that patches the engine.")
        else:
            alike = tuple(other.place for other in patches if other.place[0] == name)
            yield replace(tell("error", f"{seen}, and no waiver names it."), alike=alike)
    if outcome.unseen_setup:
        name, place = outcome.unseen_setup
        seen = f"The setup script {name} runs in the engine's container, and is not in this checkout."
        yield found_at(place, "engine-patched", "warning", seen, "Read it in srt-slurm.")


def _waiver(subject: Subject, script: str) -> str | None:
    names = "|".join(map(re.escape, (subject.row.key, script.rpartition("/")[2])))
    pattern = re.compile(rf"(?<![\w.-])({names})(?![\w-]|\.\w)")
    waivers = subject.checkout.names(f"{WAIVERS}/*.md")
    return next((name for name in waivers if pattern.search(subject.checkout.text(name) or "")), None)
