"""Saves the points of --model and its flags as a config, with comments for whoever edits it next."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml
from msgspec import structs

from agentbench.core.errors import InputError
from agentbench.core.files import find_settings, user_path
from agentbench.core.groups import grouped
from agentbench.core.point import Point
from agentbench.core.scenario import AGENTIC, FIXED
from agentbench.core.secrets import find_secrets, mask, mask_arguments
from agentbench.sweep.args import argument_words
from agentbench.sweep.choices import Choices
from agentbench.sweep.config import expand_config
from agentbench.sweep.planned import Planned
from agentbench.sweep.templates import literal
from agentbench.workload.source import HUB

# Flags whose value is saved as it is, in an entry's key of the same name. Each with its comment.
ENTRY_KEYS = {
    "model": "a name on the Hub, or a path from the working folder",
    "model-prefix": "whose golden curve to use",
    "slo": "the latency target",
    "gpu-hour-price": "of one GPU, in any currency",
    "dram-gb-hour-price": "of a GB of the host's budget",
}
_COMMENTS = ENTRY_KEYS | {
    "gpu": "for predict and --dry",
    "model-config": "the model's config.json, for sizes and to check TP and DCP",
    "profile": "a simulated machine's sizes and costs",
    "kv-block-size": "as vLLM logs it at start-up",
    "args": "the engine's flags, without their dashes",
    "extra-args": "further words of the engine's command, as typed",
    "speculative": "for the rows that have spec-decoding",
    "dram-gb": "host memory for KV: decimal GB, all ranks together",
    "scenario": "how to replay",
    "duration": "the measured window, in seconds",
    "traces": "without this, generated ones",
    "search-space": "each row has a point for each of its concurrencies",
}
_HEAD = """\
# Written by `agentbench plan --write`. Give this file to `agentbench plan`, `predict` or `run`.
# Paths of traces, scenarios, profiles and model-config count from its folder.
# docs/reference/config.md has every key.
"""
_ONLY_OF_CONFIGS = ("key", "framework", "model_prefix", "variant")  # of a point's fields


def write_config(
    path: Path, planned: list[Planned], choices: Choices, engine_args: Sequence[str], entry: Mapping[str, Any]
) -> None:
    """`planned` lacks the engine's arguments, and `entry` has the values of ENTRY_KEYS."""
    name = _entry_name(planned[0].point.model)
    keys = _entry(planned, choices, engine_args, path.parent)
    text = _HEAD + "".join(f"{line}\n" for line in _lines({name: {**entry, **keys}}, comments={}))
    secrets, words = find_secrets(engine_args), [*engine_args, *map(str, entry.values())]
    if mask_arguments(words, secrets) != words or mask(text, secrets) != text:
        raise InputError(
            "--write saves no secret, and an argument holds one. Leave it out, and give it to `run` "
            "after `--` or in a variable."
        )
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise InputError(f"--write {path}: is there already. Give another name, or remove it.") from None
    except OSError as error:
        raise InputError(f"--write {path}: {error.strerror}. Give a file in a folder of yours.") from None
    try:
        _check_reading(path, planned, engine_args)
    except InputError as error:
        path.unlink()
        raise InputError(f"--write cannot save these flags, so nothing is written. {error}") from None


def _entry_name(model: str) -> str:
    """One that leaves the points their names. An entry's may not hold `*`, or begin with `x-`."""
    return re.sub("^x-", "X-", model.rstrip("/").rpartition("/")[2].replace("*", "+")[:100]) or "-"


def _entry(planned: list[Planned], choices: Choices, words: Sequence[str], folder: Path) -> dict[str, Any]:
    first, asked = planned[0], choices.drafting
    server = {
        "gpu": first.stated.gpu,
        "model-config": _path_from(folder, first.stated.model_config),
        "profile": _settings_from(folder, first.stated.profile, "configs/profiles"),
        "kv-block-size": first.point.server.kv_block_tokens,
        **_arguments(words),
    }
    speculative = {
        "method": asked.method and literal(asked.method),
        "model": asked.draft_model and literal(asked.draft_model),
        "draft-sample-method": asked.draft_sample_method,
        "verifier": asked.verifier,
        "thinking": {True: "on", False: "off", None: None}[asked.thinking],
        "acceptance-length": asked.acceptance_length,
    }
    workload = {
        "isl": first.scenario.isl,
        "osl": first.scenario.osl,
        "scenario": _settings_from(folder, choices.scenario, "scenarios"),
        "duration": choices.duration_s,
        "traces": _path_from(folder, choices.traces),
    }
    points = [one.point for one in planned]
    budget_gb = list(choices.budgets_gb) or (any(point.dram_gb for point in points) and choices.grid.dram_gb)
    group = _given({"dram-gb": budget_gb, **workload, "search-space": _rows(points)})
    scenarios = {FIXED if first.scenario.isl else AGENTIC: [group]}
    return _given({"server": _given(server), "speculative": _given(speculative), "scenarios": scenarios})


