"""Checks each launch in a text: a command, a job's log, or vLLM's own."""

import ast
import contextlib
import json
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from agentbench.compliance.acceptance import Checked, Rules, Verdict, judge, unworkable
from agentbench.core.errors import InputError
from agentbench.core.findings import finding
from agentbench.core.text import listed
from agentbench.core.yaml_file import MAX_BYTES
from agentbench.engines import PROGRAM, READERS, VARIABLES, engine_words, settings_name, titles
from agentbench.engines.engine import Reading, Unworkable
from agentbench.shell.command import EngineCommand, SettingsFile, Unreadable, is_flag, parse_launch
from agentbench.shell.logs import Command, find_commands, undecorated
from agentbench.shell.unknown import UNKNOWN, UNKNOWN_WORDS, first_mark, without_marks
from agentbench.validity.labels import DRAFT_MODEL, METHOD, agree

MAX_LAUNCHES = 1000

_SPECULATIVE = re.compile(r"'speculative_config': (\{(?:[^{}]|\{[^{}]*+\}){0,9999}+\})?")
_SPECULATIVE_FLAG = re.compile(r"(?m)^(?![ \t]*+#).*?(?:--spec(?:ulative|[-_])|--num.speculative|\s-sc[ .=])")
_ANY_VARIABLE = re.compile(rf"(?m)^(?![ \t]*+#)(.*?)({'|'.join(VARIABLES)})([=:].*)")
_PROSE = ("with", "without", "using", "and", "or", "to", "for", "in", "on", "is", "has")
_PLAIN = re.compile(r"'(model|spec_(?:method|model|tokens))': '?([^',}]*)")


def check_text(text: str, path: str, folder: Path, rules: Rules) -> list[Checked]:
    """A settings file that a command names is looked for in `folder`, and nowhere else."""
    text = undecorated(text)
    try:
        commands = [*find_commands(text, PROGRAM, VARIABLES), *_from_vllm_log(text)]
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    if len(commands) > MAX_LAUNCHES:
        raise InputError(f"{path}: holds more than the limit of {MAX_LAUNCHES:,} launches. Split it.")
    readings: list[tuple[int, Reading]] = []
    lines: dict[Verdict, int] = {}  # a trace shows one launch several times
    prefill_line, elsewhere = None, _variables_in(text)
    for command in commands:
        try:
            launch = _launch(command, elsewhere)
            if launch and launch.is_prefill:
                prefill_line = command.line
            elif launch:
                readings.append((command.line, _read(launch, text, folder, rules)))
        except Unreadable as why:
            lines.setdefault(_unreadable(str(why)), command.line)
        except Unworkable as why:
            lines.setdefault(unworkable(why), command.line)
    # Text that we misread must not pass as a launch without speculation.
    astray = not (lines or prefill_line or any(reading.info.draft_tokens != 0 for _, reading in readings))
    astray = astray and bool(_SPECULATIVE_FLAG.search(text))
    for line, reading in readings:
        lines.setdefault(
            _unreadable("a speculative flag stands outside it") if astray else _judge(reading, rules), line
        )
    if not lines and prefill_line:
        seen = "There is only a prefill worker, and decode decides what is accepted."
        verdict = Verdict((finding("command-unreadable", "unknown", seen, "Give the decode worker's."),))
        lines[verdict] = prefill_line
    if not lines:
        raise InputError(
            f"{path}: holds no launch command of {listed(titles(READERS), 'or')}. "
            "The name of a config must end in .yaml."
        )
    return [Checked(verdict, path, line) for verdict, line in lines.items()]


def _unreadable(why: str) -> Verdict:
    return Verdict((finding("command-unreadable", "unknown", f"This launch cannot be judged: {why}."),))


def _variables_in(text: str) -> dict[str, str]:
    """For a launch that no line before it sets them for: InferenceX lists them after its command."""
    values: dict[str, set[str]] = {}
    for before, name, value in _ANY_VARIABLE.findall(text) if any(n in text for n in VARIABLES) else ():
        values.setdefault(name, set()).add(
            value if not before and re.fullmatch(r"=[\w.-]*", value) else UNKNOWN
        )
    return {
        name: found.pop().removeprefix("=") if len(found) == 1 else UNKNOWN for name, found in values.items()
    }


def _launch(command: Command, elsewhere: dict[str, str]) -> EngineCommand | None:
    """None for a mere mention of an engine."""
    found = engine_words(command.words)
    if not found or "--help" in found[2]:
        if command.doubt and not found:
            raise Unreadable(command.doubt)
        return None
    engine, before, words = found
    if not (any(map(is_flag, words[:2])) or (not before and len(words) == 1) or any(map(first_mark, words))):
        return None
    if before and words[0] in _PROSE:  # vLLM itself logs "Restart vllm serve with --enable-scale-out"
        return None
    if command.doubt:
        raise Unreadable(command.doubt)
    return parse_launch(engine, words, elsewhere | command.env)


def _read(launch: EngineCommand, text: str, folder: Path, rules: Rules) -> Reading:
    settings, beside = SettingsFile(text), folder / (settings_name(launch) or "").rpartition("/")[2]
    with contextlib.suppress(OSError, ValueError):
        if beside.is_file() and beside.stat().st_size <= MAX_BYTES:
            settings = SettingsFile(without_marks(beside.read_text(encoding="utf-8-sig")), is_whole=True)
    reading = READERS[launch.engine].speculation(replace(launch, settings=settings), rules.asked.draft_tokens)
    variable = READERS[launch.engine].length_variable
    if variable and variable not in launch.env and reading.info.draft_tokens != 0:
        caution = f"The text does not show {variable}. If that was exported, include the line that does it."
        return replace(reading, caution=caution)
    return reading


def _judge(reading: Reading, rules: Rules) -> Verdict:
    """The reviewer's flags fill in what the command leaves open, and must agree with the rest."""
    info, asked = reading.info, rules.asked
    for label, name, given in (
        ("draft tokens", "draft_tokens", asked.draft_tokens),
        (METHOD, "spec_method", asked.method),
        (DRAFT_MODEL, "draft_model", asked.draft_model),
        ("draft sampling", "draft_sample_method", asked.draft_sample_method),
    ):
        said = getattr(info, name)
        said = "no speculation" if info.draft_tokens == 0 and given else said
        if said is None and given != 0:
            info = structs.replace(info, **{name: given})
        elif given is not None and not agree(label, given, said):
            seen = f"The flags say {label} {given}, but the command has {said or 'speculation'}."
            return Verdict(
                (finding("label-contradicted", "error", seen, "Correct the flag, or the command."),)
            )
    return judge(replace(reading, info=info), rules)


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
