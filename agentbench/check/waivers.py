"""Findings that a team accepts on purpose. They stay visible, and no longer decide the exit status."""

from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated

import msgspec

from agentbench.compliance.acceptance import Checked, Verdict
from agentbench.core.errors import InputError, choices_hint
from agentbench.core.files import user_path
from agentbench.core.findings import CATALOGUE, Finding
from agentbench.core.yaml_file import YamlFile

_Text = Annotated[str, msgspec.Meta(pattern=r"\S")]


class Waiver(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    code: str
    key: _Text
    reason: _Text


def load_waivers(path: Path) -> list[Waiver]:
    file = YamlFile(user_path(path))
    waivers = [] if file.data is None else file.convert(list[Waiver])
    waivers = [
        Waiver(one.code.strip().lower(), one.key.strip(), " ".join(one.reason.split())) for one in waivers
    ]
    for number, waiver in enumerate(waivers):
        if waiver.code not in CATALOGUE:
            place = file.find((number, "code"))[0]
            raise InputError(
                f"{place}: no finding is called {waiver.code}. {choices_hint(waiver.code, CATALOGUE)}"
            )
    return waivers


def waive(checked: list[Checked], waivers: list[Waiver]) -> tuple[list[Checked], list[Waiver]]:
    """Also gives the waivers that met no finding."""
    used = set()

    def waived(found: Finding, key: str) -> Finding:
        waiver = next((one for one in waivers if one.code == found.code and fnmatchcase(key, one.key)), None)
        if not waiver:
            return found
        used.add(waiver)
        return Finding(found.code, "warning", f"Waived {found.level} ({waiver.reason}): {found.message}")

    results = []
    for one in checked:
        findings = tuple(waived(found, one.key or "") for found in one.verdict.findings)
        # What only a waiver lets through is not called ok.
        results.append(one if findings == one.verdict.findings else replace(one, verdict=Verdict(findings)))
    return results, [waiver for waiver in waivers if waiver not in used]
