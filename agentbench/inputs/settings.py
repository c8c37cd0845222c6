"""All that shaped a result, as flat names and values that can be held against another's."""

import json
import re
import shlex
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from agentbench.core.arguments import json_or_text, split_argument
from agentbench.core.point import Point
from agentbench.core.records import Manifest
from agentbench.core.secrets import MASK
from agentbench.core.workers import ROLES
from agentbench.inputs.result import Settings
from agentbench.offload import SIDECARS
from agentbench.results.folder import Run
from agentbench.simulator.profile import with_defaults

# A capacity moves by some blocks from one launch to the next.
_CAPACITY_SHARE = 0.01
# They change with every launch, and no figure with them.
_FILES = filter(None, (sidecar.config_variable for sidecar in SIDECARS))
_ADDRESS = re.compile(rf"(--(http-|rpc-|metrics-|server-)?|\.)port$|^({'|'.join(_FILES)})$")
# Of a scenario: what judges the calls, or chooses the traces, for which their fingerprint stands.
_NOT_WORKLOAD = re.compile(r"name|traces|over-long|grace-s|warmup-stall-s|max-(?!turns).*")


def settings_of(run: Run) -> Settings:
    manifest, point = run.manifest, run.manifest.point
    scenario = msgspec.to_builtins(manifest.scenario)
    judging = {name: value for name, value in scenario.items() if _NOT_WORKLOAD.fullmatch(name)}
    settings: Settings = {
        "version": texts({name: version for name, version in manifest.versions.items() if version}),
        "label": labels_of(point) | texts({"scenario": judging, "profile": with_defaults(manifest.profile)}),
        "workload": workload_of(manifest),
    }
    settings["label"] |= _of_requests(manifest)
    if point.workers and manifest.commands:
        settings["argument"], settings["variable"] = _of_workers(manifest)
    elif manifest.commands or point.engine_args:
        settings["argument"] = _arguments(manifest)
        settings["variable"] = texts(manifest.inherited_env | point.server.env | manifest.env)
    if run.server:
        settings["server"] = texts(msgspec.to_builtins(run.server))
    return settings


def labels_of(point: Point) -> dict[str, str]:
    names = ("model", "runner", "framework", "precision", "image", "backend_version")
    curve = point.speculation.golden_curve if point.speculation else None
    dry = point.dry and {"gpu": point.dry.gpu}
    return texts({name: getattr(point, name) for name in names} | {"golden curve": curve, "dry": dry})


def workload_of(manifest: Manifest) -> dict[str, str]:
    """What decides which calls are sent, and when."""
    scenario, traces = msgspec.to_builtins(manifest.scenario), manifest.traces
    found = {name: _text(value) for name, value in scenario.items() if not _NOT_WORKLOAD.fullmatch(name)}
    replayed = {"traces": f"{traces.fingerprint[:16]} ({traces.used} traces)"} if traces else {}
    return replayed | {"seed": str(manifest.seed)} | found


def _of_requests(manifest: Manifest) -> dict[str, str]:
    """A key is no setting, in whichever place it is sent."""
    asked = manifest.point.request
    found = {f"header {name}": value for name, value in asked.headers.items()}
    found |= dict(_flat(asked.extra_body, "extra-body."))
    found |= {} if manifest.continuous_usage else {"continuous_usage_stats": "refused"}
    return {name: value for name, value in found.items() if value != MASK}


def texts(values: dict[str, Any]) -> dict[str, str]:
    return {name: text for name, text in _flat(values) if not _ADDRESS.search(name)}


def _flat(values: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, value in values.items():
        if isinstance(value, dict) and value:
            yield from _flat(value, f"{prefix}{name}.")
        elif value is not None:
            yield prefix + name, _text(value)


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _of_workers(manifest: Manifest) -> tuple[dict[str, str], dict[str, str]]:
    """From the point, since the commands are full of nodes and ports."""
    point, roles = manifest.point, dict(zip(ROLES, manifest.point.workers, strict=True))
    lists = {role: (*worker.args, *point.engine_args) for role, worker in roles.items()}
    lists |= {"router": point.router_args, "sidecar": point.sidecar_args}
    arguments = {f"{whose} {flag}": v for whose, words in lists.items() for flag, v in _flags(words).items()}
    for name in ("transfer", "router", "chunk_tokens", "connector_extras", "store"):
        arguments[name] = getattr(point, name) or None
    arguments["command prefix"] = shlex.join(point.server.command_prefix) or None
    arguments["speculative"] = (point.speculation and point.speculation.extras) or None
    variables = {f"{role} {name}": value for role, w in roles.items() for name, value in w.env.items()}
    return texts(arguments), texts(manifest.inherited_env | variables)


def _arguments(manifest: Manifest) -> dict[str, str]:
    point, prefix = manifest.point, manifest.point.server.command_prefix
    found: dict[str, Any] = {
        "command prefix": shlex.join(prefix) or None,
        f"{point.offload} store": point.store or None,
    }
    commands = [_unwrapped(command, len(prefix)) for command in manifest.commands] or [[]]
    for command in commands[:-1]:
        found |= {f"{command[0]} {name}": value for name, value in _flags(command).items() if name}
    engine = _flags(commands[-1])
    return texts(found | {"command": engine.pop("", None)} | _flags(point.engine_args) | engine)


def _unwrapped(command: list[str], prefix_words: int) -> list[str]:
    """srun or a prefix is followed by `env` and the variables, which are recorded apart."""
    words = command[command.index("env", prefix_words) :] if "env" in command[prefix_words:] else command
    return words[next((i for i, word in enumerate(words) if "=" not in word and word != "env"), 0) :] or [""]


def _flags(words: Sequence[str]) -> dict[str, Any]:
    """Each flag's values, and under "" the words before the first flag."""
    values: dict[str, list[str]] = {}
    name = ""
    for word in words:
        if re.match(r"--?[A-Za-z]", word):
            flag, key, value = split_argument(word)
            name = f"{flag}.{key}" if key else flag
            values.setdefault(name, []).extend([] if value is None else [value])
        else:
            values.setdefault(name, []).append(word)
    return {name: _parsed(" ".join(given)) if given else "set" for name, given in values.items()}


def _parsed(value: str) -> Any:
    """So that a mapping differs by its keys, not by their order."""
    return json_or_text(value) if value.startswith("{") and value.count("{") < 100 else value


def same_setting(name: str, values: set[str]) -> bool:
    if name.endswith("_kv_tokens") and all(map(str.isdecimal, values)):
        return max(map(int, values)) <= (1 + _CAPACITY_SHARE) * min(map(int, values))
    return len(values) == 1
