"""The commands that would measure a report's points again."""

import shlex
from dataclasses import dataclass
from pathlib import Path

import msgspec
import yaml

from agentbench.compare.arms import Arm
from agentbench.core.groups import grouped
from agentbench.core.records import Manifest
from agentbench.core.secrets import MASK
from agentbench.core.text import one_line, printable
from agentbench.core.workers import ROLES
from agentbench.inputs.result import Result
from agentbench.report.points import named
from agentbench.sweep.golden import prefix_of


@dataclass(frozen=True, slots=True)
class Recipe:
    points: str
    versions: str
    commands: str
    scenario: str


def invocations(results: list[Result]) -> list[str]:
    found = (result.records.manifest.invocation for result in results if result.records)
    return list(dict.fromkeys(_line(["agentbench", *words]) for words in found if words))


def recipes(arms: list[Arm]) -> list[Recipe]:
    """By hand, with no config: one for the points that share a launch and a workload."""
    found = [(r, r.records.manifest) for arm in arms for r in arm.results if r.records]
    alike = grouped(
        found, lambda one: repr((one[0].settings | {"server": {}}, not one[1].commands and one[1].url))
    )
    return [
        Recipe(
            named(arms, [result for result, _ in same]),
            one_line(", ".join(f"{name} {v}" for name, v in same[0][1].versions.items() if v)),
            _commands(same[0][1], sorted({manifest.point.conc for _, manifest in same})),
            _scenario(same[0][1]),
        )
        for same in alike.values()
    ]


def _commands(manifest: Manifest, concs: list[int]) -> str:
    variables = [f"{name}={value}" for name, value in (manifest.inherited_env | manifest.env).items()]
    lines = [_line(["export", *variables])] if variables else []
    lines += (f"{_line(command)} &\n# Once that is up:" for command in manifest.commands)
    flags = {"--url": manifest.url, "--scenario": "scenario.yaml", "--seed": str(manifest.seed)}
    flags |= {"--conc": ",".join(map(str, concs))}
    flags |= {"--traces": manifest.scenario.traces} if manifest.scenario.traces else {}
    if drafts := manifest.point.speculation:
        flags |= {} if drafts.thinking else {"--thinking": "off"}
        flags |= {"--verifier": drafts.verifier} if drafts.verifier else {}
        if drafts.golden_curve:
            flags |= {"--model-prefix": prefix_of(Path(drafts.golden_curve))}
        elif drafts.acceptance_length:
            flags |= {"--acceptance-length": f"{drafts.acceptance_length:g}"}
    flags |= {"--session-header": manifest.session_header} if manifest.session_header else {}
    words = [word for pair in flags.items() for word in pair]
    asked = manifest.point.request
    words += (word for name in asked.headers for word in ("--header", f"{name}: {MASK}"))
    words += ("--extra-body", msgspec.json.encode(asked.extra_body).decode()) if asked.extra_body else ()
    for name, url in manifest.metrics_urls.items():
        role = next((f"{role}=" for role in ROLES if name.startswith(role)), "")
        words += ("--metrics-url", role + url)
    return "\n".join((*lines, _line(["agentbench", "run", *words])))


def _scenario(manifest: Manifest) -> str:
    keys = msgspec.json.decode(msgspec.json.encode(manifest.scenario))
    del keys["traces"]
    return printable(yaml.safe_dump(keys, sort_keys=False, default_flow_style=None))


def _line(words: list[str]) -> str:
    return one_line(shlex.join(words))
