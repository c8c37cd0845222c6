"""Checks each launch in a text: a command, a job's log, or vLLM's own."""

import ast
import contextlib
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path

from msgspec import structs

from agentbench.compliance.acceptance import Checked, Rules, Verdict, judge, only, unworkable
from agentbench.core.errors import InputError
from agentbench.core.text import listed
from agentbench.core.yaml_file import MAX_BYTES
from agentbench.engines import PROGRAM, READERS, VARIABLES, engine_words, settings_name, titles
from agentbench.engines.engine import Reading, Unworkable
from agentbench.shell.command import EngineCommand, SettingsFile, Unreadable, is_flag, parse_launch
from agentbench.shell.interpreter import MENTIONERS, Interpreter, World
from agentbench.shell.logs import UNEXPANDED, Log, as_script, mentions, undecorated
from agentbench.shell.starters import STARTERS, program, unwrapped
from agentbench.shell.syntax import assigned_in, parse
from agentbench.shell.tree import OutOfSteps, Stuck, Unparsed
from agentbench.shell.unknown import UNKNOWN, UNKNOWN_WORDS, first_mark, without_marks
from agentbench.validity.labels import DRAFT_MODEL, METHOD, agree

MAX_LAUNCHES = 1000
_MOST_RESTARTS = 3  # after more, or once out of steps, only launches are read

_SPECULATIVE = re.compile(r"'speculative_config': (\{(?:[^{}]|\{[^{}]*+\}){0,9999}+\})?")
_SPECULATIVE_FLAG = re.compile(r"(?m)^(?![ \t]*+#).*?(?:--spec(?:ulative|[-_])|--num.speculative|\s-sc[ .=])")
_ANY_VARIABLE = re.compile(rf"(?m)^(?![ \t]*+#)(.*?)({'|'.join(VARIABLES)})([=:].*)")
_PROSE = ("with", "without", "using", "and", "or", "to", "for", "in", "on", "is", "has")
_PLAIN = re.compile(r"'(model|spec_(?:method|model|tokens))': '?([^',}]*)")
_LOOKS_LAUNCHED = re.compile(rf"(?m)^(?![ \t]*+#).*?(?:{PROGRAM.pattern})(?: +\S+)?[\s\\]+(?:--?[a-z]|\"?\$)")
_holds_launch = lru_cache(maxsize=256)(PROGRAM.search)
# After a sourced file that is not seen, any other plain name may be a function of that file's.
_NO_FUNCTION = re.compile(r".*\W.*|(python|pip|uv|hf|curl|wget|git|docker|srun|env|cp|mv|rm|ls|touch|date)3?")
_RUN_SCRIPTS = {*STARTERS, "ssh", "sbatch"}  # from a file or from their input


@dataclass(frozen=True, slots=True)
class Command:
    line: int
    words: tuple[str, ...]
    env: dict[str, str]
    doubt: str | None = None  # why these words may not be what ran


class _Text(World):
    """Finds the commands that name an engine. The text has no files beside it, and an unknown environment."""

    def __init__(self, text: str) -> None:
        self.commands: list[Command] = []
        self._text = text
        self._has_unseen_code = self._has_unseen_variables = False
        self._new_shell()

    def _new_shell(self) -> None:
        self._shell = Interpreter({}, self, set())
        self._shell.state.variables |= {"@": (UNKNOWN_WORDS,), "PWD": f"/{UNKNOWN}"}
        self._shell.inherit(VARIABLES)

    def run(self, line: int | None, piece: str) -> Stuck | None:
        """With no line it is the whole text. Only a script ends at `exit`: pasted commands go on."""
        shell, body, names = self._shell, parse(piece, "", line).body, UNEXPANDED.findall(piece)
        shell.inherit(names)
        if not isinstance(body, Unparsed):
            run = partial(shell.run, body)
            return shell.attempt(partial(shell.within, "shell", run) if piece.startswith("#!") else run)
        if _LOOKS_LAUNCHED.search(piece):
            self.commands.append(Command(line or 1, (), {}, "it is cut off, or its syntax is wrong"))
        shell.forget(names)
        return None

    def run_pieces(self) -> None:
        restarts, may_launch = 0, False  # such as by a function that an earlier piece defines
        for line, piece in Log(self._text, PROGRAM, VARIABLES).pieces():
            if (count := len(self.commands)) > MAX_LAUNCHES:
                return
            if restarts > _MOST_RESTARTS and not mentions(piece, PROGRAM):
                self._shell.forget(VARIABLES)
                continue
            self._may_change(self._shell, [""])  # as the lines that are left out may
            stuck = self.run(line, piece)
            may_launch |= len(self.commands) == count and bool(_LOOKS_LAUNCHED.search(piece))
            if stuck and (may_launch or mentions(piece, PROGRAM)):
                self.commands.append(Command(line, (), {}, str(stuck)))
                return
            if stuck:  # what it did may last, as with `declare -n`: from here only what is spelt out counts
                restarts += 1 + _MOST_RESTARTS * isinstance(stuck, OutOfSteps)
                self._new_shell()
                self._shell.forget(name for name in VARIABLES if self._has_unseen_code or name in self._text)
                self._shell.distrust(re.findall(r"\$\{?(\w+)", self._text) + re.findall(r"\w+", piece))
                self._has_unseen_code = True

    def finish(self) -> list[Command]:
        for path, text in self._shell.state.files.copy().items():  # it may only write its script
            if not self.commands and (path.endswith(".sh") or text.startswith("#!")):
                self._shell.attempt(partial(self._shell.start_text, text, [], []))
        if self._text.endswith("\\\n\n"):
            self._doubt_last("it is cut off after a `\\`")
        return self.commands

    def included_unseen(self, shell: Interpreter, why: str) -> None:
        self._has_unseen_code = True
        shell.forget()

    def entered(self, shell: Interpreter, words: list[str]) -> None:
        self._has_unseen_variables |= any(word.startswith(("--env-file", UNKNOWN_WORDS)) for word in words)

    def called(self, shell: Interpreter, words: list[str]) -> None:
        name = program(unwrapped(words)[0])
        texts = (
            [*words, shell.stdin(), *map(shell.read, words[1:])] if {name, words[0]} & _RUN_SCRIPTS else words
        )
        if is_flag(words[0]):
            self._doubt_last("flags follow it, after a blank line or a missing `\\`")
        elif name not in MENTIONERS and (found := engine_words(words)):
            self.entered(shell, words[: found[1]])
            doubt = shell.condition and "it runs under a condition"
            self.commands.append(Command(shell.place[1], tuple(words), self._variables(shell, words), doubt))
        elif name not in MENTIONERS and (inner := next(filter(PROGRAM.search, texts), None)):  # ssh, tmux
            shell.start_text(inner, words[: texts.index(inner)], [])
        else:
            self._may_change(shell, words)
            if self._has_unseen_code and not (name in MENTIONERS or _NO_FUNCTION.fullmatch(words[0])):
                shell.forget()
            elif first_mark(name):  # it may be `read`, or any of the functions
                shell.forget([*words, *assigned_in("\n".join(f.source for f in shell.functions.values()))])

    def _may_change(self, shell: Interpreter, words: list[str]) -> None:
        """Also the files that it is not given, unless they hold a launch."""
        files = shell.state.files
        kept = {path: text for path, text in files.items() if path[0] == "&" or _holds_launch(text)}
        shell.may_change(words)
        files |= dict.fromkeys(files.keys() - kept.keys(), UNKNOWN_WORDS)
        if not kept.items() <= files.items():
            self.commands.append(Command(shell.place[1], (), {}, "this line may change its script"))

    def _doubt_last(self, why: str) -> None:
        self.commands[-1:] = [replace(last, doubt=why) for last in self.commands[-1:]]

    def _variables(self, shell: Interpreter, words: list[str]) -> dict[str, str]:
        """Without those that the text has left alone so far. One that it has unset is empty."""
        env = shell.environment(words)
        for name in {*VARIABLES} - env.keys():
            value = shell.state.variables.get(name, "")
            if value != UNKNOWN or name in words or self._has_unseen_variables:
                env[name] = UNKNOWN if value else ""
        return env


