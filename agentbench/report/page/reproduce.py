"""The commands that would measure a report's points again."""

import glob
import shlex
from dataclasses import dataclass
from pathlib import Path

import msgspec
import yaml

from agentbench.compare.arms import Arm
from agentbench.compare.names import named
from agentbench.core.groups import grouped
from agentbench.core.records import Manifest
from agentbench.core.secrets import MASK
from agentbench.core.text import one_line, printable
from agentbench.core.workers import ROLES
from agentbench.offload import taking
from agentbench.report.words import typed_flags, with_flags, without_flags
from agentbench.sweep.golden import prefix_of


@dataclass(frozen=True, slots=True)
class Recipe:
    points: str
    arms: list[str]
    versions: str
    commands: str
    scenario: str


def invocations(arms: list[Arm]) -> dict[str, list[str]]:
    """Each with the names of the arms that it measured."""
    found = ((r.records.manifest.invocation, arm.name) for arm in arms for r in arm.results if r.records)
    each = dict.fromkeys((_line(["agentbench", *words]), name) for words, name in found if words)
    return {line: [name for _, name in same] for line, same in grouped(each, lambda one: one[0]).items()}


def own_command(manifest: Manifest) -> str:
    """The recorded command, narrowed to this point. By hand, where none was recorded."""
    if not (words := manifest.invocation):
        return _commands(manifest, [manifest.point.conc])
    changes = _narrowed(manifest, typed_flags(words))
    given = {flag: value for flag, value in changes.items() if value is not None}
    return _line(["agentbench", *with_flags(without_flags(words, list(changes)), given)])


def _narrowed(manifest: Manifest, typed: dict[str, str]) -> dict[str, str | None]:
    """The flags to set, and with None those to drop."""
    point = manifest.point
    changes: dict[str, object] = dict.fromkeys(("--repeats", "--max-gpu-hours"))
    changes |= {} if manifest.open_loop else {"--conc": point.conc}
    axes = {"--offload": point.offload, "--dcp": point.dcp, "--draft-tokens": point.draft_tokens or 0}
    axes["--dram-gb"] = f"{point.dram_gb or 0:.12g}"
    changes |= {flag: value for flag, value in axes.items() if "," in typed.get(flag, "")}
    if point.key:  # of a config, whose rows these pick
        changes |= {"--key": glob.escape(point.key), "--tp": point.tp, "--dcp": point.dcp}
        changes |= {"--offload": point.offload}
    # Each is refused unless a backend of the command takes it.
    needed = {"--dram-gb": point.offloads, "--lazy-offload": point.offload in taking("lazy")}
    needed["--chunk-size"] = point.offload in taking("chunk-size")
    changes |= {flag: None for flag, is_needed in needed.items() if not is_needed}
    return {flag: None if value is None else str(value) for flag, value in changes.items()}


def recipes(arms: list[Arm]) -> list[Recipe]:
    """By hand, with no config: one for the points that share a launch and a workload."""
    found = [(r, r.records.manifest) for arm in arms for r in arm.results if r.records]
    names = {result: arm.name for arm in arms for result in arm.results}
    alike = grouped(
        found, lambda one: repr((one[0].settings | {"server": {}}, not one[1].commands and one[1].url))
    )
    return [
        Recipe(
            named(arms, [result for result, _ in same]),
            list(dict.fromkeys(names[result] for result, _ in same)),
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
