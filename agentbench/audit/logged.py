"""Checks each launch in a text: a command, a job's log, or vLLM's own."""

import ast
import contextlib
import json
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path

from msgspec import structs

from agentbench.audit.compliance import Checked, Reading, Rules, Verdict, judge
from agentbench.audit.engines import PROGRAM, VARIABLES, Unreadable, Unworkable, read_launch
from agentbench.audit.labels import agree
from agentbench.audit.shell import Command, find_commands, undecorated
from agentbench.audit.words import UNKNOWN_WORDS
from agentbench.core.errors import InputError
from agentbench.core.findings import finding
from agentbench.core.yaml_file import MAX_BYTES

MAX_LAUNCHES = 1000

_SPECULATIVE = re.compile(r"'speculative_config': (\{(?:[^{}]|\{[^{}]*+\}){0,9999}+\})?")
_PLAIN = re.compile(r"'(model|spec_(?:method|model|tokens))': '?([^',}]*)")


def check_text(text: str, path: str, folder: Path, rules: Rules) -> list[Checked]:
    """A settings file that a command names is looked for in `folder`, and nowhere else."""
    text = undecorated(text)

    @cache
    def settings(name: str) -> str:
        beside = folder / name.rpartition("/")[2]
        with contextlib.suppress(OSError, ValueError):
            if beside.is_file() and beside.stat().st_size <= MAX_BYTES:
                return beside.read_text(encoding="utf-8-sig")
        return text

    try:
        commands = find_commands(text, PROGRAM, VARIABLES) or list(_from_vllm_log(text))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    if len(commands) > MAX_LAUNCHES:
        raise InputError(f"{path}: holds more than the limit of {MAX_LAUNCHES:,} launches. Split it.")
    lines: dict[Verdict, int] = {}  # a trace shows one launch several times
    for command in commands:
        try:
            if reading := read_launch(command, settings):
                lines.setdefault(_judge(reading, rules), command.line)
        except Unreadable as why:
            found = finding("command-unreadable", "unknown", f"This launch cannot be judged: {why}.")
            lines.setdefault(Verdict((found,)), command.line)
        except Unworkable as why:
            found = finding("acceptance-invalid", "error", f"These settings cannot work: {why}.")
            lines.setdefault(Verdict((found,)), command.line)
    if not lines and any("prefill" in word for command in commands for word in command.words):
        seen = "There is only a prefill worker, and decode decides what is accepted."
        lines[Verdict((finding("command-unreadable", "unknown", seen, "Give the decode worker's."),))] = 1
    if not lines:
        raise InputError(
            f"{path}: holds no launch command of vLLM, SGLang, TensorRT-LLM or ATOM. "
            "The name of a config must end in .yaml."
        )
    return [Checked(verdict, path, line) for verdict, line in lines.items()]


def _judge(reading: Reading, rules: Rules) -> Verdict:
    """The reviewer's flags fill in what the command leaves open, and must agree with the rest."""
    account, asked = reading.account, rules.asked
    for label, name, given in (
        ("draft tokens", "draft_tokens", asked.draft_tokens),
        ("method", "spec_method", asked.method),
        ("draft model", "draft_model", asked.draft_model),
        ("draft sampling", "draft_sample_method", asked.draft_sample_method),
    ):
        said = getattr(account, name)
        said = "no speculation" if account.draft_tokens == 0 and given else said
        if said is None and given != 0:
            account = structs.replace(account, **{name: given})
        elif given is not None and not agree(label, given, said):
            seen = f"The flags say {label} {given}, but the command has {said or 'speculation'}."
            return Verdict(
                (finding("label-contradicted", "error", seen, "Correct the flag, or the command."),)
            )
    return judge(replace(reading, account=account), rules)


def _from_vllm_log(text: str) -> Iterator[Command]:
    """vLLM logs its arguments as a Python dict, not all of whose values are literals."""
    for number, line in enumerate(text.split("\n"), 1):
        if "non-default args: {" not in line:
            continue
        drafts = _SPECULATIVE.search(line)
        words = ["vllm", "serve", "--model", "", *([] if line.endswith("}") else [UNKNOWN_WORDS])]
        for key, value in _PLAIN.findall(_SPECULATIVE.sub("", line))[::-1]:
            words += (f"--{key}", value)
        try:
            words += ("-sc", json.dumps(ast.literal_eval(drafts[1] or ""))) if drafts else ()
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            words.append(UNKNOWN_WORDS)
        yield Command(number, tuple(words), {})