def check_text(text: str, path: str, folder: Path, rules: Rules) -> list[Checked]:
    """A settings file that a command names is looked for in `folder`, and nowhere else."""
    text = undecorated(text)
    commands = [*_from_shell(text, path), *_from_vllm_log(text)]
    if len(commands) > MAX_LAUNCHES:
        raise InputError(f"{path}: holds more than the limit of {MAX_LAUNCHES:,} launches. Split it.")
    if not commands and (unrun := _LOOKS_LAUNCHED.search(text)):
        commands = [Command(text.count("\n", 0, unrun.start()) + 1, (), {}, "the text is not seen to run it")]
    if not (lines := _verdicts(commands, text, folder, rules)):
        seen = f"holds no launch command of {listed(titles(READERS), 'or')}"
        raise InputError(f"{path}: {seen}. The name of a config must end in .yaml.")
    return [Checked(verdict, path, line) for verdict, line in lines.items()]


def _from_shell(text: str, path: str) -> list[Command]:
    """As one script if that can be followed, or else piece by piece."""
    found, script = _Text(text), as_script(text)
    stuck = found.run(None, script) if script else None
    if (stuck or not script) and mentions(text, PROGRAM):
        found = _Text(text)
        found.run_pieces()
    elif stuck:
        raise InputError(f"{path}: holds no launch command, and {stuck}.")
    return found.finish()


def _verdicts(commands: list[Command], text: str, folder: Path, rules: Rules) -> dict[Verdict, int]:
    """Each with its first line: a trace shows one launch several times."""
    readings: list[tuple[int, Reading]] = []
    lines: dict[Verdict, int] = {}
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
        verdict = _unreadable("a speculative flag is outside it") if astray else _judge(reading, rules)
        lines.setdefault(verdict, line)
    if not lines and prefill_line:
        seen = "There is only a prefill worker, and decode decides what is accepted."
        lines[only("command-unreadable", "unknown", seen, "Give the decode worker's.")] = prefill_line
    return lines


def _unreadable(why: str) -> Verdict:
    return only("command-unreadable", "unknown", f"This launch cannot be judged: {why}.")


def _variables_in(text: str) -> dict[str, str]:
    """For a launch that no line before it sets them for: InferenceX lists them after its command."""
    values: dict[str, set[str]] = {}
    for before, name, value in _ANY_VARIABLE.findall(text) if any(n in text for n in VARIABLES) else ():
        is_listing = not (before or text.startswith("#!")) and re.fullmatch(r"=[\w.-]*", value)
        values.setdefault(name, set()).add(value[1:] if is_listing else UNKNOWN)
    return {name: found.pop() if len(found) == 1 else UNKNOWN for name, found in values.items()}


def _launch(command: Command, elsewhere: dict[str, str]) -> EngineCommand | None:
    """None for a mere mention of an engine."""
    if not (found := engine_words(command.words)):
        raise Unreadable(str(command.doubt))
    engine, before, words = found
    if not (any(map(is_flag, words[:2])) or (not before and len(words) == 1) or any(map(first_mark, words))):
        return None
    # vLLM itself logs "Restart vllm serve with --enable-scale-out".
    if "--help" in words or (before and words[0] in _PROSE):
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
            return only("label-contradicted", "error", seen, "Correct the flag, or the command.")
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