def _rows(points: list[Point]) -> list[dict[str, Any]]:
    rows = []
    for same in grouped(
        points, lambda point: (point.tp, point.dcp, point.offload, point.spec_decoding)
    ).values():
        point = same[0]
        concs, lengths = (
            [*dict.fromkeys(getattr(one, name) for one in same)] for name in ("conc", "draft_tokens")
        )
        row: dict[str, Any] = {"tp": point.tp, "dcp-size": point.dcp, "conc-list": concs}
        if point.offloads:
            backend = {"name": point.offload, "lazy": point.lazy_offload, "chunk-size": point.chunk_tokens}
            row |= {"kv-offloading": "dram", "kv-offload-backend": _given(backend)}
        if point.speculation:
            drafts = {"draft-tokens": lengths if "draft_tokens" in point.swept else point.draft_tokens}
            row |= {"spec-decoding": point.spec_decoding, "speculative": drafts}
        rows.append(row)
    return rows


def _arguments(words: Sequence[str]) -> dict[str, Any]:
    """As many as `args` gives back word for word. It would respell `--a=b` or JSON, and fill in `{{ }}`."""
    args: dict[str, Any] = {}
    start = 0
    for end in (n for n in range(1, len(words) + 1) if n == len(words) or words[n].startswith("--")):
        flag, *values = words[start:end]
        typed = [int(value) if re.fullmatch(r"[1-9][0-9]{0,14}", value) else value for value in values]
        tried = args | {flag.removeprefix("--"): typed if len(typed) > 1 else typed[0] if typed else True}
        try:
            if argument_words([tried], {}, ("args",)) != tuple(words[:end]):
                break
        except InputError:
            break
        args, start = tried, end
    return {"args": args, "extra-args": list(words[start:])}


def _settings_from(folder: Path, typed: str | None, shipped: str) -> str | None:
    is_file = typed and find_settings(typed, shipped, Path(shipped).name[:-1]) == user_path(typed)
    return _path_from(folder, typed) if is_file else typed


def _path_from(folder: Path, typed: str | None) -> str | None:
    if not typed or typed.startswith(HUB) or user_path(typed).is_absolute():
        return typed
    # `..` leaves a linked folder by its real parent. The last part keeps its name, which a scenario takes.
    path = Path(typed)
    return os.path.join(".", os.path.relpath(path.parent.resolve() / path.name, folder.resolve()))


def _given(keys: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in keys.items() if value}


def _lines(keys: dict[str, Any], comments: Mapping[str, str] = _COMMENTS) -> Iterator[str]:
    """PyYAML writes every name and value, and cannot write comments."""
    for key, value in keys.items():
        comment = f"  # {comments[key]}" if key in comments else ""
        if isinstance(value, dict):
            yield f"{_flow(key)}:{comment}"
            yield from (f"  {line}" for line in _lines(value, {} if key == "args" else _COMMENTS))
        elif isinstance(value, list) and isinstance(value[0], dict):
            yield f"{key}:{comment}"
            for item in value:
                first, *rest = [_flow(item)] if key == "search-space" else _lines(item)
                yield from (f"- {first}", *(f"  {line}" for line in rest))
        else:
            yield f"{_flow(key)}: {_flow(value)}{comment}"


def _flow(value: Any) -> str:
    """On one line."""
    value = int(value) if isinstance(value, float) and value.is_integer() else value
    style = '"' if "\\n" in repr(value) else None
    text = yaml.safe_dump([value], default_flow_style=True, default_style=style, sort_keys=False, width=2**30)
    return text.strip()[1:-1]


def _check_reading(path: Path, planned: list[Planned], engine_args: Sequence[str]) -> None:
    """What a config cannot say must not come back as something else."""
    meant = [
        replace(one, point=structs.replace(one.point, engine_args=tuple(engine_args))) for one in planned
    ]
    read, _ = expand_config(str(path.absolute()), Choices())
    ours, theirs = ([_facts(one) for one in sorted(side, key=_order)] for side in (meant, read))
    for wanted, found in zip(ours, theirs, strict=True):
        for name in (name for name in wanted if wanted[name] != found[name]):
            raise InputError(f"A config would give {name} as {found[name]}, and not {wanted[name]}.")


def _order(one: Planned) -> list[str]:
    point = one.point
    return list(
        map(str, (point.dcp, point.offload, float(point.dram_gb or 0), point.draft_tokens, point.conc))
    )


def _facts(one: Planned) -> dict[str, Any]:
    fields = structs.asdict(one.point) | structs.asdict(one.scenario)
    fields["traces"] = one.scenario.traces and os.path.realpath(user_path(one.scenario.traces))
    return {name: value for name, value in fields.items() if name not in _ONLY_OF_CONFIGS}
